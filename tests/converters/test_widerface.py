import pytest
from trees import PACKINGS, converted, converter, pickled_listing, picture, tree, untidy

from shardrec import InputError

convert = converter("widerface")
LIST = "wider_face_split/wider_face_train_bbx_gt.txt"
FACE = "10 5 20 30 2 1 0 1 2 0 \n"
ZEROS = "0 0 0 0 0 0 0 0 0 0 \n"


def files(text, split="train"):
    images = {f"WIDER_{split}/images/0--Parade/{name}.jpg": picture() for name in "ab"}
    return images | {LIST.replace("train", split): text}


@PACKINGS
@pytest.mark.parametrize("save", [str, untidy])
def test_boxes_and_attributes_follow_the_readmes_columns(convert, packing, save):
    train = convert(files(save(f"0--Parade/a.jpg\n2\n{FACE}1 2 3 4 0 0 1 0 1 1\n")), packing)["train"]
    sample = train["0--Parade/a"]
    assert sample["boxes"].tolist() == [[10, 5, 30, 35], [1, 2, 4, 6]]
    assert sample["labels"].tolist() == [0, 0] and train.schema["labels"].names == ("face",)
    names = "blur", "expression", "illumination", "invalid", "occlusion", "pose"
    assert [sample[name].tolist() for name in names] == [[2, 0], [1, 0], [0, 1], [1, 0], [2, 1], [0, 1]]


@pytest.mark.parametrize("row", [ZEROS, ""])
def test_a_count_of_zero_gives_no_boxes_and_the_next_image_is_right(convert, row):
    train = convert(files(f"0--Parade/a.jpg\n0\n{row}0--Parade/b.jpg\n1\n{FACE}"))["train"]
    assert train[0]["boxes"].shape == (0, 4)
    assert train[1]["boxes"].tolist() == [[10, 5, 30, 35]]


def test_the_odd_boxes_of_official_lists_are_kept_and_counted(convert):
    rows = f"{ZEROS}62 4 0 9 2 0 0 0 1 0\n62 4 -2 9 2 0 0 0 1 0\n0 5 -11 5 2 0 0 0 0 0\n"
    out = convert(files(f"0--Parade/a.jpg\n4\n{rows}"))
    assert out["train"][0]["boxes"].tolist() == [[0, 0, 0, 0], [62, 4, 62, 13], [62, 4, 62, 13], [0, 5, 0, 10]]
    assert out.counts()["boxes without area"] == 4 and out.counts()["negative sizes stored as 0"] == 2


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (f"0--Parade/a.jpg\n2\n{FACE}", "line 2.*count is 2, and 1 faces"),
        ("0--Parade/a.jpg\n1\n1 2 3 4\n", "line 3.*six attributes"),
        ("0--Parade/a.jpg\n1\n1 2 x 4 0 0 0 0 0 0\n", "line 3.*'x' is not a number"),
        ("0--Parade/a.jpg\n1\n20 2 -3 4 0 0 0 0 0 0\n", "line 1.*negative size"),
        (f"0--Parade/a.jpg\n{FACE}", "line 1.*number of faces"),
        (f"0--Parade/c.jpg\n1\n{FACE}", "line 1.*c.jpg is missing"),
    ],
)
def test_a_broken_entry_is_named_and_spoils_no_other(convert, entry, message):
    source = files(f"{entry}0--Parade/b.jpg\n1\n{FACE}")
    with pytest.raises(InputError, match=f"bbx_gt.txt, {message}"):
        convert(source)
    assert list(convert(source, on_error="skip")["train"].keys()) == ["0--Parade/b"]


def test_official_zips_convert_without_the_splits_that_were_not_downloaded(tmp_path):
    lists = {
        LIST: f"0--Parade/t.jpg\n1\n{FACE}",
        LIST.replace("train", "val"): f"0--Parade\\a.jpg\n1\n{FACE}",
        "wider_face_split/wider_face_test_filelist.txt": "0--Parade/c.jpg\n",
    }
    zips = [
        tree(tmp_path / "wider_face_split", lists, "zip"),
        tree(tmp_path / "WIDER_val", {"WIDER_val/images/0--Parade/a.jpg": picture()}, "zip"),
        tree(tmp_path / "WIDER_test", {"WIDER_test/images/0--Parade/c.jpg": picture(90, 10)}, "zip"),
    ]
    out = converted("widerface", zips, tmp_path / "out")
    assert sorted(out) == ["test", "val"] and "train was not converted" in out.messages
    assert list(out["test"].schema) == ["image"] and out["test"][0]["image"].shape == (90, 10, 3)
    assert list(out["val"].keys()) == ["0--Parade/a"]


def test_images_or_lists_alone_say_what_else_to_give(convert):
    with pytest.raises(InputError, match="no wider_face_"):
        convert({"WIDER_train/images/a.jpg": picture()})
    with pytest.raises(InputError, match="Give WIDER_train"):
        convert({LIST: f"0--Parade/a.jpg\n1\n{FACE}"})


def test_the_listing_can_be_sent_to_workers(tmp_path):
    listing = pickled_listing("widerface", tree(tmp_path, files(f"0--Parade/a.jpg\n1\n{FACE}")))
    assert [item.key for item in listing.splits["train"].items] == ["0--Parade/a"]


def test_images_without_a_list_are_mentioned(convert):
    out = convert(files(f"0--Parade/a.jpg\n1\n{FACE}") | {"WIDER_val/images/0--Parade/v.jpg": picture()})
    assert out.messages == "WIDER_val has no list, so it was not converted."
