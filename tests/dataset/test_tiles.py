"""Large images as overlapping tiles, and predictions put back together."""

import itertools
import pickle

import numpy as np
import pytest
from builders import as_file, assert_same, by_pillow, photo, regions, written
from hypothesis import given
from hypothesis import strategies as st

import shardrec
from shardrec.transforms import Mosaic, MultiView, RandomCrop, RandomFlip, Resize

SIZES = [(200, 300), (64, 64), (40, 150), (129, 65)]
SCHEMA = {
    "image": shardrec.Image(),
    "mask": shardrec.Mask(list("abcde"), ignore=255),
    "boxes": shardrec.Boxes(),
    "labels": shardrec.Labels(["near", "far"]),
    "masks": shardrec.InstanceMasks(),
    "place": str,
}


def source(number):
    height, width = size = SIZES[number]
    image = as_file(photo(*size), "JPEG") if number == 0 else photo(*size, seed=number)
    masks = np.zeros((2, *size), np.uint8)
    masks[0, 2:12, 3:13] = masks[1, -30:, -50:] = 1
    mask = regions(*size, classes=4, seed=number)
    mask[-1, -1] = 4
    boxes = [[3, 2, 13, 12], [width - 50, height - 30, width, height]]
    values = {"mask": mask, "boxes": boxes, "labels": [0, 1], "masks": masks, "place": f"place {number}"}
    return {"key": f"k@{number}", "image": image, **values}


def by_hand(key, size=64):
    """The tile of this key, cut from the source with NumPy."""
    number, top, left = map(int, key.replace(",", "@").split("@")[1:])
    whole, rows, columns = source(number), slice(top, top + size), slice(left, left + size)
    image = (by_pillow(whole["image"]) if number == 0 else whole["image"])[rows, columns]
    masks = whole["masks"][:, rows, columns]
    shown = masks.any(axis=(1, 2))
    boxes = np.clip(np.subtract(whole["boxes"], [left, top] * 2), 0, image.shape[1::-1] * 2)
    objects = {"boxes": boxes[shown], "labels": np.flatnonzero(shown), "masks": masks[shown]}
    return {"key": key, "image": image, "mask": whole["mask"][rows, columns], **objects, "place": whole["place"]}


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return written(tmp_path_factory.mktemp("large"), SCHEMA, map(source, range(4)))


@pytest.fixture(scope="module")
def tiles(ds):
    return ds.tiles(64, 64, overlap=16)


@pytest.fixture(scope="module")
def expected(tiles, tmp_path_factory):
    return written(tmp_path_factory.mktemp("cut"), SCHEMA, map(by_hand, tiles.keys()))


def test_grid_covers_each_image_and_its_last_tile_ends_at_the_edge(tiles):
    assert len(tiles) == 4 * 6 + 1 + 3 + 3 * 2
    assert tiles.keys()[24:30] == ["k@1@0,0", "k@2@0,0", "k@2@0,48", "k@2@0,86", "k@3@0,0", "k@3@0,1"]
    assert all(tiles[key]["key"] == key for key in tiles.keys())  # noqa: SIM118
    assert not any(key in tiles for key in ("k@2", "k@2@0,47", "k@2@0,96", "k@2@48,0", "x@0,0"))


def test_tiles_equal_crops_made_by_hand(tiles, expected, tmp_path):
    for same in tiles, pickle.loads(pickle.dumps(tiles)), shardrec.concat([tiles[:9], tiles[9:]]), tiles.save(tmp_path):
        for found, wanted in zip(same, expected, strict=True):
            assert_same(found, wanted)
        assert_same(same.read(23, region=(30, 5, 30, 40)), expected.read(23, region=(30, 5, 30, 40)))
        np.testing.assert_array_equal(same.shapes("image"), expected.shapes("image"))
        np.testing.assert_array_equal(same.column("boxes").items, expected.column("boxes").items)
        np.testing.assert_array_equal(by_pillow(same.encoded(7, "image")), expected[7]["image"])
        assert same.containing("far").keys() == expected.containing("far").keys()
        assert same.containing("e", field="mask").keys() == expected.containing("e", field="mask").keys()


@pytest.mark.parametrize(
    "options",
    [
        {"max_objects": 2},
        {"transform": [RandomCrop(50, 70, max_class_share=0.3), RandomFlip()]},
        {"transform": Resize(80, 96), "full_size": ["mask"]},
        {"transform": Mosaic(128)},
        {"transform": MultiView([RandomCrop(30)], [RandomFlip()]), "shuffle_window": 8},
    ],
)
def test_batches_equal_those_of_the_crops(tiles, expected, options):
    loaders = (shardrec.Loader(each, 5, shuffle=True, **options) for each in (tiles, expected))
    for found, wanted in zip(*loaders, strict=True):
        assert_same(found, wanted)


def test_remapping_before_or_after_cutting_is_the_same(ds, tiles):
    def remapped(view):
        return view.remap("labels", {"near": None}).remap("mask", {"a": "b"})

    for before, after in zip(remapped(ds).tiles(64, overlap=16), remapped(tiles), strict=True):
        assert_same(before, after)
        assert len(after["masks"]) == len(after["boxes"]) <= 1 and after["mask"].max() <= 3


def test_split_keeps_the_tiles_of_an_image_together(ds, tiles, tmp_path):
    for same, seed in itertools.product([tiles, tiles.save(tmp_path)], range(4)):
        for own, whole in zip(same.split(0.5, seed), ds.split(0.5, seed)):
            assert {key.rpartition("@")[0] for key in own.keys()} == set(whole.keys())  # noqa: SIM118


@given(st.integers(20, 210), st.integers(30, 310), st.floats(0, 0.7), st.booleans())
def test_identity_model_put_back_together_equals_the_source(ds, height, width, share, channels_first):
    tiles = ds.select("image").tiles(height, width, overlap=(int(height * share), int(width * share)))
    loader = shardrec.Loader(tiles, 7, channels_first=channels_first)
    predictions = (image / np.float32(255) for batch in loader for image in batch["image"])
    for (key, whole), wanted in zip(
        tiles.stitch(predictions, channels_first=channels_first, padded=True), ds, strict=True
    ):
        assert key == wanted["key"]
        np.testing.assert_array_equal(
            np.moveaxis(whole, 0, 2) if channels_first else whole, wanted["image"] / np.float32(255)
        )


def test_each_pixel_comes_from_the_tile_that_it_is_furthest_inside(ds):
    tiles = ds[2:3].tiles(64, overlap=16)  # They start at columns 0, 48 and 86.
    ((_, whole),) = tiles.stitch(np.full((40, 64), number) for number in range(3))
    assert whole[0].tolist() == [0] * 56 + [1] * 43 + [2] * 51
    ((_, whole),) = tiles[[2, 0]].stitch([np.full((40, 64), 2), np.full((40, 64), 0)], fill=9)
    assert whole[0].tolist() == [0] * 56 + [9] * 43 + [2] * 51


@pytest.mark.parametrize(
    "attempt, words",
    [
        (lambda ds, tiles: ds.tiles(64, overlap=64), "less than"),
        (lambda ds, tiles: tiles.tiles(32), "tiles already"),
        (lambda ds, tiles: ds.stitch([]), "only tiles"),
        (lambda ds, tiles: tiles[1:].stitch([]), "sample 'k@0': this view has only 23 of its 24"),
        (lambda ds, tiles: list(tiles.stitch([np.zeros((64, 64))] * 33, padded=True)), "33 predictions for 34"),
        (lambda ds, tiles: list(tiles.stitch([np.zeros((64, 64))] * 35, padded=True)), "more predictions"),
        (lambda ds, tiles: list(tiles.stitch([np.zeros((8, 8))])), r"shape \(8, 8\)"),
        (lambda ds, tiles: list(tiles.stitch([np.zeros((3, 64, 64))])), "channels_first"),
        (lambda ds, tiles: list(tiles[25:28].stitch([np.zeros((64, 64))] * 3)), "padded=True. If it was resized"),
        (
            lambda ds, tiles: list(tiles.stitch([np.zeros((64, 64, n)) for n in (2, 3)])),
            "differ in type or in channels",
        ),
        (lambda ds, tiles: list(tiles[:1].stitch([np.zeros((64, 64), np.uint8)], fill=np.nan)), "fill=nan"),
    ],
)
def test_what_would_go_wrong_is_refused(ds, tiles, attempt, words):
    with pytest.raises(shardrec.UsageError, match=words):
        attempt(ds, tiles)
