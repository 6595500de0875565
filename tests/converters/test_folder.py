"""The folder converter."""

import json

import numpy as np
import pytest
from builders import as_file, by_pillow, photo, regions
from PIL import Image as PIL
from PIL import ImageOps
from trees import JUNK, PACKINGS, class_names, converted, converter, dangling_link, jpeg, run, tiff_stack, tree

import shardrec
from shardrec import InputError
from shardrec.conversion import LayoutError

convert = converter("folder")

PETS = {"cat/a": "cat", "dog/b": "dog"}
LAYOUTS = {
    "classes": ("cat/a dog/b", {"train": PETS}),
    "wrappers": ("x/y/cat/a x/y/dog/b", {"train": PETS}),
    "a wrapper that names the split": ("x/val/cat/a x/val/dog/b", {"val": PETS}),
    "flat": ("a b", {"train": {"a": None, "b": None}}),
    "flat in a wrapper": ("source/images/a", {"train": {"a": None}}),
    "flat splits": ("train2017/a val2017/b", {"train2017": {"a": None}, "val2017": {"b": None}}),
    "one class": ("cat/a", {"train": {"cat/a": "cat"}}),
    "one class in splits": ("train/cat/a valid/cat/b", {"train": {"cat/a": "cat"}, "valid": {"cat/b": "cat"}}),
    "one class in a split": ("train/cat/a train/dog/b val/dog/c", {"train": PETS, "val": {"dog/c": "dog"}}),
    "unlabelled test": ("train/cat/a train/dog/b test/c", {"train": PETS, "test": {"c": None}}),
    "test in a dummy class": ("train/cat/a train/dog/b test/unknown/c", {"train": PETS, "test": {"c": None}}),
    "doubled splits": (
        "seg_train/seg_train/cat/a seg_train/seg_train/dog/b seg_test/seg_test/cat/c seg_pred/seg_pred/d",
        {"seg_train": PETS, "seg_test": {"cat/c": "cat"}, "seg_pred": {"d": None}},
    ),
    "Tiny ImageNet": (
        "train/n1/images/a train/n2/images/b val/images/c",
        {"train": {"n1/images/a": "n1", "n2/images/b": "n2"}, "val": {"c": None}},
    ),
    "a class named train": ("bus/a train/b", {"train": {"bus/a": "bus", "train/b": "train"}}),
    "split words": ("toy_train/a test_tube/b", {"train": {"toy_train/a": "toy_train", "test_tube/b": "test_tube"}}),
    "a class named mask": ("mask/1 no_mask/1 face/1", {"train": {f"{n}/1": n for n in ("face", "mask", "no_mask")}}),
    "splits inside classes": (
        "cat/train/a dog/train/b cat/val/c",
        {"train": {"cat/train/a": "cat", "dog/train/b": "dog"}, "val": {"cat/val/c": "cat"}},
    ),
}  # fmt: skip


@pytest.mark.parametrize("packing", [None, "zip"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_are_told_from_their_names(tmp_path, layout, packing):
    paths, expected = LAYOUTS[layout]
    source = tree(tmp_path / "source", [f"{path}.jpg" for path in paths.split()] + JUNK, packing)
    splits = converted("folder", source, tmp_path / "out")
    assert {name: class_names(dataset) for name, dataset in splits.items()} == expected


@PACKINGS
def test_one_class_table_serves_all_splits(tmp_path, packing):
    paths = [f"train/{name}/x.jpg" for name in "abc"] + [f"val/{name}/x.jpg" for name in "bc"]
    splits = converted("folder", tree(tmp_path / "source", paths, packing), tmp_path / "out")
    assert splits["train"]["b/x"]["label"] == splits["val"]["b/x"]["label"] == 1
    assert splits["val"].schema["label"].names == ("a", "b", "c")


def test_numbered_classes_are_in_order_of_value(tmp_path):
    source = tree(tmp_path / "source", [f"{n}/x.jpg" for n in range(12)])
    dataset = converted("folder", source, tmp_path / "out")["train"]
    assert [dataset[f"{n}/x"]["label"] for n in range(12)] == list(range(12))


def test_each_split_may_be_its_own_archive(tmp_path):
    sources = [tree(tmp_path / name, [f"{name}/cat/a.jpg", f"{name}/dog/b.jpg"], "zip") for name in ("train", "val")]
    assert [class_names(ds) for ds in converted("folder", sources, tmp_path / "out").values()] == [PETS, PETS]


def test_imagenet_tar_of_class_tars(tmp_path):
    inner = {f"{n}.tar": tree(tmp_path / n, [f"{n}_1.JPEG"], "tar").read_bytes() for n in ("n01440764", "n01443537")}
    dataset = converted("folder", tree(tmp_path / "ILSVRC2012_img_train", inner, "tar"), tmp_path / "out")["train"]
    assert class_names(dataset) == {f"{n}/{n}_1": n for n in ("n01440764", "n01443537")}


@PACKINGS
def test_images_are_read_by_content_at_their_own_shapes(tmp_path, packing):
    files = {
        "wide.jpg": jpeg(size=(62, 90)),
        "square.JPG": jpeg(size=(80, 80)),
        "grey.jpg": as_file(photo(9, 9)[..., 0], "JPEG"),
        "cmyk.jpg": as_file(PIL.fromarray(photo(9, 9)).convert("CMYK"), "JPEG"),
        "no suffix": jpeg(),
        **{f"{format}.jpg": as_file(photo(7, 5), format) for format in ("PNG", "BMP", "WEBP")},
    }
    dataset = converted("folder", tree(tmp_path / "source", files, packing), tmp_path / "out")["train"]
    assert len(dataset) == len(files)
    for name, data in files.items():
        np.testing.assert_allclose(dataset[name.split(".")[0]]["image"], by_pillow(data, "RGB"), atol=1)


def test_images_of_one_stem_keep_their_suffixes(tmp_path):
    dataset = converted("folder", tree(tmp_path / "source", ["a.jpeg", "a.jpg", "b.jpg"]), tmp_path / "out")["train"]
    assert list(dataset.keys()) == ["a.jpeg", "a.jpg", "b"]


def test_sixteen_bit_photographs_keep_their_values(tmp_path):
    pixels = photo(9, 11, 1, dtype=np.uint16)
    dataset = converted("folder", tree(tmp_path / "source", {"a.png": as_file(pixels[..., 0])}), tmp_path / "out")
    np.testing.assert_array_equal(dataset["train"][0]["image"], pixels)


@pytest.mark.parametrize(("channels", "dtype"), [(3, "uint8"), (3, "uint16"), (10, "uint16")])
def test_a_tiffs_pages_are_channels_only_if_the_option_says_so(convert, channels, dtype):
    bands = photo(9, 11, channels, dtype=dtype)
    with pytest.raises(InputError, match=f"--channels {channels}"):
        convert({"a.tif": tiff_stack(bands)})
    image = convert({"a.tif": tiff_stack(bands)}, channels=channels)["train"][0]["image"]
    assert image.dtype == dtype and np.array_equal(image, bands)


def test_the_commonest_depth_is_the_field_and_the_odd_image_is_named(tmp_path):
    files = {"a.png": as_file(photo(9, 9, 1, dtype=np.uint16)[..., 0]), "b.jpg": jpeg(), "c.jpg": jpeg()}
    report = shardrec.convert("folder", tree(tmp_path / "source", files), tmp_path / "out", on_error="skip")
    assert [note["key"] for note in report.skipped] == ["a"]


def test_exif_rotation_is_applied(tmp_path):
    source = tree(tmp_path / "source", {"cat/a.jpg": jpeg(orientation=6)})
    expected = np.asarray(ImageOps.exif_transpose(PIL.open(source / "cat/a.jpg")))
    np.testing.assert_array_equal(converted("folder", source, tmp_path / "out")["train"][0]["image"], expected)


@PACKINGS
def test_broken_and_stray_images_are_named_or_skipped(tmp_path, packing):
    files = {"x/cat/a.jpg": jpeg(), "x/dog/b.jpg": jpeg(), "x/dog/cut.jpg": jpeg()[:-40], "cover.jpg": jpeg()}
    source = tree(tmp_path / "source", files, packing)
    failed = run("folder", source, tmp_path / "out")
    assert failed.exit_code == 1
    assert "cover.jpg" in failed.stderr
    skipping = run("folder", source, tmp_path / "out", "--on-error", "skip")
    assert skipping.exit_code == 3
    assert "cut.jpg" in skipping.stderr
    assert class_names(shardrec.open(tmp_path / "out/train")) == PETS


def test_an_archive_cut_short_publishes_nothing(tmp_path):
    source = tree(tmp_path / "x", ["cat/a.jpg", "dog/b.jpg"], "tar")
    source.write_bytes(source.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"x\.tar is cut short"):
        shardrec.convert("folder", source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("paths", "layout", "expected"),
    [
        ("train/cat/a extra/cat/c", "split/class", {"train": 1, "extra": 1}),
        ("one/train/cat/a two/train/cat/b", "class", {"train": 2}),
        ("rgb/x/a rgb/y/a rgb/z/a grey/x/a grey/y/a grey/z/a", "split/class", {"rgb": 3, "grey": 3}),
        ("a b thumbnails/a", "flat", {"train": 3}),
    ],
)
def test_an_unclear_layout_asks_for_the_option(tmp_path, paths, layout, expected):
    source = tree(tmp_path / "source", [f"{path}.jpg" for path in paths.split()])
    with pytest.raises(InputError, match="--layout"):
        shardrec.convert("folder", source, tmp_path / "out")
    splits = converted("folder", source, tmp_path / "out", layout=layout)
    assert {name: len(dataset) for name, dataset in splits.items()} == expected


MASK = as_file(regions(16, 24))
COCO = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [], "categories": [{"id": 1, "name": "cat"}]}
VOC = "<annotation><filename>a.jpg</filename><size><width>24</width><height>16</height></size></annotation>"
ANNOTATED = [
    ("coco", {"train/a.jpg": jpeg(), "annotations/instances_train.json": json.dumps(COCO)}),
    ("voc", {"JPEGImages/a.jpg": jpeg(), "Annotations/a.xml": VOC}),
    ("yolo", {"images/a.jpg": jpeg(), "labels/a.txt": "0 .5 .5 .1 .1", "data.yaml": "train: images\nnames: [cat]"}),
    ("yolo", {"images/a.jpg": jpeg(), "labels/a.txt": "0 .5 .5 .1 .1"}),
    ("cityscapes", {"leftImg8bit/x_0_0_leftImg8bit.png": MASK, "gtFine/x_0_0_gtFine_labelIds.png": MASK}),
    ("pairs", {"images/a.jpg": jpeg(), "masks/a.png": MASK}),
    ("pairs", {"images/a.jpg": jpeg(), "masks/a.jpg": jpeg()}),
    ("pairs", {"first/a.jpg": jpeg(), "second/a.png": MASK}),
    ("pairs", {"train/a.jpg": jpeg(), "train/a_mask.png": MASK}),
    ("csv", {"train/a.jpg": jpeg(), "train.csv": "id,label\na,cat"}),
]


@pytest.mark.parametrize(("kind", "files"), ANNOTATED)
def test_annotated_images_are_refused_by_naming_their_converter(tmp_path, kind, files):
    source = tree(tmp_path / "source", files)
    with pytest.raises(InputError, match=f"shardrec convert .*{kind}"):
        shardrec.convert("folder", source, tmp_path / "out")
    assert converted("folder", source, tmp_path / "out", layout="flat")["train"].schema.keys() == {"image"}


@pytest.mark.parametrize(("kind", "files"), ANNOTATED)
def test_a_tar_of_another_kind_is_not_taken_for_webdataset(tmp_path, kind, files):
    with pytest.raises(InputError, match=f"shardrec convert .*{kind}"):
        shardrec.convert("webdataset", tree(tmp_path / "source", files, "tar"), tmp_path / "out")


def test_imagenet_and_webdataset_tars_are_not_taken_for_each_other(tmp_path):
    tree(tmp_path / "imagenet/n01440764", ["n01440764_1.JPEG"], "tar")
    with pytest.raises(InputError, match="shardrec convert folder"):
        shardrec.convert("webdataset", tmp_path / "imagenet", tmp_path / "out")
    with pytest.raises(InputError, match="shardrec convert webdataset"):
        shardrec.convert("folder", tree(tmp_path / "x", {"a.jpg": jpeg(), "a.cls": "3"}, "tar"), tmp_path / "out")


def test_a_few_names_that_extend_others_are_no_masks(tmp_path):
    source = tree(tmp_path / "source", [f"{name}.png" for name in ("a", "a_big", "b", "b_small", "c", "d")])
    assert len(converted("folder", source, tmp_path / "out")["train"]) == 6


LABELME = json.dumps({"shapes": [{"label": "cat", "points": [[1, 2], [3, 4]]}], "imagePath": "a.jpg"})


@pytest.mark.parametrize(
    ("images", "name", "text"),
    [
        ("a b", "a.json", LABELME),
        ("cat/a dog/b", "cat/a.json", LABELME),
        ("img/a img/b", "ann/a.jpg.json", "{}"),
        ("a b", "a.pts", "1 2"),
        ("img/a img/b", "ground_truth/GT_a.mat", "?"),
        ("a b", "via_region_data.json", '{"a.jpg77": {"filename": "a.jpg", "regions": []}}'),
        ("one/a two/b", "export.xml", '<annotations><image name="one/a.jpg"/></annotations>'),
        ("train/a train/b", "train/metadata.jsonl", '{"file_name": "a.jpg", "text": "A cat."}'),
        ("images/cat/a images/dog/b", "meta/test.txt", "dog/b\n"),
    ],
)
def test_annotations_that_no_converter_reads_are_not_dropped_unasked(convert, images, name, text):
    files = {f"{path}.jpg": jpeg() for path in images.split()} | {name: text}
    with pytest.raises(LayoutError, match=rf"(?s){name}.*--layout"):
        convert(files)
    assert len(convert(files, layout="flat")["train"]) == 2


def test_labelme_files_are_pointed_at_their_converter(convert):
    with pytest.raises(LayoutError, match="shardrec convert labelme"):
        convert({"a.jpg": jpeg(), "a.json": LABELME})


def test_files_that_add_nothing_to_the_class_folders_do_not_stop_them(convert):
    files = {
        "README.txt": "See a.jpg.",
        "classes.txt": "cat",
        "info.json": "{}",
        "all.csv": "file,label\ncat/a.jpg,cat",
    }
    assert class_names(convert(files | {"cat/a.jpg": jpeg(), "dog/b.jpg": jpeg()})["train"]) == PETS


def test_a_class_that_the_splits_spell_differently_is_not_made_two(convert):
    with pytest.raises(LayoutError, match="'Cat', 'cat'"):
        convert(["train/cat/a.jpg", "train/dog/b.jpg", "val/Cat/c.jpg", "val/dog/d.jpg"])


@pytest.mark.parametrize("link", ["cat/gone.jpg", "bird"])
def test_a_dangling_link_is_a_broken_sample(tmp_path, link):
    source = tree(tmp_path / "source", ["cat/a.jpg", "dog/b.jpg"])
    dangling_link(source / link)
    result = run("folder", source, tmp_path / "out")
    assert (result.exit_code, link in result.stderr) == (1, True)
    splits = converted("folder", source, tmp_path / "out", on_error="skip")
    assert (class_names(splits["train"]), len(splits.report.skipped)) == (PETS, 1)


def test_real_roboflow_export(samples, tmp_path):
    source = samples / "roboflow/corrosion-singlelabel-classification"
    splits = converted("folder", source, tmp_path)
    assert splits.keys() == {"train", "valid", "test"}
    for name, dataset in splits.items():
        assert class_names(dataset) == {f"{p.parent.name}/{p.stem}": p.parent.name for p in source.glob(f"{name}/*/*")}
