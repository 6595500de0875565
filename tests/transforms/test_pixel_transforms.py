"""Colour, normalisation and the user's own function, against torchvision's formulas written out in NumPy."""

import colorsys
import itertools

import numpy as np
import pytest
from builders import as_file, assert_same, by_pillow, photo, regions, written
from PIL import Image as PIL
from PIL import ImageOps

import shardrec
from shardrec import Image, Loader, MapError, Mask, UsageError
from shardrec.transforms import (
    CenterCrop,
    ColorJitter,
    EachImage,
    Letterbox,
    Normalize,
    RandomCrop,
    RandomFlip,
    RandomGrayscale,
    Resize,
)

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NOISE = np.random.default_rng(0).integers(256, size=(45, 70, 3), dtype=np.uint8)
NOISE[:3] = NOISE[:3, :, :1]  # Grey has no hue.
IMAGES = [NOISE, photo(61, 50)]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    samples = [{"image": image, "mask": regions(*image.shape[:2])} for image in IMAGES]
    return written(tmp_path_factory.mktemp("ds"), {"image": Image(), "mask": Mask(ignore=255)}, samples)


def first(ds, *transforms, **options):
    return Loader(ds, len(ds), transform=list(transforms), **options)[0, 0]


def grey(pixels):
    return (pixels @ (0.2989, 0.587, 0.114))[..., None]


def turned(pixels, turn):
    hsv = (colorsys.rgb_to_hsv(*pixel) for pixel in pixels.reshape(-1, 3).tolist())
    return np.reshape([colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in hsv], pixels.shape)


STEPS = {
    "brightness": lambda pixels, factor: pixels * factor,
    "contrast": lambda pixels, factor: pixels * factor + grey(pixels).mean() * (1 - factor),
    "saturation": lambda pixels, factor: pixels * factor + grey(pixels) * (1 - factor),
    "hue": turned,
}


def jittered(pixels, amounts):
    pixels = pixels.astype(float)
    for name, amount in amounts:
        pixels = STEPS[name](pixels, amount).clip(0, 255)
    return pixels


@pytest.mark.parametrize(
    ("name", "amount"), [*itertools.product(list(STEPS)[:3], [0, 0.6, 1.7]), *(("hue", x) for x in (-0.5, -0.1, 0.3))]
)
def test_each_colour_step_has_torchvisions_meaning(ds, name, amount):
    batch = first(ds[:1], ColorJitter(**{name: (amount, amount)}))
    np.testing.assert_allclose(batch["image"][0], jittered(NOISE, [(name, amount)]), atol=0.6)
    np.testing.assert_array_equal(batch["mask"][0], regions(45, 70))


def test_the_four_steps_come_in_every_order(ds):
    amounts = {"brightness": 1.6, "contrast": 0.5, "saturation": 1.8, "hue": 0.2}
    expected = np.array([jittered(NOISE[:8], order) for order in itertools.permutations(amounts.items())])
    jitter = ColorJitter(**{name: (amount, amount) for name, amount in amounts.items()})
    images = first(written(ds.path + "-rows", {"image": Image()}, [{"image": NOISE[:8]}])[[0] * 200], jitter)["image"]
    errors = np.abs(images[:, None] - expected).max(axis=(2, 3, 4))
    assert errors.min(axis=1).max() < 0.7
    assert errors.min(axis=0).max() < 0.7


def test_amounts_are_uniform_and_probabilities_hold(tmp_path):
    ds = written(tmp_path, {"image": Image()}, [{"image": np.full((2, 2, 3), (100, 0, 0), np.uint8)}])[[0] * 4000]
    reds = first(ds, ColorJitter(brightness=0.4))["image"][:, 0, 0, 0]
    np.testing.assert_allclose(np.quantile(reds, [0, 0.25, 0.5, 0.75, 1]), [60, 80, 100, 120, 140], atol=2)
    assert (first(ds, ColorJitter((2, 2), p=0.8))["image"][:, 0, 0, 0] == 200).mean() == pytest.approx(0.8, abs=0.03)
    pixels, counts = np.unique(first(ds, RandomGrayscale(0.2))["image"][:, 0, 0], axis=0, return_counts=True)
    assert pixels.tolist() == [[30, 30, 30], [100, 0, 0]]
    assert counts[0] == pytest.approx(800, abs=100)


def test_a_grey_image_changes_only_in_brightness_and_contrast(tmp_path):
    ds = written(tmp_path, {"image": Image()}, [{"image": NOISE[:, :, :1]}])
    batch = first(ds, ColorJitter((0.5, 0.5), 0, 0.9, 0.5), RandomGrayscale(1))
    np.testing.assert_allclose(batch["image"][0], NOISE[:, :, :1] / 2, atol=0.6)


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("collate", ["pad", "list"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_normalize_subtracts_and_divides(ds, dtype, collate, channels_first):
    batch = first(ds, Normalize(MEAN, STD, dtype), collate=collate, channels_first=channels_first)
    for found, shape, image in zip(batch["image"], batch["image_shape"], IMAGES):
        expected = (image / 255 - MEAN) / STD
        expected = expected.transpose(2, 0, 1) if channels_first else expected
        assert (found.dtype, tuple(shape)) == (dtype, expected.shape)
        padded = np.pad(expected, [(0, own - side) for own, side in zip(found.shape, shape)])
        np.testing.assert_allclose(found, padded, atol=1e-6, rtol=np.finfo(dtype).eps)


def test_float16_is_rounded_as_numpy_rounds_it(tmp_path):
    values = np.float32([0, -0.0, 1e-9, 3e-6, 1 + 2**-11, 1 + 3 * 2**-11, 65504, 65520, -1e9, np.inf, np.nan])
    values = np.r_[values, np.random.default_rng(0).normal(size=5000) * 100].astype(np.float32).reshape(1, -1, 1)
    ds = written(tmp_path, {"image": Image(dtype="float32")}, [{"image": values}])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(first(ds, Normalize(dtype="float16"))["image"][0], values.astype(np.float16))


@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 1), (np.uint16, 5), (np.float32, 4)])
def test_any_type_and_channels_go_first_and_normalise(tmp_path, dtype, channels):
    image = photo(70, 80, channels, dtype=dtype)
    ds = written(tmp_path, {"image": Image(dtype=dtype)}, [{"image": image}])
    np.testing.assert_array_equal(first(ds, channels_first=True)["image"][0], image.transpose(2, 0, 1), strict=True)
    scaled = image / (1 if dtype == np.float32 else np.iinfo(dtype).max)
    np.testing.assert_allclose(first(ds, Normalize(0.5, 0.25))["image"][0], (scaled - 0.5) * 4, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"channels_first": True}, {"map": lambda sample, rng: sample}])
@pytest.mark.parametrize(("fill", "padding"), [({}, (0, 0, 0)), ({"image": 114}, (114 / 255 - np.array(MEAN)) / STD)])
def test_all_padding_has_one_value_and_counts_for_nothing(ds, fill, padding, options):
    inverted, contrast = EachImage(lambda image: 255 - image), ColorJitter(contrast=(0.5, 0.5))
    transforms = CenterCrop(64, 80), RandomFlip(1), inverted, contrast, Normalize(MEAN, STD)
    batch = Loader(ds[:1], 2, transform=transforms, pad_to=(70, 90), tail="pad", fill=fill, **options)[0, 0]
    expected = np.full((2, 70, 90, 3), padding, float)
    expected[0, :45, 10:80] = (jittered(255 - NOISE[:, ::-1], [("contrast", 0.5)]) / 255 - MEAN) / STD
    found = np.moveaxis(batch["image"], 1, -1) if options.get("channels_first") else batch["image"]
    np.testing.assert_allclose(found, expected, atol=0.6 / 255 / min(STD))


def test_each_image_takes_pillows_functions_and_repeats_its_draws(ds):
    solarised = first(ds[:1], EachImage(ImageOps.solarize, pil=True))["image"][0]
    np.testing.assert_array_equal(solarised, np.where(NOISE < 128, NOISE, 255 - NOISE))
    flat = EachImage(lambda image, rng: np.full_like(image, rng.integers(256)))
    loaders = [Loader(ds[[0] * 6], 6, transform=flat, threads=threads) for threads in (1, 3)]
    epochs = [[next(iter(loader.steps()[epoch:]))["image"][:, 0, 0, 0] for epoch in (0, 1)] for loader in loaders]
    np.testing.assert_array_equal(*epochs)
    assert len(np.unique(epochs[0])) > 9


def test_a_failing_or_reshaping_function_is_named_with_its_sample(ds):
    with pytest.raises(MapError, match=r"sample '0', field 'image'.*ZeroDivisionError") as caught:
        first(ds, EachImage(lambda image: 1 / 0))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    for function in lambda image: image[1:], lambda image: image / 255:
        with pytest.raises(UsageError, match=r"sample '0'.*EachImage's function made"):
            first(ds, EachImage(function))


def test_tiny_images_get_the_same_pixels_together_as_singly(tmp_path):
    ds = written(tmp_path, {"image": Image()}, [{"image": photo(20, 24, seed=seed)} for seed in range(9)])
    colours = [ColorJitter(0.4, 0.4, 0.4, 0.1), RandomGrayscale(0.3), Normalize(MEAN, STD)]
    for geometry in [], [RandomCrop(22), RandomFlip()], [Resize(30, interpolation="bicubic")]:
        options = {"channels_first": True, "pad_multiple": 16, "fill": {"image": 9}}
        singly = first(ds, *geometry, *colours, map=lambda sample, rng: sample, **options)
        np.testing.assert_array_equal(first(ds, *geometry, *colours, **options)["image"], singly["image"])


def test_images_share_their_draws_unless_fields_leaves_one_out(tmp_path):
    schema = {"left": Image(), "right": Image(), "depth": Image(dtype="uint16")}
    ds = written(tmp_path, schema, [{"left": NOISE, "right": NOISE, "depth": NOISE.astype(np.uint16)}])
    with pytest.raises(UsageError, match=r"field 'depth'.*uint8"):
        first(ds, ColorJitter(0.9))
    batch = first(ds, ColorJitter(0.9, fields=["left", "right"]), Normalize(fields="depth"))
    assert np.array_equal(batch["left"], batch["right"]) and not np.array_equal(batch["left"][0], NOISE)
    np.testing.assert_allclose(batch["depth"][0], NOISE / 65535, rtol=1e-6)


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        (lambda: [Normalize(), RandomFlip()], "geometry first"),
        (lambda: [Normalize(), ColorJitter(0.1)], "must be the last"),
        (lambda: [Normalize((123.7, 116.3, 103.5), 58)], "divide mean and std by 255"),
        (lambda: [Normalize((0.5, 0.5))], "2 values, for 3 channels"),
        (lambda: [Normalize(0, 0)], "std above 0"),
        (lambda: [Normalize(fields="mask")], "needs images"),
        (lambda: [ColorJitter(hue=0.6)], "at most 0.5"),
        (lambda: [ColorJitter(-0.1)], "a number from 0"),
        (lambda: [Resize(9, interpolation="lanczos")], "'bilinear' or 'bicubic'"),
        (lambda: [np.flip], "EachImage"),
    ],
)
def test_what_cannot_work_is_refused_when_built(ds, transforms, message):
    with pytest.raises(UsageError, match=message):
        Loader(ds, transform=transforms())


@pytest.mark.parametrize("size", [(19, 23), (45, 200), (131, 77)])
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "grey"])
def test_bicubic_is_pillows(tmp_path, kind, size):
    pixels = photo(75, 100, 1)[:, :, 0] if kind == "grey" else np.tile(NOISE, (2, 2, 1))[:75, :100]
    file = as_file(pixels, "JPEG" if kind == "JPEG" else "PNG")
    size = (40, 60) if kind == "JPEG" and size == (19, 23) else size  # Smaller, it is decoded at a reduced scale.
    batch = first(written(tmp_path, {"image": Image()}, [{"image": file}]), Resize(*size, interpolation="bicubic"))
    # Noise overshoots black and white, so the order of the passes matters, and Pillow's own varies.
    across = PIL.fromarray(by_pillow(file)).resize((size[1], 75), PIL.BICUBIC)
    expected = np.atleast_3d(across.resize(size[::-1], PIL.BICUBIC))
    assert np.abs(batch["image"][0].astype(int) - expected).max() <= 2


def test_a_crop_of_a_bicubic_resize_is_that_part_of_the_whole(ds):
    whole = first(ds[:1], Resize(180, 210, interpolation="bicubic"))["image"][0]
    part = first(ds[:1], Resize(180, 210, interpolation="bicubic"), CenterCrop(40, 50))["image"][0]
    np.testing.assert_array_equal(part, whole[70:110, 80:130])


def test_a_state_holds_pixel_transforms_and_resumes_them(ds):
    def loader(jitter=0.4):
        transforms = [RandomCrop(30), ColorJitter(jitter), EachImage(lambda image: image), Normalize(MEAN, STD)]
        return Loader(ds, 1, shuffle=True, transform=transforms)

    running, resumed = loader(), loader()
    batches = iter(running)
    next(batches)
    resumed.load_state_dict(running.state_dict())
    assert_same(next(iter(resumed)), next(batches))
    with pytest.raises(UsageError, match="another loader"):
        loader(0.3).load_state_dict(running.state_dict())


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_show_draws_a_normalised_batch_in_its_own_colours(ds, dtype):
    normalised = first(ds, Letterbox(64), Normalize(MEAN, STD, dtype), channels_first=True, fill={"image": 0})
    assert shardrec.show(normalised) == shardrec.show(first(ds, Letterbox(64)))


@pytest.mark.parametrize("shape", [(30, 40, 4), (30, 40, 6), (20, 3, 3)])
def test_show_and_detection_targets_know_where_the_channels_are(tmp_path, shape):
    ds = written(tmp_path, {"image": Image()}, [{"image": photo(*shape)}])
    batch = first(ds, Normalize(*ds.statistics()), channels_first=True)
    assert shardrec.show(batch) == shardrec.show(first(ds))
    pytest.importorskip("torch")
    from shardrec.torch import detection_targets

    assert detection_targets(batch)[0][0].shape == (shape[2], *shape[:2])


def test_an_image_left_at_full_size_is_not_taken_for_one_that_map_resized(ds):
    batch = first(ds[:1], Resize(9, 10), full_size=["image"], map=lambda sample, rng: sample)
    assert batch["source_mapping"].tolist() == [[7, 5, 0, 0]]


def test_statistics_weigh_every_pixel_alike(ds, tmp_path):
    pixels = np.concatenate([image.reshape(-1, 3) for image in IMAGES]) / 255
    np.testing.assert_allclose(ds.statistics(), [pixels.mean(axis=0), pixels.std(axis=0)])
    deep = written(tmp_path, {"scan": Image(dtype="uint16", optional=True)}, [{}, {"scan": np.uint16([[0, 65535]])}])
    assert deep.statistics() == ((0.5,), (0.5,))
    with pytest.raises(UsageError, match="no images"):
        deep[:1].statistics()
