"""What the report says of samples that join `train` because no split was recognised."""

import json

import pytest
from trees import converted, jpeg, png, tree

MASK, ROW, XML = png([[0] * 24] * 16), "0 .5 .5 .1 .1", "<annotation/>"


def coco(paths):
    images = [{"id": id, "file_name": f"{path}.jpg"} for id, path in enumerate(paths)]
    return {"result.json": json.dumps({"images": images, "annotations": []})}


ANNOTATIONS = {
    "coco": coco,
    "csv": lambda paths: {"all.csv": "image,label\n" + "".join(f"{path}.jpg,cat\n" for path in paths)},
    "pairs": lambda paths: {f"{path}_mask.png": MASK for path in paths},
    "voc": lambda paths: {f"{path}.xml": XML for path in paths},
    "yolo": lambda paths: {f"{path}.txt": ROW for path in paths} | {"classes.txt": "cat"},
    "folder": lambda paths: {},
}


@pytest.mark.parametrize("kind", ANNOTATIONS)
@pytest.mark.parametrize(
    ("paths", "named"),
    [("train_1 test_1", "test_1.jpg"), ("fit/1 holdout/2", "fit, holdout"), ("1 2", None), ("train/1 train/2", None)],
)
def test_what_may_be_held_out_is_named(tmp_path, kind, paths, named):
    files = {f"{path}.jpg": jpeg() for path in paths.split()} | ANNOTATIONS[kind](paths.split())
    options = {"layout": "flat"} if kind == "folder" else {}
    out = converted(kind, tree(tmp_path / "set for training", files), tmp_path / "out", **options)
    said = [message for message in out.report.messages if message.startswith("Taken as `train`")]
    assert len(out["train"]) == 2
    assert [named in message for message in said] == ([True] if named else [])


def test_file_names_count_inside_class_folders_too(tmp_path):
    source = tree(tmp_path / "source", ["cat/train_1.jpg", "cat/val_2.jpg", "dog/train_3.jpg"])
    assert converted("folder", source, tmp_path / "out").messages.endswith("another split (1): val_2.jpg.")


def test_a_folder_of_cityscapes_that_is_no_split_is_named(tmp_path):
    files = {}
    for number, folder in enumerate(["train", "holdout"]):
        files[f"leftImg8bit/{folder}/ulm_0_{number}_leftImg8bit.png"] = jpeg()
        files[f"gtFine/{folder}/ulm_0_{number}_gtFine_labelIds.png"] = MASK
    assert "their split: holdout." in converted("cityscapes", tree(tmp_path / "x", files), tmp_path / "out").messages


@pytest.mark.parametrize(
    ("tars", "key", "expected"),
    [
        (["x-train-000", "x-holdout-000"], "a", "their split: x-holdout-*."),
        (["x-000"], "test_a", "another split (1): test_a."),
        (["x-000", "x-001"], "a", ""),
    ],
)
def test_sets_of_records_that_are_no_split_are_named(tmp_path, tars, key, expected):
    for name in tars:
        tree(tmp_path / "shards" / name, [f"{key}.jpg"], "tar")
    messages = converted("webdataset", tmp_path / "shards", tmp_path / "out").messages
    assert messages.endswith(expected) and bool(messages) == bool(expected)
