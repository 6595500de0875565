"""Fused geometry against the same steps done one by one with Pillow and NumPy."""

from dataclasses import dataclass

import numpy as np
import pytest
from builders import as_file, by_pillow, photo, written
from by_hand import SCHEMA, assert_agrees, cropped, flipped, resized, scene
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as PIL

from shardrec import (
    Areas,
    Boxes,
    Image,
    InputError,
    Json,
    Loader,
    Mask,
    UsageError,
)
from shardrec.transforms import (
    CenterCrop,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    RandomScale,
    Resize,
    ResizeShortest,
    boxes_to_source,
    mask_to_source,
)
from shardrec.transforms.base import Patches, Transform

SCENES = [scene(150, 290, 0), scene(97, 61, 1), scene(9, 30, 2)]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return written(tmp_path_factory.mktemp("ds"), SCHEMA, SCENES)


def by_hand(s, transforms):
    s = cropped(s, 0, 0, *s["mask"].shape)
    for t in transforms:
        height, width = s["mask"].shape
        if isinstance(t, Resize):
            s = resized(s, t.height, t.width)
        elif isinstance(t, CenterCrop):
            s = cropped(s, max(height - t.height, 0) // 2, max(width - t.width, 0) // 2, t.height, t.width)
        else:
            s = flipped(s, vertical=t.vertical == 1)
    return s


SIDE = st.integers(1, 200)
FLIPS = st.sampled_from([RandomFlip(1), RandomFlip(0, vertical=1)])


@given(which=st.integers(0, 2), data=st.data())
def test_flips_and_crops_round_one_resize_agree_with_the_steps(ds, which, data):
    height, width = SCENES[which]["mask"].shape
    inside = st.builds(CenterCrop, st.integers(1, height), st.integers(1, width))
    transforms = [
        *data.draw(st.lists(FLIPS, max_size=1)),
        *data.draw(st.lists(inside, max_size=1)),
        *data.draw(st.lists(st.builds(Resize, SIDE, SIDE), max_size=1)),
        *data.draw(st.lists(FLIPS, max_size=1)),
        data.draw(st.builds(CenterCrop, SIDE, SIDE)),
        *data.draw(st.lists(FLIPS, max_size=2)),
    ]
    assert_agrees(Loader(ds, transform=transforms)[0, which], by_hand(SCENES[which], transforms))


@pytest.mark.parametrize("epoch", range(12))
def test_random_scale_crop_and_flip_agree_with_the_steps(ds, epoch):
    batch = Loader(ds, transform=[RandomScale(0.3, 2), RandomCrop(70, 100), RandomFlip()])[epoch, 0]
    scale_x, scale_y, x, y = batch["source_mapping"][0]
    expected = resized(by_hand(SCENES[0], []), round(150 / scale_y), round(290 / abs(scale_x)))
    expected = cropped(expected, round(y / scale_y), round(x / abs(scale_x)) - 100 * (scale_x < 0), 70, 100)
    assert_agrees(batch, flipped(expected, False) if scale_x < 0 else expected)


@pytest.mark.parametrize("epoch", range(12))
def test_random_resized_crop_agrees_with_the_steps(ds, epoch):
    batch = Loader(ds, transform=RandomResizedCrop(48, 40, scale=(0.2, 0.5)))[epoch, 0]
    width, height, left, top = np.rint(batch["source_mapping"][0] * (40, 48, 1, 1)).astype(int)
    assert 0.19 < height * width / (150 * 290) < 0.51
    assert 0.74 < width / height < 1.35
    assert_agrees(batch, resized(cropped(SCENES[0], top, left, height, width), 48, 40))


def test_random_resized_crop_falls_back_to_the_centre(ds):
    mapping = Loader(ds, transform=RandomResizedCrop(9, 12, scale=(0.9, 1)))[0, 2]["source_mapping"]
    assert mapping.tolist() == [[1, 1, 9, 0]]


def test_random_crops_reach_every_position_and_flips_are_even(ds):
    loader = Loader(ds[[2] * 600].select("mask"), 600, transform=[RandomCrop(7, 27), RandomFlip()])
    scale, _, x, y = loader[0, 0]["source_mapping"].T
    assert set(zip(y, x - 27 * (scale < 0))) == {(top, left) for top in range(3) for left in range(4)}
    assert 250 < (scale < 0).sum() < 350


def test_resize_shortest_keeps_the_ratio_within_max_size(ds):
    batch = Loader(ds, 3, transform=ResizeShortest(60, max_size=150))[0, 0]
    assert batch["mask_shape"].tolist() == [[60, 116], [95, 60], [45, 150]]


def test_a_small_image_is_padded_and_its_shape_says_so(ds):
    batch = Loader(ds, transform=RandomCrop(20, 40))[0, 2]
    assert (batch["image"].shape, batch["image_shape"].tolist()) == ((1, 20, 40, 3), [[9, 30, 3]])
    assert (batch["mask"] == 255).sum() == 20 * 40 - 9 * 30


@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 1), (np.uint8, 4), (np.uint16, 3), (np.float32, 6)])
def test_every_depth_resizes_like_pillows_float_planes(tmp_path, dtype, channels):
    pixels = photo(130, 170, channels, dtype=dtype)
    ds = written(tmp_path, {"image": Image(dtype=dtype)}, [{"image": pixels}])
    planes = [PIL.fromarray(np.float32(pixels[..., c])).resize((300, 37), PIL.BILINEAR) for c in range(channels)]
    got = Loader(ds, transform=Resize(37, 300))[0, 0]["image"][0]
    np.testing.assert_allclose(got, np.dstack(planes), atol=1e-5 if dtype == np.float32 else 0.52)


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("size", [(400, 640), (403, 645)])
@pytest.mark.parametrize("factor", [1.5, 2.2, 4.1, 9])
def test_a_jpeg_decoded_at_reduced_scale_stays_close_and_aligned(tmp_path, factor, size, orientation):
    file = as_file(photo(*size), "JPEG", orientation, quality=95)
    upright = np.rot90(by_pillow(file), {1: 0, 3: 2, 6: 3}[orientation])
    height, width = (int(side / factor) for side in upright.shape[:2])
    ds = written(tmp_path, {"image": Image()}, [{"image": file}])
    got = Loader(ds, transform=[Resize(height, width), RandomFlip(1)])[0, 0]["image"][0]
    error = np.abs(got[:, ::-1].astype(int) - PIL.fromarray(upright).resize((width, height), PIL.BILINEAR))
    assert error.max() <= 1 if factor < 2 else error.mean() < 0.35 * factor


def test_ground_truth_can_stay_at_full_size_and_predictions_map_back(ds):
    transforms = [Resize(300, 580), RandomFlip(1), CenterCrop(200, 580)]
    small, full = (Loader(ds, transform=transforms, full_size=names)[0, 0] for names in ([], ["mask", "boxes"]))
    for name in "mask", "boxes", "labels", "masks":
        assert np.array_equal(full[name][0], SCENES[0][name])
    assert np.array_equal(full["image"], small["image"])
    mapping, size = full["source_mapping"][0], full["source_size"][0]
    back = mask_to_source(small["mask"][0], mapping, size, fill=7)
    assert np.array_equal(back[25:125], SCENES[0]["mask"][25:125])
    assert (back[:25] == 7).all()
    visible = np.clip(SCENES[0]["boxes"][small["labels"][0]], (0, 25, 0, 25), (290, 125, 290, 125))
    np.testing.assert_allclose(boxes_to_source(small["boxes"][0], mapping), visible, atol=1e-3)


def test_a_second_image_of_another_size_is_refused_unless_left_alone(tmp_path):
    ds = written(tmp_path, {"image": Image(), "small": Image()}, [{"image": photo(40, 40), "small": photo(9, 9)}])
    with pytest.raises(UsageError, match=r"field 'small'(?s:.*)full_size"):
        Loader(ds, transform=RandomCrop(20, 20))
    assert Loader(ds, transform=RandomCrop(20, 20), full_size=["small"])[0, 0]["small"].shape == (1, 9, 9, 3)


def test_areas_and_attributes_follow_their_objects(tmp_path):
    schema = {"image": Image(), "boxes": Boxes(), "area": Areas(), "notes": Json(of="boxes")}
    boxes = [[0, 0, 10, 10], [20, 20, 40, 30], [40, 40, 50, 50]]
    sample = {"image": photo(90, 90), "boxes": boxes, "area": [70, 100, 60], "notes": [{"n": 0}, {"n": 1}, None]}
    ds = written(tmp_path, schema, [sample])
    assert (ds[0]["area"].tolist(), ds[0]["notes"]) == (sample["area"], sample["notes"])
    # The crop leaves none of the first box and half of the second, and the resize makes areas six times as large.
    batch = Loader(ds, 2, tail="pad", transform=[CenterCrop(60, 30), Resize(120, 90)])[0, 0]
    assert (batch["area"][0].tolist(), batch["notes"]) == ([300, 360], [[{"n": 1}, None], []])
    with pytest.raises(InputError, match="it has 1 rows, and 'boxes' has 3"):
        written(tmp_path / "short", schema, [sample | {"notes": [1]}])


@pytest.mark.parametrize("flip", [0, 1])
def test_predictions_map_back_in_any_layout_and_at_any_stride(tmp_path, flip):
    truth = np.random.default_rng(0).integers(0, 9, (6, 10), np.uint8).repeat(4, axis=0).repeat(4, axis=1)
    ds = written(tmp_path, {"mask": Mask(ignore=255)}, [{"mask": truth}])
    batch = Loader(ds, transform=[Resize(48, 80), RandomFlip(flip)], pad_multiple=32)[0, 0]
    seen, where = batch["mask"][0], (batch["source_mapping"][0], batch["source_size"][0])
    assert np.array_equal(mask_to_source(np.stack([seen] * 3), *where), [truth] * 3)
    assert np.array_equal(mask_to_source(np.dstack([seen] * 3), *where), np.dstack([truth] * 3))
    assert np.array_equal(mask_to_source(seen[::8, ::8], *where, size=seen.shape), truth)
    assert np.array_equal(mask_to_source(np.stack([seen[::8, ::8]] * 30), *where, size=seen.shape), [truth] * 30)
    with pytest.raises(UsageError, match="size="):
        mask_to_source(seen[::8, ::8], *where)


@dataclass(frozen=True)
class BesideTheNext(Transform):
    """Each output shows its own sample on the left, and the next one of the dataset on the right."""

    def apply(self, geometry, draws):
        return geometry.crop(geometry.size * 0, geometry.size * (1, 2))

    def arrange(self, patches, draws, view):
        twice = np.arange(len(patches.positions)).repeat(2)
        is_right = np.arange(len(twice)) % 2
        single = patches.geometry.take(twice)
        geometry = single.crop(-single.size * (0, 1) * is_right[:, None], single.size * (1, 2))
        positions = (patches.positions[twice] + is_right) % len(view)
        return Patches(geometry, positions, patches.outputs[twice])


@pytest.mark.parametrize("options", [{}, {"collate": "list"}, {"map": lambda sample, rng: sample}])
def test_a_transform_can_join_samples(tmp_path, options):
    scenes = [by_hand(scene(20, 30, seed), []) for seed in range(3)]
    ds = written(tmp_path, SCHEMA, scenes)
    joined = Loader(ds, 3, transform=BesideTheNext(), **options)[0, 0]
    for place, (left, right) in enumerate(zip(scenes, [*scenes[1:], scenes[0]])):
        for name in "image", "mask":
            assert np.array_equal(joined[name][place], np.hstack([left[name], right[name]]))
        boxes = np.vstack([left["boxes"], np.add(right["boxes"], (30, 0, 30, 0))])
        np.testing.assert_allclose(joined["boxes"][place][: len(boxes)], boxes, atol=1e-4)
        assert np.array_equal(joined["masks"][place][len(left["boxes"]) : len(boxes), :, 30:], right["masks"])
