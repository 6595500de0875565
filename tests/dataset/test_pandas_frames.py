"""The index as a pandas frame."""

import pandas
import pytest
from builders import photo, written

import shardrec

SCHEMA = {
    "image": shardrec.Image(),
    "label": shardrec.Label(["cat", "dog"], optional=True),
    "boxes": shardrec.Boxes(optional=True),
    "labels": shardrec.Labels(["a", "b"], optional=True),
    "age": shardrec.Array("int16", optional=True),
    "centre": shardrec.Array("float32", (2,)),
    "night": bool,
    "caption": shardrec.Text(optional=True),
}


@pytest.fixture
def ds(tmp_path):
    samples = [
        {"label": "dog", "boxes": [[0, 1, 2, 3]] * 2, "labels": [1, 0], "age": 3, "caption": "hi"},
        {"label": "cat", "boxes": [], "labels": []},
        {"age": 5},
    ]
    rest = [{"key": str(9 - n), "image": photo(10 + n, 20), "centre": [n, 1], "night": n == 1} for n in range(3)]
    ds = written(tmp_path, SCHEMA, map(dict.__or__, samples, rest))
    for shard in tmp_path.glob("*.srec"):
        shard.unlink()
    return ds


def test_frame_has_all_that_is_small_and_needs_no_shard(ds):
    frame = ds.to_pandas()
    found = {name: [getattr(each, "tolist", lambda each=each: each)() for each in frame[name]] for name in frame}
    assert pandas.isna(found["label"].pop()) and found["age"].pop(1) is pandas.NA
    assert found == {
        "key": ["9", "8", "7"],
        "label": ["dog", "cat"],
        "boxes": [[[0, 1, 2, 3]] * 2, [], None],
        "labels": [["b", "a"], [], None],
        "age": [3, 5],
        "centre": [[0, 1], [1, 1], [2, 1]],
        "night": [False, True, False],
        "height": [10, 11, 12],
        "width": [20, 20, 20],
        "channels": [3, 3, 3],
        "boxes_count": [2, 0, 0],
        "caption_present": [True, False, False],
    }
    assert list(ds[:0].to_pandas()) == list(frame)


def test_filtered_frame_selects_a_view_whatever_its_index(ds):
    frame = ds.to_pandas()
    tall = frame[frame.height > 10].sort_values("height", ascending=False)
    for same in tall, tall.reset_index(drop=True), tall.astype({"key": int}), tall.key:
        assert ds[same].keys() == ["7", "8"]
    assert ds[::-1][tall].keys() == ["7", "8"]
    assert ds[frame.label == "dog"].keys() == ["9"]
    assert ds[frame.age > 3].keys() == ["7"]
    assert len(ds[frame[:0]]) == 0
    with pytest.raises(shardrec.UsageError, match="reordered"):
        ds[frame.sort_values("key").height > 10]
    with pytest.raises(shardrec.UsageError, match="'key' column"):
        ds[frame[["height"]]]
