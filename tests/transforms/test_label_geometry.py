"""Geometry that looks at labels, mosaics and several views, against the same steps in Pillow and NumPy."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from builders import as_file, assert_same, photo, written
from by_hand import SCHEMA, assert_agrees, cropped, flipped, resized, scene

import shardrec
from shardrec import Boxes, Image, Label, Labels, Loader, Mask, UsageError
from shardrec.index.values import ShardValue
from shardrec.transforms import (
    CenterCrop,
    ColorJitter,
    KeepBoxes,
    Letterbox,
    Mosaic,
    MultiView,
    Normalize,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    RandomScale,
    RandomSquareCrop,
    Resize,
    ScaleJitter,
    Transform,
    mask_to_source,
)

SCENES = [cropped(scene(*size, seed), 0, 0, *size) for seed, size in enumerate([(60, 90), (80, 40), (50, 50)])]
OBJECTS = "boxes", "labels", "weights", "keypoints", "masks"


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return written(tmp_path_factory.mktemp("ds"), SCHEMA, SCENES)


def many(ds, count, *transforms, **options):
    return Loader(ds[[0] * count], count, transform=transforms, **options)[0, 0]


def placed(s, top, left, height, width):
    """The sample with its corner at (top, left) of an output of this size, which may cut it."""
    before = max(top, 0), max(left, 0)
    s = cropped(s, max(-top, 0), max(-left, 0), height - before[0], width - before[1])
    pad, shift = ((before[0], 0), (before[1], 0)), before[::-1]
    return s | {
        "image": np.pad(s["image"], (*pad, (0, 0))),
        "mask": np.pad(s["mask"], pad, constant_values=255),
        "masks": np.pad(s["masks"], ((0, 0), *pad)),
        "boxes": s["boxes"] + shift * 2,
        "keypoints": s["keypoints"] + (s["keypoints"][..., 2:] > 0) * (*shift, 0),
    }


def sample_of(batch, place, suffix=""):
    """One sample as a batch of its own, without the padding of its objects."""
    count = batch[f"boxes{suffix}_shape"][place][0]
    return {name: [batch[name + suffix][place][: count if name in OBJECTS else None]] for name in SCHEMA}


def striped(tmp_path):
    """Class 0 fills the left, and classes 1 and 2 take turns on the right, whose lower half is ignored."""
    mask = np.zeros((40, 80), np.uint8)
    mask[:, 40:], mask[20:, 40:] = 1 + np.arange(40) % 2, 255
    return written(tmp_path, {"image": Image(), "mask": Mask(ignore=255)}, [{"image": photo(40, 80), "mask": mask}])


def largest_shares(masks):
    return np.array(
        [max(Counter(mask[mask != 255]).values(), default=1) / max((mask != 255).sum(), 1) for mask in masks]
    )


@pytest.mark.parametrize("before", [[], [RandomScale(0.8, 1.2), RandomFlip()]])
def test_a_crop_is_drawn_again_while_one_class_has_too_much(tmp_path, before):
    ds = striped(tmp_path)
    plain, choosy = (many(ds, 200, *before, RandomCrop(24, max_class_share=share)) for share in (None, 0.75))
    was_fine = largest_shares(plain["mask"]) < 0.75
    assert 0.3 < was_fine.mean() < 0.7
    np.testing.assert_array_equal(choosy["mask"][was_fine], plain["mask"][was_fine])
    assert (largest_shares(choosy["mask"]) < 0.75).mean() > 0.98
    without_mask = many(ds.select("image"), 200, *before, RandomCrop(24, max_class_share=0.75))
    np.testing.assert_array_equal(without_mask["image"], choosy["image"])


def test_such_crops_do_not_depend_on_threads_and_survive_damage(tmp_path):
    ds, crop = striped(tmp_path), RandomCrop(24, max_class_share=0.75)
    loader = Loader(ds[[0] * 20], 2, transform=crop, threads=3)
    for step, batch in enumerate(loader):
        assert_same(batch, loader[0, step])
    ds.close()
    next(tmp_path.glob("*.srec")).write_bytes(b"")
    samples = shardrec.concat([shardrec.open(tmp_path), *[striped(tmp_path / "whole")] * 3])
    (batch,) = Loader(samples, 4, transform=crop, on_damage="fill")
    assert batch["valid"].tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    "crop",
    [
        RandomCrop(20, holds_object=True),
        RandomSquareCrop(0.2, 0.5, holds_object=True),
        RandomResizedCrop(16, scale=(0.05, 0.1), holds_object=True),
    ],
)
def test_a_crop_always_holds_a_whole_box(tmp_path, crop):
    boxes = [[0, 0, 150, 100], [120.5, 70.2, 130, 81]]
    ds = written(tmp_path, {"image": Image(), "boxes": Boxes()}, [{"image": photo(100, 150), "boxes": boxes}])
    batch = many(ds, 100, RandomFlip(), crop, collate="list")
    for found, mapping in zip(batch["boxes"], batch["source_mapping"]):
        np.testing.assert_allclose(shardrec.transforms.boxes_to_source(found, mapping)[1], boxes[1], atol=1e-3)
    assert len(np.unique(batch["source_mapping"], axis=0)) > 20


def test_a_square_crop_takes_a_share_of_the_shorter_side(ds):
    heights, widths, _ = many(ds, 300, RandomSquareCrop(0.3, 1), collate="list")["image_shape"].T
    assert np.array_equal(heights, widths) and (heights.min(), heights.max()) == (18, 60)


def test_boxes_that_show_too_little_go_with_their_labels(tmp_path):
    boxes = [[10, 10, 30, 30], [0, 10, 12, 20], [0, 10, 20, 20], [15, 15, 16, 30], [0, 0, 5, 5]]
    schema = {"image": Image(), "boxes": Boxes(), "labels": Labels()}
    ds = written(tmp_path, schema, [{"image": photo(40, 40), "boxes": boxes, "labels": range(5)}])
    for options, kept in (
        ({}, [0, 1, 2, 3]),
        ({"min_visible": 0.5}, [0, 2, 3]),
        ({"min_visible": 1, "min_size": 4}, [0]),
    ):
        assert many(ds, 1, KeepBoxes(**options), CenterCrop(20), Resize(60))["labels"].tolist() == [kept]


@pytest.mark.parametrize(("position", "size", "corner"), [(0, (43, 64), (10, 0)), (1, (64, 32), (0, 16))])
def test_a_letterbox_is_centred(ds, position, size, corner):
    batch = Loader(ds[[position]], transform=Letterbox(64))[0, 0]
    assert_agrees(batch, placed(resized(SCENES[position], *size), *corner, 64, 64))
    where = batch["source_mapping"][0], batch["source_size"][0]
    assert mask_to_source(batch["mask"][0], *where).max() < 255


def test_scale_jitter_fits_a_multiple_of_the_size(ds):
    heights, widths, _ = many(ds.select("image"), 300, ScaleJitter(90, scale=(0.1, 2)), collate="list")["image_shape"].T
    np.testing.assert_allclose(np.quantile(widths, [0, 0.5, 1]), [9, 95, 180], atol=9)
    np.testing.assert_allclose(heights, widths * 2 / 3, atol=1)


@dataclass(frozen=True)
class PinnedMosaic(Mosaic):
    """Samples 1, 2 and 0 follow the first, which is at the top right. They meet at y 0.75 and x 1.25 of the size."""

    def arrange(self, patches, draws, view):
        return super().arrange(patches, draws * 0 + (0.5, 0.9, 0.1, 0.3, 0.25, 0.75, 0.5, 0.5, 1), view)


def mosaic_by_hand():
    """At a scale of 1.25 the canvas is 160 pixels, and the output starts at (48, 56), so they meet at (12, 44)."""
    parts = [
        placed(resized(SCENES[0], 53, 80), 12 - 53, 44, 64, 64),
        placed(resized(SCENES[1], 80, 40), 12, 44 - 40, 64, 64),
        placed(resized(SCENES[2], 80, 80), 12, 44, 64, 64),
        placed(resized(SCENES[0], 53, 80), 12 - 53, 44 - 80, 64, 64),
    ]
    pixels = {"image": sum(part["image"] for part in parts), "mask": np.min([part["mask"] for part in parts], axis=0)}
    return pixels | {name: np.concatenate([part[name] for part in parts]) for name in OBJECTS}


@pytest.mark.parametrize("options", [{}, {"collate": "list"}, {"map": lambda sample, rng: sample}])
def test_a_mosaic_is_four_samples_round_a_point(ds, options):
    mosaic = PinnedMosaic(64, scale=(1.25, 1.25), shift=0.125)
    batch = Loader(ds, 2, transform=mosaic, **options)[0, 0]
    assert_agrees(sample_of(batch, 0), mosaic_by_hand())
    assert batch["key"] == ["0", "1"] and batch["image_shape"].tolist() == [[64, 64, 3]] * 2
    mirrored = Loader(ds, 1, transform=[mosaic, RandomFlip(1)], **options)[0, 0]
    np.testing.assert_allclose(mirrored["boxes"][0], flipped(mosaic_by_hand(), vertical=False)["boxes"], atol=1e-3)


def test_a_mosaics_padding_keeps_its_value_through_colours(ds):
    transforms = [Mosaic(64), ColorJitter((0.5, 0.5)), Normalize()]
    batch, plain = (Loader(ds[[0, 1, 2] * 9], 27, transform=transforms[:n], fill={"image": 114})[0, 0] for n in (3, 1))
    is_padding = batch["mask"] == 255
    assert 0.05 < is_padding.mean() < 0.6
    np.testing.assert_allclose(batch["image"] * 255, np.where(is_padding[..., None], 114, plain["image"] / 2), atol=0.6)


@pytest.mark.parametrize(
    ("transforms", "options", "message"),
    [
        ([RandomFlip(), Mosaic(64)], {}, "must come first"),
        ([Mosaic(64), RandomCrop(9, holds_object=True)], {}, "labels of a mosaic"),
        ([Mosaic(64)], {"max_objects": 6}, "max_objects is 6"),
        ([MultiView([], [])], {"map": print}, "EachImage"),
        ([MultiView([], [])], {"max_pixels": 9000}, "max_pixels cannot"),
        ([MultiView(MultiView([]))], {}, "only one MultiView"),
    ],
)
def test_what_cannot_work_is_refused_when_built(ds, transforms, options, message):
    with pytest.raises(UsageError, match=message):
        Loader(ds, transform=transforms, **options)


def test_labels_that_are_missing_are_refused_when_built(tmp_path):
    ds = written(tmp_path, {"image": Image(), "boxes": Boxes(optional=True)}, [{"image": photo(9, 9)}])
    for transform, message in (Mosaic(8), "pass for background"), (RandomCrop(8, max_class_share=0.5), "one Mask"):
        with pytest.raises(UsageError, match=message):
            Loader(ds, transform=transform)


def test_a_mosaic_of_grey_and_rgb_is_refused(tmp_path):
    ds = written(tmp_path, {"image": Image()}, [{"image": photo(9, 9, channels)} for channels in (1, 3)])
    with pytest.raises(UsageError, match="different channels"):
        Loader(ds, transform=Mosaic(8), collate="list")


@pytest.mark.parametrize("options", [{}, {"collate": "list"}])
def test_each_view_has_its_own_pixels_and_labels(ds, options):
    views = MultiView([CenterCrop(20, 30)], [CenterCrop(30), Resize(45), RandomFlip(1)])
    batch = Loader(ds, 3, transform=views, **options)[0, 0]
    assert not batch.keys() & SCHEMA.keys()
    for place, (s, (height, width)) in enumerate((s, s["mask"].shape) for s in SCENES):
        assert_agrees(sample_of(batch, place, "_0"), cropped(s, (height - 20) // 2, (width - 30) // 2, 20, 30))
        middle = cropped(s, (height - 30) // 2, (width - 30) // 2, 30, 30)
        assert_agrees(sample_of(batch, place, "_1"), flipped(resized(middle, 45, 45), vertical=False))


@pytest.mark.parametrize("collate", ["pad", "list"])
def test_views_come_from_one_decode_and_share_only_the_draws_before_them(tmp_path, monkeypatch, collate):
    samples = [{"image": as_file(photo(100, 120, seed=n), "JPEG", quality=95), "label": n} for n in range(4)]
    ds, reads, read = written(tmp_path, {"image": Image(), "label": Label()}, samples), [], ShardValue.accept
    monkeypatch.setattr(ShardValue, "accept", lambda *arguments: reads.append(1) or read(*arguments))
    views = MultiView([], [], [RandomCrop(9)], [RandomCrop(9)])
    batch = Loader(ds, 4, transform=[RandomCrop(40), views], collate=collate)[0, 0]
    assert len(reads) == 4 and list(batch["label"]) == [0, 1, 2, 3]
    assert np.array_equal(batch["image_0"], batch["image_1"]) and not np.array_equal(batch["image_2"], batch["image_3"])
    for place, (_, _, left, top) in enumerate(batch["source_mapping_3"].astype(int)):
        np.testing.assert_array_equal(batch["image_3"][place], ds[place]["image"][top : top + 9, left : left + 9])


def test_show_draws_each_view_with_its_own_labels(ds):
    batch = Loader(ds[:1], transform=[MultiView(CenterCrop(40), Resize(40)), Normalize(0.5, 0.2)])[0, 0]
    singles = [Loader(ds[:1], transform=transform)[0, 0] for transform in (CenterCrop(40), Resize(40))]
    assert shardrec.show(batch) == shardrec.show(singles, schema=ds.schema)


@dataclass(frozen=True)
class Half(Transform):
    side: str

    def apply(self, geometry, draws):
        size = geometry.size // (1, 2)
        return geometry.crop(size * (0, self.side == "right"), size)


def test_a_transform_of_ones_own_moves_every_field_and_is_part_of_the_state(ds):
    loader = Loader(ds, transform=Half("right"))
    assert_agrees(loader[0, 0], cropped(SCENES[0], 0, 45, 60, 45))
    with pytest.raises(UsageError, match="another loader"):
        Loader(ds, transform=Half("left")).load_state_dict(loader.state_dict())
