"""shardrec info and shardrec cat."""

import base64
import json
import os
import subprocess
import sys

import fsspec
import numpy as np
import pytest
from builders import written
from click.testing import CliRunner

import shardrec
from shardrec.cli import cli

ESCAPE = "\x1b[2J\x9b"
SCHEMA = {
    "image": shardrec.Image(),
    "mask": shardrec.Mask(["road", "sky"], ignore=255, optional=True),
    "boxes": shardrec.Boxes(),
    "labels": shardrec.Labels(["cat", ESCAPE]),
    "masks": shardrec.InstanceMasks(),
    "label": shardrec.Label(["day", "night"]),
    "分数": float,
    "extra": dict,
}
TRIANGLE = [[0.0, 0.0, 4.0, 0.0, 4.0, 4.0]]
SAMPLES = {
    "a": {
        "image": np.zeros((10, 20, 3), np.uint8),
        "mask": np.zeros((10, 20), np.uint8),
        "boxes": [[0.1, 0, 4, 4], [1, 1, 2, 2]],
        "labels": [0, 1],
        "masks": [TRIANGLE, TRIANGLE],
        "label": "night",
        "分数": float("nan"),
        "extra": {"raw": b"\xff\x00", 7: [float("inf"), 1.5], b"k": None},
    },
    ESCAPE: {
        "image": np.zeros((30, 15, 1), np.uint8),
        "boxes": [],
        "labels": [],
        "masks": [],
        "label": "day",
        "分数": 0.25,
        "extra": {},
    },
}


def write(path, keys=tuple(SAMPLES)):
    written(path, SCHEMA, [SAMPLES[key] | {"key": key} for key in keys])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("splits")
    write(root / "train")
    write(root / "val", ["a"])
    return root


def run(*arguments, status=0):
    result = CliRunner().invoke(cli, list(map(str, arguments)), color=True, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def strict(text):
    return json.loads(text, parse_constant=lambda constant: pytest.fail(f"{constant} is not JSON"))


def test_info_gives_counts_and_the_range_of_shapes(root):
    rows = {line.split()[0]: line for line in run("info", root / "train").splitlines()}
    assert "2 samples" in rows[f"{root / 'train'}:"]
    assert "(10..30, 15..20, 1..3)" in rows["image"]
    assert "(10, 20)" in rows["mask"] and "2 classes, ignore 255, absent from 1" in rows["mask"]
    assert "(0..2, 4)" in rows["boxes"] and "2 in all" in rows["boxes"]
    assert rows["分数"].index("Array") + 2 == rows["image"].index("Image")  # Each of the two is double width.


def test_info_as_json_agrees_with_the_files(root):
    facts = strict(run("info", root / "train", "--json"))
    files = [path for path in (root / "train").iterdir() if path.suffix in (".srec", ".index")]
    assert (facts["samples"], facts["shards"]) == (2, len(files) - 1)
    assert facts["bytes"] == sum(path.stat().st_size for path in files)
    fields = {field["name"]: field for field in facts["fields"]}
    assert (fields["image"]["smallest"], fields["image"]["largest"]) == ([10, 15, 1], [30, 20, 3])
    assert (fields["mask"]["present"], fields["boxes"]["objects"]) == (1, 2)
    assert fields["labels"]["names"] == ["cat", ESCAPE]


def test_info_of_a_parent_folder_covers_every_split(root):
    splits = strict(run("info", root, "--json"))["splits"]
    assert {name: split["samples"] for name, split in splits.items()} == {"train": 2, "val": 1}
    assert f"{root / 'val'}: 1 sample," in run("info", root)


def test_info_takes_a_url(root):
    memory = fsspec.filesystem("memory")
    memory.put(str(root), "/info-splits", recursive=True)
    try:
        assert strict(run("info", "memory://info-splits", "--json"))["splits"]["train"]["samples"] == 2
    finally:
        memory.rm("/info-splits", recursive=True)


def test_info_needs_neither_shards_nor_numba(tmp_path):
    write(tmp_path)
    for shard in tmp_path.glob("*.srec"):
        shard.unlink()
    code = "import sys, shardrec.cli as c; c.cli(sys.argv[1:], standalone_mode=False); sys.exit('numba' in sys.modules)"
    result = subprocess.run([sys.executable, "-Xutf8", "-c", code, "info", tmp_path], capture_output=True, check=True)
    assert b"2 samples" in result.stdout


def test_an_empty_dataset_has_info_and_no_lines(tmp_path):
    write(tmp_path, [])
    assert "0 samples" in run("info", tmp_path)
    assert run("cat", tmp_path) == ""


def test_a_folder_without_a_dataset_is_named(tmp_path):
    assert f"{tmp_path}: there is no dataset here" in run("info", tmp_path, status=1)


@pytest.mark.parametrize("verb", [["info"], ["info", "--json"], ["cat", "--names"]])
def test_terminal_escapes_stay_text(root, verb):
    output = run(*verb, root / "train")
    assert "[2J" in output and output.replace("\n", "").isprintable()


def test_cat_prints_strict_json_without_pixels(root):
    first, second = map(strict, run("cat", root / "train").splitlines())
    assert first == {
        "key": "a",
        "image": {"shape": [10, 20, 3]},
        "mask": {"shape": [10, 20]},
        "boxes": [[0.1, 0, 4, 4], [1, 1, 2, 2]],
        "labels": [0, 1],
        "label": 1,
        "分数": None,
        "extra": {"raw": base64.b64encode(b"\xff\x00").decode(), "7": [None, 1.5], "aw==": None},
    }
    assert (second["key"], second["mask"], second["boxes"], second["分数"]) == (ESCAPE, None, [], 0.25)


def test_cat_picks_samples_and_fields(root):
    line = run("cat", root / "train", "--key", "a", "--names", "--field=labels", "--field=label", "--field=masks")
    assert strict(line) == {"key": "a", "labels": ["cat", ESCAPE], "label": "night", "masks": [TRIANGLE, TRIANGLE]}
    assert [strict(line) for line in run("cat", root / "val", "--field", "key").splitlines()] == [{"key": "a"}]


def test_cat_is_quiet_when_its_reader_stops(tmp_path):
    written(tmp_path, {"text": str}, [{"key": str(number), "text": "x" * 1000} for number in range(1500)])
    command = [sys.executable, "-m", "shardrec", "cat", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert strict(process.stdout.readline())["key"] == "0"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert [strict(line)["key"] for line in run("cat", tmp_path).splitlines()] == list(map(str, range(1500)))


def test_cat_is_quiet_when_a_closed_pipe_is_reported_as_on_windows(root):
    code = """
import errno, io, sys
from shardrec.cli import main

class Closed(io.TextIOWrapper):
    def write(self, text):
        raise OSError(errno.EINVAL, "Invalid argument")

sys.stdout = Closed(sys.stdout.buffer)
main(sys.argv[1:])
"""
    result = subprocess.run([sys.executable, "-c", code, "cat", root / "train"], capture_output=True)
    assert (result.stderr, result.returncode) == (b"", 0)


def test_names_that_a_pipe_cannot_encode_are_spelled_out(root):
    command, env = [sys.executable, "-m", "shardrec", "info", root], os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "分数".encode("unicode_escape") in subprocess.run(command, capture_output=True, check=True, env=env).stdout
