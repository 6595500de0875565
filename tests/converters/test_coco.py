import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from trees import PACKINGS, converted, converter, pickled_listing, picture, png, tree

import shardrec
from shardrec import InputError

convert = converter("coco")
TRIANGLE = [5.2, 3.7, 40.5, 8.1, 22.3, 33.9]
PERSON = {"id": 1, "name": "person"}
SEGMENTS = np.resize([0, 70_000, 5], (40, 60))


def thing(**changes):
    given = {"id": 7, "image_id": 1, "category_id": 1, "bbox": [1.5, 2, 10, 20], "area": 99.5, "iscrowd": 0}
    return {key: value for key, value in (given | changes).items() if value is not None}


def document(annotations, images=("a.jpg",), categories=(PERSON,), **image):
    entries = [{"id": i, "file_name": name, "height": 40, "width": 60} | image for i, name in enumerate(images, 1)]
    top = {"images": entries, "categories": categories} | ({} if annotations is None else {"annotations": annotations})
    return json.dumps(top, indent=1, ensure_ascii=False)


def export(*annotations, **options):
    return {"result.json": document(annotations, **options), "images/a.jpg": picture()}


def assert_equals_pycocotools(dataset, path):
    coco = COCO(path)
    assert len(dataset) == len(coco.imgs)
    for sample in dataset:
        annotations = coco.imgToAnns[sample["image_id"]]
        assert [dataset.schema["labels"].ids[i] for i in sample["labels"]] == [a["category_id"] for a in annotations]
        assert sample["area"].tolist() == [a["area"] for a in annotations]
        assert sample["iscrowd"].tolist() == [a["iscrowd"] for a in annotations]
        for box, mask, annotation in zip(sample["boxes"], sample["masks"], annotations, strict=True):
            np.testing.assert_allclose([*box[:2], *box[2:] - box[:2]], annotation["bbox"], atol=1e-4)
            assert np.array_equal(mask, coco.annToMask(annotation))


def test_masks_of_every_type_equal_pycocotools_whatever_iscrowd_says(tmp_path):
    counts = coco_mask.encode(np.asfortranarray(SEGMENTS == 5, np.uint8))["counts"].decode()
    outlines = [[TRIANGLE], [TRIANGLE, [50, 30, 65, 30, 55, 45]]]
    outlines += [{"size": [40, 60], "counts": each} for each in (counts, [100, 50, 2250])]
    annotations = [thing(id=i, segmentation=each, iscrowd=i % 2) for i, each in enumerate(outlines)]
    folder = tree(tmp_path / "source", export(*annotations))
    assert_equals_pycocotools(converted("coco", folder, tmp_path / "out")["train"], folder / "result.json")


@PACKINGS
@pytest.mark.parametrize(
    "save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda t: t.encode("utf-16")]
)
def test_an_export_keeps_what_its_json_says(convert, packing, save):
    text = document([thing(attributes={"worn": True})], ["images\\é.jpg"], license=3)
    train = convert({"set/ann.json": save(text), "set/images/é.jpg": picture(), "set/._ann.json": "x"}, packing)[
        "train"
    ]
    sample = train["images/é"]
    assert sample["boxes"].tolist() == [[1.5, 2, 11.5, 22]] and "masks" not in sample
    assert (sample["image_id"], sample["file_name"], sample["object_ids"].tolist()) == (1, "images\\é.jpg", [7])
    assert sample["image_info"] == {"license": 3} and sample["attributes"] == [{"attributes": {"worn": True}}]


def test_sparse_category_ids_become_dense_and_image_ids_may_be_strings(convert):
    annotations = thing(image_id="x-1", category_id=90), thing(image_id="x-1", category_id="1")
    train = convert(export(*annotations, categories=[{"id": 90, "name": "brush"}, PERSON], id="x-1"))["train"]
    assert train[0]["labels"].tolist() == [1, 0] and train[0]["image_id"] == "x-1"
    assert (train.schema["labels"].names, train.schema["labels"].ids) == (("person", "brush"), (1, 90))


def test_an_image_without_annotations_is_kept(convert):
    sample = convert(export(thing(segmentation=[TRIANGLE]), images=["a.jpg", "b.jpg"]) | {"b.jpg": picture()})["train"][
        "b"
    ]
    assert sample["boxes"].shape == (0, 4) and sample["masks"].shape == (0, 40, 60)


def test_a_ring_of_two_points_is_dropped_and_a_flat_box_kept(convert):
    out = convert(export(thing(segmentation=[[1, 2, 30, 30], TRIANGLE], bbox=[1, 2, 3, 0])))
    expected = coco_mask.decode(coco_mask.frPyObjects([TRIANGLE], 40, 60))[:, :, 0]
    assert np.array_equal(out["train"][0]["masks"][0], expected) and out["train"][0]["boxes"].tolist() == [[1, 2, 4, 2]]
    assert out.counts() == {"polygon rings of under three points, dropped": 1, "boxes without area": 1}


def test_a_polygon_gives_the_box_that_an_export_left_out(convert):
    sample = convert(export(thing(segmentation=[2, 3, 12, 3, 7, 9], bbox=None, area=None, iscrowd=None)))["train"][0]
    assert (sample["boxes"].tolist(), sample["area"].tolist()) == ([[2, 3, 12, 9]], [60])


def test_captions_in_place_of_instances_get_a_plain_message(convert):
    text = document([{"id": 1, "image_id": 1, "caption": "A cat."}])
    with pytest.raises(InputError, match="holds captions, not objects"):
        convert({"instances_val.json": text, "a.jpg": picture()})
    out = convert({"captions_val.json": text, "a.jpg": picture()})
    assert out["val"][0]["captions"] == ["A cat."] and "val has no boxes" in out.messages


@pytest.mark.parametrize("first", [1, 2])
def test_one_class_table_serves_all_splits_however_each_numbers_it(convert, first):
    def split(name, names, start, shade):
        categories = [{"id": id, "name": each} for id, each in enumerate(names, start)]
        text = document([thing(category_id=start + names.index("b"))], ["0.png"], categories)
        return {f"annotations/instances_{name}.json": text, f"images/{name}/0.png": png(np.full((40, 60), shade))}

    out = convert(split("train", "abc", 1, 0) | split("val", "bcd", first, 9))
    assert [(dataset[0]["labels"][0], dataset[0]["image"][0, 0, 0]) for dataset in out.values()] == [(1, 0), (1, 9)]
    assert out["val"].schema["labels"].names == tuple("abcd") and ("matched by name" in out.messages) == (first == 1)


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (thing(bbox=[9, 2, -3, 4]), "annotation 7.*negative size"),
        (thing(bbox=[1, 2, 3]), "annotation 7.*bbox must be"),
        (thing(bbox=[1, 2, "x", 4]), "annotation 7.*not a number"),
        (thing(category_id=5), "annotation 7.*category_id, 5"),
        (thing(segmentation={"size": [40, 60], "counts": [5, 5]}), "do not add up"),
        (thing(segmentation="abc"), "masks"),
        (thing(image_id=9), "image_id 9.*not among `images`"),
    ],
)
def test_a_broken_annotation_is_named_and_can_be_skipped(convert, annotation, cause):
    source = export(annotation, thing(image_id=2), images=["a.jpg", "b.jpg"]) | {"images/b.jpg": picture()}
    with pytest.raises(InputError, match=f"result.json.*{cause}"):
        convert(source)
    out = convert(source, on_error="skip")
    assert len(out.report.skipped) == 1 and len(out["train"]["b"]["boxes"]) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (document([thing()])[:-30], r"line \d+: this is not valid JSON"),
        ("", "not valid JSON"),
        ("[" * 100_000, "cannot be read"),
        (json.dumps([thing()]), "has no `images`"),
        (document([thing(image_id=None)]), "no `image_id`"),
        (document([], ["a.jpg", "b.jpg"], id=1), "two `images` have the id 1"),
        (document([], ["a.jpg", "gone.jpg"]), "gone.jpg is missing"),
        (document([], ["é.jpg"]).encode("cp1252"), "not UTF-8"),
        (document([], categories=[{"id": 2**70, "name": "a"}]), "out of range"),
    ],
    ids=range(9),
)
def test_a_broken_file_is_named_with_its_cause(convert, text, cause):
    with pytest.raises(InputError, match=f"instances_train.json.*{cause}"):
        convert({"instances_train.json": text, "a.jpg": picture()})


def test_nothing_outside_the_source_is_read(convert, tmp_path):
    tree(tmp_path, {"secret.jpg": picture()})
    with pytest.raises(InputError, match=r"secret\.jpg is missing"):
        convert(export(images=["a.jpg", f"../../{tmp_path.name}/secret.jpg"]))


def test_max_side_scales_boxes_and_areas(convert):
    sample = convert(export(thing(area=100)), max_side=30)["train"][0]
    assert (sample["boxes"].tolist(), sample["area"].tolist()) == ([[0.75, 1, 5.75, 11]], [25])


@pytest.mark.parametrize(("height", "width"), [(60, 40), (40, 60)])
def test_the_declared_size_settles_exif_rotation(convert, height, width):
    source = export(thing(), height=height, width=width) | {"images/a.jpg": picture(orientation=6)}
    assert convert(source)["train"][0]["image"].shape == (height, width, 3)


def test_an_unsettled_rotation_needs_the_option_except_in_official_files(convert):
    turned = {"images/a.jpg": picture(orientation=3)}
    with pytest.raises(InputError, match="--exif"):
        convert(export(thing()) | turned)
    official = convert(export(thing(), coco_url="http://images.cocodataset.org/a.jpg") | turned)
    assert np.array_equal(official["train"][0]["image"], convert(export(thing()))["train"][0]["image"])


def official_annotations(tmp_path):
    """Everything that the annotation zips hold, with one image to a split."""
    files, sky = {}, {"id": 187, "name": "sky"}
    for split in ("train2014", "val2014", "train2017", "val2017"):
        images, person = [f"{split}_1.jpg"], PERSON | {"keypoints": ["nose", "left_eye", "right_eye"]}
        segments = [thing(id=70_000, image_id=None), thing(id=5, image_id=None, category_id=187)]
        stuff = thing(category_id=187, segmentation={"size": [40, 60], "counts": [0, 2400]})
        kinds = {
            "instances": document([thing(id=6, segmentation=[TRIANGLE]), thing(segmentation=[TRIANGLE])], images),
            "person_keypoints": document([thing(keypoints=[1, 2, 2, 3, 4, 1, 0, 0, 0])], images, [person]),
            "captions": document(
                [{"id": i, "image_id": 1, "caption": text} for i, text in enumerate("xy")], images, []
            ),
        }
        if split.endswith("2017"):
            panoptic = [{"image_id": 1, "file_name": f"{split}_1.png", "segments_info": segments}]
            kinds |= {"panoptic": document(panoptic, images, [PERSON, sky]), "stuff": document([stuff], images, [sky])}
            mask = png(np.dstack([SEGMENTS % 256, SEGMENTS // 256 % 256, SEGMENTS // 65536]))
            archive = tree(tmp_path / split, {f"panoptic_{split}/{split}_1.png": mask}, "zip")
            files[f"annotations/panoptic_{split}.zip"] = Path(archive).read_bytes()
        files |= {f"annotations/{kind}_{split}.json": text for kind, text in kinds.items()}
    for split in ("test2017", "test-dev2017", "unlabeled2017"):
        files[f"annotations/image_info_{split}.json"] = document(None, [f"{split.replace('-dev', '')}_1.jpg"])
    return files


def image_files(*splits):
    return {f"{split}/{split}_1.jpg": picture() for split in splits}


@PACKINGS
def test_a_whole_official_download_converts_with_no_option(convert, tmp_path, packing):
    splits = "train2014", "val2014", "train2017", "val2017", "test2017", "unlabeled2017"
    out = convert(official_annotations(tmp_path) | image_files(*splits), packing)
    assert sorted(out) == sorted([*splits, "test-dev2017"])
    assert list(out["test-dev2017"].schema) == ["image", "image_id", "file_name", "image_info"]
    assert "mask" not in out["val2014"].schema and out["train2017"].schema["keypoints"].flip_pairs == ((1, 2),)
    assert out["val2017"].metadata["coco"]["stuff"] == {"categories": [{"id": 187, "name": "sky"}]}
    sample = out["val2017"][0]
    assert sample["keypoints"].tolist() == [[[0, 0, 0]] * 3, [[1, 2, 2], [3, 4, 1], [0, 0, 0]]]
    assert sample["captions"] == ["x", "y"] and sample["stuff_masks"].all()
    assert np.array_equal(sample["instances"], SEGMENTS) and sample["segment_ids"].tolist() == [70_000, 5]
    assert np.array_equal(sample["mask"], np.resize([255, 0, 1], (40, 60)))


def test_splits_whose_images_were_not_downloaded_are_left_with_a_message(tmp_path):
    annotations = tree(tmp_path / "annotations", official_annotations(tmp_path), "zip")
    with pytest.raises(InputError, match="images as another SOURCE"):
        converted("coco", annotations, tmp_path / "out")
    images = tree(tmp_path / "images", image_files("val2017"), "zip")
    out = converted("coco", [annotations, images], tmp_path / "out")
    assert list(out) == ["val2017"] and "None of the images of train2017 is here" in out.messages


def test_a_json_given_as_a_source_settles_which_of_two_is_meant(tmp_path):
    folder = tree(tmp_path / "set", export(thing()) | {"old.json": document([])})
    with pytest.raises(InputError, match="Give the one that you want"):
        converted("coco", folder, tmp_path / "out")
    assert len(converted("coco", folder / "result.json", tmp_path / "out")["train"][0]["boxes"]) == 1


def test_the_listing_can_be_sent_to_workers(tmp_path):
    folder = tree(tmp_path / "set", official_annotations(tmp_path) | image_files("val2017"))
    assert [item.key for item in pickled_listing("coco", folder).splits["val2017"].items] == ["val2017_1"]


def test_real_files_equal_pycocotools(samples, tmp_path):
    for name, dataset in converted("coco", samples / "coco_tiny", tmp_path).items():
        paths = [
            samples / f"coco_tiny/annotations/{kind}_{name}.json"
            for kind in ("instances", "person_keypoints", "captions")
        ]
        assert_equals_pycocotools(dataset, paths[0])
        people, captions = COCO(paths[1]), json.loads(paths[2].read_text())["annotations"]
        for sample in dataset.select("object_ids", "keypoints", "captions", "image_id"):
            expected = [people.anns.get(id, {}).get("keypoints", [0] * 51) for id in sample["object_ids"]]
            assert sample["keypoints"].reshape(-1, 51).tolist() == expected
            assert sample["captions"] == [
                each["caption"] for each in captions if each["image_id"] == sample["image_id"]
            ]


def test_real_panoptic_masks_agree_with_their_png_and_their_detection_file(samples, tmp_path):
    folder = samples / "coco_panoptic_official/sample_data"
    train = converted("coco", folder.parent, tmp_path)["train"]
    assert_equals_pycocotools(train, folder / "panoptic_coco_detection_format.json")
    for sample in train:
        colours = np.asarray(PIL.Image.open(folder / f"panoptic_examples/{sample['key']}.png"), int)
        assert np.array_equal(sample["instances"], colours @ [1, 256, 65536])
        for mask, label in zip(sample["masks"], sample["labels"]):
            assert (sample["mask"][mask == 1] == label).all()


@pytest.mark.parametrize("spell", [float, str])
def test_numbers_may_be_written_with_a_point_or_as_text(convert, spell):
    source = export(thing(segmentation=[TRIANGLE]))
    respelled = json.dumps(json.loads(source["result.json"], parse_int=spell, parse_float=spell))
    clean, other = (convert(files)["train"][0] for files in (source, source | {"result.json": respelled}))
    for name in ("boxes", "labels", "masks", "area", "iscrowd", "object_ids"):
        assert np.array_equal(clean[name], other[name])
    assert other["image_id"] == (1 if spell is float else "1")


@pytest.mark.parametrize("packed", [False, True])
def test_rle_gives_the_box_that_an_export_left_out(convert, packed):
    pixels = np.zeros((40, 60), np.uint8, order="F")
    pixels[5:9, 10:12] = 1
    counts = coco_mask.encode(pixels)["counts"].decode() if packed else [405, 4, 36, 4, 1951]
    sample = convert(export(thing(segmentation={"size": [40, 60], "counts": counts}, bbox=None)))["train"][0]
    assert sample["boxes"].tolist() == [[10, 5, 12, 9]] and np.array_equal(sample["masks"][0], pixels)


@pytest.mark.parametrize("runs", [{"size": [0, 60], "counts": [1, 1]}, {"size": [40, 60], "counts": "1o"}, {"size": 4}])
def test_broken_rle_without_a_box_is_named(convert, runs):
    with pytest.raises(InputError, match=r"annotation 7.*RLE is not valid"):
        convert(export(thing(segmentation=runs, bbox=None)))


def test_max_side_scales_masks_and_keypoints(convert):
    outlines = [[TRIANGLE], {"size": [40, 60], "counts": [800, 400, 1200]}]  # Columns 20 to 29.
    things = [thing(id=i, segmentation=each, keypoints=[10, 30, 2, 0, 0, 0]) for i, each in enumerate(outlines)]
    sample = convert(export(*things), max_side=30)["train"][0]
    halved = coco_mask.decode(coco_mask.frPyObjects([[value / 2 for value in TRIANGLE]], 20, 30))[:, :, 0]
    assert np.array_equal(sample["masks"][0], halved)
    assert np.array_equal(sample["masks"][1], np.tile(np.arange(30) // 5 == 2, (20, 1)))
    assert sample["keypoints"].tolist() == [[[5, 15, 2], [0, 0, 0]]] * 2


@pytest.mark.parametrize("fields", [("image", "boxes", "labels", "keypoints"), ("image", "boxes", "labels")])
def test_what_the_source_says_of_its_categories_is_exported_again(convert, tmp_path, fields):
    plain, points = PERSON | {"supercategory": "animal"}, {"keypoints": ["head", "foot"], "skeleton": [[1, 2]]}
    licences = [{"id": 3, "name": "CC BY"}]
    source = {
        "instances_train.json": json.dumps(
            json.loads(document([thing()], categories=[plain])) | {"licenses": licences}
        ),
        "person_keypoints_train.json": document([thing(keypoints=[1, 2, 2] * 2)], categories=[PERSON | points]),
        "a.jpg": picture(),
    }
    shardrec.export("coco", convert(source)["train"].select(*fields), tmp_path / "out")
    written = json.loads((tmp_path / "out/annotations/instances_train.json").read_text())
    assert written["categories"] == [plain | points if "keypoints" in fields else plain]
    assert written["licenses"] == licences


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [(90, [28, 4, 36, 44]), (180.0, [12, 20, 52, 28]), (45, np.add([32, 24] * 2, np.repeat([-24, 24], 2) / 2**0.5))],
)
def test_a_box_that_cvat_rotated_becomes_its_bounds_and_is_not_rotated_twice(convert, tmp_path, degrees, expected):
    out = convert(export(thing(bbox=[12, 20, 40, 8], segmentation=[], attributes={"rotation": degrees})))
    assert out.counts()["rotated boxes, stored as their upright bounds"] == 1
    shardrec.export("coco", out["train"], tmp_path / "exported")
    again = converted("coco", tmp_path / "exported", tmp_path / "again")
    for sample in out["train"][0], again["train"][0]:
        np.testing.assert_allclose(sample["boxes"], [expected], rtol=1e-5)
        assert sample["attributes"][0]["attributes"]["rotated_bbox"] == [12, 20, 40, 8, degrees]


def test_areas_and_attributes_follow_their_objects(convert):
    things = thing(bbox=[0, 0, 10, 10], note="gone"), thing(id=8, bbox=[40, 10, 10, 20], area=100, note="kept")
    train = convert(export(*things))["train"]
    sample = train.read(0, region=(0, 45, 40, 15))
    assert (sample["area"].tolist(), sample["attributes"]) == ([50], [{"note": "kept"}])


def test_keypoints_are_paired_by_name_and_the_report_lists_the_pairs(convert):
    fly = PERSON | {"keypoints": ["head", "eyeL", "eyeR", "forelegL1", "forelegR1"]}
    out = convert(export(thing(keypoints=[1, 2, 2] * 5), categories=[fly]))
    assert out["train"].schema["keypoints"].flip_pairs == ((1, 2), (3, 4))
    assert "eyeL and eyeR, forelegL1 and forelegR1" in out.messages


def test_scores_are_never_stored_as_visibility(convert):
    source = export(thing(keypoints=[1, 2, 0.93, 3, 4, 0.02]))
    with pytest.raises(InputError, match=r"(?s)annotation 7.*0\.93.*--keypoint-scores"):
        convert(source, on_error="skip")
    assert convert(source, keypoint_scores=True)["train"][0]["keypoints"].tolist() == [[[1, 2, 2], [0, 0, 0]]]


def lvis(urls, annotations, **image):
    entries = json.loads(document(annotations, urls))
    for entry in entries["images"]:
        entry |= {"coco_url": f"http://images.cocodataset.org/{entry.pop('file_name')}"} | image
    return json.dumps(entries)


def test_lvis_finds_its_images_by_their_urls_and_keeps_its_splits_apart(convert):
    paths = "train2017/1.png", "train2017/2.png", "val2017/2.png", "test2017/4.png"
    source = {path: png(np.full((40, 60), shade)) for shade, path in enumerate(paths)}
    source["lvis_v1_train.json"] = lvis(paths[:1], [thing()])
    source["lvis_v1_val.json"] = lvis(paths[1:3], [thing()], neg_category_ids=[5])
    source["lvis_v1_image_info_test_dev.json"] = lvis(paths[3:], None)
    out = convert(source)
    shades = {name: [sample["image"][0, 0, 0] for sample in dataset] for name, dataset in out.items()}
    assert shades == {"train": [0], "val": [1, 2], "test_dev": [3]}
    assert out["train"]["1"]["file_name"] == "1.png" and out["val"][0]["image_info"]["neg_category_ids"] == [5]


def test_the_first_lvis_has_file_names_of_2014_for_images_of_2017(convert):
    text = lvis(["val2017/01.jpg"], [thing()], file_name="COCO_val2014_01.jpg")
    assert len(convert({"lvis_v0.5_val.json": text, "val2017/01.jpg": picture()})["val"][0]["boxes"]) == 1


def test_roboflows_unused_parent_does_not_take_a_real_classs_name(convert):
    categories = [{"id": 0, "name": "pothole", "supercategory": "none"}]
    categories += [{"id": 1, "name": "pothole", "supercategory": "pothole"}]
    source = {"train/_annotations.coco.json": document([thing()], categories=categories), "train/a.jpg": picture()}
    source |= {"valid/_annotations.coco.json": document([], categories=categories), "valid/a.jpg": picture()}
    out = convert(source)
    assert len(out["train"].containing("pothole")) == 1 and len(out["valid"].containing("pothole")) == 0
    assert out["train"].schema["labels"].ids == (0, 1) and out["train"][0]["labels"].tolist() == [1]


def test_two_classes_of_one_name_are_never_merged(convert):
    def split(name, start):
        categories = [{"id": start + i, "name": "crane"} for i in range(2)]
        things = [thing(category_id=each["id"]) for each in categories]
        return {f"{name}/x.json": document(things, categories=categories), f"{name}/a.jpg": picture()}

    assert convert(split("train", 1) | split("val", 1))["val"][0]["labels"].tolist() == [0, 1]
    with pytest.raises(InputError, match="share a name"):
        convert(split("train", 1) | split("val", 5))


def test_two_entries_for_one_file_are_two_samples(convert):
    train = convert(export(thing(image_id=2), images=["a.jpg", "a.jpg"]))["train"]
    assert {sample["key"]: len(sample["boxes"]) for sample in train} == {"a#1": 0, "a#2": 1}


@pytest.mark.parametrize("given", ["", "a.json"])
def test_labelme_is_named_and_no_converter_that_drops_it_is_suggested(tmp_path, given):
    labelme = {"version": "5.4.1", "flags": {}, "shapes": [{"label": "cat", "points": []}], "imagePath": "a.jpg"}
    folder = tree(tmp_path / "source", {"a.json": json.dumps(labelme), "a.jpg": picture()})
    with pytest.raises(InputError, match="shardrec convert labelme") as caught:
        converted("coco", folder / given, tmp_path / "out")
    assert "convert folder" not in str(caught.value)


def test_a_name_is_one_class_however_its_spaces_and_accents_were_saved(convert):
    source = {"a.jpg": picture()}
    for split, name in {"train": "Käfer", "val": "Ka\u0308fer "}.items():
        source[f"{split}.json"] = document([thing()], categories=[{"id": 1, "name": name}])
    out = convert(source)
    assert out["val"].schema["labels"].names == ("Käfer",) and "more than one split (1)" in out.messages


def test_areas_and_attributes_survive_an_export_to_tfrecord(convert, tmp_path):
    train = convert(export(thing(note="x"), images=["a.jpg", "b.jpg"]) | {"b.jpg": picture()})["train"]
    shardrec.export("tfrecord", train, tmp_path / "records")
    again = converted("tfrecord", tmp_path / "records", tmp_path / "again")["train"]
    assert [(each["area"].tolist(), each["attributes"]) for each in again] == [([99.5], [{"note": "x"}]), ([], [])]
    assert (again.schema["area"], again.schema["attributes"].of) == (shardrec.Areas(), "boxes")
