"""Pictures of samples and batches."""

import itertools
import tracemalloc
from functools import partial

import numpy as np
import PIL.Image
import pytest
from builders import written
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import shardrec
from shardrec.cli import cli
from shardrec.transforms import RandomFlip
from shardrec.viewing import lettering, scenes, sheet
from shardrec.viewing.colors import visible
from shardrec.viewing.lettering import Lettering
from shardrec.viewing.painter import Style, paint

GREY, RED, BLUE, GREEN = (100, 100, 100), (200, 0, 0), (0, 0, 200), (0, 200, 0)
TINTED = (150, 50, 50)  # Half grey, half red.
SCHEMA = {
    "image": shardrec.Image(),
    "mask": shardrec.Mask(["lake", "roof"], colors=[BLUE, RED], ignore=255),
    "boxes": shardrec.Boxes(),
    "labels": shardrec.Labels(["tree"], colors=[GREEN]),
}


def sample(height=300, width=400):
    """The top left quarter is roof, and the bottom right quarter has a box."""
    mask = np.zeros((height, width), np.uint8)
    mask[: height // 2, : width // 2] = 1
    box = [width // 2, height // 2, width, height]
    return {"image": np.full((height, width, 3), GREY, np.uint8), "mask": mask, "boxes": [box], "labels": [0]}


def write(path, schema, samples):
    return written(path, schema, [values | {"key": f"s{number}"} for number, values in enumerate(samples)])


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return write(tmp_path_factory.mktemp("ds"), SCHEMA, [sample(), sample(240, 120), sample(100, 260)])


@pytest.fixture
def texts(monkeypatch):
    """Each text that is drawn, with its left, top, right and bottom."""
    drawn, draw = [], Lettering.draw

    def record(self, pen, left, top, color):
        drawn.append((self.text, (left, top, left + self.width, top + lettering.LINE)))
        draw(self, pen, left, top, color)

    monkeypatch.setattr(Lettering, "draw", record)
    return drawn


def extent(picture, color, rows=None):
    """Left, top, right and bottom of a colour, counted from the first picture's corner."""
    y, x = np.nonzero((np.asarray(picture)[10:, 10:][:rows] == color).all(axis=2))
    return [x.min(), y.min(), x.max() + 1, y.max() + 1]


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def test_masks_and_boxes_lie_where_they_belong_in_the_datasets_colours(ds, texts):
    picture = ds.show(0, names=False)
    assert extent(picture, TINTED) == [0, 0, 199, 149]  # Its edge is drawn stronger.
    assert extent(picture, GREEN, 300) == [200, 150, 400, 300]
    assert [text for text, _ in texts] == ["s0", "300x400", "lake", "roof", "tree"]


def test_a_large_image_is_shrunk_with_its_annotations(tmp_path, texts):
    picture = write(tmp_path, SCHEMA, [sample(1200, 2400)]).show("s0", width=620, names=False)
    assert extent(picture, TINTED) == [0, 0, 299, 149]
    assert extent(picture, GREEN, 300) == [300, 150, 600, 300]
    assert texts[1][0] == "1200x2400"


def test_a_batch_is_drawn_after_its_transforms(ds):
    picture = shardrec.show(next(iter(shardrec.Loader(ds, transform=RandomFlip(1)))), names=False)
    assert extent(picture, TINTED) == [201, 0, 400, 149]
    assert extent(picture, GREEN, 300) == [0, 150, 200, 300]


def test_fields_that_transforms_left_behind_are_not_drawn(ds):
    batch = next(iter(shardrec.Loader(ds, transform=RandomFlip(1), full_size=["boxes"])))
    moved = next(iter(shardrec.Loader(ds.select("image", "mask"), transform=RandomFlip(1))))
    assert shardrec.show(batch) == shardrec.show(moved)


@pytest.mark.parametrize("options", [{}, {"collate": "list"}, {"tail": "pad", "max_objects": 5, "pad_multiple": 64}])
def test_padding_and_filler_are_not_drawn(ds, options):
    assert shardrec.show(next(iter(shardrec.Loader(ds, 5, **options)))) == ds.show([0, 1, 2])


def test_samples_draw_alike_however_they_are_given(ds):
    assert shardrec.show(ds[1], schema=ds.schema) == ds.show(1) == ds.show("s1") == ds.show(-2) == ds[1:2].show()
    assert shardrec.show(list(ds), schema=ds.schema) == shardrec.show(ds) == ds.show(slice(None))


def test_torch_batches_draw_as_numpy_ones_even_with_channels_first(ds):
    pytest.importorskip("torch")
    import shardrec.torch

    batch = next(iter(shardrec.torch.loader(ds, 3)))
    assert shardrec.show(batch) == ds.show()
    batch["image"] = (batch["image"].permute(0, 3, 1, 2) / 255).requires_grad_()
    assert shardrec.show(batch) == ds.show()


def test_tensorflow_batches_samples_and_keras_pairs_draw(ds):
    pytest.importorskip("tensorflow")
    import shardrec.tf

    assert shardrec.show(next(iter(shardrec.tf.dataset(ds, 3))), schema=ds.schema) == ds.show()
    assert shardrec.show(next(iter(shardrec.tf.dataset(ds))), schema=ds.schema) == ds.show(0)
    pair = next(iter(shardrec.tf.dataset(ds, 1, x="image", y="mask")))
    assert extent(shardrec.show(pair, schema=ds.schema), TINTED) == [0, 0, 199, 149]


def test_without_a_schema_classes_are_numbered(ds, texts):
    picture = shardrec.show(ds[0], names=False)
    assert [text for text, _ in texts] == ["s0", "300x400", "1", "0"]
    assert picture.getpixel((60, 60)) != GREY == picture.getpixel((60, 260))
    images = np.stack([ds[0]["image"]] * 2)
    assert shardrec.show(images) == shardrec.show({"pixels": list(images)}) != shardrec.show(images[0])


def test_object_masks_and_keypoints_are_drawn_at_their_places(tmp_path):
    schema = {name: SCHEMA[name] for name in ("image", "boxes", "labels")}
    points = shardrec.Keypoints(["left", "right", "nose", "tail"], [("left", "right")])
    values = {name: sample()[name] for name in schema} | {
        "masks": [[[220, 170, 260, 170, 260, 200, 220, 200]]],
        "keypoints": [[(50, 50, 2), (150, 50, 2), (100, 90, 2), (100, 120, 0)]],
    }
    picture = write(tmp_path, schema | {"masks": shardrec.InstanceMasks(), "keypoints": points}, [values]).show(0)
    assert extent(picture, (50, 150, 50), 300) == [221, 171, 259, 199]
    left, right, nose, tail = (picture.getpixel((x + 10, y + 10)) for x, y, _ in values["keypoints"][0])
    assert len({left, right, nose, GREY}) == 4 and tail == GREY


def test_ignored_pixels_are_striped_and_a_mask_draws_alone(tmp_path, texts):
    values = sample()
    values["mask"][200:] = 255
    picture = write(tmp_path, SCHEMA, [values]).show(0, fields=["mask"])
    assert extent(picture, RED, 300) == [0, 0, 200, 150]
    assert {picture.getpixel((x, 260)) for x in range(20, 60)} == {(0, 0, 0), (255, 255, 255)}
    assert texts[-1][0] == "ignored"


def test_each_image_of_a_sample_is_drawn_and_absent_values_are_not(tmp_path, texts):
    schema = {"left": shardrec.Image(optional=True), "right": shardrec.Image(optional=True)}
    pair = {"left": np.zeros((1300, 1300, 1), np.uint8), "right": np.zeros((50, 60, 1), np.uint8)}
    write(tmp_path, schema, [pair, {}]).show()
    assert [text for text, _ in texts] == ["s0 left", "1300x1300", "s0 right", "50x60", "s1", "no image"]


def test_names_of_crowded_boxes_never_overlap_or_leave_the_picture(texts):
    corners = np.random.default_rng(0).uniform(-30, 400, (60, 2))
    values = {"image": sample(400)["image"], "boxes": np.hstack([corners, corners + 70]), "labels": np.zeros(60, int)}
    shardrec.show(values, schema=SCHEMA)
    tags = [box for text, box in texts[:-1] if text == "tree"]
    assert len(tags) > 20 and not any(overlap(a, b) for a, b in itertools.combinations(tags, 2))
    assert np.min(tags) >= 0 and np.max(tags) <= 400


@pytest.mark.parametrize("width", [200, 1200])
def test_captions_and_legend_fit_whatever_they_say(texts, width):
    names = ["行人", "Пешеход", "سيارة", "गाड़ी 🚗", "\x1b[31m\n\0", "<b>", "long " * 10000, ""]
    mask = np.arange(64).reshape(8, 8) % 8
    samples = [{"key": name, "mask": mask} for name in names]
    picture = shardrec.show(samples, schema={"mask": shardrec.Mask(names)}, width=width)
    boxes = [box for _, box in texts]
    assert len(boxes) == 3 * len(names) - 1 and not any(overlap(a, b) for a, b in itertools.combinations(boxes, 2))
    assert all(right <= picture.width <= width and bottom <= picture.height for _, _, right, bottom in boxes)
    assert all(text.isprintable() for text, _ in texts)


def test_characters_that_no_font_has_are_spelled_out(monkeypatch):
    monkeypatch.setattr(lettering, "_fonts", lambda text: iter([lettering._load(None)]))
    assert Lettering.fit("a 行\u093e", 500).text == r"a \u884c\u093e"


@given(st.lists(st.tuples(st.integers(1, 5000), st.integers(1, 5000)), min_size=1, max_size=70), st.integers(200, 3000))
def test_pictures_keep_their_aspect_ratios_and_never_overlap(sizes, width):
    rows = sheet.arrange(np.array(sizes), width)
    assert all(10 + sum(across + 10 for _, across in row) <= width for row in rows)
    for (height, wide), bounds in zip(sizes, itertools.chain(*rows), strict=True):
        across, down = paint(scenes.Scene("", (height, wide), None, {}, {}), *bounds, Style()).picture.size
        assert abs(down * wide - across * height) <= 1.5 * (wide + height)
        assert down <= bounds[0] and across <= bounds[1]


@pytest.mark.parametrize(("dtype", "odd"), [("uint16", [0, 65535]), ("float32", [-9999, np.nan, np.inf])])
def test_a_narrow_range_is_stretched_despite_missing_data(dtype, odd):
    pixels = np.tile(np.arange(1000, 1200, dtype=dtype), (100, 1))[:, :, None]
    for place, value in enumerate(odd):
        pixels[10 * place : 10 * place + 10] = value
    shown, note = visible(pixels, None, False)
    assert np.abs(shown[-1, :, 0] - np.linspace(0, 255, 200)).max() < 5 and note == "stretched"


@pytest.mark.parametrize("value", [0, 7, -7, np.nan])
def test_a_flat_image_stays_flat(value):
    assert np.ptp(visible(np.full((4, 4, 1), value, np.float32), None, False)[0]) == 0


def test_many_bands_show_three_that_can_be_chosen():
    pixels = np.arange(12, dtype=np.uint8).reshape(1, 1, 12)
    assert visible(pixels, None, True)[0].tolist() == [[[9, 6, 3]]]
    assert visible(pixels, [11], True)[0].tolist() == [[[11, 11, 11]]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: shardrec.show(shardrec.Loader(ds)), "next.iter.loader"),
        (lambda ds: ds.select("boxes").show(0), "no image or mask"),
        (lambda ds: ds.show(0, fields=["nope"]), "no field 'nope'"),
        (lambda ds: ds[:0].show(), "no samples"),
        (lambda ds: ds.show([0] * 1001), "1,000 samples"),
        (lambda ds: ds.show(0, bands=[3]), "from 0 to 2"),
        (lambda ds: ds.show(0, width=10**6), "pixels wide"),
        (lambda ds: shardrec.show(ds[0] | {"mask": np.zeros((300, 400, 2))}), "argmax"),
        (lambda ds: shardrec.show(ds[0] | {"labels": [0, 0]}), "2 labels for 1"),
    ],
)
def test_what_cannot_be_drawn_is_explained(ds, call, message):
    with pytest.raises(shardrec.UsageError, match=message):
        call(ds)


def test_a_dataset_draws_itself_however_it_was_obtained(ds, tmp_path):
    for other in ds.save(tmp_path / "copy"), shardrec.concat([ds]), ds.split(0.01)[0], ds.select(*SCHEMA):
        assert other.show(0) == ds.show(0) and "<img" in other._repr_html_()


def test_random_samples_follow_the_seed(ds):
    assert len({ds.show(count=1, seed=seed).size for seed in range(20)}) == 3
    assert ds.show(count=2, seed=5) == ds.show(count=2, seed=5)


def show(*arguments):
    return CliRunner().invoke(cli, ["show", *map(str, arguments)], catch_exceptions=False)


def test_the_command_writes_chosen_samples(ds, tmp_path):
    out = tmp_path / "sheet.png"
    assert show(ds.path, "-o", out, "--key", "s2", "--index", 0, "--no-names", "--opacity", 0).exit_code == 0
    assert np.array_equal(PIL.Image.open(out), ds.show([2, 0], names=False, opacity=0))


def test_the_command_finds_samples_by_class(tmp_path, texts):
    samples = [{"image": sample()["image"], "label": label} for label in (0, 1, 0)]
    write(tmp_path / "ds", {"image": shardrec.Image(), "label": shardrec.Label(["cat", "dog"])}, samples)
    assert show(tmp_path / "ds", "-o", tmp_path / "dogs.jpg", "--containing", "dog").exit_code == 0
    assert [text for text, _ in texts] == ["s1", "dog", "300x400"]


@pytest.mark.parametrize(("name", "status"), [("sheet.txt", 2), ("missing/sheet.png", 1)])
def test_the_command_names_a_file_that_it_cannot_write(ds, tmp_path, name, status):
    result = show(ds.path, "-o", tmp_path / name)
    assert result.exit_code == status and str(tmp_path / name) in result.stderr


def test_a_sheet_that_is_too_tall_for_its_format_is_refused(tmp_path):
    ds = write(tmp_path / "ds", {"image": shardrec.Image()}, [{"image": np.zeros((2, 4, 1), np.uint8)}] * 130)
    result = show(ds.path, "-o", tmp_path / "sheet.webp", "--count", 130, "--width", 200)
    assert result.exit_code == 2 and "Save it as .png" in result.stderr


def test_a_sheet_does_not_hold_all_its_samples_at_once(tmp_path, monkeypatch):
    ds = write(tmp_path, {"image": shardrec.Image()}, [{"image": np.zeros((600, 600, 3), np.uint8)}] * 40)
    ds.show(0)  # Whatever is compiled or imported on first use is not to be counted.
    monkeypatch.setattr(scenes, "ahead", partial(scenes.ahead, depth=64, budget=2_000_000))
    tracemalloc.start()
    try:
        ds.show(slice(None), width=400)
        assert tracemalloc.get_traced_memory()[1] < 15 * 600 * 600 * 3
    finally:
        tracemalloc.stop()
