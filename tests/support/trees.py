"""The one way to lay out a small source, as a folder or an archive, and to convert it."""

import pickle
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from builders import as_file, photo
from click.testing import CliRunner

import shardrec
from shardrec.cli import cli
from shardrec.conversion import Source, registry

PACKINGS = pytest.mark.parametrize("packing", [None, "zip", "gztar"])
JUNK = ["._a.jpg", "__MACOSX/x/._a.jpg", ".ipynb_checkpoints/a-checkpoint.jpg", "Thumbs.db"]


def jpeg(seed=0, size=(16, 24), **options):
    return as_file(photo(*size, seed=seed), "JPEG", **options)


def picture(height=40, width=60, format="JPEG", orientation=None, seed=0):
    """An image file of a size that has room for annotations."""
    return as_file(photo(height, width, seed=seed), format, orientation)


def png(pixels, palette=False):
    """A mask file that holds these values."""
    image = PIL.Image.fromarray(np.asarray(pixels, np.uint8))
    if palette:
        image.putpalette([(value * 37) % 256 for value in range(768)])
    return as_file(image)


def tiff_stack(pixels):
    """A TIFF file with a page for each channel, as Ultralytics writes multispectral images."""
    first, *others = (PIL.Image.fromarray(pixels[:, :, channel]) for channel in range(pixels.shape[2]))
    return as_file(first, "TIFF", save_all=True, append_images=others)


def untidy(text):
    """The same text with a byte-order mark, CRLF, blank lines, doubled spaces and no last newline."""
    return "\ufeff" + text.rstrip().replace(" ", "  ").replace("\n", " \r\n\r\n")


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


class Converted(dict):
    """The opened datasets by split, with the conversion's `report` and its `messages` as one text."""

    def __init__(self, report):
        super().__init__({name: shardrec.open(split.path) for name, split in report.splits.items()})
        self.report, self.messages = report, "\n".join(report.messages)

    def counts(self, split="train"):
        return self.report.splits[split].notes.counts


def converted(kind, source, out, **options):
    return Converted(shardrec.convert(kind, source, out, **options))


def converter(kind):
    """A fixture that takes what `tree` does, and converts it in a new folder on each call."""

    @pytest.fixture
    def convert(tmp_path_factory):
        def lay_out_and_convert(files, packing=None, **options):
            folder = tmp_path_factory.mktemp("work")
            return converted(kind, tree(folder / "source", files, packing), folder / "out", **options)

        return lay_out_and_convert

    return convert


def pickled_listing(kind, location):
    """What a converter says of a source that it recognises, as a worker process would receive it."""
    module, source = registry.converter(kind), Source([location])
    assert module.recognises(source)
    return pickle.loads(pickle.dumps(module.describe(source, module.Options())))


def run(*arguments):
    return CliRunner().invoke(cli, ["convert", *map(str, arguments)], catch_exceptions=False)


def class_names(dataset):
    """The name of each sample's class, by key."""
    if "label" not in dataset.schema:
        return dict.fromkeys(dataset.keys())
    return {sample["key"]: dataset.schema["label"].names[sample["label"]] for sample in dataset}


def dangling_link(path, target="nowhere"):
    """Windows needs a privilege to make a link, and Wine makes none without a word."""
    with suppress(OSError):
        path.symlink_to(target)
    if not path.is_symlink():
        pytest.skip("links cannot be made here")
