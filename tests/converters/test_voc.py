import csv
import re
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from builders import as_file
from servers import HttpServer, S3Server
from trees import PACKINGS, converted, converter, pickled_listing, picture, png, tree, untidy

import shardrec
from shardrec import InputError

convert = converter("voc")
IDS = np.resize([0, 1, 255], (40, 60))


def box(*values):
    sides = "".join(f"<{side}>{value}</{side}>" for side, value in zip(("xmin", "ymin", "xmax", "ymax"), values))
    return f"<bndbox>{sides}</bndbox>"


def thing(name="dog", corners=(11, 6, 30, 20), before=""):
    return f"<object><name>{name}</name>{before}{box(*corners)}</object>\n"


def xml(*objects, height=40, width=60, rest=""):
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation>{rest}{size}\n{''.join(objects)}</annotation>\n"


def flat(text, image=None):
    return {"a.xml": text, "a.jpg": image or picture()}


def kit(year, sets, annotated=None, segmented=()):
    """A development kit. `sets` gives the stems in each list."""
    root, files = f"VOCdevkit/VOC{year}", {}
    for name, stems in sets.items():
        files[f"{root}/ImageSets/{name}.txt"] = "\n".join(stems)
        for stem in (row.split()[0] for row in stems):
            files[f"{root}/JPEGImages/{stem}.jpg"] = picture()
            if annotated is None or stem in annotated:
                source = "<source><database>The VOC2007 Database</database></source>"
                files[f"{root}/Annotations/{stem}.xml"] = xml(thing(), rest=source)
    for stem in segmented:
        files |= {f"{root}/Segmentation{kind}/{stem}.png": png(IDS, palette=True) for kind in ("Class", "Object")}
    return files


@PACKINGS
@pytest.mark.parametrize("save", [str, untidy, lambda text: text.encode("utf-16")])
def test_boxes_become_zero_based_and_keep_their_flags(convert, packing, save):
    flags = "<pose>Left</pose><difficult>1</difficult><truncated>0</truncated>"
    train = convert(flat(save(xml(thing("Käfer", before=flags)))) | {"._a.xml": "x", "pom.xml": "<p/>"}, packing)[
        "train"
    ]
    sample = train["a"]
    assert sample["boxes"].tolist() == [[10, 5, 30, 20]] and train.schema["labels"].names == ("Käfer",)
    assert (sample["difficult"].tolist(), sample["truncated"].tolist()) == ([True], [False])
    assert sample["attributes"] == [{"pose": "Left"}]


def test_the_image_is_found_by_stem_and_measured_whatever_the_xml_claims(convert):
    text = xml(thing(), width=0, height=0, rest="<filename>b.jpg</filename>")
    train = convert({"xml/a.xml": text, "img/a.JPG": picture(format="PNG"), "img/b.jpg": picture(9, 9)})["train"]
    assert train["a"]["image"].shape == (40, 60, 3) and len(train["a"]["boxes"]) == 1


def test_fractions_are_kept_and_a_parts_box_is_not_the_objects(convert):
    part = f"<part><name>head</name>{box(1, 1, 2, 2)}</part>"
    sample = convert(flat(xml(thing(corners=(11, 25.7, 30, 35), before=part))))["train"][0]
    np.testing.assert_allclose(sample["boxes"], [[10, 24.7, 30, 35]])
    assert sample["difficult"].tolist() == [False] and sample["attributes"][0]["part"]["name"] == "head"


def test_a_box_at_zero_stays_at_zero_and_is_reported(convert):
    source = flat(xml(thing(corners=(0, 6, 30, 20))))
    out = convert(source)
    assert out["train"][0]["boxes"].tolist() == [[0, 5, 30, 20]] and "looks 0-based" in out.messages
    out = convert(source, zero_based=True)
    assert out["train"][0]["boxes"].tolist() == [[0, 6, 30, 20]] and not out.messages


BOMB = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (xml(thing(), thing(corners=(11, 6, 10, 20))), "line 3.*ends before it starts"),
        (xml(thing(corners=(11, 6, "1,5", 20))), "line 2.*'1,5' is not a number"),
        (xml(thing(corners=(11, 6, 30))), "line 2.*no <bndbox/ymax>"),
        (xml(thing(before="<difficult>maybe</difficult>")), "line 2.*must be 0 or 1"),
        (xml(f"<objects>{thing()}</objects>"), "directly in <annotation>"),
        (xml(thing())[:-9], "line 3.*not valid XML"),
        ("", "not valid XML"),
        (f'<!DOCTYPE a [<!ENTITY e0 "x">{BOMB}]>' + xml(thing("&e12;")), "declares entities"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "b.xml">]>' + xml(thing("&e;")), "declares entities"),
        ("<annotation>" * 100_000, "nested more than"),
    ],
    ids=lambda value: value[:20],
)
def test_broken_xml_and_bombs_are_named_and_can_be_skipped(convert, text, message):
    source = flat(text) | {"b.xml": xml(thing()), "b.jpg": picture()}
    with pytest.raises(InputError, match=f"a.xml.*{message}"):
        convert(source)
    assert list(convert(source, on_error="skip")["train"].keys()) == ["b"]


def test_one_class_table_serves_all_splits(convert):
    source = {"train/0.xml": xml(*map(thing, "cab")), "valid/0.xml": xml(*map(thing, "bc"))}
    out = convert(source | {"train/0.jpg": picture(), "valid/0.jpg": picture(41)})
    assert out["train"][0]["labels"].tolist() == [2, 0, 1] and out["valid"][0]["labels"].tolist() == [1, 2]
    assert out["valid"][0]["image"].shape == (41, 60, 3)


@pytest.mark.parametrize("folders", [("train", "val"), ("day", "night")])
def test_an_image_in_another_folder_never_stands_in_for_a_missing_one(convert, folders):
    source = {f"{folder}/0.xml": xml(thing()) for folder in folders} | {f"{folders[0]}/0.jpg": picture()}
    with pytest.raises(InputError, match=re.escape(str(Path(folders[1], "0.xml"))) + ".*its image"):
        convert(source)


def test_two_images_for_one_file_are_not_guessed_between(convert):
    with pytest.raises(InputError, match=r"could describe .*a\.jpg or .*a\.png"):
        convert(flat(xml(thing())) | {"a.png": picture(format="PNG")})


def test_not_annotated_differs_from_no_objects(convert):
    train = convert(flat(xml()) | {"b.jpg": picture()})["train"]
    assert train["a"]["boxes"].shape == (0, 4) and train["b"]["boxes"] is None


@pytest.mark.parametrize(("height", "width"), [(60, 40), (40, 60)])
def test_the_declared_size_settles_exif_rotation(convert, height, width):
    source = flat(xml(thing(), height=height, width=width), picture(orientation=6))
    assert convert(source)["train"][0]["image"].shape == (height, width, 3)


def test_a_rotation_that_sizes_cannot_settle_asks_for_the_option(convert):
    with pytest.raises(InputError, match="--exif"):
        convert(flat(xml(thing()), picture(orientation=3)))


SETS = {
    "Main/train": ["a", "b"],
    "Main/val": ["c"],
    "Main/trainval": ["a", "b", "c"],
    "Main/train_val": ["c -1"],
    "Main/dog_train": ["a  1", "b  0"],
    "Segmentation/train": ["c"],
    "Segmentation/val": ["a"],
    "Layout/train": ["d 1"],
}


@PACKINGS
def test_main_and_segmentation_splits_are_never_merged(convert, packing):
    out = convert(kit(2012, SETS, segmented="ac"), packing)
    keys = {name: "".join(dataset.keys()) for name, dataset in out.items()}
    assert keys == {"train": "ab", "val": "c", "segmentation_train": "c", "segmentation_val": "a"}
    assert "mask" not in out["train"].schema and "1 images, such as" in out.messages
    dataset = out["segmentation_train"]
    assert np.array_equal(dataset[0]["mask"], IDS) and np.array_equal(dataset[0]["instances"], IDS)
    labels, mask = dataset.schema["labels"], dataset.schema["mask"]
    assert (dataset[0]["labels"].tolist(), labels.ids[11], mask.names[12], mask.ignore) == ([11], 12, "dog", 255)
    assert mask.colors[15] == (192, 128, 128)


def test_one_task_gets_the_plain_split_names(convert):
    out = convert(kit(2012, SETS, segmented="ac"), task="segmentation")
    assert {name: list(dataset.keys()) for name, dataset in out.items()} == {"train": ["c"], "val": ["a"]}


def test_years_stay_apart_and_a_years_archives_join(tmp_path):
    kits = [
        kit(2007, {"Main/trainval": ["a"]}),
        kit(2007, {"Main/test": ["b"]}),
        kit(2012, {"Main/train": ["a"]}),
        kit(2012, {"Main/test": ["x", "y", "z"]}, annotated="x"),
    ]
    tars = [tree(tmp_path / f"part{i}", files, "tar") for i, files in enumerate(kits)]
    out = converted("voc", tars, tmp_path / "out")
    assert {name: (len(dataset), "boxes" in dataset.schema) for name, dataset in out.items()} == {
        "VOC2007_trainval": (1, True),
        "VOC2007_test": (1, True),
        "VOC2012_train": (1, True),
        "VOC2012_test": (3, False),
    }


@pytest.mark.parametrize("rows", [untidy("a\nb c\n").replace("b  c", "b c"), "JPEGImages\\a.jpg\n/old/b c.jpg"])
def test_lists_are_read_as_people_save_them(convert, rows):
    source = {f"JPEGImages/{stem}.jpg": picture() for stem in ("a", "b c")} | {"ImageSets/Main/val.txt": rows}
    source |= {f"Annotations/{stem}.xml": xml(thing()) for stem in ("a", "b c")}
    assert list(convert(source)["val"].keys()) == ["a", "b c"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("Annotations/b.xml", None, "b.jpg.*XML file is missing"),
        ("JPEGImages/b.jpg", None, "b.xml.*image, b.*is missing"),
        ("JPEGImages/b.jpg", picture()[:-90], "b.jpg"),
        ("ImageSets/Main/val.txt", "c\nq", "val.txt, line 2.*missing"),
        ("SegmentationClass/a.png", None, "a.xml.*SegmentationClass mask is missing"),
        ("SegmentationClass/a.png", png(IDS[1:]), "a.png.*39x60.*a.jpg is 40x60"),
        ("SegmentationClass/a.png", png(IDS * 0 + 21), "a.png.*outside the class table"),
        ("SegmentationClass/a.png", picture(), "a.png.*(JPEG|lossy)"),
    ],
    ids=range(8),
)
def test_a_missing_or_broken_file_of_a_listed_sample_is_named(convert, name, content, message):
    files = kit(2012, SETS, segmented="ac") | {f"VOCdevkit/VOC2012/{name}": content}
    with pytest.raises(InputError, match=message):
        convert({name: content for name, content in files.items() if content})


def test_colour_masks_of_an_export_go_by_its_label_map(convert):
    ids = IDS % 255
    source = {"JPEGImages/a.jpg": picture(), "SegmentationClass/a.png": png(np.array([[0, 0, 0], [9, 8, 7]])[ids])}
    source["SegmentationObject/a.png"] = png(np.array([[0, 0, 0], [128, 0, 0]])[ids])
    train = convert(source | {"labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\nrust:9,8,7::"})[
        "train"
    ]
    assert np.array_equal(train[0]["mask"], ids) and np.array_equal(train[0]["instances"], ids)
    assert train.schema["mask"].names == ("background", "rust")


def test_the_listing_can_be_sent_to_workers(tmp_path):
    assert len(pickled_listing("voc", tree(tmp_path, kit(2012, SETS, segmented="ac"))).splits) == 4


def test_bccd_keeps_all_its_boxes(samples, tmp_path):
    out = converted("voc", samples / "voc_bccd", tmp_path)
    assert sum(map(len, out.values())) == 364
    assert sum(len(sample["boxes"]) for dataset in out.values() for sample in dataset.select("boxes")) == 4888


def test_raccoon_xml_equals_its_csv_up_to_the_origin(samples, tmp_path):
    train = converted("voc", samples / "tfrecord_raccoon", tmp_path)["train"].select("boxes")
    rows = csv.DictReader((samples / "tfrecord_raccoon/data/test_labels.csv").read_text().splitlines())
    expected = [
        (r["filename"][:-4], int(r["xmin"]) - 1, int(r["ymin"]) - 1, int(r["xmax"]), int(r["ymax"])) for r in rows
    ]
    assert sorted((sample["key"], *box) for sample in train for box in sample["boxes"].tolist()) == sorted(expected)


def test_lists_that_name_nothing_are_an_error_not_one_big_split(convert):
    with pytest.raises(InputError, match=r"val\.txt names no image"):
        convert(flat(xml(thing())) | {"ImageSets/Main/val.txt": ""})


def test_lists_for_a_task_without_annotations_are_passed_over(convert):
    assert list(convert(kit(2012, SETS))) == ["train", "val"]


def test_max_side_scales_boxes_after_the_shift_of_origin_and_masks_with_them(convert):
    ids = np.resize([0, 1, 15, 255, 7], (20, 30))
    source = kit(2012, {"Segmentation/train": ["a"]})
    source["VOCdevkit/VOC2012/SegmentationClass/a.png"] = png(ids.repeat(2, 0).repeat(2, 1), palette=True)
    sample = convert(source, max_side=30)["train"][0]
    assert sample["boxes"].tolist() == [[5, 2.5, 15, 10]] and np.array_equal(sample["mask"], ids)


@pytest.mark.parametrize("place", ["s3", "zip", "gztar"])
def test_a_source_in_a_bucket_or_on_the_web_converts_as_a_local_one(tmp_path, place):
    files = kit(2012, {"Segmentation/train": ["a", "b"]}, segmented="ab")
    local = tree(tmp_path / "source", files, None if place == "s3" else place)
    with S3Server() if place == "s3" else HttpServer(tmp_path) as server:
        if place == "s3":
            source, out, options = server.folder(local), server.folder(), server.options
        else:
            source, out, options = f"{server.url}/{Path(local).name}", tmp_path / "out", None
        for status in ("written", "already done"):
            assert shardrec.convert("voc", source, out, storage_options=options).splits["train"].status == status
        samples = list(shardrec.open(f"{out}/train", storage_options=options))
    assert [(each["key"], each["boxes"].tolist()) for each in samples] == [(key, [[10, 5, 30, 20]]) for key in "ab"]
    assert np.array_equal(samples[1]["mask"], IDS)


def test_an_image_in_both_train_and_val_is_pointed_out(convert):
    lists = {"Main/train": ["a", "b"], "Main/val": ["c"], "Main/trainval": ["a", "b", "c"]}
    assert not convert(kit(2012, lists)).messages
    assert "more than one split (1)" in convert(kit(2012, lists | {"Main/val": ["b", "c"]})).messages


@pytest.mark.parametrize(
    ("declared", "codec", "name"),
    [
        ("gb2312", "gb2312", "猫"),
        ("GB2312", "gbk", "貓"),
        ("Shift_JIS", "shift_jis", "ねこ"),
        ("latin1", "latin1", "Käfer"),
    ],
)
def test_xml_is_decoded_as_it_declares(convert, declared, codec, name):
    text = f'<?xml version="1.0" encoding="{declared}"?>\n{xml(thing(name))}'
    assert convert(flat(text.encode(codec)))["train"].schema["labels"].names == (name,)


def test_xml_may_be_as_deep_as_the_docs_say(convert):
    def nested(depth):
        return flat(xml(thing(), rest="<a><a/>" * (depth - 2) + "</a>" * (depth - 2)))

    assert len(convert(nested(24))["train"]) == 1
    with pytest.raises(InputError, match="more than 24 deep"):
        convert(nested(25))


def test_rotated_boxes_become_their_bounds(convert):
    cvat = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    turned = f"<robndbox><cx>32</cx><cy>24</cy><w>40</w><h>8</h><angle>{np.pi / 2}</angle></robndbox>"
    text = xml(thing(corners=(13, 21, 52, 28), before=cvat), f"<object><name>dog</name>{turned}</object>")
    assert convert(flat(text))["train"][0]["boxes"].tolist() == [[28, 4, 36, 44]] * 2


def test_a_flag_may_hold_a_degree(convert):
    sample = convert(flat(xml(thing(before="<occluded>2</occluded><truncated>0.0</truncated>"))))["train"][0]
    assert (sample["occluded"].tolist(), sample["truncated"].tolist()) == ([True], [False])
    assert sample["attributes"][0]["occluded"] == "2"


def test_attributes_follow_their_objects(convert):
    things = thing(before="<pose>Left</pose>"), thing(corners=(41, 6, 50, 20), before="<pose>Rear</pose>")
    assert convert(flat(xml(*things)))["train"].read(0, region=(0, 35, 40, 25))["attributes"] == [{"pose": "Rear"}]


def test_oxford_pets_lists_give_the_splits_and_never_a_trimap_as_the_image(convert):
    source = {"annotations/trainval.txt": "pug_10 26 2 16\n", "annotations/test.txt": "pug_11 26 2 16\n"}
    for stem in ("pug_10", "pug_11"):
        source |= {f"images/{stem}.jpg": picture(), f"annotations/trimaps/{stem}.png": png(np.ones((9, 9)))}
    out = convert(source | {"annotations/xmls/pug_10.xml": xml(thing())})
    assert {name: list(dataset.keys()) for name, dataset in out.items()} == {"trainval": ["pug_10"], "test": ["pug_11"]}
    assert out["test"][0]["image"].shape == (40, 60, 3) and len(out["trainval"][0]["boxes"]) == 1


def test_a_list_of_images_and_xml_files_gives_a_split(convert):
    source = flat(xml(thing())) | {
        "b.jpg": picture(),
        "b.xml": xml(),
        "train.txt": "./a.jpg ./a.xml",
        "val.txt": "b.xml",
    }
    assert {name: list(dataset.keys()) for name, dataset in convert(source).items()} == {"train": ["a"], "val": ["b"]}


def test_an_ambiguous_pairing_is_not_skipped(convert):
    source = flat(xml(thing())) | {"a.png": picture(format="PNG"), "b.xml": xml(), "b.jpg": picture()}
    with pytest.raises(InputError, match="could describe"):
        convert(source, on_error="skip")


def test_a_palette_mask_goes_by_its_colours_where_a_label_map_gives_them(convert):
    mask = PIL.Image.fromarray(np.uint8(IDS % 255))
    mask.putpalette([9, 8, 7, 0, 0, 0])
    source = {"JPEGImages/a.jpg": picture(), "SegmentationClass/a.png": as_file(mask)}
    train = convert(source | {"labelmap.txt": "background:0,0,0::\nunused:::\nrust:9, 8, 7::"})["train"]
    assert np.array_equal(train[0]["mask"], np.where(IDS == 1, 0, 2))


def test_masks_of_0_and_255_are_not_taken_for_all_void(convert):
    source = {"JPEGImages/a.jpg": picture(), "SegmentationClass/a.png": png((IDS == 1) * 255)}
    with pytest.raises(InputError, match="--remap 255=1"):
        convert(source)
    assert np.array_equal(convert(source, remap="255=1")["train"][0]["mask"], IDS == 1)
    assert convert(source, ignore=255)["train"][0]["mask"].max() == 255
