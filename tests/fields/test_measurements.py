"""Writing depth, disparity and flow, and passing them through every tool."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
from builders import as_file, assert_same, photo, written
from click.testing import CliRunner
from image_files import png
from PIL import Image as PIL

import shardrec
from shardrec import Depth, Disparity, Flow, Image
from shardrec.cli import cli

NAN = np.nan
STEPS = np.array([[0, 256, 640], [65535, 1, 0]], np.uint16)
FLOW = np.array([[[1.5, -2], [0, 0], [NAN, NAN]], [[-300, 0.25], [NAN, NAN], [7, 8]]], np.float32)


def read_back(tmp_path, field, value, **options):
    sample = {"image": photo(2, 3), "value": value}
    return written(tmp_path / "ds", {"image": Image(), "value": field}, [sample], **options)[0]["value"]


def flo(flow):
    return struct.pack("<fii", 202021.25, flow.shape[1], flow.shape[0]) + flow.astype("<f4").tobytes()


def pfm(values, order="<"):
    header = f"{'PF' if values.ndim == 3 else 'Pf'}\n3 2\n{'-1.0' if order == '<' else '1.0'}\n"
    return header.encode() + values[::-1].astype(f"{order}f4").tobytes()


def kitti_flow(flow):
    known = ~np.isnan(flow[:, :, :1])
    rows = np.dstack([np.nan_to_num(flow) * 64 + 2**15, known]).astype(">u2")
    return png(2, 3, 16, 2, zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))


IN_UNITS = [[NAN, 1, 2.5], [65535 / 256, 1 / 256, NAN]]
MARKED = np.array([[0, np.inf, NAN], [0.1, 2, 3]], np.float32)
CASES = {
    "depth": (Depth(), MARKED, [[NAN, NAN, NAN], [0.1, 2, 3]]),
    "masked depth": (Depth(), np.ma.masked_less([[-1, 5, 6], [7, 8, -1]], 0), [[NAN, 5, 6], [7, 8, NAN]]),
    "depth in TIFF": (Depth(codec="keep"), as_file(MARKED, "TIFF"), [[NAN, NAN, NAN], [0.1, 2, 3]]),
    "16-bit depth": (Depth("uint16"), as_file(STEPS), STEPS),
    "16-bit depth from Pillow": (Depth("uint16"), PIL.fromarray(STEPS), STEPS),
    "depth in PGM": (Depth("uint16"), b"P2 3 2 9000 0 1 2 3 4 9000", [[0, 1, 2], [3, 4, 9000]]),
    "KITTI's depth": (Depth(divisor=256), as_file(STEPS), IN_UNITS),
    "KITTI's disparity": (Disparity(divisor=256), as_file(STEPS), IN_UNITS),
    "floats despite a divisor": (Disparity(divisor=256), MARKED, [[0, NAN, NAN], [0.1, 2, 3]]),
    "disparity in PFM": (Disparity(), pfm(MARKED), [[0, NAN, NAN], [0.1, 2, 3]]),
    "big-endian PFM": (Disparity(), pfm(MARKED, ">"), [[0, NAN, NAN], [0.1, 2, 3]]),
    "half a vector": (Flow(), np.where(np.isnan(FLOW), [3, np.inf], FLOW), FLOW),
    "flo": (Flow(), flo(np.nan_to_num(FLOW, nan=1e9)), FLOW),
    "flow in PFM": (Flow(), pfm(np.dstack([FLOW, np.zeros((2, 3))])), FLOW),
    "KITTI's flow": (Flow(divisor=64), kitti_flow(FLOW), FLOW),
}


@pytest.mark.parametrize("case", CASES)
def test_every_way_to_mark_a_missing_value_reads_as_one(tmp_path, case):
    field, value, expected = CASES[case]
    np.testing.assert_array_equal(read_back(tmp_path, field, value), np.array(expected, field.dtype), strict=True)


def test_writing_leaves_the_callers_array_alone(tmp_path):
    read_back(tmp_path, Depth(), depth := MARKED.copy())
    np.testing.assert_array_equal(depth, MARKED)


def test_pfm_has_pillows_rows(tmp_path):
    file = as_file(MARKED[::-1].copy(), "PPM")
    expected = np.nan_to_num(PIL.open(io.BytesIO(file)), nan=NAN, posinf=NAN)
    np.testing.assert_array_equal(read_back(tmp_path, Disparity(), file), expected)


REFUSED = [
    (Depth(), np.ones((3, 2)), "the depth is 3x2, and its image is 2x3"),
    (Depth(), np.ones((2, 3, 3)), r"expected shape \(height, width\), not \(2, 3, 3\)"),
    (Depth(), -np.ones((2, 3)), "-1.0 is no distance"),
    (Depth(), as_file(STEPS), "divisor="),
    (Depth("uint16"), np.full((2, 3), 1.5), "uint16 cannot hold the value 1.5"),
    (Depth(divisor=1), as_file(np.ones((2, 3), np.uint8), "JPEG"), "lossy"),
    (Disparity(), PIL.fromarray(STEPS), "divisor="),
    (Disparity(), pfm(MARKED)[:-1], "PFM file is cut short"),
    (Disparity(divisor=1), as_file(STEPS, orientation=3), "EXIF rotation"),
    (Flow(), np.ones((2, 3)), r"expected shape \(height, width, 2\)"),
    (Flow(), FLOW.transpose(2, 0, 1), r"expected shape \(height, width, 2\), not \(2, 2, 3\)"),
    (Flow(), pfm(np.ones((2, 3, 3))), "expected shape"),
    (Flow(), flo(FLOW)[:9], "FLO file is cut short"),
    (Flow(), flo(FLOW) + b"more", "longer than its header"),
    (Flow(), struct.pack("<4sii", b"PIEH", -1, 2**30), "limit|over|at most"),
    (Flow(), kitti_flow(FLOW), "divisor="),
    (Flow(divisor=64), as_file(photo(2, 3)), "must be as KITTI's"),
]


@pytest.mark.parametrize(("field", "value", "cause"), REFUSED, ids=[cause[:20] for *_, cause in REFUSED])
def test_what_is_no_measurement_is_refused(tmp_path, field, value, cause):
    with pytest.raises(shardrec.InputError, match=f"(?s)field 'value'.*({cause})"):
        read_back(tmp_path, field, value)


@pytest.mark.parametrize("options", [{"dtype": "uint8"}, {"divisor": 0}, {"dtype": "uint16", "divisor": 256}])
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(shardrec.UsageError):
        Depth(**options)


def test_sources_with_different_divisors_join(tmp_path):
    parts = [written(tmp_path / str(n), {"depth": Depth(divisor=n)}, [{"depth": STEPS}]) for n in (128, 256)]
    assert [sample["depth"][0, 1] for sample in shardrec.concat(parts)] == [2, 1]


@pytest.fixture
def ds(tmp_path):
    schema = {"image": Image(), "depth": Depth(), "millimetres": Depth("uint16"), "disparity": Disparity(divisor=4)}
    sample = {"image": photo(2, 3), "depth": MARKED, "millimetres": STEPS, "disparity": STEPS}
    return written(tmp_path / "ds", schema | {"flow": Flow(optional=True)}, [sample | {"flow": FLOW}, sample])


@pytest.mark.parametrize("codec", [None, "raw", "keep"])
def test_a_copy_is_equal_and_verifies(ds, tmp_path, codec):
    ds.save(tmp_path / "copy", codec=codec)
    for copied, original in zip(shardrec.open(tmp_path / "copy"), ds, strict=True):
        assert_same(copied, original)
    assert shardrec.verify(tmp_path / "copy", deep=True).ok


def test_exported_files_are_standard(ds, tmp_path):
    shardrec.export("files", ds, out := tmp_path / "files")
    files = json.loads((out / "samples.jsonl").read_text().splitlines()[0])["files"]
    assert files["flow"].endswith(".flo")
    assert (out / files["flow"]).read_bytes() == flo(np.nan_to_num(FLOW, nan=1e10))
    for name in "depth", "millimetres", "disparity":
        np.testing.assert_array_equal(PIL.open(out / files[name]), ds[0][name])


def test_an_export_to_tfrecord_converts_back(ds, tmp_path):
    shardrec.export("tfrecord", ds, tmp_path / "records", name="train")
    shardrec.convert("tfrecord", tmp_path / "records", tmp_path / "back")
    back = shardrec.open(tmp_path / "back" / "train")
    assert back.schema == ds.schema
    for converted, original in zip(back, ds, strict=True):
        assert_same(converted, original)


def test_info_and_cat_give_types_and_shapes(ds):
    def run(verb):
        return CliRunner().invoke(cli, [verb, ds.path]).output

    assert all(kind in run("info") for kind in ("Depth uint16", "Disparity float32", "Flow float32", "(2, 3, 2)"))
    first, second = map(json.loads, run("cat").splitlines())
    assert (first["depth"], first["flow"], second["flow"]) == ({"shape": [2, 3]}, {"shape": [2, 3, 2]}, None)
