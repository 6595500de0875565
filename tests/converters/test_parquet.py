"""Parquet files. Those that `datasets` writes must read back as that library reads them."""

import datetime
import json
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from builders import as_file, photo
from servers import HttpServer
from trees import converted, jpeg, picture, png, run, tree

import shardrec
from shardrec import InputError, UsageError
from shardrec.conversion import LayoutError
from shardrec.writer.shard import ShardWriter

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
hf = pytest.importorskip("datasets")

PETS = ["dog", "cat"]
IDS = np.arange(16 * 24).reshape(16, 24) % 3
VOID = np.where(IDS == 1, 255, IDS)


def file(data, path=None):
    return {"bytes": data, "path": path}


def photos(count):
    return [file(jpeg(seed)) for seed in range(count)]


def plain(columns, declared=None, **options):
    """A file from Arrow alone. `declared` is the features as some version of `datasets` would spell them."""
    table, sink = pa.table(columns), pa.BufferOutputStream()
    metadata = declared and {"huggingface": json.dumps({"info": {"features": declared}})}
    pq.write_table(table.replace_schema_metadata(metadata), sink, **options)
    return sink.getvalue().to_pybytes()


@pytest.fixture
def convert(tmp_path_factory):
    def lay_out_and_convert(files, packing=None, **options):
        folder, files = tmp_path_factory.mktemp("work"), files if isinstance(files, dict) else {"a.parquet": files}
        return converted("parquet", tree(folder / "source", files, packing), folder / "out", **options)

    return lay_out_and_convert


@pytest.fixture
def both(tmp_path, convert):
    """Writes columns with `datasets`, and gives our dataset and the library's own reading of the file."""

    def write_and_read(columns, features, **options):
        path = tmp_path / "a.parquet"
        hf.Dataset.from_dict(columns, hf.Features(features)).to_parquet(path, batch_size=2)
        theirs = hf.Dataset.from_parquet(str(path), cache_dir=str(tmp_path / "cache"))
        return convert(path.read_bytes(), **options)["train"], theirs

    return write_and_read


def test_images_labels_and_other_columns_equal_the_librarys(both):
    images = [jpeg(), picture(format="PNG"), picture(orientation=6)]
    columns = {
        "img": [file(data, f"{number}.jpg") for number, data in enumerate(images)],
        "labels": [1, -1, 0],
        "tags": [[0, 1], [], [1]],
        "caption": ["Käfer", None, ""],
        "score": [0.5, 1.5, None],
        "count": [1, 2, 2**40],
        "seen": [True, False, True],
        "embedding": [[1, 2], [3, 4], [5, 6]],
        "lengths": [[1], [], [2, 3]],
        "grid": [[[1, 2], [3, 4]]] * 3,
        "words": [["a", "b"], [], None],
        "turns": [[{"who": "me", "n": 1}], [], [{"who": None, "n": 2}]],
        "blob": [b"a", b"", b"c"],
        "meta": [{"city": "Ulm"}, {"city": None}, {"city": "Rom"}],
        "day": [datetime.date(2020, 1, 2)] * 3,
        "index": [7, 8, 9],
    }
    value, label = hf.Value, hf.ClassLabel(names=PETS)
    features = {
        "img": hf.Image(), "labels": label, "tags": hf.List(label), "caption": value("string"),
        "score": value("float32"), "count": value("int64"), "seen": value("bool"),
        "embedding": hf.List(value("float32"), length=2), "lengths": hf.List(value("int16")),
        "grid": hf.Array2D((2, 2), "uint8"), "words": hf.List(value("string")),
        "turns": hf.List({"who": value("string"), "n": value("int8")}), "blob": value("binary"),
        "meta": {"city": value("string")}, "day": value("date32"), "index": value("int32"),
    }  # fmt: skip
    ours, theirs = both(columns, features)
    assert ours.schema["label"].names == ours.schema["tags"].names == tuple(PETS)
    assert ours.schema["embedding"] == shardrec.Array("float32", (2,))
    assert ours.schema["grid"] == shardrec.Array("uint8", (2, 2))
    for number, (sample, row) in enumerate(zip(ours, theirs, strict=True)):
        assert np.array_equal(sample.pop("image"), row.pop("img"))
        assert (-1 if sample["label"] is None else sample["label"]) == row.pop("labels")
        assert (sample.pop("key"), sample.pop("file_name")) == (f"train-{number}", f"{number}.jpg")
        row |= {"meta_city": row.pop("meta")["city"], "index_": row.pop("index"), "day": "2020-01-02"}
        arrays = {name: value.tolist() for name, value in sample.items() if isinstance(value, np.ndarray)}
        assert {name: arrays.get(name, sample[name]) for name in row} == row


def test_a_jpeg_keeps_its_bytes(convert, tmp_path):
    shardrec.export("files", convert(plain({"image": photos(1)}))["train"], tmp_path / "files")
    assert (tmp_path / "files/image/train-0.jpg").read_bytes() == jpeg()


@pytest.mark.parametrize("masks", [[file(png(IDS, palette=True))], [IDS.astype(np.int32) * 1000]])
def test_masks_equal_the_librarys(both, masks):
    ours, theirs = both({"pixel_values": photos(1), "label": masks}, {"pixel_values": hf.Image(), "label": hf.Image()})
    assert list(ours.schema) == ["image", "mask"] and np.array_equal(ours[0]["mask"], theirs[0]["label"])


def test_a_declared_mode_gives_the_channels(both):
    ours, theirs = both({"image": [file(png(IDS))]}, {"image": hf.Image(mode="RGB")})
    assert np.array_equal(ours[0]["image"], theirs[0]["image"])


def test_id2label_names_the_classes_of_masks(convert):
    files = {
        "id2label.json": '{"2": "car", "0": "road"}',
        "data/test-00000-of-00001.parquet": plain({"image": photos(1), "annotation": [None]}),
        "data/train-00000-of-00001.parquet": plain({"image": photos(1), "annotation": [file(png(VOID))]}),
    }
    with pytest.raises(InputError, match="--ignore 255"):
        convert(files)
    result = convert(files, ignore=255)
    assert result["train"].schema["mask"] == shardrec.Mask(["road", "1", "car"], ignore=255)
    assert list(result["test"].schema) == ["image"]


def test_a_picture_whose_role_is_unclear_needs_an_option(convert):
    grey = plain({"image": photos(1), "depth": [file(png(IDS))]})
    with pytest.raises(InputError, match=r"(?s)depth.*--image or --mask"):
        convert(grey)
    assert np.array_equal(convert(grey, mask="depth")["train"][0]["mask"], IDS)
    assert np.array_equal(convert(grey, image="depth")["train"][0]["depth"][:, :, 0], IDS)
    colours = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0]])
    coloured = plain({"image": photos(1), "annotated": [file(png(colours[IDS]))]})
    with pytest.raises(LayoutError, match="--mask annotated with --colors"):
        convert(coloured)
    assert np.array_equal(convert(coloured, colors=colours.tolist())["train"][0]["mask"], IDS)
    pair = convert(plain({"image": photos(1), "edited": [file(picture(format="PNG"))]}))["train"]
    assert np.array_equal(pair[0]["edited"], photo(40, 60))


def test_images_may_be_paths_or_bare_bytes(convert):
    data = [as_file(photo(8, 8, seed=seed)) for seed in range(3)]
    mixed = [file(None, "/home/ann/pets/images/a.png"), file(data[1], "a.png"), None, file(None, "../images/c.png")]
    files = {"images/a.png": data[0], "images/c.png": data[2]}
    for statistics in True, False:
        train = convert(files | {"data/a.parquet": plain({"image": mixed}, write_statistics=statistics)})["train"]
        assert train[2]["image"] is None
        assert all(np.array_equal(train[row]["image"], photo(8, 8, seed=seed)) for seed, row in enumerate([0, 1, 3]))
    for columns, options in ({"png": data[2:]}, {}), ({"where": ["images/c.png"]}, {"image": "where"}):
        train = convert(files | {"a.parquet": plain(columns)}, **options)["train"]
        assert np.array_equal(train[0]["image"], photo(8, 8, seed=2))
    with pytest.raises(InputError, match=r"a\.parquet, sample 'train-0', field 'image': the file '/home.*missing"):
        convert(plain({"image": mixed[:2]}, {"image": {"_type": "Image"}}))


def test_undeclared_labels_are_classes_only_where_they_fit(convert):
    named = convert(plain({"image": photos(3), "class": ["dog", "cat", None]}))["train"]
    assert named.schema["label"].names == ("cat", "dog") and [each["label"] for each in named] == [1, 0, None]
    signed = convert(plain({"image": photos(2), "label": [1, -1]}))["train"]
    assert signed.schema["label"] == shardrec.Array("int64") and signed.column("label").tolist() == [1, -1]


OBJECTS = [
    [
        {"bbox": [1, 2, 10, 6], "category": 1, "area": 60, "id": 7},
        {"bbox": [0, 0, 4, 4], "category": 0, "area": 9, "id": 8},
    ],
    [],
]
AS_LISTS = [{name: [each[name] for each in row] for name in OBJECTS[0][0]} for row in OBJECTS]


@pytest.mark.parametrize("form", ["list of structs", "struct of lists", "columns"])
def test_objects_equal_the_librarys(both, form):
    number = hf.Value("int64")
    members = {
        "bbox": hf.List(hf.Value("float32"), 4),
        "category": hf.ClassLabel(names=PETS),
        "area": number,
        "id": number,
    }
    lists = {name: hf.List(feature) for name, feature in members.items()}
    columns, features = {
        "list of structs": ({"objects": OBJECTS}, {"objects": hf.List(members)}),
        "struct of lists": ({"objects": AS_LISTS}, {"objects": hf.Sequence(members)}),
        "columns": ({name: [row[name] for row in AS_LISTS] for name in members}, lists),
    }[form]
    columns, features = columns | {"image": photos(2), "sizes": [[1], [2]]}, features | {"image": hf.Image()}
    ours, _ = both(columns, features | {"sizes": hf.List(number)}, box_format="xywh")
    assert ours.schema["labels"] == shardrec.Labels(PETS) and ours.schema["area"] == shardrec.Areas()
    assert ours.schema["object_ids"].of == "boxes" and ours.schema["sizes"].of is None
    assert [sample["boxes"].tolist() for sample in ours] == [[[1, 2, 11, 8], [0, 0, 4, 4]], []]
    for field, name in ("labels", "category"), ("area", "area"), ("object_ids", "id"):
        assert [sample[field].tolist() for sample in ours] == [row[name] for row in AS_LISTS]


@pytest.mark.parametrize("older", ["Sequence", "list"])
def test_older_spellings_of_features_are_read(convert, older):
    members = {"category": {"_type": "ClassLabel", "names": PETS}}
    rows, feature = (OBJECTS, [members]) if older == "list" else (AS_LISTS, {"_type": older, "feature": members})
    train = convert(plain({"image": photos(2), "objects": rows}, {"objects": feature}), box_format="xyxy")["train"]
    assert train.schema["labels"].names == tuple(PETS) and train[0]["boxes"][0].tolist() == [1, 2, 10, 6]


def test_the_format_of_boxes_is_never_guessed(convert):
    data = plain({"image": photos(2), "objects": OBJECTS})
    with pytest.raises(LayoutError, match=r"(?s)objects\.bbox.*--box-format"):
        convert(data, on_error="skip")
    assert list(convert(data, skip_column="objects")["train"].schema) == ["image"]
    single = plain({"image": photos(1), "bbox": [[0.5, 0.5, 0.25, 0.5]]})
    assert "bbox is kept as plain numbers" in convert(single).messages
    assert convert(single, box_format="cxcywh")["train"][0]["boxes"].tolist() == [[9, 4, 15, 12]]
    with pytest.raises(InputError, match=r"(?s)sample 'train-0', field 'boxes'.*ends before.*--box-format xyxy"):
        convert(single, box_format="xyxy")


def test_polygons_become_masks_and_a_stated_size_settles_exif(convert):
    objects = {"bbox": [[2, 3, 4, 5]], "segmentation": [[[2, 3, 6, 3, 6, 8, 2, 8], [1, 1]]], "note": [None]}
    columns = {"image": [file(picture(orientation=6))], "height": [40], "width": [60], "objects": [objects]}
    sample, expected = convert(plain(columns), box_format="xywh")["train"][0], np.zeros((1, 40, 60))
    expected[0, 3:8, 2:6] = 1
    assert np.array_equal(sample["masks"], expected)


@pytest.mark.parametrize(
    ("paths", "config", "expected"),
    [
        (
            "data/train-00000-of-00002 data/train-00001-of-00002 data/extra-00000-of-00001",
            None,
            {"train": 2, "extra": 1},
        ),
        ("data/validation-00000-of-00001-0123456789abcdef", None, {"validation": 1}),
        (
            "default/train/0000 default/train/0001 default/unlabeled/0000 b/train/0000",
            None,
            {"train": 2, "unlabeled": 1},
        ),
        ("a/partial-train/0000 a/test/0000", None, {"train": 1, "test": 1}),
        ("a/train-00000-of-00001 b/train-00000-of-00001 b/test-00000-of-00001", "b", {"train": 1, "test": 1}),
        ("default/mnist-train default/mnist-test", None, {"train": 1, "test": 1}),
        ("train/part-00000-of-00001 val/x val/y", None, {"train": 1, "val": 2}),
        ("test/train-00000-of-00001 test/test-00000-of-00001", None, {"train": 1, "test": 1}),
        ("0000 0001", None, {"train": 2}),
    ],
)
def test_names_give_configs_and_splits(convert, paths, config, expected):
    result = convert({f"{path}.parquet": plain({"image": photos(1)}) for path in paths.split()}, config=config)
    assert {name: len(split) for name, split in result.items()} == expected


def test_configs_are_never_joined(convert):
    files = {f"{config}/train.parquet": plain({"image": photos(1)}) for config in "ab"}
    with pytest.raises(LayoutError, match=r"(?s)configs: a, b.*--config"):
        convert(files)
    with pytest.raises(UsageError, match="It has: a, b"):
        convert(files, config="c")


CARD = """---
configs:
- config_name: small
  default: true
  data_files:
  - split: fit
    path: [x/**/a*, y/b.parquet]
  - {split: holdout, path: y/c*}
- {config_name: large, data_dir: y}
dataset_info:
- config_name: small
  features:
  - {name: image, dtype: image}
  - name: answer
    dtype: {class_label: {names: {'1': yes, '0': no}}}
  - name: objects
    sequence:
    - {name: bbox, sequence: float32, length: 4}
    - {name: category, dtype: {class_label: {names: [dog, cat]}}}
---
# Pets
"""


@pytest.mark.parametrize("packing", [None, "zip"])
def test_the_card_gives_splits_and_missing_features(convert, packing):
    data = plain({"image": photos(2), "answer": [1, 0], "objects": AS_LISTS})
    files = {f"{path}.parquet": data for path in ("x/1/2/a", "x/other", "y/b", "y/c")} | {"README.md": CARD}
    result = convert(files, packing, box_format="xywh")
    assert {name: len(split) for name, split in result.items()} == {"fit": 4, "holdout": 2}
    assert result["fit"].schema["label"].names == ("no", "yes") and result["fit"].schema["labels"].names == tuple(PETS)
    assert "x/other.parquet" in result.messages
    assert len(convert(files, packing, box_format="xywh", config="large")["train"]) == 4


def test_an_unlabelled_split_has_no_labels_and_classes_must_agree(convert):
    def labelled(labels, names):
        return plain({"image": photos(2), "label": labels}, {"label": {"_type": "ClassLabel", "names": names}})

    result = convert({"train.parquet": labelled([0, 1], PETS), "test.parquet": labelled([-1, -1], PETS)})
    assert result["train"].schema["label"] == shardrec.Label(PETS) and list(result["test"].schema) == ["image"]
    with pytest.raises(LayoutError, match=r"train\.parquet: its classes of label"):
        convert({"train.parquet": labelled([0, 1], PETS), "test.parquet": labelled([0, 1], PETS[::-1])})


SOUND = plain({"image": photos(4)}, row_group_size=2)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("b", SOUND[:-20], "not a sound Parquet file"),
        ("b", b"", "not a sound Parquet file"),
        ("b", SOUND[:4] + bytes(40) + SOUND[44:], "not a sound Parquet file"),
        ("b", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("b", plain({"image": [file(b"text")]}), "sample 'train-4', field 'image'"),
        ("train-00000-of-00002", SOUND, "shard 1 of 2 is missing"),
    ],
    ids=range(6),
)
def test_a_broken_file_is_named_and_can_be_skipped(tmp_path, name, data, cause):
    source = tree(tmp_path / "source", {"a.parquet": SOUND, f"{name}.parquet": data})
    result = run("parquet", source, tmp_path / "out")
    assert result.exit_code == 1 and cause in result.stderr and f"{name[-8:]}.parquet" in result.stderr
    assert run("parquet", source, tmp_path / "out", "--on-error", "skip").exit_code == 3


def test_other_converters_point_here_and_a_missing_extra_is_named(tmp_path, monkeypatch):
    source = tree(tmp_path / "source", {"a.parquet": SOUND})
    assert "shardrec convert parquet" in run("folder", source, tmp_path / "out").stderr
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "'parquet' extra" in run("parquet", source, tmp_path / "out").stderr


def noise(path, rows, group_rows, row_bytes):
    """A file of numbered rows, made large by a column of random bytes."""
    rng = np.random.default_rng(0)
    columns = {"image": photos(1) * rows, "n": range(rows), "noise": [rng.bytes(row_bytes) for _ in range(rows)]}
    pq.write_table(pa.table(columns), path, row_group_size=group_rows, write_batch_size=8, use_dictionary=False)
    return path


@pytest.mark.parametrize("group_rows", [7, 240])
def test_a_remote_file_is_fetched_once_however_shards_cut_it(tmp_path, group_rows):
    size = noise(tmp_path / "a.parquet", 240, group_rows, 100_000).stat().st_size
    with HttpServer(tmp_path) as server:
        train = converted("parquet", f"{server.url}/a.parquet", tmp_path / "out", shard_bytes=3 << 20, threads=4)[
            "train"
        ]
    assert train.column("n").tolist() == list(range(240))
    assert size <= server.bytes_sent < 1.03 * size and len(server.requests) < 20


PEAK = """
import sys, tracemalloc, pyarrow, shardrec
shardrec.convert("parquet", sys.argv[1], sys.argv[2], dry_run=True)
tracemalloc.start()
shardrec.convert("parquet", sys.argv[1], sys.argv[2], threads=1)
print(tracemalloc.get_traced_memory()[1] + pyarrow.default_memory_pool().max_memory())
"""


def test_a_large_row_group_is_never_in_memory(tmp_path):
    path = noise(tmp_path / "a.parquet", 800, 800, 200_000)
    peak = subprocess.run([sys.executable, "-c", PEAK, path, tmp_path / "out"], stdout=subprocess.PIPE, check=True)
    assert int(peak.stdout) < 0.6 * path.stat().st_size


def test_an_interrupted_conversion_carries_on_in_other_processes(tmp_path, monkeypatch):
    boxes = [[[0, 0, (number + 1) / 32, 0.5]] for number in range(30)]
    source = tree(tmp_path / "source", {"a.parquet": plain({"image": photos(30), "bbox": boxes}, row_group_size=7)})
    options, finish, finished = {"box_format": "xyxy", "shard_bytes": 3000}, ShardWriter.finish, []

    def finish_two(self, notes):
        finished.append(self)
        if len(finished) > 2:
            raise KeyboardInterrupt
        return finish(self, notes)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ShardWriter, "finish", finish_two)
        converted("parquet", source, tmp_path / "out", **options)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = converted("parquet", source, tmp_path / "out", executor=pool, **options)
    assert result.report.splits["train"].status == "resumed"
    assert [sample["boxes"].tolist() for sample in result["train"]] == [[[0, 0, 0.75 * n, 8]] for n in range(1, 31)]
