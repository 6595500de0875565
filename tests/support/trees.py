"""Small sources for the folder, pairs and csv converters, as folders or as archives."""

import shutil
from pathlib import Path

import pytest
from builders import as_file, photo
from click.testing import CliRunner

import shardrec
from shardrec.cli import cli

PACKINGS = pytest.mark.parametrize("packing", [None, "zip", "gztar"])
JUNK = ["._a.jpg", "__MACOSX/x/._a.jpg", ".ipynb_checkpoints/a-checkpoint.jpg", "Thumbs.db"]


def jpeg(seed=0, size=(16, 24), **options):
    return as_file(photo(*size, seed=seed), "JPEG", **options)


def tree(root, files, packing=None):
    """`files` maps paths to bytes or text, or is a list of paths that all get a JPEG."""
    for name, data in (files if isinstance(files, dict) else dict.fromkeys(files, jpeg())).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
    if not packing:
        return root
    archive = shutil.make_archive(root, packing, root)
    shutil.rmtree(root)
    return Path(archive)


def converted(kind, source, out, **options):
    """Each split, opened."""
    return {name: shardrec.open(out / name) for name in shardrec.convert(kind, source, out, **options).splits}


def run(*arguments):
    return CliRunner().invoke(cli, ["convert", *map(str, arguments)], catch_exceptions=False)


def class_names(dataset):
    """The name of each sample's class, by key."""
    if "label" not in dataset.schema:
        return dict.fromkeys(dataset.keys())
    return {sample["key"]: dataset.schema["label"].names[sample["label"]] for sample in dataset}
