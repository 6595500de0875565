import csv
import gzip
import json
import pickle
import subprocess
import sys
import tarfile
import zlib
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pytest
from builders import as_file
from trees import converted, run, tree

import shardrec
from shardrec import InputError, UsageError
from shardrec.conversion import Source, registry, tfrecord

CORNERS = "xmin", "ymin", "xmax", "ymax"


def noise(*shape, high=256, dtype="uint8"):
    return np.random.default_rng(shape).integers(0, high, shape).astype(dtype)


PNG = as_file(noise(20, 40, 3))


def record(features):
    def feature(value):
        values = value if isinstance(value, list | np.ndarray) else [value]
        strings = all(isinstance(each, str | bytes) for each in values)
        return [v.encode() if isinstance(v, str) else v for v in values] if strings else np.array(values)

    return tfrecord.frame(tfrecord.serialize({name: feature(value) for name, value in features.items()}))


def detection(boxes=(), ids=None, names=None, image=PNG):
    columns = {f"image/object/bbox/{corner}": [float(box[i]) for box in boxes] for i, corner in enumerate(CORNERS)}
    classes = {"image/object/class/label": ids, "image/object/class/text": names}
    return {"image/encoded": image, **columns, **{name: value for name, value in classes.items() if value is not None}}


class Workspace:
    def __init__(self, folder):
        self.source, self.out = folder / "records", folder / "out"
        self.source.mkdir()

    def write(self, samples, name="x.tfrecord", pack=bytes):
        return tree(self.source, {name: pack(b"".join(map(record, samples)))}) / name

    def convert(self, samples=None, split="train", source=None, **options):
        if samples is not None:
            self.write(samples)
        out = converted("tfrecord", source or self.source, self.out, overwrite=True, **options)
        self.report = out.report
        return out[split]

    def refusal(self, samples=None, **options):
        with pytest.raises((InputError, UsageError)) as caught:
            self.convert(samples, **options)
        assert not list(self.out.glob("*/manifest.json"))
        return str(caught.value)


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


def test_records_written_by_tensorflow_import(work):
    tf = pytest.importorskip("tensorflow")
    images = {"": noise(9, 7, 3), "GZIP": noise(11, 13, 3), "ZLIB": noise(12, 10, 3)}
    for compression, image in images.items():
        example = tf.train.Example()
        features = example.features.feature
        features["image"].bytes_list.value.append(tf.io.serialize_tensor(image).numpy())
        features["mask"].bytes_list.value.append(tf.io.encode_png(image[:, :, :1]).numpy())
        features["pose"].bytes_list.value.append(tf.io.serialize_tensor(np.eye(2) / 3).numpy())
        features["offsets"].int64_list.value.extend([-(2**63), 2**63 - 1])
        features["weight"].float_list.value.append(0.25)
        with tf.io.TFRecordWriter(str(work.source / f"part{compression}"), compression) as writer:
            writer.write(example.SerializeToString())
    for sample, image in zip(work.convert(), images.values(), strict=True):
        assert np.array_equal(sample["image"], image) and np.array_equal(sample["mask"], image[:, :, 0])
        assert (sample["offsets"].tolist(), sample["weight"]) == ([-(2**63), 2**63 - 1], 0.25)
        assert np.array_equal(sample["pose"], np.eye(2) / 3)


def test_a_sequence_example_is_refused_not_emptied(work):
    tf = pytest.importorskip("tensorflow")
    example = tf.train.SequenceExample()
    example.context.feature["image"].bytes_list.value.append(PNG)
    example.feature_lists.feature_list["words"].feature.add().int64_list.value.append(1)
    (work.source / "x.tfrecord").write_bytes(tfrecord.frame(example.SerializeToString()))
    assert "SequenceExample" in work.refusal()


def test_converting_does_not_load_tensorflow(work):
    script = "import shardrec, sys; shardrec.convert('tfrecord', *sys.argv[1:]); assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, work.write([{"image": PNG}]), work.out], check=True)
    assert len(shardrec.open(work.out / "train")) == 1


def test_raccoon_records_give_the_boxes_of_their_xml_and_csv(work, samples):
    folder = samples / "tfrecord_raccoon"
    ds = work.convert(source=folder, split="test")
    rows = list(csv.DictReader((folder / "data/test_labels.csv").read_text().splitlines()))
    assert len(ds) == 40 and (ds.schema["labels"].names, ds.schema["labels"].ids) == (("raccoon",), (1,))
    for sample in ds:
        tree = ElementTree.parse((folder / "annotations" / sample["key"]).with_suffix(".xml"))
        in_xml = [[int(box.findtext(corner)) for corner in CORNERS] for box in tree.iter("bndbox")]
        in_csv = [[int(row[corner]) for corner in CORNERS] for row in rows if row["filename"] == sample["key"]]
        assert sample["boxes"].tolist() == in_xml == in_csv
        assert np.array_equal(sample["image"], PIL.Image.open(folder / "images" / sample["key"]).convert("RGB"))


def test_the_record_that_fails_to_reshape_is_one_command_from_a_dataset(work):
    images = [noise(621, 900, 3), noise(800, 800, 3)]
    path = work.write(
        {"image_raw": i.tobytes(), "mask_raw": i[:, :, 0].tobytes(), "height": len(i), "width": i.shape[1]}
        for i in images
    )
    result = run("tfrecord", path, work.out)
    assert result.exit_code == 0 and "--ignore" in result.output
    for sample, image in zip(shardrec.open(work.out / "train"), images, strict=True):
        assert np.array_equal(sample["image"], image) and np.array_equal(sample["mask"], image[:, :, 0])


@pytest.mark.parametrize(
    "sizes",
    [
        lambda h, w: {"image/height": h, "image/width": w, "image/channels": 3},
        lambda h, w: {"rows": h, "cols": w, "depth": 3},
        lambda h, w: {"img_H": float(h), "img_W": float(w)},
        lambda h, w: {"data_height": str(h), "data_width": str(w), "height": 1000, "width": 1000},
        lambda h, w: {"image_shape": [h, w, 3]},
        lambda h, w: {"shape": [h, w]},
    ],
)
def test_bare_pixels_find_their_size_under_the_usual_names(work, sizes):
    images = [noise(9, 12, 3), noise(12, 9, 3)]
    ds = work.convert([{"data": image.tobytes(), **sizes(*image.shape[:2])} for image in images])
    assert [sample["image"].tolist() for sample in ds] == [image.tolist() for image in images]


@pytest.mark.parametrize(("dtype", "high"), [("uint8", 256), ("uint16", 60000), ("float32", 999)])
def test_pixels_as_lists_of_numbers_keep_their_values(work, dtype, high):
    image = noise(9, 12, 3, high=high, dtype=dtype)
    found = work.convert([{"pixels": image.ravel(), "h": 9, "w": 12}])[0]["image"]
    assert found.dtype == dtype and np.array_equal(found, image)


@pytest.mark.parametrize("dtype", ["uint16", "int32", "int64"])
def test_a_bare_mask_of_wide_integers_keeps_its_ids(work, dtype):
    mask = noise(20, 40, high=30000, dtype=dtype)
    assert np.array_equal(work.convert([{"image": PNG, "label": mask.tobytes()}])[0]["mask"], mask)


def test_a_bare_mask_of_floats_is_not_read_as_integers(work):
    mask = noise(20, 40, high=3, dtype="float32")
    assert "--dtype mask=float32" in work.refusal([{"image": PNG, "mask": mask.tobytes()}])
    assert np.array_equal(work.convert(dtype="mask=float32")[0]["mask"], mask)


def test_four_bytes_a_pixel_names_the_option_that_settles_it(work):
    image = noise(9, 12, 1, dtype="float32")
    refusal = work.refusal([{"x": image.tobytes(), "height": 9, "width": 12}])
    assert "--dtype uint8 for 4 channels" in refusal and "--dtype float32 for 1 channel" in refusal
    assert np.array_equal(work.convert(dtype="float32")[0]["image"], image)


@pytest.mark.parametrize("shape", ["tall,12,3", "?,12,3", "x=tall,12"])
def test_pixels_of_unknown_size_name_the_option_that_settles_it(work, shape):
    images = [noise(9, 12, 3), noise(14, 12, 3)]
    assert "--shape" in work.refusal([{"x": image.tobytes(), "tall": len(image)} for image in images])
    assert [sample["image"].tolist() for sample in work.convert(shape=shape)] == [i.tolist() for i in images]


def test_a_mask_of_another_size_is_kept_and_mentioned(work):
    data = noise(40, 50).tobytes()
    assert work.convert([{"image": PNG, "mask": data}])[0]["mask"] == data
    assert "--shape mask=" in work.report.messages[0]


def test_pixels_that_do_not_fit_their_size_name_the_record(work):
    good = {"image": noise(9, 12, 3).tobytes(), "height": 9, "width": 12}
    refusal = work.refusal([good, good | {"height": 10}, good])
    assert "record 1 at byte" in refusal and "324 bytes" in refusal and "10x12" in refusal
    assert len(work.convert(on_error="skip")) == 2


def test_bisenet_records_give_an_image_and_a_mask(work):
    images = [noise(9, 12, 3), noise(14, 10, 3)]
    pairs = [{"gt_src_image_raw": as_file(i), "gt_label_image_raw": as_file(i[:, :, [0, 0, 0]])} for i in images]
    ds = work.convert(pairs, ignore=255)
    assert list(ds.schema) == ["image", "mask"] and ds.schema["mask"].ignore == 255
    for sample, image in zip(ds, images, strict=True):
        assert np.array_equal(sample["image"], image) and np.array_equal(sample["mask"], image[:, :, 0])


@pytest.mark.parametrize(("first", "second"), [("a", "b"), ("seg_input", "seg_output")])
def test_pictures_of_unclear_role_name_the_options(work, first, second):
    assert "--image or --mask" in work.refusal([{first: PNG, second: as_file(noise(20, 40))}])
    assert list(work.convert(mask=second).schema) == ["image", "mask"]
    assert list(work.convert(image=[first, second]).schema) == ["image", second]


def test_an_option_that_names_no_feature_lists_the_features(work):
    assert "They have: picture" in work.refusal([{"picture": PNG}], mask="nope")


def test_deeplab_masks_keep_palette_ids_and_ignore_255(work):
    ids = np.resize(np.array([0, 1, 255], "uint8"), (20, 40))
    palette = PIL.Image.fromarray(ids)
    palette.putpalette(noise(768).tobytes())
    labelled = {"image/encoded": PNG, "image/filename": "a", "image/segmentation/class/encoded": as_file(palette)}
    work.write([labelled], "train_aug-00000-of-00001.tfrecord")
    work.write([labelled | {"image/segmentation/class/encoded": b""}], "test-00000-of-00001.tfrecord")
    ds = work.convert(split="train_aug")
    assert np.array_equal(ds["a"]["mask"], ids) and ds.schema["mask"].ignore == 255
    assert "mask" not in shardrec.open(work.out / "test").schema


def test_a_late_sixteen_bit_mask_keeps_its_values(work):
    masks = [np.zeros((20, 40), "uint8")] * 40 + [np.resize(np.array([26000, 26001], "uint16"), (20, 40))]
    assert np.array_equal(work.convert([{"image": PNG, "mask": as_file(m)} for m in masks])[40]["mask"], masks[40])


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ({"mask": as_file(noise(20, 40), "JPEG")}, "lossy"),
        ({"mask": as_file(noise(10, 40))}, "10x40"),
        ({"mask": PNG}, "colours"),
        ({"image": as_file(noise(20, 40, 3), "JPEG")[:-200]}, "JPEG"),
        ({"image": b""}, "missing"),
    ],
)
def test_a_broken_picture_names_its_record(work, broken, cause):
    good = {"image": PNG, "mask": as_file(noise(20, 40))}
    refusal = work.refusal([good, good, good | broken])
    assert "x.tfrecord, record 2" in refusal and cause in refusal
    assert len(work.convert(on_error="skip")) == 2


def test_images_are_read_by_content_and_grey_ones_as_rgb(work):
    grey = noise(8, 9)
    ds = work.convert([{"image/encoded": data, "image/format": "jpeg"} for data in (as_file(grey, "BMP"), PNG)])
    assert np.array_equal(ds[0]["image"], np.dstack([grey] * 3))


def test_rare_late_and_changing_features_are_kept(work):
    samples = [{"image": PNG, "index": i, "either": i, "image_shape": "wide"} for i in range(300)]
    samples[137] |= {"note": "café", "tags": ["a", "b"], "blob": b"\xff\0", "points": [1.5, 2.5], "either": "one"}
    samples[299] |= {"points": [3.5], "nothing": []}
    ds = work.convert(samples)
    expected = {"note": "café", "tags": ["a", "b"], "blob": b"\xff\0", "either": ["one"], "index_": 137}
    assert {name: ds[137][name] for name in expected} == expected
    assert [ds[i]["points"].tolist() for i in (137, 299)] == [[1.5, 2.5], [3.5]] and ds[299]["nothing"] == []
    assert [ds[0][name] for name in ("note", "points", "either", "image_shape_")] == [None, None, [0], "wide"]


def test_one_class_table_serves_all_splits(work):
    box = [0.25, 0.5, 0.75, 1]
    work.write([detection([box] * 3, [1, 2, 90], ["a", "b", "c"])], "pets_train.record")
    val = detection([box] * 2, [2, 90], ["b", "c"]) | {"image/object/is_crowd": [0, 1]}
    work.write([val, detection(), {"image/encoded": PNG}], "pets_val.record")
    ds = work.convert(split="val")
    assert (ds.schema["labels"].names, ds.schema["labels"].ids) == (("a", "b", "c"), (1, 2, 90))
    assert [sample["boxes"].tolist() for sample in ds] == [[[10, 10, 30, 20]] * 2, [], []]
    assert [sample["labels"].tolist() for sample in ds] == [[1, 2], [], []]
    assert ds[0]["iscrowd"].tolist() == [0, 1] and ds.schema["iscrowd"].of == "boxes"


def test_boxes_and_object_masks_shrink_with_their_image(work):
    mask = np.zeros((20, 40), "uint8")
    mask[10:, 10:30] = 1
    sample = detection([[0.25, 0.5, 0.75, 1]], names=["cat"]) | {"image/object/mask": [as_file(mask)]}
    found = work.convert([sample], max_side=20)[0]
    assert found["boxes"].tolist() == [[5, 5, 15, 10]] and np.array_equal(found["masks"], [mask[::2, ::2]])


@pytest.mark.parametrize(("declared", "shape"), [((40, 20), (40, 20)), ((20, 40), (20, 40)), (None, (20, 40))])
def test_exif_rotation_follows_the_declared_size_or_else_tensorflow(work, declared, shape):
    exif = PIL.Image.Exif()
    exif[0x112] = 6
    sample = detection([[0, 0, 1, 0.5]], [1], image=as_file(noise(20, 40, 3), "JPEG", exif=exif))
    found = work.convert([sample | dict(zip(("image/height", "image/width"), declared or ()))])[0]
    assert found["image"].shape[:2] == shape and found["boxes"].tolist() == [[0, 0, shape[1], shape[0] / 2]]


def test_odd_boxes_are_counted_and_backward_ones_refused(work):
    samples = [detection([box], [1]) for box in ([0.5, 0, 0.5, 1], [0, 0, 1.25, 1], [0.75, 0, 0.25, 1])]
    assert "ends before it starts" in work.refusal(samples)
    counts = work.convert(on_error="skip").notes.counts
    assert counts == {"boxes without area": 1, "boxes past the image's edge": 1}


def test_boxes_in_pixels_name_the_option(work):
    assert "--pixel-boxes" in work.refusal([detection([[2, 3, 30, 15]], [1])])
    assert work.convert(pixel_boxes=True)[0]["boxes"].tolist() == [[2, 3, 30, 15]]


LABEL_MAP = """# pets
item {
  id: 7
  name: '/m/1'
  display_name: "猫"
  keypoints { id: 0 }
}

item { name: 'dog', id: 3 }"""


@pytest.mark.parametrize("text", [LABEL_MAP, "\ufeff" + LABEL_MAP.replace("\n", "\r\n")])
def test_a_label_map_names_the_classes_however_it_was_saved(work, text):
    (work.source / "labels.pbtxt").write_bytes(text.encode())
    (work.source / "graph.pbtxt").write_text('node { name: "x" }')
    ds = work.convert([detection([[0, 0, 1, 1]], [7])])
    assert (ds.schema["labels"].names, ds.schema["labels"].ids) == (("dog", "猫"), (3, 7))
    assert ds[0]["labels"].tolist() == [1]


def test_doubtful_class_names_name_the_label_map_option(work, tmp_path):
    assert "--label-map" in work.refusal([detection([[0, 0, 1, 1]], [1], [name]) for name in ("cat", "dog")])
    work.write([detection([[0, 0, 1, 1]], [id]) for id in (1, 2)])
    for name in "ab":
        (work.source / f"{name}.pbtxt").write_text(f"item {{ id: 1 name: '{name}' }}")
    assert "--label-map" in work.refusal()
    assert "class 2 is not in the label map" in work.refusal(label_map=str(work.source / "b.pbtxt"))


def test_image_classes_get_their_names_and_bare_numbers_stay(work):
    ds = work.convert([{"x": PNG, "image/class/label": i, "image/class/text": t} for i, t in ((9, "b"), (1, "a"))])
    assert ds.column("label").tolist() == [1, 0] and ds.schema["label"].names == ("a", "b")
    assert work.convert([{"x": PNG, "label": label} for label in (9, 1)]).column("label").tolist() == [9, 1]
    assert work.convert([{"x": PNG, "label": label} for label in "ba"]).column("label").tolist() == [1, 0]


def tfds_description(old):
    def node(key, kind, content):
        return {"type": f"tfds.{kind}", "content": content} if old else {"pythonClassName": kind, key: content}

    def group(features):
        return node("featuresDict", "FeaturesDict", features if old else {"features": features})

    def shaped(key, kind, dtype, *sides):
        shape = [None if side < 0 else side for side in sides] if old else {"dimensions": list(map(str, sides))}
        return node(key, kind, {"dtype": dtype, "shape": shape})

    label = node("classLabel", "ClassLabel", {})
    objects = group({"bbox": shaped("boundingBox", "BBoxFeature", "float32", 4), "label": label})
    features = {
        "image": shaped("image", "Image", "uint8", -1, -1, 3),
        "depth": shaped("image", "Image", "float32", -1, -1, 1),
        "label": label,
        "pose": shaped("tensor", "Tensor", "float32", 2, 2),
        "objects": node("sequence", "Sequence", {"feature": objects}),
    }
    return json.dumps(group(features))


@pytest.mark.parametrize("old", [False, True])
def test_tfds_features_give_names_boxes_and_shapes(work, old):
    (work.source / "features.json").write_text(tfds_description(old))
    (work.source / "label.labels.txt").write_text("no\nyes\n")
    (work.source / "objects-label.labels.txt").write_text("a\nb\nc\n")
    depth = noise(20, 40, 1, dtype="float32") / 7
    sample = {"image": PNG, "depth": as_file(depth.view("uint8")), "label": 1, "pose": [1.0, 2, 3, 4]}
    sample |= {"objects/bbox": [0.5, 0.25, 1, 0.75], "objects/label": [2]}
    work.write([sample], "pets-extra.tfrecord-00000-of-00001")
    work.write([sample | {"label": -1}], "pets-test.tfrecord-00000-of-00001")
    ds = work.convert(split="extra")
    assert (ds.schema["label"].names, ds.schema["labels"].names) == (("no", "yes"), ("a", "b", "c"))
    expected = {"boxes": [[10, 10, 30, 20]], "labels": [2], "label": 1, "pose": [[1, 2], [3, 4]]}
    assert {name: ds[0][name].tolist() for name in expected} == expected and np.array_equal(ds[0]["depth"], depth)
    assert "label" not in shardrec.open(work.out / "test").schema


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_compressed_records_are_read_and_cut_ones_refused(work, pack):
    work.write([{"image": PNG}] * 3, pack=lambda data: pack(data)[:-9])
    assert "cut short" in work.refusal()
    work.write([{"image": PNG}] * 3, pack=pack)
    assert len(work.convert()) == 3


def test_a_plain_file_that_starts_like_gzip_is_read_as_plain(work):
    samples = ({"image": PNG, "pad": bytes(size)} for size in range(0x8B1F - len(PNG) - 80, 0x8B1F))
    assert len(work.convert([next(s for s in samples if record(s).startswith(b"\x1f\x8b"))])) == 1


@pytest.mark.parametrize(
    ("damage", "cause", "number", "kept"),
    [
        (lambda data, size: data[:-1], "cut short", 2, 2),
        (lambda data, size: data[: size + 50] + data[size + 51 :], "checksum mismatch", 1, 1),
        (lambda data, size: data[: size + 50] + b"?" + data[size + 51 :], "checksum mismatch", 1, 2),
        (lambda data, size: data[:size] + b"\xff" * 8 + data[size + 8 :], "length is damaged", 1, 1),
    ],
)
def test_damage_names_the_record_and_its_offset(work, damage, cause, number, kept):
    size = len(record({"image": PNG}))
    work.write([{"image": PNG}] * 3, pack=lambda data: damage(data, size))
    refusal = work.refusal()
    assert f"x.tfrecord, record {number} at byte {number * size:,}" in refusal and cause in refusal
    assert len(work.convert(on_error="skip")) == kept


@pytest.mark.parametrize("first", [0, 1])
def test_an_absent_shard_is_an_error(work, first):
    for number in {*range(first, first + 10)} - {3}:
        work.write([{"image": PNG}], f"train-{number:05}-of-00010")
    assert "shard 3 of 10 is missing" in work.refusal()
    result = run("tfrecord", f"{work.source}/*", work.out, "--on-error", "skip")
    assert result.exit_code == 3 and len(shardrec.open(work.out / "train")) == 9


def test_records_are_found_in_an_archive_among_other_files(work, tmp_path):
    work.write([{"image": PNG, "filename": "same"}] * 2, "val.tfrecord", gzip.compress)
    for name in "._val.tfrecord", "ckpt.data-00000-of-00001", "val.tfrecord.idx":
        (work.source / name).write_bytes(b"something else entirely")
    work.write([{"step": 1}], "events.out.tfevents.1")
    with tarfile.open(tmp_path / "all.tgz", "w:gz") as tar:
        tar.add(work.source, "wrapper/records")
    ds = work.convert(source=tmp_path / "all.tgz", split="val")
    assert ds.column("filename") == ["same", "same"] and list(work.report.splits) == ["val"]


def test_items_are_small_and_picklable(work):
    work.write([detection([[0, 0, 1, 1]], [1], image=as_file(noise(200, 200, 3)))])
    module = registry.converter("tfrecord")
    packed = pickle.dumps(module.describe(Source([work.source]), module.Options()).splits["train"].items[0])
    assert len(packed) < 4000 and pickle.loads(packed).load()["labels"] == [0]


def test_only_records_are_recognised(work):
    module = registry.converter("tfrecord")
    (work.source / "a.png").write_bytes(PNG)
    assert not module.recognises(Source([work.source]))
    assert "not a TFRecord" in work.refusal(source=work.source / "a.png")
    assert module.recognises(Source([work.write([{"image": PNG}], "any.name")]))


@pytest.mark.parametrize("given", [False, True])
def test_a_classs_text_outranks_its_id_as_in_the_object_detection_api(work, given):
    path = work.source / "map.pbtxt"
    path.write_text("item { id: 1 name: 'cat' }\nitem { id: 2 name: '/m/2' display_name: 'dog' }")
    samples = [detection([[0, 0, 1, 1]], [1], names) for names in (["dog"], ["/m/2"], ["cat"], None)]
    ds = work.convert(samples, label_map=str(path) if given else None)
    assert [ds.schema["labels"].names[sample["labels"][0]] for sample in ds] == ["dog", "dog", "cat", "cat"]
    assert "Classes go by the names" in "".join(work.report.messages)


def test_the_apis_keypoints_areas_and_texts_follow_their_objects(work):
    sample = detection([[0, 0, 0.25, 0.5], [0.5, 0, 1, 1]], [1, 1]) | {"image/object/area": [100.0, 400.0]}
    points = {"x": [0, np.nan, 0.875, 0.5], "y": [0, np.nan, 0.5, 0.5], "text": ["eyeL", "eyeR"] * 2}
    sample |= {f"image/object/keypoint/{name}": values for name, values in points.items()}
    ds = work.convert([sample | {"image/object/view": ["Left", "Rear"]}, detection()])
    assert ds[0]["keypoints"].tolist() == [[[0, 0, 2], [0, 0, 0]], [[35, 10, 2], [20, 10, 2]]]
    assert ds.schema["keypoints"].flip_pairs == ((0, 1),) and ds[1]["keypoints"].shape == (0, 2, 3)
    cropped = ds.read(0, region=(0, 30, 20, 10))
    assert (cropped["area"].tolist(), cropped["view"]) == ([200], ["Rear"])


def write_tfds(work, features, sample):
    image = {"image": {"image": {"dtype": "uint8", "shape": {"dimensions": ["-1", "-1", "3"]}}}}
    (work.source / "features.json").write_text(json.dumps({"featuresDict": {"features": image | features}}))
    work.write([{"image": PNG} | sample], "x-train.tfrecord-00000-of-00001")


def test_tfds_boxes_of_no_stated_format_are_checked_for_range(work):
    write_tfds(work, {"bbox": {"boundingBox": {"shape": {"dimensions": ["4"]}}}}, {"bbox": [2.0, 3, 12, 15]})
    assert "--box-format" in work.refusal()
    assert work.convert(box_format="XYWH")[0]["boxes"].tolist() == [[2, 3, 14, 18]]
    assert work.convert(pixel_boxes=True)[0]["boxes"].tolist() == [[3, 2, 15, 12]]


def test_tfds_images_of_ids_become_masks_with_their_names(work):
    plane, ids = {"dtype": "uint8", "shape": {"dimensions": ["-1", "-1", "1"]}}, noise(20, 40, high=2)
    features = {"a/parts": {"pythonClassName": "tfds.LabeledImage", "image": plane}}
    features |= {name: {"image": plane} for name in ("instance_id", "disparity")}
    features["panoptic_image"] = {"image": {"dtype": "uint8"}}
    (work.source / "a.parts.labels.txt").write_text("road\n\ncar\n")
    write_tfds(
        work, features, dict.fromkeys(features, as_file(ids)) | {"panoptic_image": as_file(np.dstack([ids] * 3))}
    )
    ds = work.convert()
    assert ds.schema["a_parts"].names == ("road", "car") and isinstance(ds.schema["instance_id"], shardrec.Mask)
    assert isinstance(ds.schema["disparity"], shardrec.Image) and "--mask disparity" in work.report.messages[0]
    assert np.array_equal(ds[0]["instance_id"], ids) and np.array_equal(
        ds[0]["panoptic_image"], ids.astype(int) * 65793
    )


def test_masks_follow_the_shared_rules(work):
    ids = noise(20, 40, high=2)
    work.write([{"image": PNG, "mask": as_file(np.uint8([[0, 0, 0], [255, 0, 0]])[ids])}])
    assert np.array_equal(work.convert(colors="0,0,0 255,0,0")[0]["mask"], ids)
    assert np.array_equal(work.convert([{"image": PNG, "mask": as_file(ids * 255)}], remap="255=1")[0]["mask"], ids)
