import threading

import numpy as np
import pytest
from builders import assert_same, photo, regions, written
from hypothesis import assume, given
from hypothesis import strategies as st
from plans import PLANS

from shardrec import Boxes, DamageError, Image, Label, Labels, Loader, MapError, Mask, UsageError
from shardrec.transforms import RandomCrop, RandomFlip, RandomScale, ResizeShortest

SCHEMA = {
    "image": Image(),
    "mask": Mask(ignore=255),
    "boxes": Boxes(),
    "labels": Labels(),
    "label": Label(),
    "note": str,
}
AUGMENT = [RandomScale(0.7, 1.5), RandomCrop(24, 24), RandomFlip()]


def sample(i):
    size = 20 + i * 7 % 30, 20 + i * 11 % 40
    objects = {"boxes": np.float32([[1, 2, 15, 18]] * (i % 4)).reshape(-1, 4), "labels": np.full(i % 4, i)}
    return {
        "key": f"s{i}",
        "image": photo(*size, seed=i),
        "mask": regions(*size, seed=i),
        **objects,
        "label": i,
        "note": f"n{i}",
    }


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return written(tmp_path_factory.mktemp("ds"), SCHEMA, map(sample, range(23)), shard_bytes=20_000)


@pytest.mark.parametrize("options", [{}, {"map": lambda sample, rng: sample}])
def test_a_batch_pads_at_the_bottom_and_right(ds, options):
    batch = next(iter(Loader(ds, 4, **options)))
    assert (batch["image"].shape, batch["boxes"].shape) == ((4, 41, 53, 3), (4, 3, 4))
    assert (batch["key"], batch["note"][1], batch["label"].tolist()) == (["s0", "s1", "s2", "s3"], "n1", [0, 1, 2, 3])
    for i in range(4):
        for name, fill in {"image": 0, "mask": 255, "boxes": 0, "labels": -1}.items():
            value = sample(i)[name]
            padding = [(0, padded - own) for padded, own in zip(batch[name].shape[1:], value.shape)]
            assert np.array_equal(batch[name][i], np.pad(value, padding, constant_values=fill))
            assert tuple(batch[f"{name}_shape"][i]) == value.shape


def test_lists_are_not_padded(ds):
    batch = Loader(ds, 4, collate="list")[0, 1]
    for place in range(4):
        assert_same({name: batch[name][place] for name in ["key", *SCHEMA]}, sample(4 + place))


def test_options_fix_every_shape(ds):
    for batch in Loader(ds, 4, tail="pad", pad_to=(50, 60), pad_multiple=32, max_objects=5):
        assert [batch[name].shape for name in ("image", "mask", "boxes")] == [(4, 64, 64, 3), (4, 64, 64), (4, 5, 4)]


@pytest.mark.parametrize(
    "options", [{}, {"collate": "list"}, {"map": lambda sample, rng: sample}, {"transform": AUGMENT}]
)
def test_filler_is_invalid_ignored_and_empty(ds, options):
    batch = Loader(ds, 4, tail="pad", **options)[0, 5]
    assert (batch["valid"].tolist(), batch["index"].tolist()) == ([True, True, True, False], [20, 21, 22, -1])
    assert (batch["mask"][3] == 255).all()
    assert (batch["labels"][3] == -1).all()
    assert (batch["label"][3], batch["boxes_shape"][3][0], batch["key"][3]) == (-1, 0, "")


def test_not_annotated_differs_from_no_objects(tmp_path):
    schema = {"image": Image(), "mask": Mask(ignore=9, optional=True), "boxes": Boxes(optional=True)}
    ds = written(tmp_path, schema, [{"image": photo(8, 8)}, {"image": photo(5, 5), "mask": regions(5, 5), "boxes": []}])
    for options in {}, {"map": lambda sample, rng: sample}:
        batch = Loader(ds, 2, **options)[0, 0]
        assert batch["boxes_present"].tolist() == batch["mask_present"].tolist() == [False, True]
        assert np.array_equal(batch["mask"][0], np.full((8, 8), 9))


@pytest.mark.parametrize("codec", ["auto", "raw"])
def test_tiny_images_batch_across_shards(tmp_path, codec):
    images = np.random.default_rng(0).integers(0, 3, (300, 6, 5, 1), np.uint8)
    ds = written(tmp_path, {"image": Image(codec=codec)}, ({"image": image} for image in images), shard_bytes=2000)
    for batch in [*Loader(ds, 64, shuffle=True, tail="pad"), *Loader(ds, 7)]:
        assert np.array_equal(batch["image"], images[batch["index"]] * batch["valid"][:, None, None, None])
    assert np.array_equal([s["image"] for s in ds], images)


@given(options=PLANS, threads=st.integers(2, 5), seed=st.integers(0, 9))
def test_batches_are_the_same_for_any_thread_count(ds, options, threads, seed):
    assume(options["batch_size"] * options["world_size"] <= 23)
    options |= {"rank": 0, "seed": seed, "transform": AUGMENT}
    with pytest.MonkeyPatch.context() as patch:
        alone = list(Loader(ds, threads=1, **options))
        patch.setattr("shardrec.dataset.tasks._PIECE_BYTES", 1)  # So that threads share each batch.
        for expected, got in zip(alone, Loader(ds, threads=threads, **options), strict=True):
            assert_same(got, expected)


def test_map_runs_after_geometry_with_its_own_repeatable_draws(ds):
    def jitter(sample, rng):
        return {"image": sample["image"] / np.float32(255), "draw": rng.random(), "height": len(sample["mask"])}

    loader = Loader(ds, 4, transform=AUGMENT, map=jitter)
    batch = loader[0, 0]
    assert np.array_equal(batch["image"], Loader(ds, 4, transform=AUGMENT)[0, 0]["image"] / np.float32(255))
    assert (batch["image"].dtype, batch["height"].tolist(), "mask" in batch) == (np.float32, [24] * 4, False)
    assert_same(loader[0, 0], batch)
    assert len({*batch["draw"], *loader[1, 0]["draw"]}) == 8


def test_an_exception_in_map_names_the_key_and_leaves_no_thread(ds):
    before = threading.active_count()
    with pytest.raises(MapError, match=r"sample 's9'.*ZeroDivisionError") as caught:
        list(Loader(ds, 2, map=lambda sample, rng: {"x": 1 / (int(sample["label"]) - 9)}))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert threading.active_count() == before


def test_break_leaves_no_thread(ds):
    before = threading.active_count()
    for _ in Loader(ds, 1, threads=4):
        assert threading.active_count() > before
        break
    assert threading.active_count() == before


@pytest.mark.parametrize("tiny", [True, False])
def test_damage_raises_with_its_place_or_becomes_counted_filler(tmp_path, tiny):
    images = [photo(8, 8, seed=i) if tiny else photo(70, 140, seed=i) for i in range(6)]
    ds = written(
        tmp_path, {"image": Image(codec="raw"), "label": Label()}, [{"image": im, "label": 1} for im in images]
    )
    (shard,) = tmp_path.glob("*.srec")
    data = bytearray(shard.read_bytes())
    data[data.index(images[4][1, :8].tobytes())] ^= 1
    shard.write_bytes(data)
    with pytest.raises(DamageError, match=rf"{shard.name}, sample '4', field 'image': checksum(?s:.*)shardrec repair"):
        list(Loader(ds, 3))
    loader = Loader(ds, 3, on_damage="fill")
    batch = list(loader)[1]
    assert (batch["valid"].tolist(), batch["label"].tolist(), list(loader.damaged)) == (
        [True, False, True],
        [1, -1, 1],
        ["4"],
    )
    assert np.array_equal(batch["image"], [images[3], images[4] * 0, images[5]])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pad_to": (30, 30)}, "more than pad_to"),
        ({"pad_to": (64, 64), "transform": RandomScale(1, 2)}, "more than pad_to"),
        ({"max_objects": 2}, "3 objects"),
        ({"transform": [lambda sample: sample]}, "map="),
        ({"fill": {"mask": 300}}, "cannot hold"),
        ({"rank": 2, "world_size": 2}, "rank 2"),
        ({"full_size": ["labels"], "transform": RandomFlip()}, "cannot stay at full size"),
    ],
)
def test_what_would_go_wrong_later_is_refused_at_once(ds, options, cause):
    with pytest.raises(UsageError, match=cause):
        Loader(ds, 4, **options)


def test_mixed_channels_are_refused(tmp_path):
    ds = written(tmp_path, {"image": Image()}, [{"image": photo(9, 9, channels)} for channels in (3, 1)])
    with pytest.raises(UsageError, match="from 1 to 3 channels"):
        Loader(ds, 2)
    assert [image.shape[2] for image in Loader(ds, 2, collate="list")[0, 0]["image"]] == [3, 1]


def test_a_mask_without_ignore_is_refused_exactly_when_it_needs_padding(tmp_path):
    ds = written(tmp_path, {"mask": Mask()}, [{"mask": regions(*size)} for size in [(9, 9), (9, 12), (9, 9)]])
    for options in {}, {"transform": RandomCrop(10, 5)}, {"transform": RandomCrop(5, 5), "tail": "pad"}:
        with pytest.raises(UsageError, match=r"field 'mask'(?s:.*)fill="):
            Loader(ds, 2, **options)
    fine = Loader(ds, 1), Loader(ds[::2], 2), Loader(ds, 2, transform=RandomCrop(5, 5)), Loader(ds, 2, collate="list")
    assert [len(list(loader)) for loader in fine] == [3, 1, 2, 2]
    assert (Loader(ds, 2, fill={"mask": 77})[0, 0]["mask"][0, :, 9:] == 77).all()


def test_numpy_integers_serve_as_options(ds):
    loader = Loader(ds, np.int64(2), pad_to=ds.shapes("mask").max(axis=0) * 20, max_objects=np.int32(3))
    assert loader[0, 0]["mask"].shape == (2, 49 * 20, 58 * 20)


@pytest.mark.parametrize(
    ("function", "fill"),
    [(lambda s, rng: {"y": s["mask"]}, {"y": 255}), (lambda s, rng: {"mask": s["mask"] > 0}, {"mask": False})],
)
def test_masks_that_map_renames_or_narrows_need_a_fill(ds, function, fill):
    with pytest.raises(UsageError, match="fill="):
        Loader(ds, 2, map=function)[0, 0]
    ((name, value),) = fill.items()
    assert (Loader(ds, 2, map=function, fill=fill)[0, 0][name][0, 20:] == value).all()


def test_map_cannot_relabel_filler(ds):
    def to_two_classes(sample, rng):
        return sample | {"mask": np.uint8([0, 1, 1, 1, 1])[sample["mask"]], "label": sample["label"] % 2}

    batch = Loader(ds[:1], 2, tail="pad", map=to_two_classes, rank=1, world_size=2)[0, 0]
    assert (np.unique(batch["mask"]).tolist(), batch["label"].tolist()) == ([255], [-1, -1])


def test_lists_from_map_get_their_fields_type_and_must_stay_in_step(ds):
    def as_lists(sample, rng):
        return {"boxes": sample["boxes"].tolist(), "labels": sample["labels"].astype(float).tolist()}

    got, expected = Loader(ds, 4, map=as_lists)[0, 0], Loader(ds, 4)[0, 0]
    for name in "boxes", "labels":
        np.testing.assert_array_equal(got[name], expected[name], strict=True)
    with pytest.raises(UsageError, match=r"sample 's2', field 'labels'.*shape \(2,\) for it, and \(1, 4\)"):
        Loader(ds, 4, map=lambda sample, rng: sample | {"boxes": sample["boxes"][:1]})[0, 0]


def test_rounding_in_one_scale_does_not_reach_the_next(tmp_path):
    ds = written(tmp_path, {"mask": Mask()}, [{"mask": np.ones((48, 64), np.uint8)}] * 64)
    for options in {"pad_to": (48, 64)}, {}:
        loader = Loader(ds, 16, transform=[RandomScale(0.5, 2), ResizeShortest(48)], **options)
        assert {batch["mask"].shape for batch in loader} == {(16, 48, 64)}


def test_an_image_is_padded_with_a_colour(ds):
    image = Loader(ds, 2, fill={"image": np.array([124, 116, 104])})[0, 0]["image"]
    assert image[0, -1, -1].tolist() == [124, 116, 104]


@pytest.mark.parametrize(
    "options", [{"transform": AUGMENT}, {"transform": [RandomCrop(20, 9), RandomFlip()]}, {"pad_multiple": 8}]
)
def test_tiny_images_are_transformed_together_as_they_are_singly(tmp_path, options):
    samples = [{"image": photo(18, 21, seed=i), "mask": regions(18, 21, seed=i)} for i in range(9)]
    ds = written(tmp_path, {"image": Image(), "mask": Mask(ignore=255)}, samples)
    together = Loader(ds, 5, tail="pad", **options)
    singly = Loader(ds, 5, tail="pad", map=lambda sample, rng: sample, **options)
    for _ in range(3):  # From the second epoch on they come from memory.
        for got, expected in zip(together, singly, strict=True):
            assert np.array_equal(got["image"], expected["image"])
            assert np.array_equal(got["mask"], expected["mask"])
            got["image"][...] = 0


def test_keys_of_a_large_batch_may_hold_anything(tmp_path):
    for name, keys in {"plain": [f"é{i}" for i in range(70)], "zero": [f"a\0{i}" for i in range(70)]}.items():
        ds = written(tmp_path / name, {"n": int}, [{"key": key, "n": 0} for key in keys])
        assert Loader(ds, 70)[0, 0]["key"] == keys
