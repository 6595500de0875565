"""labelme's JSON. Expected pixels are drawn on whole images with Pillow, as the format defines them."""

import base64
import io
import json
import math
import pickle

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageOps
import pytest
from builders import as_file
from trees import PACKINGS, class_names, converter, pickled_listing, picture, run, tree

from shardrec import InputError

convert = converter("labelme")
SIZE = 40, 60


def shape(label="cat", points=((5, 5), (30, 8), (12, 30)), kind="polygon", group=None, **more):
    return {"label": label, "points": np.asarray(points).tolist(), "shape_type": kind, "group_id": group, **more}


def document(shapes=(), path="a.jpg", data=None, size=SIZE, **more):
    embedded = data and base64.b64encode(data).decode()
    top = {"version": "5.4.1", "flags": {}, "shapes": list(shapes), "imagePath": path, "imageData": embedded}
    return json.dumps(top | {"imageHeight": size[0], "imageWidth": size[1]} | more)


def bitmap(inside, corner):
    points = [corner, np.add(corner, inside.shape[::-1]) - 1]
    return shape("cat", points, "mask", mask=base64.b64encode(as_file(inside.astype(np.uint8))).decode())


def drawn(shape, joint=None):
    image = PIL.Image.new("L", SIZE[::-1])
    pen, points, kind = PIL.ImageDraw.Draw(image), list(map(tuple, shape["points"])), shape["shape_type"]
    if kind in ("circle", "point"):
        (x, y), radius = points[0], math.dist(*points) if kind == "circle" else 5
        pen.ellipse([x - radius, y - radius, x + radius, y + radius], 1, 1)
    elif kind == "rectangle":
        pen.rectangle([*np.min(points, axis=0), *np.max(points, axis=0)], 1, 1)
    elif kind in ("line", "linestrip"):
        pen.line(points, 1, 10, joint)
    else:
        pen.polygon(points, 1, 1)
    return np.array(image, bool)


def random_shapes(seed, count=70):
    """Of every type, and reaching past every edge."""
    rng = np.random.default_rng(seed)
    counts = {"polygon": 6, "rectangle": 2, "circle": 2, "line": 2, "linestrip": 4, "point": 1, "oriented_rectangle": 4}
    kinds = rng.choice(list(counts), count).tolist()
    return [shape("abc"[n % 3], rng.uniform(-15, 70, (counts[kind], 2)), kind) for n, kind in enumerate(kinds)]


def sample_of(convert, shapes, **more):
    return convert({"a.jpg": picture(), "a.json": document(shapes, **more)})["train"][0]


def pixels(data):
    return np.asarray(PIL.Image.open(io.BytesIO(data)))


@pytest.mark.parametrize(("version", "joint"), [("6.3.1", None), ("7.1.0", "curve")])
def test_every_type_of_shape_has_the_pixels_that_pillow_draws(convert, version, joint):
    shapes = [*random_shapes(0), shape("a", [[-1, -1], [99, 99]], "rectangle")][::-1]
    sample, expected = sample_of(convert, shapes, version=version), np.zeros(SIZE)
    for each, mask, box in zip(shapes, sample["masks"], sample["boxes"], strict=True):
        inside = drawn(each, joint)
        expected[inside] = 1 + "abc".index(each["label"])
        assert np.array_equal(mask, inside), each
        if inside.any() and each["shape_type"] != "rectangle":
            assert tuple(box) == PIL.Image.fromarray(inside).getbbox()
    assert np.array_equal(sample["mask"], expected)


def test_shapes_equal_those_of_labelme_itself(convert):
    labelme = pytest.importorskip("labelme")
    inside = np.random.default_rng(0).random((7, 9)) < 0.5
    shapes = [*random_shapes(1), shape("__ignore__"), bitmap(inside, (3, 4))]
    sample = sample_of(convert, shapes, version=labelme.__version__)
    shapes[-1]["mask"] = inside
    ids = {"a": 1, "b": 2, "c": 3, "cat": 4, "__ignore__": 255}
    assert np.array_equal(sample["mask"], labelme.utils.shapes_to_label(SIZE, shapes, ids)[0])
    for each, mask in zip(shapes[:-2], sample["masks"]):
        assert np.array_equal(mask, labelme.utils.shape_to_mask(SIZE, each["points"], each["shape_type"]))


@pytest.mark.parametrize(("version", "left"), [("5.4.1", 56), ("7.1.0", 57)])
def test_a_bitmap_lies_at_its_corner_and_is_cut_at_the_edge(convert, version, left):
    inside, expected = np.eye(5, dtype=bool), np.zeros((40, 70))
    expected[4:9, left : left + 5] = inside
    sample = sample_of(convert, [bitmap(inside, (56.7, 4))], version=version)
    assert np.array_equal(sample["masks"][0], expected[:, :60])


def test_a_rectangle_keeps_its_corners_whichever_way_it_was_dragged(convert):
    four = [[1, 2], [9, 2], [9, 7], [1, 7]]
    shapes = [shape(points=[[30.5, 20.25], [4.5, 2]], kind="rectangle"), shape(points=four, kind="rectangle")]
    assert sample_of(convert, shapes)["boxes"].tolist() == [[4.5, 2, 30.5, 20.25], [1, 2, 9, 7]]


def test_shapes_of_one_label_and_group_are_one_object(convert):
    first, second = (
        shape(group=0, flags={"occluded": True}),
        shape(points=[[40, 20], [50, 30]], kind="rectangle", group=0),
    )
    dog = shape("dog", group=0, description="Asleep")
    sample = sample_of(convert, [first, dog, shape(), second, shape()])
    assert sample["labels"].tolist() == [0, 1, 0, 0] and sample["boxes"][0].tolist() == [5, 5, 51, 31]
    assert np.array_equal(sample["masks"][0], drawn(first) | drawn(second))
    assert sample["shapes"][:2] == [[first, second], [dog]]


def test_ignore_and_background_are_painted_but_are_no_objects(convert):
    hole, void = shape("_background_", [[10, 10], [14, 14]], "rectangle"), shape("__ignore__", [[50, 30]], "point")
    train = convert({"a.jpg": picture(), "a.json": document([shape(), hole, void])})["train"]
    assert train.schema["labels"].names == ("cat",) and len(train[0]["boxes"]) == 1
    assert (train.schema["mask"].names, train.schema["mask"].ignore) == (("_background_", "cat"), 255)
    assert np.array_equal(train[0]["mask"], (drawn(shape()) & ~drawn(hole)) + 255 * drawn(void))


def test_many_classes_widen_the_mask(convert):
    sample = sample_of(convert, [shape(str(number)) for number in range(300)])
    assert np.array_equal(sample["mask"], 300 * drawn(shape()))


def test_early_files_and_degenerate_polygons_convert(convert):
    early = {"label": "cat", "points": shape()["points"], "line_color": None}
    text = json.dumps({"shapes": [early, shape(points=[[1, 1], [5, 1]])], "imagePath": "a.jpg", "lineColor": [1, 2]})
    result = convert({"a.jpg": picture(), "a.json": text})
    sample = result["train"][0]
    assert np.array_equal(sample["masks"][0], drawn(shape())) and sample["boxes"][1].tolist() == [1, 1, 6, 2]
    assert sample["image_info"] == {"lineColor": [1, 2]} and sum(result.counts().values()) == 1


def test_classes_take_the_order_of_labels_txt_or_of_the_option(convert):
    files = {"data/a.jpg": picture(), "data/a.json": document([shape()])}
    listed = files | {"labels.txt": "__ignore__\n_background_\nzebra\ncat\n"}
    for train in convert(listed)["train"], convert(files, names="zebra,cat")["train"]:
        assert train.schema["labels"].names == ("zebra", "cat") and train[0]["mask"].max() == 2
    with pytest.raises(InputError, match=r"a\.json.*'cat' is not among the classes"):
        convert(files, names="zebra")


@PACKINGS
def test_images_are_found_by_any_systems_path_or_are_embedded(convert, packing):
    images = [picture(seed=seed) for seed in range(5)]
    files = {
        "json/a.json": document(path="..\\images\\one.jpg"), "images/one.jpg": images[0],
        "json/b.json": document(path="D:\\work\\images\\two.jpg"), "images/two.jpg": images[1],
        "json/c.json": document(path="renamed.jpg"), "json/c.jpg": images[2],
        "json/d.json": document(path="gone.jpg", data=images[3]),
        "json/e.json": document(path="e.json", data=images[4]), "json/e.jpg": images[0],
    }  # fmt: skip
    train = convert(files, packing)["train"]
    for key, data in zip("abcde", images):
        assert np.array_equal(train[key]["image"], pixels(data))
    assert len(train) == 5


def test_the_image_files_can_be_preferred(convert):
    files = {"a.json": document(data=picture(seed=1)), "a.jpg": picture()}
    assert np.array_equal(convert(files, image_files=True)["train"][0]["image"], pixels(picture()))


def test_a_missing_image_is_not_taken_from_another_split(convert):
    with pytest.raises(InputError, match=r"train.a\.json.*'a\.jpg', is missing"):
        convert({"train/a.json": document(), "val/a.json": document(), "val/a.jpg": picture()})


@pytest.mark.parametrize(("orientation", "stored"), [(3, SIZE), (6, SIZE[::-1])])
def test_a_file_is_turned_upright_and_an_embedded_image_is_not(convert, orientation, stored):
    data = picture(*stored, orientation=orientation)
    files = {"a.jpg": data, "a.json": document([shape()]), "b.json": document([shape()], "b.jpg", data, stored)}
    turned, embedded = convert(files)["train"]
    assert np.array_equal(turned["image"], PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data))))
    assert np.array_equal(turned["mask"], drawn(shape())) and np.array_equal(embedded["image"], pixels(data))


def test_images_without_json_are_unannotated_unless_told_otherwise(convert):
    files = {"train/a.json": document([shape()])} | dict.fromkeys(
        ["train/a.jpg", "train/b.jpg", "train/drawn/a.jpg", "test/c.jpg"], picture()
    )
    result = convert(files)
    assert list(result["train"].keys()) == ["a", "b"] and result["train"]["b"]["boxes"] is None
    assert list(result["test"].schema) == ["image"] and "drawn/a.jpg" in result.messages
    background = convert(files, unannotated="background")["train"]["b"]
    assert background["boxes"].shape == (0, 4) and not background["mask"].any()
    assert {name: len(split) for name, split in convert(files, unannotated="skip").items()} == {"train": 1}


def test_flags_are_a_label_or_a_list(convert):
    def files(*raised):
        flags = [{name: name in each for name in ("__ignore__", "dog", "cat")} for each in raised]
        return {f"{number}.json": document(data=picture(), flags=each) for number, each in enumerate(flags)}

    train = convert(files(["cat"], ["dog"]))["train"]
    assert class_names(train) == {"0": "cat", "1": "dog"} and list(train.schema) == ["image", "label"]
    assert convert(files(["cat"], ["__ignore__"]))["train"][1]["label"] is None
    assert [each["flags"].tolist() for each in convert(files(["cat", "dog"], []))["train"]] == [[1, 2], []]


def test_masks_can_be_left_out_and_follow_a_smaller_size(convert):
    files = {"a.jpg": picture(), "a.json": document([shape(points=[[10, 10], [29, 19]], kind="rectangle")])}
    assert list(convert(files, boxes_only=True)["train"].schema) == ["image", "boxes", "labels", "shapes"]
    small, expected = convert(files, max_side=30)["train"][0], np.zeros((20, 30))
    expected[5:10, 5:15] = 1
    assert np.array_equal(small["mask"], expected) and np.array_equal(small["masks"][0], expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        (document([shape()])[:90], "not valid JSON"),
        ("[]", "not a labelme file"),
        (document([shape(kind="cuboid")]), "shape 1 has the type 'cuboid'"),
        (document([shape(), shape(kind="circle")]), "shape 2 has 3 points, and a circle has 2"),
        (document([shape(points=[[1, math.nan]])]), "`points`"),
        (document([shape(points=[[1, 1], [1e30, 2]], kind="circle")]), "far outside"),
        (document([shape(label=None)]), "`label`"),
        (document([shape(group=[1])]), "`group_id`"),
        (document([shape(points=[[1, 1], [2, 2]], kind="mask", mask="a")]), "base64"),
        (document(flags={"cat": "yes"}), "`flags`"),
        (document(size=(80, 120)), "drawn on an image of 80x120, and this one is 40x60"),
        (document(imageData="abcde"), "base64"),
        (document(data=b"text"), "field 'image'"),
    ],
)
def test_a_broken_file_is_named_and_can_be_skipped(tmp_path, text, cause):
    files = {"a.jpg": picture(), "a.json": text, "b.json": document([shape()], "b.jpg", picture())}
    source = tree(tmp_path / "source", files)
    result = run("labelme", source, tmp_path / "out")
    assert result.exit_code == 1 and "a.json" in result.stderr and cause in result.stderr
    assert run("labelme", source, tmp_path / "out", "--on-error", "skip").exit_code == 3


def test_the_listing_travels_to_workers_without_the_embedded_images(tmp_path):
    data = picture(400, 600, "PNG")
    listing = pickled_listing("labelme", tree(tmp_path, {"a.json": document([shape()], data=data, size=(400, 600))}))
    assert len(pickle.dumps(listing)) < len(data) / 10
    assert listing.splits["train"].items[0].load()["image"].data == data
