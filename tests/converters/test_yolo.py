import numpy as np
import pytest
from builders import photo
from pycocotools import mask as coco_mask
from trees import PACKINGS, converted, converter, pickled_listing, picture, tiff_stack, tree, untidy

from shardrec import InputError

convert = converter("yolo")
YAML = "train: images/train\nnames: [cat, dog]\n"
BOX = "1 0.5 0.25 0.5 0.25\n"


def files(labels=BOX, yaml=YAML, image=None):
    return {"data.yaml": yaml, "images/train/a.jpg": image or picture(), "labels/train/a.txt": labels}


@PACKINGS
@pytest.mark.parametrize("save", [str, untidy])
def test_fractions_become_pixels(convert, packing, save):
    junk = {"images/train/._a.jpg": "x", "images/train/.ipynb_checkpoints/a.jpg": "x", "images/train/Thumbs.db": "x"}
    train = convert(files(save(BOX + "0.0 0.5 0.5 1 1\n"), save(YAML)) | junk, packing)["train"]
    assert list(train.keys()) == ["a"] and list(train.schema) == ["image", "boxes", "labels"]
    assert train[0]["boxes"].tolist() == [[15, 5, 45, 15], [0, 0, 60, 40]] and train[0]["labels"].tolist() == [1, 0]


def test_box_and_polygon_rows_are_told_apart_and_slight_overshoots_kept(convert):
    out = convert(files(BOX + "0 0.1 0.1 1.0004 0.2 0.5 0.9\n"))
    sample = out["train"][0]
    np.testing.assert_allclose(sample["boxes"], [[15, 5, 45, 15], [6, 4, 60.024, 36]], rtol=1e-6)
    expected = coco_mask.decode(coco_mask.frPyObjects([[6, 4, 60.024, 8, 30, 36]], 40, 60))[:, :, 0]
    assert np.array_equal(sample["masks"][1], expected) and not sample["masks"][0].any()
    assert out.counts() == {"objects without a polygon, whose mask is empty": 1, "boxes past the image's edge": 1}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 30 20 10 10", "looks like pixels"),
        ("dog 0.5 0.5 0.1 0.1", "not 'dog'"),
        ("2 0.5 0.5 0.1 0.1", "number of a class"),
        ("1 0.5 0.5 0.1 0.1 0.93", "not 5 numbers"),
        ("1 0,5 0,5 0,1 0,1", "'0,5' is not a number"),
        ("1 nan 0.5 0.1 0.1", "not a number"),
        ("1 0.5 0.5 -0.1 0.1", "negative size"),
    ],
)
def test_a_bad_row_is_an_error_with_file_and_line_never_background(convert, row, cause):
    source = files(f"{BOX}\n{row}") | {"images/train/b.jpg": picture(), "labels/train/b.txt": BOX}
    with pytest.raises(InputError, match=f"a.txt, line 3.*{cause}"):
        convert(source)
    assert list(convert(source, on_error="skip")["train"].keys()) == ["b"]


def test_a_missing_or_empty_label_file_is_background(convert):
    out = convert(files("") | {"images/train/b.PNG": picture(9, 7, "PNG"), "labels/train/gone.txt": BOX})
    assert [sample["boxes"].shape for sample in out["train"]] == [(0, 4), (0, 4)]
    assert out.counts() == {"images without a label file, taken as background": 1, "label files without an image": 1}


def test_no_label_files_at_all_means_a_wrong_path_except_in_test(convert):
    with pytest.raises(InputError, match=r"would be source/labels/val/a\.txt"):
        convert(files(yaml=YAML + "val: images/val") | {"images/val/a.jpg": picture()})
    out = convert(files(yaml=YAML + "test: images/test") | {"images/test/a.jpg": picture()})
    assert list(out["test"].schema) == ["image"]


@pytest.mark.parametrize(
    "paths",
    [
        "train: ../train/images",
        "train: /home/someone/set/train/images/",
        "train: C:\\data\\set\\train\\images",
        "path: ../datasets/set\ntrain: train/images",
        "path: train\ntrain: images",
        "train: [train/images, ./train/images]",
        "train: lists/train.txt",
    ],
)
def test_stale_paths_find_their_tail(convert, paths):
    source = {f"w/{split}/images/é {split}.jpg": picture() for split in ("train", "valid")}
    source |= {"w/train/labels/é train.txt": BOX, "w/lists/train.txt": "D:\\old\\train\\images\\é train.jpg\n"}
    train = convert(source | {"w/data.yaml": f"{paths}\nval:\nnc: 2"})["train"]
    assert list(train.keys()) == ["é train"] and train[0]["labels"].tolist() == [1]


def test_another_splits_images_never_stand_in_for_missing_ones(convert):
    source = {"train/images/a.jpg": picture(), "train/labels/a.txt": BOX}
    source["data.yaml"] = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2"
    with pytest.raises(InputError, match=r"no folder of images at \.\./valid/images"):
        convert(source)
    assert "test images" in convert(source, splits=["train"]).messages


def test_a_path_out_of_the_source_is_not_followed_and_download_is_not_run(convert, tmp_path):
    tree(tmp_path, {"elsewhere/a.jpg": picture(), "elsewhere/a.txt": BOX})
    script = f"download: !!python/object/apply:os.mkdir [{tmp_path}/ran]"
    with pytest.raises(InputError, match="no folder of images"):
        convert(files(yaml=f"train: {tmp_path}/elsewhere\nnc: 2\n{script}"))
    assert not (tmp_path / "ran").exists()


def test_class_names_stay_text_and_keep_their_numbers(convert):
    train = convert(files("7 0.5 0.5 1 1", "train: images/train\nnames:\n  7: 007\n  0: no\n  3: 1e3"))["train"]
    assert (train.schema["labels"].names, train.schema["labels"].ids) == (("no", "1e3", "007"), (0, 3, 7))
    assert train[0]["labels"].tolist() == [2]


@pytest.mark.parametrize(
    ("size", "points", "expected"),
    [(3, "0.5 0.5 2 0.1 0.2 1", [[30, 20, 2], [6, 8, 1]]), (2, "0.5 0.5 -1 -1", [[30, 20, 2], [0, 0, 0]])],
)
def test_keypoints_come_with_their_mirror_pairs(convert, size, points, expected):
    train = convert(files(f"{BOX[:-1]} {points}", f"{YAML}kpt_shape: [2, {size}]\nflip_idx: [1, 0]"))["train"]
    assert train[0]["keypoints"].tolist() == [expected] and train.schema["keypoints"].flip_pairs == ((0, 1),)


@pytest.mark.parametrize(
    ("options", "shape", "box"),
    [({}, (60, 40, 3), [10, 7.5, 30, 22.5]), ({"max_side": 30}, (30, 20, 3), [5, 3.75, 15, 11.25])],
)
def test_fractions_are_of_the_upright_image(convert, options, shape, box):
    sample = convert(files(image=picture(orientation=6)), **options)["train"][0]
    assert sample["image"].shape == shape and sample["boxes"].tolist() == [box]


def aliases(opening, closing):
    return "a0: &a0 {x: y}\n" + "".join(f"a{i + 1}: &a{i + 1} {opening}{f'*a{i},' * 9}{closing}\n" for i in range(40))


@pytest.mark.parametrize(
    ("yaml", "cause"),
    [
        (aliases("[", "]") + "names: *a40", "flat list"),
        (aliases("{<<: [", "]}") + "names: *a40", "whole numbers"),
        (f"a: &a {'x' * 9999}\nnames: [{'*a,' * 200}]", "longer than"),
        ("names: " + "[" * 5000, "not valid YAML"),
        ("nc: 99999999999", "whole numbers"),
        ("nc: 3\nnames: [a]", "`nc` is 3"),
        ("names: [a\nnc: : 1", "line 3: this is not valid YAML"),
        ("nc: 2\nkpt_shape: [3, 3]\nflip_idx: [1, 2, 0]", "swap pairs"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_yaml_and_bombs_are_refused(convert, yaml, cause):
    with pytest.raises(InputError, match=cause):
        convert(files(yaml=f"train: images/train\n{yaml}"))


def test_the_yaml_as_source_settles_which_of_several_is_meant(tmp_path):
    folder = tree(tmp_path / "set", files() | {"other.yaml": "val: images/train\nnc: 2"})
    with pytest.raises(InputError, match="Give one of them"):
        converted("yolo", folder, tmp_path / "out")
    assert list(converted("yolo", folder / "other.yaml", tmp_path / "out")) == ["val"]


def test_the_listing_can_be_sent_to_workers(tmp_path):
    assert [item.key for item in pickled_listing("yolo", tree(tmp_path, files())).splits["train"].items] == ["a"]


def test_a_real_export_agrees_with_the_coco_export_of_the_same_project(samples, tmp_path):
    ours = converted("yolo", samples / "roboflow/sharks-tiny-yolov9", tmp_path / "yolo")["train"]
    theirs = converted("coco", samples / "roboflow/sharks-tiny-coco", tmp_path / "coco")["train"]
    twins = {sample["key"].partition(".rf.")[0]: sample for sample in theirs}
    assert len(ours) == 7
    for sample in ours:
        twin = twins[sample["key"].partition(".rf.")[0]]
        assert (sample["labels"] + 1).tolist() == twin["labels"].tolist()
        fractions = [each["boxes"] / each["image"].shape[0] for each in (sample, twin)]
        np.testing.assert_allclose(*fractions, atol=0.01)


def test_max_side_scales_polygons(convert):
    sample = convert(files("0 0.1 0.1 0.9 0.2 0.5 0.9"), max_side=30)["train"][0]
    expected = coco_mask.decode(coco_mask.frPyObjects([[3, 2, 27, 4, 15, 18]], 20, 30))[:, :, 0]
    assert sample["boxes"].tolist() == [[3, 2, 27, 18]] and np.array_equal(sample["masks"][0], expected)


@pytest.mark.parametrize(
    ("names", "images", "lists", "expected"),
    [
        ("classes.txt", ["a", "b", "docs/logo"], {}, {"train": ["a", "b"]}),
        ("classes.txt", ["images/train/a", "images/val/b"], {}, {"train": ["a"], "val": ["b"]}),
        ("obj.names", ["obj_train_data/a"], {"train.txt": "data/obj_train_data/a.jpg"}, {"train": ["a"]}),
        ("obj.names", ["a", "b"], {"train.txt": "b.jpg", "test.txt": "a.jpg"}, {"train": ["b"], "test": ["a"]}),
    ],
)
@pytest.mark.parametrize("text", ["cat\ndog", "\ufeffcat \r\ndog\r\n\r\n"])
def test_a_list_of_classes_stands_in_for_the_yaml(convert, names, images, lists, expected, text):
    source = {f"{name}.jpg": picture() for name in images} | lists | {names: text}
    out = convert(source | {f"{name.replace('images', 'labels')}.txt": BOX for name in images if "logo" not in name})
    assert {name: list(split.keys()) for name, split in out.items()} == expected
    assert out["train"].schema["labels"].names == ("cat", "dog") and not out.counts()
    assert (out["train"][0]["boxes"].tolist(), out["train"][0]["labels"].tolist()) == ([[15, 5, 45, 15]], [1])
    assert ("not converted: source/docs" in out.messages) == ("docs/logo" in images)


def test_lists_of_classes_that_differ_are_not_chosen_between(convert):
    source = {"train/a.jpg": picture(), "train/a.txt": BOX, "train/classes.txt": "a\nb", "val/classes.txt": "b\na"}
    with pytest.raises(InputError, match="lists other classes"):
        convert(source)


def test_an_image_in_both_train_and_val_is_pointed_out(convert):
    assert "more than one split (1)" in convert(files(yaml=YAML + "val: images/train")).messages


def test_a_blank_line_among_the_classes_never_shifts_them(convert):
    with pytest.raises(InputError, match=r"obj\.names, line 2: this line is blank"):
        convert({"obj.names": "person\n\ncar\nbus\n", "a.jpg": picture(), "a.txt": "2 0.5 0.5 0.1 0.1"})


def test_scores_are_never_stored_as_visibility(convert):
    source = files(f"{BOX[:-1]} 0.5 0.5 0.93 0.1 0.2 0.02", f"{YAML}kpt_shape: [2, 3]")
    with pytest.raises(InputError, match=r"(?s)a\.txt, line 1.*0\.93.*--keypoint-scores"):
        convert(source, on_error="skip")
    out = convert(source, keypoint_scores=True)
    assert out["train"][0]["keypoints"].tolist() == [[[30, 20, 2], [0, 0, 0]]] and "No keypoints are" in out.messages


def test_keypoint_names_give_the_pairs_that_the_yaml_lacks(convert):
    yaml = f"{YAML}kpt_shape: [2, 2]\nkpt_names: {{0: [earL, earR], 1: [earL, earR]}}"
    assert "earL and earR" in convert(files(f"{BOX[:-1]} 0.5 0.5 0.1 0.2", yaml)).messages


@pytest.mark.parametrize("points", [2, 3])
def test_keypoints_without_their_shape_are_not_taken_for_a_polygon(convert, points):
    with pytest.raises(InputError, match=rf"kpt_shape: \[{points}, 3\]"):
        convert(files(BOX[:-1] + " 0.5 0.5 2" * points))


@pytest.mark.parametrize(
    ("row", "more"),
    [(BOX[:-1], ""), ("1 0.25 0.125 0.75 0.125 0.5 0.375", ""), (f"{BOX[:-1]} 0.5 0.5 2", "kpt_shape: [1, 3]")],
)
def test_a_row_may_end_in_a_track_id(convert, row, more):
    sample = convert(files(f"{row} 17\n{row}", YAML + more))["train"][0]
    assert sample["boxes"].tolist() == [[15, 5, 45, 15]] * 2 and sample["track_ids"].tolist() == [17, -1]


def darknet(*stems):
    source = {f"VOC2007/JPEGImages/{stem}.jpg": picture() for stem in stems} | {"data/voc.names": "cat\ndog\n"}
    return source | {f"VOC2007/labels/{stem}.txt": BOX for stem in stems}


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({}, {"train": "abc"}),
        (
            {"train.txt": "ab", "2007_train.txt": "a", "2007_val.txt": "b", "2007_test.txt": "c"},
            {"train": "ab", "test": "c"},
        ),
        ({"fit.list": "a", "held.list": "b"}, {"train": "a", "valid": "b"}),
    ],
)
def test_darknets_layout_and_lists_are_read(convert, lists, expected):
    source = darknet(*"abc") | {
        "voc.data": "classes= 2\ntrain  = /x/fit.list\nvalid = held.list\nnames = data/voc.names"
    }
    source |= {name: "".join(f"/x/VOC2007/JPEGImages/{stem}.jpg\n" for stem in stems) for name, stems in lists.items()}
    out = convert(source | {"data/coco.names": "other\n"})
    assert {name: "".join(dataset.keys()) for name, dataset in out.items()} == expected
    assert out["train"][0]["labels"].tolist() == [1] and ("in no split" in out.messages) == ("valid" in expected)


@pytest.mark.parametrize(
    "rows", ["#Image ID\npug_10 26 2 16\nmy cat 1 1 1", "pug_10.jpg m/pug_10.png\n# old/other.jpg\nmy cat.jpg x.png"]
)
def test_lists_are_read_as_in_every_converter(convert, rows):
    train = convert(darknet("pug_10", "my cat", "other") | {"train.txt": rows})["train"]
    assert list(train.keys()) == ["pug_10", "my cat"]


def test_a_yaml_may_count_as_many_classes_as_the_docs_say(convert):
    assert len(convert(files(yaml="train: images/train\nnc: 100000"))["train"].schema["labels"].names) == 100_000
    with pytest.raises(InputError, match="100,000"):
        convert(files(yaml="train: images/train\nnc: 100001"))


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_the_yamls_channels_say_that_a_tiffs_pages_are_bands(convert, dtype):
    bands = photo(40, 60, 10, dtype=dtype)
    image = convert(files(yaml=f"{YAML}channels: 10", image=tiff_stack(bands)))["train"][0]["image"]
    assert image.dtype == dtype and np.array_equal(image, bands)
