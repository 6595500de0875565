import io
import json
import re
import unicodedata

import msgpack
import numpy as np
import PIL.Image
import pytest
from builders import as_file, written
from click.testing import CliRunner
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from trees import converted, jpeg, tree

import shardrec
from shardrec import Array, Boxes, Image, InstanceMasks, Keypoints, Label, Labels, Mask, ShardrecError, UsageError
from shardrec.cli import cli
from shardrec.exports import KINDS, export, job
from shardrec.fields import Areas, Json
from shardrec.threads import ahead

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

SCHEMA = {
    "image": Image(3),
    "mask": Mask(["road", "car"], ignore=255, colors=[(1, 2, 3), (4, 5, 6)], optional=True),
    "deep": Image(None, "uint16"),
    "depth": Image(1, "float32"),
    "ids": Mask(dtype="int32"),
    "boxes": Boxes(optional=True),
    "labels": Labels(["cat", "=1+1", "猫"], ids=[1, 7, 90], optional=True),
    "masks": InstanceMasks(optional=True),
    "keypoints": Keypoints(["left", "right"], [("left", "right")], optional=True),
    "label": Label(["day", "night"]),
    "grid": Array("float32", (None, None)),
    "big": Array("uint64"),
    "third": float,
    "flag": bool,
    "note": str,
    "blob": bytes,
    "info": dict,
}


def noise(*shape, high=256, dtype="uint8"):
    return np.random.default_rng(shape).integers(0, high, shape).astype(dtype)


def write(path, schema, samples):
    return written(path, schema, [sample | {"key": key} for key, sample in samples.items()], exif="apply")


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    """Every field type, with images that are turned, grey and WebP, and with objects, none, and no annotation."""
    exif = PIL.Image.Exif()
    exif[0x112] = 6
    images = {
        "turned": (as_file(noise(30, 20, 3), "JPEG", exif=exif), 20, 30),
        "grey": (as_file(noise(9, 8), "JPEG"), 9, 8),
        "folder/webp": (as_file(noise(16, 12, 3), "WEBP"), 16, 12),
    }
    samples = {
        key: {
            "image": image, "deep": noise(3, 4, 2 + i, high=65536, dtype="uint16"), "ids": -noise(*size, dtype="int32"),
            "depth": noise(4, 5, 1, dtype="float32") / 7, "label": i % 2, "grid": np.full((i, 2), [0.5, np.inf]),
            "big": np.uint64(2**64 - 1 - i), "third": i / 3, "flag": i > 0, "note": "=é\n" * i, "blob": b"\xff" * i,
            "info": [{"a": [1, None]}, {1: b"\0"}, {}][i],
        }
        for i, (key, (image, *size)) in enumerate(images.items())
    }  # fmt: skip
    samples["turned"] |= {
        "mask": noise(20, 30, high=2),
        "boxes": [[1.5, 2, 11.7, 12], [0, 0, 30, 20], [3, 3, 4, 4]],
        "labels": [2, 0, 1],
        "masks": [[[1.5, 2, 11.7, 2, 6, 12]], noise(20, 30, high=2), []],
        "keypoints": [[[3, 4.5, 2], [0, 0, 0]]] * 3,
    }
    samples["grey"] |= {"boxes": [], "labels": [], "masks": [], "keypoints": []}
    return write(tmp_path_factory.mktemp("all") / "val", SCHEMA, samples)


def assert_same(ours, theirs):
    assert dict(ours.schema) == dict(theirs.schema)
    for one, other in zip(ours, theirs, strict=True):
        for name in one:
            np.testing.assert_equal(other[name], one[name], name)
            assert np.shape(other[name]) == np.shape(one[name])


@pytest.mark.parametrize("view", [lambda ds: ds, lambda ds: ds[::-2].select("note", "depth", "third")])
def test_exported_records_convert_back_to_the_same_dataset(ds, view, tmp_path):
    export("tfrecord", view(ds), tmp_path / "records", shard_bytes=1)
    assert len(list((tmp_path / "records").glob(f"val-0000?-of-0000{len(view(ds))}.tfrecord"))) == len(view(ds))
    shardrec.convert("tfrecord", tmp_path / "records", tmp_path / "back")
    assert_same(view(ds), shardrec.open(tmp_path / "back/val"))


def test_stock_tensorflow_reads_exported_records(ds, tmp_path):
    tf = pytest.importorskip("tensorflow")
    export("tfrecord", ds, tmp_path / "records")
    text, number = tf.io.FixedLenFeature([], tf.string), tf.io.FixedLenFeature([], tf.int64)
    wanted = dict.fromkeys(["key", "image/encoded", "deep/encoded", "depth/raw", "note"], text)
    wanted |= dict.fromkeys(["image/height", "image/width", "image/channels", "label"], number)
    wanted |= {"boxes": tf.io.VarLenFeature(tf.float32), "masks/encoded": tf.io.VarLenFeature(tf.string)}
    records = tf.data.TFRecordDataset([str(path) for path in (tmp_path / "records").glob("*.tfrecord")])
    for record, sample in zip(records, ds, strict=True):
        found = tf.io.parse_single_example(record, wanted)
        assert (found["key"], found["note"], found["label"]) == (sample["key"], sample["note"], sample["label"])
        assert tuple(found[f"image/{side}"] for side in ("height", "width", "channels")) == sample["image"].shape
        assert np.array_equal(tf.io.decode_image(found["image/encoded"]), sample["image"])
        assert np.array_equal(tf.io.decode_png(found["deep/encoded"], dtype=tf.uint16), sample["deep"])
        assert np.array_equal(tf.io.decode_raw(found["depth/raw"], tf.float32), sample["depth"].ravel())
        if sample["boxes"] is not None:
            assert np.array_equal(found["boxes"].values, sample["boxes"].ravel())
            masks = [tf.io.decode_png(mask).numpy()[:, :, 0].tolist() for mask in found["masks/encoded"].values]
            assert masks == sample["masks"].tolist()


def test_files_hold_every_value(ds, tmp_path):
    out = tmp_path / "files"
    done = export("files", ds, out)
    assert done.bytes == sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    readers = {".npy": np.load, ".bin": lambda path: path.read_bytes()}
    readers[".msgpack"] = lambda path: msgpack.unpackb(path.read_bytes(), strict_map_key=False)
    for line, sample in zip((out / "samples.jsonl").read_text().splitlines(), ds, strict=True):
        row = json.loads(line, parse_constant=pytest.fail)
        assert row["key"] == sample["key"] and {*row["files"], *row["values"]} == {*SCHEMA}
        for name, value in row["values"].items():
            own = ds.outlines(sample["key"]) if name == "masks" else sample[name]
            assert value == (own.tolist() if hasattr(own, "tolist") else own)
        for name in row["files"].keys() - {"deep"}:  # Pillow cuts these to 8 bits.
            path = out / row["files"][name]
            read = readers.get(path.suffix, lambda path: np.array(PIL.Image.open(path)))
            np.testing.assert_equal(read(path), sample[name][:, :, 0] if name == "depth" else sample[name])


def test_a_kept_palette_mask_is_exported_as_ids(tmp_path):
    ids = noise(8, 9, high=3)
    palette = PIL.Image.fromarray(ids)
    palette.putpalette(noise(768).tobytes())
    palette.save(file := io.BytesIO(), "PNG")
    export(
        "files",
        write(tmp_path / "ds", {"mask": Mask(codec="keep")}, {"a": {"mask": file.getvalue()}}),
        tmp_path / "out",
    )
    assert np.array_equal(PIL.Image.open(tmp_path / "out/mask/a.png").convert("L"), ids)


@pytest.mark.parametrize("kind", ["files", "coco"])
def test_any_key_gets_its_own_portable_file_inside_the_target(tmp_path, kind):
    keys = [
        "../../up",
        str(tmp_path / "absolute"),
        "..",
        "a",
        "A",
        "a_2",
        "a.png",
        "a.png/b",
        "é",
        "e\u0301",
        "a/",
        "/",
    ]
    keys += ["CON", "x/nul.txt", "COM1 ", "c:\\x", "a?\0\n", "dot./x", "猫" * 1000, "x/" * 1000, "._a", "ß", "SS"]
    samples = {key: {"image": np.full((2, 2, 3), i, "uint8"), "boxes": []} for i, key in enumerate(keys)}
    ds = write(tmp_path / "ds", {"image": Image(), "boxes": Boxes()}, samples)
    out = tmp_path / "deep/down/out"
    export(kind, ds[[*range(len(keys)), 0]], out)
    if kind == "files":
        paths = [json.loads(line)["files"]["image"] for line in (out / "samples.jsonl").read_text().splitlines()]
    else:
        paths = [f"ds/{image['file_name']}" for image in COCO(out / "annotations/instances_ds.json").imgs.values()]
    assert [PIL.Image.open(out / path).getpixel((0, 0))[0] for path in paths] == [*range(len(keys)), 0]
    assert {*tmp_path.rglob("*.png")} == {out / path for path in paths}
    assert len({unicodedata.normalize("NFC", path).casefold() for path in paths}) == len(paths)
    for part in {part for path in paths for part in path.split("/")}:
        assert not re.search(r'[\0-\x1f<>:"\\|?*]|^\.|[. ]$|^(con|nul|com1) *(\.|$)', part, re.IGNORECASE)


def test_a_field_name_stays_inside_the_target(tmp_path):
    ds = write(tmp_path / "ds", {"../x": bytes, "schema.json": bytes}, {"a": {"../x": b"1", "schema.json": b"2"}})
    export("files", ds, tmp_path / "out")
    assert sorted(path.read_bytes() for path in (tmp_path / "out").glob("*/a.bin")) == [b"1", b"2"]


def test_any_dataset_with_boxes_becomes_coco(ds, tmp_path):
    done = export("coco", ds, tmp_path / "out")
    coco = COCO(tmp_path / "out/annotations/instances_val.json")
    assert {id: category["name"] for id, category in coco.cats.items()} == {1: "cat", 7: "=1+1", 90: "猫"}
    objects = coco.imgToAnns[1]
    assert [(each["category_id"], each["bbox"]) for each in objects[:2]] == [
        (90, [1.5, 2, 10.2, 10]),
        (1, [0, 0, 30, 20]),
    ]
    assert np.array_equal([coco.annToMask(each) for each in objects], ds[0]["masks"])
    assert [each["area"] for each in objects[:2]] == ds[0]["masks"].sum(axis=(1, 2))[:2].tolist()
    assert (objects[0]["keypoints"], objects[0]["num_keypoints"]) == ([3, 4.5, 2, 0, 0, 0], 1)
    assert np.array_equal(PIL.Image.open(tmp_path / "out/val" / coco.imgs[1]["file_name"]), ds[0]["image"])
    assert "mask, deep" in done.messages[0]


def test_an_image_that_is_not_annotated_is_not_taken_for_background(ds, tmp_path):
    export("coco", ds.select("image", "boxes"), tmp_path / "out")
    assert list(COCO(tmp_path / "out/annotations/instances_val.json").imgs) == [1, 2]
    assert list(COCO(tmp_path / "out/annotations/image_info_val.json").imgs) == [3]


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
def test_coco_exported_again_scores_an_ap_of_one(samples, tmp_path, kind):
    shardrec.convert("coco", samples / "coco_tiny", tmp_path / "ds", splits=["val2017"])
    export("coco", tmp_path / "ds/val2017", tmp_path / "out")
    name = "person_keypoints" if kind == "keypoints" else "instances"
    original = COCO(next((samples / "coco_tiny").rglob(f"{name}_val2017.json")))
    ours = COCO(tmp_path / "out/annotations/instances_val2017.json")
    assert original.anns.keys() <= ours.anns.keys()
    for annotation in ours.anns.values():
        annotation["score"] = 1.0
    if kind == "keypoints":
        ours.dataset["annotations"] = [each for each in ours.anns.values() if each["num_keypoints"]]
        ours.createIndex()
    scoring = COCOeval(original, ours, kind)
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1.0)


@pytest.mark.parametrize("kind", KINDS)
def test_an_existing_target_is_refused_and_untouched(ds, tmp_path, kind):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(ShardrecError, match="exists already"):
        export(kind, ds, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


@pytest.mark.parametrize("kind", KINDS)
def test_damage_names_the_sample_and_leaves_nothing(tmp_path, kind):
    files = [as_file(noise(40, 40 + i, 3), "JPEG") for i in range(9)]
    write(
        tmp_path / "ds",
        {"image": Image(), "boxes": Boxes()},
        {f"k{i}": {"image": f, "boxes": []} for i, f in enumerate(files)},
    )
    shard = next((tmp_path / "ds").glob("*.srec"))
    shard.write_bytes(shard.read_bytes().replace(files[7][-40:], bytes(40)))
    with pytest.raises(shardrec.DamageError, match="k7"):
        export(kind, tmp_path / "ds", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["ds"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_view_exports(ds, tmp_path, kind):
    assert export(kind, ds[:0], tmp_path / "out").samples == 0 and any((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("kind", "fields", "options", "cause"),
    [
        ("voc", SCHEMA, {}, "There are: tfrecord"),
        ("files", SCHEMA, {"name": "x"}, "no option 'name'"),
        ("tfrecord", SCHEMA, {"name": "../x"}, "must be made of"),
        ("tfrecord", SCHEMA, {"shard_bytes": "1"}, "shard_bytes must be"),
        ("files", SCHEMA, {"threads": 0}, "threads must be"),
        ("coco", ["image"], {}, "needs one field of images and one of boxes"),
        ("coco", ["deep", "depth", "boxes"], {}, "--field"),
    ],
)
def test_a_call_that_cannot_work_says_why(ds, tmp_path, kind, fields, options, cause):
    with pytest.raises(UsageError, match=cause):
        export(kind, ds.select(*fields), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_the_command_exports_chosen_fields(ds, tmp_path):
    result = CliRunner().invoke(cli, ["export", "files", ds.path, str(tmp_path / "out"), "--field", "image", "--json"])
    assert json.loads(result.stdout)["samples"] == 3
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["image", "samples.jsonl", "schema.json"]


@pytest.mark.parametrize(
    ("area", "attributes"), [(Areas(), Json(of="boxes")), (Array("float64", of="boxes"), Json())], ids=["new", "old"]
)
def test_areas_and_attributes_go_back_to_their_objects(tmp_path, area, attributes):
    schema = {"image": Image(), "boxes": Boxes(), "area": area, "attributes": attributes}
    sample = {"image": noise(9, 9, 3), "boxes": [[0, 0, 4, 4], [1, 1, 9, 9]], "area": [7.5, 30]}
    ds = written(tmp_path / "ds", schema, [sample | {"attributes": [{"pose": "left"}, {}]}])
    assert export("coco", ds, tmp_path / "out").messages == []
    objects = COCO(tmp_path / "out/annotations/instances_ds.json").anns.values()
    assert [(each["area"], each.get("pose")) for each in objects] == [(7.5, "left"), (30, None)]


def test_read_ahead_counts_bytes_and_not_threads(tmp_path, monkeypatch):
    ds = written(tmp_path / "ds", {"image": Image()}, [{"image": np.zeros((1500, 1500, 3), np.uint8)}] * 12)
    started = []

    def counted(run, pieces, threads, size_of):
        return ahead(run, (started.append(piece) or piece for piece in pieces), threads, size_of=size_of, budget=10**7)

    monkeypatch.setattr(job, "ahead", counted)
    with job.ExportJob(ds, tmp_path, threads=64, progress=False) as exporting:
        next(exporting.each(lambda *_: None))
    assert [len(piece.places) for piece in started] == [1, 1]  # Each has 6.75 MB of pixels.


def test_a_parent_category_named_like_a_class_keeps_its_own_supercategory(tmp_path):
    categories = [
        {"id": 0, "name": "hole", "supercategory": "none"},
        {"id": 1, "name": "hole", "supercategory": "hole"},
    ]
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 4, 4]}],
        "categories": categories,
    }
    source = tree(tmp_path / "source", {"a.jpg": jpeg(), "_annotations.coco.json": json.dumps(document)})
    export("coco", converted("coco", source, tmp_path / "ds")["train"], tmp_path / "out")
    exported = COCO(tmp_path / "out/annotations/instances_train.json").cats
    assert (exported[0]["supercategory"], exported[1]) == ("none", categories[1])


def test_a_key_loses_the_suffix_of_any_format_that_is_read(tmp_path):
    samples = {key: {"image": noise(2, 2, 3)} for key in ("a.avif", "b.JP2", "c.jpg")}
    export("files", write(tmp_path / "ds", {"image": Image()}, samples), tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out/image").iterdir()) == ["a.png", "b.png", "c.png"]
