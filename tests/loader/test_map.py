"""What a batch holds after `map=`."""

import numpy as np
import pytest
from builders import photo, regions, written
from PIL import Image as PIL

from shardrec import Boxes, Image, Loader, Mask, UsageError
from shardrec.loader import engine_of
from shardrec.loader.signature import signature
from shardrec.transforms import RandomCrop, RandomFlip, boxes_to_source

SIZES = [(20, 50), (45, 22), (41, 43)]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    samples = [{"image": photo(*size), "mask": regions(*size), "boxes": [[1, 2, 15, 18]]} for size in SIZES]
    return written(
        tmp_path_factory.mktemp("ds"), {"image": Image(), "mask": Mask(ignore=255), "boxes": Boxes()}, samples
    )


def to_unit(sample, rng):
    return sample | {"image": sample["image"] / np.float32(255) - 0.5, "mask": sample["mask"] % 2}


@pytest.mark.parametrize("flip", [0, 1])
@pytest.mark.parametrize("fill", [0.447, 114.0, None])
def test_all_padding_holds_the_fill_whether_a_crop_or_pad_to_added_it(ds, fill, flip):
    options = {
        "transform": [RandomCrop(50, 50), RandomFlip(flip)],
        "pad_to": (64, 64),
        "fill": fill and {"image": fill},
    }
    batch = Loader(ds, 3, map=to_unit, **options)[0, 0]
    for place, (height, width) in enumerate(SIZES):
        is_padding = np.ones((64, 64), bool)
        shown = np.s_[:height, 50 - width : 50] if flip else np.s_[:height, :width]
        is_padding[shown] = False
        assert np.unique(batch["image"][place][is_padding]).tolist() == [np.float32(fill or 0)]
        assert np.array_equal(batch["mask"][place] == 255, is_padding)
        expected = photo(height, width)[:, :: -1 if flip else 1] / np.float32(255) - 0.5
        assert np.array_equal(batch["image"][place][shown], expected)
        assert boxes_to_source(batch["boxes"][place], batch["source_mapping"][place]).tolist() == [[1, 2, 15, 18]]


def test_a_stored_value_as_fill_goes_through_map_and_never_pads_floats(ds):
    options = {"map": to_unit, "fill": {"image": 114}, "transform": RandomCrop(50, 50)}
    assert Loader(ds, 3, **options)[0, 0]["image"][:, -1, -1].ravel() == pytest.approx(114 / 255 - 0.5)
    with pytest.raises(UsageError, match=r"field 'image'(?s:.*)114 / 255"):
        Loader(ds, 3, pad_to=(64, 64), **options)[0, 0]


def test_pixels_that_map_moves_into_a_crops_padding_stay(ds):
    def upside_down(sample, rng):
        return {"image": sample["image"][::-1]}

    batch = Loader(ds, 1, transform=RandomCrop(50, 50), map=upside_down, fill={"image": 7})[0, 0]
    assert np.array_equal(batch["image"][0, 30:], photo(20, 50)[::-1])


def test_map_runs_on_a_view_without_fields(ds):
    assert Loader(ds.select(), 3, map=lambda sample, rng: {"n": int(sample["key"]) + 1})[0, 0]["n"].tolist() == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("name", ["image", "pixels"])
def test_the_way_back_is_refused_after_map_resizes(ds, name):
    def resize(sample, rng):
        return {name: PIL.fromarray(sample["image"]).resize((16, 8))}

    batch = Loader(ds, 3, map=resize)[0, 0]
    assert batch[name].shape == (3, 8, 16, 3)
    with pytest.raises(UsageError, match="map= changed this sample's size"):
        boxes_to_source([[0, 0, 16, 8]], batch["source_mapping"][0])


@pytest.mark.parametrize("name", ["image", "pixels"])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_tensors_are_stacked_and_padded_under_any_name_and_channel_order(ds, name, axes):
    torch = pytest.importorskip("torch")
    options = {"pad_multiple": 32, "fill": {name: (1, 2, 3)}}
    batch = Loader(ds, 3, map=lambda s, rng: {name: torch.from_numpy(s["image"]).permute(axes)}, **options)[0, 0]
    expected = np.full((64, 64, 3), (1, 2, 3), np.uint8)
    expected[:20, :50] = photo(20, 50)
    assert np.array_equal(batch[name][0], expected.transpose(axes))
    assert batch["source_mapping"].tolist() == [[1, 1, 0, 0]] * 3


def test_padding_options_are_refused_when_the_image_cannot_be_found(ds):
    with pytest.raises(UsageError, match="cannot tell which entry"):
        Loader(ds, 3, map=lambda sample, rng: {"pixels": sample["image"][::2]}, pad_multiple=32)[0, 0]


@pytest.mark.parametrize(
    ("function", "name", "dims"),
    [
        (None, "image", (30, 40, 3)),
        (to_unit, "image", (30, 40, 3)),
        (to_unit, "mask", (30, 40)),
        (to_unit, "boxes", (None, 4)),
        (lambda sample, rng: {"x": sample["image"].transpose(2, 0, 1)}, "x", (3, 30, 40)),
        (lambda sample, rng: {"image": sample["image"][: rng.integers(1, 9)]}, "image", (None, 40, 3)),
    ],
)
def test_the_signature_keeps_the_sides_that_map_keeps(ds, function, name, dims):
    loader = Loader(ds, 2, tail="pad", transform=RandomCrop(30, 40), map=function)
    entries = signature(engine_of(loader).maker)
    assert entries[name].dims == dims
    for batch in loader:
        assert list(batch) == list(entries)
        for entry, (dtype, static) in entries.items():
            if dtype is not None:
                assert batch[entry].dtype == dtype
                assert all(side in (None, found) for side, found in zip(static, batch[entry].shape[1:], strict=True))
