import pickle
import threading

import numpy as np
import pandas
import psutil
import pytest
from builders import as_file, assert_same, photo, regions, written
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as PIL

import shardrec
from shardrec import Array, Boxes, Image, InputError, Keypoints, Label, Labels, Mask, NotFoundError, UsageError

SCHEMA = {
    "image": Image(),
    "mask": Mask(["road", "car", "sky"], ignore=255),
    "boxes": Boxes(optional=True),
    "labels": Labels(["cat", "dog", "owl"], optional=True),
    "label": Label(["day", "night"]),
    "score": Array("float32", optional=True),
    "embedding": Array("float16", (None, 3)),
    "caption": str,
    "raw": bytes,
    "extra": dict,
}


def sample(i):
    height, width = 20 + 30 * (i % 4), 150 - 10 * i
    return {
        "key": f"s{i}",
        "image": photo(height, width, seed=i),
        "mask": np.minimum(regions(height, width, 3, i), i % 3),
        "boxes": None if i == 5 else np.float32([[j, j, 10 + j, 12 + j] for j in range(i % 3)]).reshape(-1, 4),
        "labels": None if i == 5 else np.arange(i % 3),
        "label": i % 2,
        "score": np.float32(i / 8) if i else None,
        "embedding": np.full((i, 3), i, np.float16),
        "caption": "é" * i,
        "raw": bytes(i),
        "extra": {"list": [i, None, 1.5], 7: b"x"},
    }


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return written(tmp_path_factory.mktemp("ds"), SCHEMA, map(sample, range(10)), shard_bytes=20_000)


def test_every_way_of_reading_gives_what_was_written(ds):
    copy = pickle.loads(pickle.dumps(ds))
    for i, (iterated, fetched) in enumerate(zip(ds, ds.__getitems__(range(10)), strict=True)):
        for got in iterated, fetched, ds[i], ds[i - 10], ds[np.int64(i)], ds[f"s{i}"], copy[i]:
            assert_same(got, sample(i))


def test_the_index_answers_without_any_shard(ds, tmp_path):
    bare = ds.save(tmp_path)
    for shard in tmp_path.glob("*.srec"):
        shard.unlink()
    assert bare.keys() == [f"s{i}" for i in range(10)]
    assert bare.shapes("image").tolist() == [list(sample(i)["image"].shape) for i in range(10)]
    assert bare.column("label").tolist() == [0, 1] * 5
    assert bare.column("score").tolist() == [None, *(i / 8 for i in range(1, 10))]
    np.testing.assert_equal(list(bare.column("boxes")), [sample(i)["boxes"] for i in range(10)])
    assert bare.containing("dog", field="labels").keys() == ["s2", "s8"]
    assert bare.containing("sky", field="mask").keys() == ["s2", "s5", "s8"]
    pixels = np.bincount(np.concatenate([sample(i)["mask"].ravel() for i in range(10)]))
    assert bare.class_counts("mask").totals().tolist() == pixels.tolist()
    assert len(shardrec.Loader(bare, 4, buckets=2)) == 3


def test_balanced_weights_follow_each_samples_rarest_class(ds):
    # Five samples hold a cat, and two of those a dog too.
    assert ds.balanced_weights("labels").tolist() == [1, 2, 5, 1, 2, 1, 1, 2, 5, 1]


@given(first=st.slices(10), data=st.data())
def test_views_of_views_index_like_lists(ds, first, data):
    expected = list(range(10))[first]
    picks = data.draw(st.lists(st.integers(-len(expected), len(expected) - 1), max_size=6)) if expected else []
    for view, rows in (ds[first], expected), (ds[first][picks], [expected[i] for i in picks]):
        assert view.keys() == [s["key"] for s in view.select("label")] == [f"s{i}" for i in rows]
        assert view.shapes("mask")[:, 1].tolist() == [150 - 10 * i for i in rows]
        assert view.column("caption") == ["é" * i for i in rows]
        assert [f"s{i}" in view for i in range(10)] == [i in rows for i in range(10)]


def test_views_by_booleans_keys_and_fields(ds):
    assert ds[ds.column("label") == 1].keys() == ["s1", "s3", "s5", "s7", "s9"]
    assert ds[ds.column("score") < 0.3].keys() == ["s1", "s2"]
    assert ds[["s7", "s2"]].keys() == ["s7", "s2"]
    assert list(ds.select("label", "image")[0]) == ["key", "label", "image"]


def test_concat_refuses_to_guess_which_sample_a_shared_key_means(tmp_path):
    a, b = (written(tmp_path / str(first), {"n": int}, [{"n": first + i} for i in range(5)]) for first in (0, 5))
    both = shardrec.concat([a, b])
    for where in both.keys()[7], [both.keys()[7]]:
        with pytest.raises(UsageError, match="sample '2': several of the joined datasets"):
            both[where]
    assert both[5:]["2"]["n"] == both[7]["n"] == 7
    assert shardrec.concat([a, shardrec.open(a.path)])["2"]["n"] == 2


def test_any_collection_of_keys_positions_or_booleans_gives_a_view(ds):
    frame = pandas.DataFrame({"key": list(ds.keys()), "position": range(10), "label": ds.column("label")})
    odd = frame[frame.label == 1]
    forms = odd.key, odd.key.astype("category"), odd.position, odd.index, frame.label == 1, iter(odd.key)
    for where in *forms, dict.fromkeys(odd.key).keys(), np.array(odd.key, str):
        assert ds[where].keys() == ["s1", "s3", "s5", "s7", "s9"]


def test_a_closed_dataset_holds_no_file_open(ds, tmp_path):
    def open_files():
        return [file.path for file in psutil.Process().open_files() if tmp_path.name in file.path]

    with ds.save(tmp_path) as copy:
        assert_same(copy[2], sample(2))
        assert open_files()
    assert not open_files()


def test_concat_joins_datasets_and_views(ds, tmp_path):
    other = written(tmp_path, SCHEMA, [sample(11), sample(12)])
    for parts, expected in (
        ([ds, other], [*range(10), 11, 12]),
        ([other[::-1], ds[8:], ds[:1], other], [12, 11, 8, 9, 0, 11, 12]),
    ):
        joined = shardrec.concat(parts)
        for got, i in zip(joined, expected, strict=True):
            assert_same(got, sample(i))
        assert_same(joined["s12"], sample(12))


def test_concat_refuses_other_class_tables(tmp_path):
    a, b = (written(tmp_path / n[0], {"label": Label(n)}, [{"label": 0}]) for n in (["cat", "dog"], ["dog", "cow"]))
    with pytest.raises(UsageError, match="class tables differ"):
        shardrec.concat([a, b])


def test_a_region_crops_annotations_too(ds):
    part = ds.read("s2", (0, 10, 30, 40))
    assert np.array_equal(part["mask"], sample(2)["mask"][:30, 10:50])
    assert (part["boxes"].tolist(), part["labels"].tolist()) == ([[0, 1, 1, 13]], [1])
    assert ds.select("labels").read("s2", (0, 10, 30, 40))["labels"].tolist() == [1]


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda ds: ds[10], IndexError, "no sample 10"),
        (lambda ds: ds["nobody"], KeyError, "sample 'nobody'"),
        (lambda ds: ds[:2]["s5"], NotFoundError, "sample 's5'"),
        (lambda ds: ds[[0, 10]], NotFoundError, "no sample 10"),
        (lambda ds: ds[[True, False]], UsageError, "10 booleans"),
        (lambda ds: ds.select("imgae"), NotFoundError, "fields are: image"),
        (lambda ds: ds.read(0, (0, 0, 21, 5)), UsageError, "not inside the image, 20x150"),
        (lambda ds: ds.column("image"), UsageError, "too large"),
    ],
)
def test_mistakes_are_named(ds, call, kind, cause):
    with pytest.raises(kind, match=cause):
        call(ds)


def test_changing_a_sample_changes_nothing_else(ds):
    for value in ds[2].values():
        if isinstance(value, np.ndarray):
            value[...] = 0
    assert_same(ds[2], sample(2))


def test_leaving_an_iteration_leaves_no_thread(ds):
    before = threading.active_count()
    for _ in shardrec.concat([ds] * 50):
        break
    assert threading.active_count() == before


def test_opening_the_parent_lists_the_splits(ds, tmp_path):
    ds[:1].save(tmp_path / "train"), ds[1:2].save(tmp_path / "val")
    with pytest.raises(shardrec.ShardrecError, match="splits train, val"):
        shardrec.open(tmp_path)


def test_a_moved_folder_still_opens(ds, tmp_path):
    ds.save(tmp_path / "a")
    assert_same(shardrec.open((tmp_path / "a").rename(tmp_path / "b"))[3], sample(3))


@given(keys=st.lists(st.text(min_size=1), unique=True, max_size=8))
def test_any_keys_can_be_looked_up(tmp_path_factory, keys):
    ds = written(tmp_path_factory.mktemp("ds"), {"n": int}, [{"key": key, "n": i} for i, key in enumerate(keys)])
    assert ds.keys() == keys
    assert [ds[key]["n"] for key in keys] == list(range(len(keys)))


def test_images_come_from_paths_bytes_arrays_and_pil(tmp_path):
    pixels = photo(200, 300)
    (tmp_path / "a.jpg").write_bytes(as_file(pixels))  # A PNG under another name.
    forms = [
        tmp_path / "a.jpg",
        str(tmp_path / "a.jpg"),
        as_file(pixels),
        pixels[:, ::-1].copy()[:, ::-1],
        PIL.fromarray(pixels),
    ]
    with shardrec.Writer(tmp_path / "ds", {"image": Image()}) as writer:
        writer.write_many({"image": form} for form in forms)
    ds = shardrec.open(tmp_path / "ds")
    assert ds.keys() == ["0", "1", "2", "3", "4"]
    assert all(np.array_equal(s["image"], pixels) for s in ds)


def test_a_buffer_may_be_reused_after_write(tmp_path):
    buffer = np.empty((300, 300, 3), np.uint8)
    ds = written(tmp_path, {"image": Image()}, ({"image": buffer} for i in range(9) if buffer.fill(i) is None))
    assert [np.unique(s["image"]).tolist() for s in ds] == [[i] for i in range(9)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": "absent.png"}, "absent.png, sample 's1', field 'image': No such file"),
        ({"mask": np.zeros((5, 6), np.uint8)}, "field 'mask': the mask is 5x6, and its image is 50x140"),
        ({"label": 2}, "field 'label': label 2 is outside"),
        ({"label": 0.5}, "field 'label': int64 cannot hold"),
        ({"label": "noon"}, "no class is named 'noon'"),
        ({"label": None}, "field 'label': the value is missing"),
        ({"labels": [0, 1]}, "field 'labels': it has 2 rows, and 'boxes' has 1"),
        ({"boxes": [[5, 5, 4, 9]]}, "ends before it starts"),
        ({"boxes": [[0, 0, np.nan, 9]]}, "not a finite number"),
        ({"boxes": [0, 0, 5, 5]}, r"expected shape \(N, 4\)"),
        ({"score": 1e300}, "float32 cannot hold"),
        ({"caption": b"x"}, "expected a string"),
        ({"extra": {"a": object()}}, "not JSON-like"),
        ({"colour": 1}, "field 'colour': the schema has no such field"),
        ({"key": "s0"}, "sample 's0': another sample has this key"),
    ],
)
def test_a_bad_sample_is_refused_and_the_writer_goes_on(tmp_path, change, message):
    with shardrec.Writer(tmp_path, SCHEMA) as writer:
        writer.write(sample(0))
        with pytest.raises(InputError, match=message):
            writer.write(sample(1) | change)
        writer.write(sample(1))
    for i, got in enumerate(shardrec.open(tmp_path)):
        assert_same(got, sample(i))
    assert i == 1


def test_a_keypoints_visibility_is_a_flag(tmp_path):
    with pytest.raises(InputError, match=r"visibility is 0\.93"):
        written(tmp_path, {"points": Keypoints(["nose"], of=None)}, [{"points": [[[1, 1, 0.93]]]}])


def test_metadata_nested_past_the_limit_is_refused(tmp_path):
    loop = []
    loop.append(loop)
    with pytest.raises(InputError, match="nested deeper"):
        written(tmp_path, {"extra": list}, [{"extra": loop}])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: {"valid": bool}, "batches use this name"),
        (lambda: {"image": Image(), "image_shape": int}, "batches use this name"),
        (lambda: {"labels": Labels(["a"])}, "not a Boxes field"),
        (lambda: {"image": Image}, "is not a field"),
        (lambda: {"image": Image(dtype="float64")}, "dtype"),
        (lambda: {"mask": Mask(ignore=-1)}, "cannot hold"),
        (lambda: {"label": Label({"a", "b"})}, "must be a list"),
        (lambda: {"points": Keypoints(["a", "b"], [("a", "c")], of=None)}, "flip_pairs"),
    ],
)
def test_bad_schemas_are_refused(tmp_path, make, cause):
    with pytest.raises(UsageError, match=cause):
        shardrec.Writer(tmp_path, make())


def test_errors_spell_out_terminal_escapes(ds):
    with pytest.raises(NotFoundError) as caught:
        ds["\x1b[2Ja\nb"]
    assert r"'\x1b[2Ja\nb'" in str(caught.value)


def test_annotations_stay_with_their_image_through_save_and_concat(tmp_path):
    values = {"image": photo(100, 100), "thumb": photo(10, 10), "boxes": [[5, 5, 9, 9]]}
    a, b = (
        written(tmp_path / order[0], {name: Image() for name in order} | {"boxes": Boxes()}, [values])
        for order in (["image", "thumb"], ["thumb", "image"])
    )
    assert a.select("thumb", "image", "boxes").save(tmp_path / "saved").schema.size_field == "image"
    for call in lambda: shardrec.concat([a, b]), lambda: a.select("thumb", "boxes").save(tmp_path / "thumbs"):
        with pytest.raises(UsageError, match="annotations belong to"):
            call()


def test_lists_serve_for_classes_and_fields(ds):
    assert ds.containing(["dog", "owl"], field="labels").keys() == ["s2", "s8"]
    assert list(ds.select(["label", "mask"]).schema) == ["label", "mask"]
    with pytest.raises(UsageError, match="field 'label': label 7 is outside"):
        ds.containing(7)
