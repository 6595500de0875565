"""The csv converter."""

from xml.etree import ElementTree

import numpy as np
import pytest
from trees import JUNK, PACKINGS, class_names, converted, converter, dangling_link, jpeg, run, tree

import shardrec
from shardrec import InputError
from shardrec.conversion import LayoutError

convert = converter("csv")

IMAGES = {f"images/{name}.jpg": jpeg(seed) for seed, name in enumerate("abcé")}
BOXES = """filename,width,height,class,xmin,ymin,xmax,ymax
a.jpg,24,16,dog,1.5,2,10,12.25
é.jpg,24,16,big cat,0,0,24,16
a.jpg,24,16,big cat,3,4,5,6
b.jpg,24,16,,,,,
"""
SAVED = {
    "clean": BOXES,
    "Windows": "\ufeff" + BOXES.replace("\n", "\r\n").replace("a.jpg", "images\\a.jpg").rstrip(),
    "tabs": BOXES.replace(",", "\t"),
    "bars": BOXES.replace(",", " | "),
    "decimal commas": "sep=;\n" + BOXES.replace(",", ";").replace("1.5", "1,5").replace(".25", ",25"),
    "quoted decimal commas": BOXES.replace("1.5", '"1,5"').replace("12.25", '"12,25"'),
    "title": "Boxes, second pass,,,,,,\n,,,,,,,\n" + BOXES,
    "blank rows": "\n" + BOXES.replace("\n", "\n\n,,,,,,,\n"),
    "header case": BOXES.replace("filename", "File Name").replace("xmin", "X_Min").replace("class", "CLASS"),
    "spaces": BOXES.replace(",", " ,  "),
    "last separator": BOXES.replace("\n", ",\n"),
    "pandas index": "".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(BOXES.splitlines())),
    "joined files": BOXES.replace("b.jpg", BOXES.splitlines()[0] + "\nb.jpg"),
    "no suffixes": BOXES.replace(".jpg", ""),
    "stale paths": BOXES.replace("a.jpg", "C:\\Users\\x\\images\\a.jpg"),
}


def of(tmp_path, text, packing=None, **options):
    source = tree(tmp_path / "source", IMAGES | dict.fromkeys(JUNK, b"") | {"labels.csv": text}, packing)
    splits = converted("csv", source, tmp_path / "out", **options)
    return splits["train"] if len(splits) == 1 else splits


def label_names(dataset):
    return {sample["key"]: [dataset.schema["labels"].names[n] for n in sample["labels"]] for sample in dataset}


@pytest.mark.parametrize(
    ("form", "packing"), [*((form, None) for form in SAVED), ("Windows", "zip"), ("title", "gztar")]
)
def test_a_row_per_box_as_people_save_it(tmp_path, form, packing):
    dataset = of(tmp_path, SAVED[form], packing)
    assert list(dataset.schema) == ["image", "boxes", "labels"]
    assert label_names(dataset) == {"a": ["dog", "big cat"], "é": ["big cat"], "b": []}
    assert dataset["a"]["boxes"].tolist() == [[1.5, 2, 10, 12.25], [3, 4, 5, 6]]
    assert dataset["b"]["boxes"].shape == (0, 4)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("x1,y1,x2,y2", "6,4,18,8"),
        ("x0,y0,x1,y1", "6,4,18,8"),
        ("left,top,right,bottom", "6,4,18,8"),
        ("x,y,w,h,width,height", "6,4,12,4,24,16"),
        ("x,y,width,height", "6,4,12,4"),
        ("bbox_x,bbox_y,bbox_width,bbox_height,image_width,image_height", "6,4,12,4,24,16"),
        ("XMin,XMax,YMin,YMax", "0.25,0.75,0.25,0.5"),
        ("x_center,y_center,width,height", "0.5,0.375,0.5,0.25"),
    ],
)
def test_box_columns_are_known_by_their_headings(tmp_path, header, cells):
    dataset = of(tmp_path, f"image,{header}\na.jpg,{cells}")
    assert (list(dataset.schema), dataset[0]["boxes"].tolist()) == (["image", "boxes"], [[6, 4, 18, 8]])


def test_fractions_follow_max_side(tmp_path):
    dataset = of(tmp_path, "image,xmin,ymin,xmax,ymax\na.jpg,0.25,0.25,1,0.5", max_side=12)
    assert dataset[0]["boxes"].tolist() == [[3, 2, 12, 4]]


def test_other_columns_stay_with_their_boxes_or_their_image(tmp_path):
    rows = "a.jpg,0,0,1,1,1,0.5,left,north\nb.jpg,0,0,1,1,0,1,left,south\na.jpg,0,0,2,2,0,,right,north"
    dataset = of(tmp_path, f"image,xmin,ymin,xmax,ymax,difficult,score,pose,site\n{rows}")
    sample = dataset["a"]
    assert (sample["difficult"].tolist(), sample["site"]) == ([1, 0], "north")
    np.testing.assert_equal(sample["score"], [0.5, np.nan])
    assert [dataset.schema["pose"].names[n] for n in sample["pose"]] == ["left", "right"]


@pytest.mark.parametrize(("declared", "shape"), [("16,24", (24, 16)), ("24,16", (16, 24))])
def test_the_declared_size_settles_exif_rotation(tmp_path, declared, shape):
    files = {"a.jpg": jpeg(orientation=6), "x.csv": f"file,width,height,xmin,ymin,xmax,ymax\na.jpg,{declared},0,0,1,1"}
    assert converted("csv", tree(tmp_path / "x", files), tmp_path / "out")["train"][0]["image"].shape[:2] == shape


def test_odd_boxes_are_kept_and_counted(tmp_path):
    dataset = of(tmp_path, "image,xmin,ymin,xmax,ymax\na.jpg,3,3,3,9\na.jpg,0,0,30,9")
    assert dataset[0]["boxes"].tolist() == [[3, 3, 3, 9], [0, 0, 30, 9]]
    assert dataset.notes.counts == {"boxes without area": 1, "boxes past the image's edge": 1}


@PACKINGS
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b.jpg,dog,9,0,1,1", "ends before it starts"),
        ("b.jpg,dog,0,0,1,", "not four numbers"),
        ("b.jpg,dog,0,0,one,1", "not four numbers"),
        ("b.jpg,,0,0,1,1", "no class"),
        ("b.jpg,dog,0,0,1,5,1", "7 cells"),
        ("gone.jpg,dog,0,0,1,1", "gone.jpg is missing"),
        ("../outside.jpg,dog,0,0,1,1", "outside.jpg is missing"),
        (",dog,0,0,1,1", "names no image"),
    ],
)
def test_a_broken_row_is_named_by_line_and_may_be_skipped(tmp_path, row, cause, packing):
    tree(tmp_path, ["outside.jpg"])
    text = f"image,class,xmin,ymin,xmax,ymax\na.jpg,dog,0,0,1,1\n\n{row}\n"
    source = tree(tmp_path / "source", IMAGES | {"labels.csv": text}, packing)
    with pytest.raises(InputError, match=rf"labels\.csv, line 4.*{cause}"):
        shardrec.convert("csv", source, tmp_path / "out")
    assert run("csv", source, tmp_path / "out", "--on-error", "skip").exit_code == 3
    assert list(shardrec.open(tmp_path / "out/train").keys()) == ["a"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("filename,label\na.jpg,dog\nb.jpg,cat", {}),
        ("a.jpg,dog\nb.jpg,cat", {}),
        ("My pets\nId;Category\na;dog\nb;cat", {}),
        ("filename, cat, dog\na.jpg, 0, 1\nb.jpg, 1, 0", {}),
        ("id,path,label\n1,images/a.jpg,dog\n2,images/b.jpg,cat", {}),
        ("photo,breed,label\na,dog,x\nb,cat,y", {"image_column": "Photo", "label_column": "breed"}),
    ],
)
def test_a_label_for_each_image(tmp_path, text, options):
    assert class_names(of(tmp_path, text, **options)) == {"a": "dog", "b": "cat"}


def test_numbered_classes_are_dense_with_their_ids_beside_them(tmp_path):
    dataset = of(tmp_path, "image,label\na.jpg,90\nb.jpg,100.0\nc.jpg,1\né.jpg,NA")
    assert dataset.schema["label"].ids == (1, 90, 100)
    assert [sample.get("label") for sample in dataset] == [1, 2, 0, None]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("image,label\na.jpg,cat|dog\nb.jpg,dog\nc.jpg,", {}),
        ("image,labels\na.jpg,['cat' 'dog']\nb.jpg,['dog']\nc.jpg,[]", {}),
        ('image,tags\na.jpg,"cat, dog"\nb.jpg,dog\nc.jpg,', {}),
        ("image,labels\na.jpg,\"['cat', 'dog']\"\nb.jpg,['dog']\nc.jpg,[]", {}),
        ("image,tags\na.jpg,cat dog\nb.jpg,dog\nc.jpg,", {"label_separator": "space"}),
        ("image,cat,dog\na.jpg,1.0,TRUE\nb.jpg,,1E+00\nc.jpg,0,0", {}),
        ("image,cat,dog,blurred\na.jpg,1,1,0\nb.jpg,0,1,1\nc.jpg,0,0,0", {"label_column": ("cat", "dog")}),
    ],
)
def test_several_labels_for_an_image(tmp_path, text, options):
    assert label_names(of(tmp_path, text, **options)) == {"a": ["cat", "dog"], "b": ["dog"], "c": []}


def test_spellings_of_a_class_are_one_or_else_pointed_out(tmp_path):
    text = "image,label,mass\na.jpg,caf\xe9,1\nb.jpg,cafe\u0301,2\nc.jpg,Caf\xe9,about 3"
    report = shardrec.convert("csv", tree(tmp_path / "source", IMAGES | {"x.csv": text}), tmp_path / "out")
    assert report.splits["train"].schema["label"].names == ("Café", "café")
    assert all(part in " ".join(report.messages) for part in ("'Café' and 'café'", "'about 3' is no number"))


def test_rows_of_one_image_join_their_labels(tmp_path):
    assert label_names(of(tmp_path, "image,label\na.jpg,x\nb.jpg,y\na.jpg,y")) == {"a": ["x", "y"], "b": ["y"]}


def test_other_columns_are_kept_with_their_types(tmp_path):
    header = "image;Age (years);target;ok;zip;Note;index;mass"
    dataset = of(tmp_path, f'{header}\na.jpg;3;0,5;TRUE;01234;"two\nlines";7;1.200,5\nb.jpg;;2;false;55555;NA;8;3')
    first, second = ({name: value for name, value in sample.items() if name != "image"} for sample in dataset)
    assert first == {
        "key": "a", "age_years": 3, "target": 0.5, "ok": True, "zip": "01234", "note": "two\nlines", "index_csv": 7,
        "mass": 1200.5,
    }  # fmt: skip
    assert [first[name].dtype for name in ("age_years", "target", "ok")] == [np.int64, np.float64, bool]
    assert (second.get("age_years"), second["note"]) == (None, "NA")


@pytest.mark.parametrize(("decimal", "value"), [("comma", 1.234), ("point", 1234)])
def test_the_decimal_mark_may_be_given(tmp_path, decimal, value):
    assert of(tmp_path, "image;mass\na.jpg;1,234", decimal=decimal)[0]["mass"] == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image;mass\na.jpg;5\nb.jpg;1,234", r"(?s)line 3.*'1,234'.*--decimal"),
        ("image;x1;y1;x2;y2\na.jpg;0;0;1.234;9", r"(?s)line 2.*'1.234'.*--decimal"),
        ("image,labels\na.jpg,golden retriever", r"(?s)line 2.*--label-separator"),
        ("a.jpg,1,2,3,4,cat", "no header row"),
        ("photo,label\na,cat", "--image-column"),
        ("image,x,y,z\na.jpg,1,0,0\nb.jpg,0,1,0\nc.jpg,0,0,#REF!", r"line 4.*expected 0 or 1"),
        ("image,x,y,w,h,angle\na.jpg,0,0,4,4,0.0\nb.jpg,0,0,4,4,90", r"line 3.*turned boxes are not read"),
        ('image,label\na.jpg,"[0, 1, 0]"\nb.jpg,"[1, 0, 0]"', "a 0 or a 1 for each class"),
        ("image,label\na.jpg,\"[{'x': 1, 'y': 2}]\"", "nested values"),
        pytest.param(f"image,note\na.jpg,{'x' * 131_073}", r"line 2.*limit of 131,072", id="long cell"),
        ("", "is empty"),
        ("image,label\n", "no rows"),
        ("image,label\nunknown,cat\na.jpg,dog", r"line 2.*unknown is missing"),
        ("image,mass\n,kg\na.jpg,3", r"line 2.*names no image"),
        ("image,age,AGE\na.jpg,1,2", "two columns"),
        ('image,label\na.jpg,"cat\nb.jpg,dog', r"line 2.*not valid CSV"),
        ("image,age\na.jpg,1\na.jpg,2", r"line 3.*line 2 has the same image"),
        ("image,label\nx.jpg,cat", r"(?s)x\.jpg.*another SOURCE"),
        ("image,label\na.jpg,café".encode("cp1252"), "not UTF-8"),
        ("image,label\na.jpg,cat".encode("utf-16"), "not UTF-8"),
    ],
)
def test_what_is_unclear_stops_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        of(tmp_path, text)


@pytest.mark.parametrize(
    ("column", "values", "other"), [("Split", ("Train", "val"), "val"), ("is_valid", ("False", "True"), "valid")]
)
def test_a_column_names_the_splits(tmp_path, column, values, other):
    splits = of(tmp_path, "image,label,{}\na.jpg,x,{}\nb.jpg,y,{}".format(column, *values))
    assert {name: class_names(split) for name, split in splits.items()} == {"train": {"a": "x"}, other: {"b": "y"}}


@PACKINGS
def test_a_file_for_each_split_with_one_class_table(tmp_path, packing):
    files = {
        f"x/{split}_images/{n}.jpg": jpeg(size=(size, 9)) for split, size in (("train", 7), ("test", 8)) for n in "123"
    }
    files |= {"x/train.csv": "id,label\n1,a\n2,b", "x/val_labels.csv": "file,Label\ntrain_images/3.jpg,b"}
    files |= {"x/test.csv": "id\n1\n2", "x/sample_submission.csv": "id,label\n1,z", "x/all.csv": "id,label\n1,z"}
    splits = converted("csv", tree(tmp_path / "source", files, packing), tmp_path / "out")
    assert splits["train"]["2"]["label"] == splits["val"]["3"]["label"] == 1
    assert list(splits["test"].schema) == ["image"]
    assert {name: split.shapes("image")[:, 0].tolist() for name, split in splits.items()} == {
        "train": [7, 7], "val": [7], "test": [8, 8],
    }  # fmt: skip


def test_an_image_of_another_split_does_not_stand_in(tmp_path):
    files = {"train/1.jpg": jpeg(), "test/2.jpg": jpeg(), "train.csv": "image,label\n1.jpg,a\n2.jpg,b"}
    with pytest.raises(InputError, match=r"line 3.*2\.jpg is missing"):
        shardrec.convert("csv", tree(tmp_path / "source", files), tmp_path / "out")


def test_a_copy_of_the_file_does_not_double_the_boxes(tmp_path):
    source = tree(tmp_path / "source", IMAGES | {"boxes.csv": BOXES, "boxes copy.csv": BOXES})
    with pytest.raises(InputError, match="lists this image too"):
        shardrec.convert("csv", source, tmp_path / "out")


@pytest.mark.parametrize("sources", [["labels.csv"], ["labels.csv", "images"], ["images", "labels.csv"]])
def test_the_file_may_be_given_beside_its_images(tmp_path, monkeypatch, sources):
    monkeypatch.chdir(tree(tmp_path / "source", IMAGES | {"labels.csv": BOXES}))
    assert list(converted("csv", sources, tmp_path / "out")["train"].keys()) == ["a", "é", "b"]


@pytest.mark.parametrize("sources", [["."], ["list_attr_celeba.csv", "list_eval_partition.csv"]])
def test_files_about_the_same_images_are_not_taken_for_splits(tmp_path, sources):
    files = {
        "list_attr_celeba.csv": "image_id,Bald,Young\na.jpg,-1,1\nb.jpg,1,-1\nc.jpg,1,1",
        "list_eval_partition.csv": "image_id,partition\na.jpg,0\nb.jpg,1\nc.jpg,2",
    }
    root = tree(tmp_path / "source", IMAGES | files)
    with pytest.raises(LayoutError, match=r"(?s)list_eval_partition.*list_attr_celeba.*not joined"):
        shardrec.convert("csv", [root / name for name in sources], tmp_path / "out", on_error="skip")


def test_lists_of_splits_do_not_hide_the_file_of_labels(convert):
    files = {"train.csv": "image\na.jpg", "test.csv": "image\nb.jpg", "labels.csv": "image,label\na.jpg,x\nb.jpg,y"}
    with pytest.raises(LayoutError, match=r"labels\.csv are not joined"):
        convert(IMAGES | files)


def test_a_few_images_in_two_splits_are_only_pointed_out(convert):
    files = {"train.csv": "image,label\na.jpg,x", "val.csv": "image\na.jpg\nb.jpg\nc.jpg"}
    assert "more than one split (1)" in convert(IMAGES | files).messages


@pytest.mark.parametrize(
    ("heading", "first", "second", "advice"),
    [
        ("EncodedPixels", "1 3 10 5", "40 2", "Run-length masks are not read"),
        ("bbox", '"[0, 0, 10, 20]"', '"[1, 2, 3, 4]"', "--box-format"),
        ("outline", '"[(0, 0), (1, 5), (4, 4)]"', '"[(1, 1), (2, 5), (4, 4)]"', "not read as boxes"),
        ("caption", "A dog.", "A wet dog.", "Only boxes and labels may differ"),
    ],
)
def test_rows_of_objects_that_are_not_read_are_never_skipped(convert, heading, first, second, advice):
    text = f"ImageId,ClassId,{heading}\na.jpg,1,{first}\na.jpg,2,{second}\nb.jpg,2,{first}"
    with pytest.raises(LayoutError, match=rf"(?s)line 3.*{advice}.*--skip-column"):
        convert(IMAGES | {"train.csv": text}, on_error="skip")
    splits = convert(IMAGES | {"train.csv": text}, skip_column=heading)
    assert label_names(splits["train"]) == {"a": ["1", "2"], "b": ["2"]}


@pytest.mark.parametrize(
    ("heading", "cell", "advice"),
    [("rle_mask", "1 3", "Run-length"), ("bbox", "0 0 1 2", "--box-format"), ("mask", "b.jpg", "convert pairs")],
)
def test_annotations_that_are_kept_as_text_are_pointed_out(convert, heading, cell, advice):
    splits = convert(IMAGES | {"train.csv": f"image,{heading}\na.jpg,{cell}"})
    assert splits["train"][0][heading] == cell
    assert advice in splits.messages


def test_a_rare_disagreement_between_rows_is_a_broken_sample(convert):
    rows = "".join(f"{n}.jpg,{n}\n" for n in range(100))
    files = dict.fromkeys((f"{n}.jpg" for n in range(100)), jpeg()) | {"x.csv": f"image,age\n{rows}7.jpg,8"}
    assert [note["key"] for note in convert(files, on_error="skip").report.skipped] == ["7"]


@pytest.mark.parametrize(
    ("format", "cell"), [("xywh", '"[6.0, 4.0, 12.0, 4.0]"'), ("xyxy", "6 4 18 8"), ("cxcywh", '"(.5,.375,.5,.25)"')]
)
def test_a_box_in_one_cell_is_read_in_the_given_format(tmp_path, format, cell):
    text = f"image_id,width,height,bbox,source\na,24,16,{cell},x\na,24,16,{cell},x\nb,24,16,[],y"
    dataset = of(tmp_path, text, box_format=format)
    assert [sample["boxes"].tolist() for sample in dataset] == [[[6, 4, 18, 8]] * 2, []]


def test_the_format_of_four_columns_may_be_given(tmp_path):
    dataset = of(tmp_path, "image,x,y,w,h,angle\na.jpg,12,6,12,4,30", box_format="cxcywh")
    assert dataset[0]["boxes"].tolist() == [[6, 4, 18, 8]]


def test_the_first_two_of_four_points_are_no_box(tmp_path):
    assert "boxes" not in of(tmp_path, "image,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,0,0,9,1,8,6,0,5").schema


def test_a_cell_at_the_limit_is_read(tmp_path):
    assert len(of(tmp_path, f"image,note\na.jpg,{'x' * 131_072}")[0]["note"]) == 131_072


def test_a_dangling_link_is_a_broken_sample(tmp_path):
    root = tree(tmp_path / "source", IMAGES | {"x.csv": "image,label\na.jpg,x\ngone.jpg,y"})
    dangling_link(root / "images/gone.jpg")
    (note,) = shardrec.convert("csv", root, tmp_path / "out", on_error="skip").skipped
    assert note["file"] == str(root / "images/gone.jpg")


def test_raccoon_boxes_are_the_numbers_in_its_xml(samples, tmp_path):
    root = samples / "tfrecord_raccoon"
    dataset = converted("csv", root, tmp_path)["test"]
    assert len(dataset) == 40
    for sample in dataset:
        boxes = ElementTree.parse(root / f"annotations/{sample['key']}.xml").iter("bndbox")
        expected = [[float(box.findtext(tag)) for tag in ("xmin", "ymin", "xmax", "ymax")] for box in boxes]
        assert sample["boxes"].tolist() == expected
