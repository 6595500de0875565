"""Pictures of depth, disparity and flow."""

import numpy as np
import pytest
from builders import photo, written

import shardrec
from shardrec import Depth, Flow, Image
from shardrec.viewing import report, scenes
from shardrec.viewing.painter import Style, paint

BLACK = [0, 0, 0]


def sample(height=40, width=60):
    """The top quarter is missing. The left half is near and moves right, and the right half is far and moves left."""
    is_left = np.broadcast_to(np.arange(width) < width // 2, (height, width))
    depth, flow = np.where(is_left, 2.0, 50), np.where(is_left[..., None], (8.0, 0), (-8, 0))
    depth[: height // 4] = flow[: height // 4] = np.nan
    return {"flow": flow, "depth": depth, "image": np.zeros((height, width, 3), np.uint8)}


SCHEMA = {"flow": Flow(), "depth": Depth(), "image": Image()}


def panels(found):
    return [paint(scene, 40, 60, Style()) for scene in found]


def assert_drawn(flow, depth):
    assert np.array(flow.picture)[[0, 30, 30], [5, 5, 55]].tolist() == [
        BLACK,
        [255, 0, 0],
        pytest.approx([0, 255, 255], abs=3),
    ]
    missing, (near_red, _, near_blue), (far_red, _, far_blue) = np.array(depth.picture)[
        [0, 30, 30], [5, 5, 55]
    ].tolist()
    assert missing == BLACK and near_blue > near_red and far_red > far_blue
    assert flow.caption[-1].endswith("up to 8 px") and depth.caption[-1].endswith("2 to 50")
    assert [entry.name for entry in depth.legend] == ["missing"]


@pytest.mark.parametrize("size", [(40, 60), (1200, 1800)], ids=["whole", "shrunk as it is read"])
def test_each_measurement_has_a_picture_with_its_stored_range(tmp_path, size):
    image, flow, depth = panels(scenes.from_dataset(written(tmp_path, SCHEMA, [sample(*size)]), 60))
    assert image.caption[0] == "0 image"
    assert_drawn(flow, depth)


def test_a_batch_is_drawn_with_its_channels_first_and_without_padding(tmp_path):
    ds = written(tmp_path, SCHEMA, [sample()])
    batch = shardrec.Loader(ds, 1, channels_first=True, pad_to=(64, 64))[0, 0]
    assert_drawn(*panels(scenes.from_values(batch, ds.schema, None, 1))[1:])


@pytest.mark.parametrize("name", ["depth", "flow"])
def test_a_keras_target_is_known_by_its_channels(name):
    pair = sample()["image"][None], np.atleast_3d(sample()[name])[None]
    assert [scene.backdrop for scene in scenes.from_values(pair, SCHEMA, None, 1)] == ["image", name]


def test_sheets_cards_and_reports_need_no_image_and_no_known_value(tmp_path):
    schema = {"depth": Depth("uint16", optional=True), "flow": Flow()}
    samples = [{"depth": photo(8, 9, 1, dtype=np.uint16), "flow": np.zeros((8, 9, 2))}]
    ds = written(tmp_path, schema, [*samples, {"flow": np.full((5, 6, 2), np.nan)}])
    assert report(ds).count("<img") == ds._repr_html_().count("<img") == 3
    assert ds.show().width > 200
