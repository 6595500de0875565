"""Depth, disparity and flow under geometry, against Pillow, arithmetic, and the images that they relate."""

import numpy as np
import pytest
from builders import photo, written
from PIL import Image as PIL

import shardrec
from shardrec import Depth, Disparity, Flow, Image, Loader
from shardrec.transforms import (
    CenterCrop,
    ColorJitter,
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
    ResizeShortest,
    ScaleJitter,
    disparity_to_source,
    flow_to_source,
    mask_to_source,
)
from shardrec.writer.encoder import Encoder

SCHEMA = {"image": Image(), "depth": Depth(), "steps": Depth("uint16"), "disparity": Disparity(), "flow": Flow()}
NAMES = "depth", "steps", "disparity", "flow"


def noisy(height, width, seed=0):
    """No two neighbours are alike and a third are missing, so any blend shows."""
    rng = np.random.default_rng(seed)
    values = rng.uniform(1, 9, (height, width, 4)).astype(np.float32)
    values[rng.random((height, width)) < 0.3] = np.nan
    steps = np.nan_to_num(values[..., 0] * 1000).astype(np.uint16)
    planes = {"depth": values[..., 0], "steps": steps, "disparity": values[..., 1], "flow": values[..., 2:] - 5}
    return {"image": photo(height, width), **planes}


def resized(sample, height, width):
    def nearest(plane):
        return np.asarray(PIL.fromarray(np.ascontiguousarray(plane)).resize((width, height), PIL.Resampling.NEAREST))

    scale_y, scale_x = np.divide((height, width), sample["depth"].shape)
    flow = np.dstack([nearest(sample["flow"][..., 0]) * scale_x, nearest(sample["flow"][..., 1]) * scale_y])
    disparity = nearest(sample["disparity"]) * scale_x
    return {"depth": nearest(sample["depth"]), "steps": nearest(sample["steps"]), "disparity": disparity, "flow": flow}


def assert_close(actual, expected, row=...):
    for name in NAMES:
        assert actual[name].dtype == SCHEMA[name].dtype
        exact = isinstance(SCHEMA[name], Depth)
        np.testing.assert_allclose(actual[name][row], expected[name], rtol=0 if exact else 1e-6, err_msg=name)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return written(tmp_path_factory.mktemp("noisy"), SCHEMA, [noisy(75, 141), noisy(45, 63, seed=1)])


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(31, 200), (161, 47)])
@pytest.mark.parametrize("own", [(75, 141), (9, 11)], ids=["tiled", "tiny"])
def test_a_resize_takes_the_nearest_value_and_scales_vectors(tmp_path, own, size, interpolation):
    ds = written(tmp_path, SCHEMA, [noisy(*own)] * 6)
    batch = Loader(ds, 6, transform=Resize(*size, interpolation=interpolation))[0, 0]
    assert_close(batch, resized(noisy(*own), *size), row=5)


def test_storing_at_a_smaller_size_is_such_a_resize():
    encoder = Encoder(shardrec.Schema(SCHEMA), max_side=47)
    checked, _ = encoder.check(*encoder.open(noisy(75, 141)))
    assert_close({name: checked[name].pixels.squeeze() for name in NAMES}, resized(noisy(75, 141), 25, 47))


def test_regions_and_fields_at_full_size_keep_their_values(ds):
    assert_close(ds.read(0, region=(5, 120, 65, 20)), {name: noisy(75, 141)[name][5:70, 120:140] for name in NAMES})
    assert_close(Loader(ds, 1, transform=[Resize(20), RandomFlip(1)], full_size=NAMES)[0, 0], noisy(75, 141), row=0)


def test_flips_mirror_flow_and_a_vertical_one_keeps_disparity(ds):
    sample = noisy(75, 141)
    upside_down = {name: sample[name][::-1] for name in NAMES} | {"flow": sample["flow"][::-1] * (1, -1)}
    assert_close(Loader(ds, 1, transform=RandomFlip(0, vertical=1))[0, 0], upside_down, row=0)
    mirrored = Loader(ds.select("depth", "flow"), 1, transform=RandomFlip(1))[0, 0]
    np.testing.assert_array_equal(mirrored["flow"][0], sample["flow"][:, ::-1] * (-1, 1))
    np.testing.assert_array_equal(mirrored["depth"][0], sample["depth"][:, ::-1])


@pytest.mark.parametrize("transform", [RandomFlip(0.01), [RandomCrop(9), MultiView([], [RandomFlip()])]])
def test_mirroring_disparity_is_refused_before_any_batch(ds, transform):
    with pytest.raises(shardrec.UsageError, match=r"field 'disparity'.*horizontal flip"):
        Loader(ds, 2, transform=transform)


@pytest.mark.parametrize("function", [None, lambda sample, rng: sample], ids=["plain", "mapped"])
@pytest.mark.parametrize("channels_first", [False, True])
def test_padding_is_missing_and_pixel_transforms_change_nothing(ds, function, channels_first):
    transform = [CenterCrop(75, 141), ColorJitter(0.5, 0.5), Normalize(0.4, 0.2)]
    options = {"tail": "pad", "pad_to": (80, 150), "map": function, "channels_first": channels_first}
    batch = Loader(ds, 3, transform=transform, **options)[0, 0]
    if channels_first:
        batch["flow"] = np.moveaxis(batch["flow"], 1, -1)
    expected = {name: np.full_like(batch[name], 0 if name == "steps" else np.nan) for name in NAMES}
    for name in NAMES:
        expected[name][0, :75, :141], expected[name][1, :45, :63] = noisy(75, 141)[name], noisy(45, 63, seed=1)[name]
    assert_close(batch, expected)


def test_padding_of_nan_does_not_keep_an_images_padding_from_being_restored_after_map(ds):
    def brighten(sample, rng):
        return sample | {"image": sample["image"] | 128}

    batch = Loader(ds, 2, transform=CenterCrop(75, 141), map=brighten, fill={"image": 7})[0, 0]
    assert (batch["image"][1, 45:] == 7).all()


def test_a_measurement_that_map_renames_is_not_padded_with_a_guess(ds):
    def rename(sample, rng):
        return {"pixels": sample["image"] / 255, "target": sample["flow"]}

    with pytest.raises(shardrec.UsageError, match=r"(?s)field 'target'.*fill="):
        Loader(ds, 2, map=rename)[0, 0]
    assert np.isnan(Loader(ds, 2, map=rename, fill={"target": np.nan})[0, 0]["target"][1, 45:]).all()


def pair(height, width):
    """Views of a scene whose colour is its x and y in the second view, and then 2 if that shows it, or else 1."""

    def view(places):
        return np.dstack([places, 1 + ((places > 1) & (places < (width - 1, height - 1))).all(axis=2)])

    places = np.dstack(np.mgrid[:height, :width][::-1]) + 0.5
    flow, shift = places * (0.02, -0.03) + (-9, 6), places * (0.02, 0) + (5, 0)
    views = {"first": view(places + flow), "left": view(places - shift), "second": view(places)}
    return views | {"flow": flow, "disparity": shift[..., 0]}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    schema = dict.fromkeys(["first", "left", "second"], Image(3, "float32")) | {
        "flow": Flow(),
        "disparity": Disparity(),
    }
    return written(tmp_path_factory.mktemp("pairs"), schema, [pair(90 + 9 * n, 150 - 7 * n) for n in range(6)])


def warp_errors(first, second, flow):
    """How far `second`, looked up at the end of each vector, is from `first`, for what both show."""
    rows, columns = np.nonzero(~np.isnan(flow[..., 0]))
    ends = np.column_stack([columns, rows]) + flow[rows, columns]
    inside = ((ends >= 0) & (ends < np.subtract(flow.shape[1::-1], 1))).all(axis=1)
    (x, y), (across, down) = ends[inside].astype(int).T, (ends[inside] % 1).T[..., None]
    corners = np.array([second[y, x], second[y, x + 1], second[y + 1, x], second[y + 1, x + 1]])
    weights = np.array([(1 - across) * (1 - down), across * (1 - down), (1 - across) * down, across * down])
    wanted = first[rows[inside], columns[inside]]
    in_both = (np.abs(np.vstack([corners[..., 2], wanted[:, 2]]) - 2) < 0.01).all(axis=0)
    return np.abs((corners * weights).sum(axis=0) - wanted)[in_both].max(axis=1)


GEOMETRY = {
    "scale and crop": [RandomScale(0.5, 2), RandomCrop(100)],
    "resized crop": [RandomResizedCrop(120, 70, scale=(0.4, 1), interpolation="bicubic")],
    "jitter": [ScaleJitter(100, scale=(0.6, 2)), CenterCrop(90), ResizeShortest(130)],
    "square": [RandomSquareCrop(0.7), Resize(50)],
    "letterbox": [Letterbox(200)],
    "mosaic": [Mosaic(160)],
    "views": [RandomScale(0.8, 1.2), MultiView([Resize(200, 90)], [RandomResizedCrop(64, scale=(0.4, 1))])],
}


@pytest.mark.parametrize("name", GEOMETRY)
@pytest.mark.parametrize("is_stereo", [False, True], ids=["flow", "disparity"])
def test_the_second_image_warped_by_the_moved_vectors_is_the_first(pairs, name, is_stereo):
    fields = ("left", "second", "disparity") if is_stereo else ("first", "second", "flow")
    flips = RandomFlip(0 if is_stereo else 0.5, vertical=0.5)
    batch = Loader(pairs.select(*fields), 6, transform=[*GEOMETRY[name], flips])[0, 0]
    for suffix in ("_0", "_1") if name == "views" else ("",):
        for first, second, vectors in zip(*(batch[field + suffix] for field in fields)):
            flow = np.dstack([-vectors, 0 * vectors]) if is_stereo else vectors
            np.testing.assert_array_equal(np.isnan(flow[..., 0]), first[..., 2] == 0)
            errors = warp_errors(first, second, flow)
            # These are source pixels. At an image's edges, resampling bends the slope of its colours.
            assert len(errors) > 1000 and np.median(errors) < 0.1 and errors.max() < 1


def test_predictions_go_back_to_the_sources_pixels(ds):
    sample = noisy(75, 141)
    batch = Loader(ds, 1, transform=[Resize(225, 705), RandomFlip(0, vertical=1)])[0, 0]
    way_back = batch["source_mapping"][0], batch["source_size"][0]
    functions = {"depth": mask_to_source, "steps": mask_to_source, "disparity": disparity_to_source}
    functions["flow"] = flow_to_source
    assert_close({name: function(batch[name][0], *way_back) for name, function in functions.items()}, sample)
    first = flow_to_source(batch["flow"][0].transpose(2, 0, 1), *way_back)
    np.testing.assert_allclose(first, sample["flow"].transpose(2, 0, 1), rtol=1e-6)
    with pytest.raises(shardrec.UsageError, match="flow is"):
        flow_to_source(batch["depth"][0], *way_back)


def test_vectors_go_back_through_a_flip_and_what_a_crop_left_out_is_missing(ds):
    batch = Loader(ds.select("flow"), 1, transform=[CenterCrop(25, 41), RandomFlip(1)])[0, 0]
    way_back = batch["source_mapping"][0], batch["source_size"][0]
    expected = np.full((75, 141, 2), np.nan)
    expected[25:50, 50:91] = noisy(75, 141)["flow"][25:50, 50:91]
    np.testing.assert_array_equal(flow_to_source(batch["flow"][0], *way_back), expected)
    with pytest.raises(shardrec.UsageError, match="horizontal flip"):
        disparity_to_source(batch["flow"][0, ..., 0], *way_back)
