"""Updates change some values, remove samples and fields, and rewrite nothing else."""

import json
import pickle

import numpy as np
import pytest
from builders import assert_same, photo, regions, written
from click.testing import CliRunner
from histories import Model
from specimens import contents

import shardrec
from shardrec.cli import cli
from shardrec.transforms import RandomCrop

SCHEMA = {
    "image": shardrec.Image(),
    "mask": shardrec.Mask(ignore=255, optional=True),
    "boxes": shardrec.Boxes(),
    "labels": shardrec.Labels(["cat", "dog"]),
    "masks": shardrec.InstanceMasks(),
    "label": shardrec.Label(["day", "night"]),
}
RING = [[2, 2, 20, 2, 20, 20]]


def sample(number):
    pixels = {"image": photo(150, 200, seed=number), "mask": regions(150, 200, seed=number)}
    return {"key": f"k{number}", **pixels, "boxes": [[2, 2, 20, 20]], "labels": [0], "masks": [RING], "label": 0}


@pytest.fixture
def ds(tmp_path):
    return written(tmp_path, SCHEMA, map(sample, range(6)))


def update(path, schema=None, **options):
    return shardrec.Writer(path, schema, mode="update", **options)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_any_history_reads_as_a_dict_with_the_same_changes(tmp_path, monkeypatch, seed, large):
    if large:
        monkeypatch.setattr("shardrec.index.columns.LARGE", 0)
    model = Model(tmp_path, seed)
    for _ in range(10):
        model.change()
        model.check(tmp_path)
    report = shardrec.verify(tmp_path, deep=True)
    assert (report.problems, report.samples) == ([], len(model.samples))
    shardrec.compact(tmp_path)
    model.check(tmp_path)


def test_update_adds_files_and_an_open_dataset_keeps_its_values(ds, tmp_path):
    before = contents(tmp_path)
    with update(tmp_path) as writer:
        writer.write({"label": "night"}, key="k4")
        writer.write({"key": "k1", "mask": None})
        writer.remove("k2")
    after, changed = contents(tmp_path), shardrec.open(tmp_path)
    assert [name for name, data in before.items() if after[name] != data] == ["manifest.json"]
    assert sum(len(data) for name, data in after.items() if name not in before) < 4000
    assert (len(ds), ds["k4"]["label"], ds["k1"]["mask"].shape) == (6, 0, (150, 200))
    assert changed.keys() == ["k0", "k1", "k3", "k4", "k5"] and "k2" not in changed
    assert changed.containing("night").keys() == ["k4"]
    assert pickle.loads(pickle.dumps(changed))["k1"]["mask"] is None


def test_whole_samples_written_back_store_no_pixels_again(ds, tmp_path):
    with update(tmp_path) as writer:
        writer.write_many(each | {"label": 1} for each in ds)
    changed = shardrec.open(tmp_path)
    assert changed.stored_bytes - ds.stored_bytes < 5000
    assert_same(changed[3], ds[3] | {"label": 1})
    assert changed.outlines(3) == [RING]


def test_value_that_is_changed_and_then_changed_back_is_the_old_one(ds, tmp_path):
    with update(tmp_path) as writer:
        writer.write({"mask": np.zeros((150, 200), np.uint8)}, key="k0")
        writer.write({"mask": sample(0)["mask"]}, key="k0")
    np.testing.assert_array_equal(shardrec.open(tmp_path)[0]["mask"], sample(0)["mask"])


@pytest.mark.parametrize(
    "values, words",
    [
        ({"label": "noon"}, "field 'label'.*no class"),
        ({"label": None}, "field 'label'.*missing"),
        ({"colour": 1}, "field 'colour'.*no such field"),
        ({"labels": [0, 1]}, "field 'labels'.*2 rows, and 'boxes' has 1"),
        ({"boxes": [], "labels": []}, "field 'masks'.*1 rows, and 'boxes' would have 0"),
        ({"mask": regions(10, 10)}, "field 'mask'.*10x10"),
        ({"image": photo(10, 10), "mask": None}, "field 'boxes'.*150x200, not 10x10"),
    ],
)
def test_value_that_does_not_fit_those_that_stay_is_refused(ds, tmp_path, values, words):
    with update(tmp_path) as writer:
        with pytest.raises(shardrec.InputError, match=f"sample 'k1', {words}"):
            writer.write(values, key="k1")
        writer.write({"label": 1}, key="k2")
    changed = shardrec.open(tmp_path)
    assert_same(changed[1], ds[1])
    assert changed.column("label").tolist() == [0, 0, 1, 0, 0, 0]


def test_later_change_is_checked_against_an_earlier_one(ds, tmp_path):
    with update(tmp_path) as writer:
        writer.write({"boxes": [[0, 0, 5, 5]] * 2, "labels": [0, 0], "masks": [RING] * 2}, key="k0")
        with pytest.raises(shardrec.InputError, match="1 rows"):
            writer.write({"labels": [1]}, key="k0")
        writer.write({"labels": [1, 0]}, key="k0")
    assert shardrec.open(tmp_path)[0]["labels"].tolist() == [1, 0]


def test_sample_must_be_named_and_be_there(ds, tmp_path):
    with update(tmp_path) as writer:
        writer.remove("k0")
        for change in lambda: writer.remove("k0"), lambda: writer.write({"label": 1}, key="k0"):
            with pytest.raises(shardrec.InputError, match=r"'k0'.*no sample"):
                change()
        with pytest.raises(shardrec.InputError, match="needs the sample's key"):
            writer.write({"label": 1})
    with shardrec.Writer(tmp_path, mode="append") as writer:
        with pytest.raises(shardrec.InputError, match=r"removed sample.*\n.*compact"):
            writer.write(sample(0))
        with pytest.raises(shardrec.UsageError, match="mode='update'"):
            writer.remove("k1")


def test_new_field_that_is_not_optional_must_reach_every_sample(ds, tmp_path):
    with pytest.raises(shardrec.InputError, match="'k1', field 'score'"), update(tmp_path, {"score": float}) as writer:
        writer.write({"score": 0.5}, key="k0")
    assert "score" not in shardrec.open(tmp_path).schema


@pytest.mark.parametrize(
    "schema, removed, words",
    [
        (None, ["boxes"], "labels, masks belong to the boxes"),
        (None, ["colour"], "no field 'colour'"),
        (None, list(SCHEMA), "at least one field"),
        ({"label": shardrec.Label(["a"])}, [], "class tables differ"),
    ],
)
def test_schema_that_cannot_result_is_refused(ds, tmp_path, schema, removed, words):
    before = contents(tmp_path)
    with pytest.raises(shardrec.ShardrecError, match=words):
        update(tmp_path, schema, remove_fields=removed)
    assert contents(tmp_path) == before


def test_class_table_can_grow(ds, tmp_path):
    with update(tmp_path, {"label": shardrec.Label(["day", "night", "dusk"])}) as writer:
        writer.write({"label": "dusk"}, key="k1")
    (tmp_path / "manifest.json").unlink()
    shardrec.repair(tmp_path)
    assert shardrec.open(tmp_path).containing("dusk").keys() == ["k1"]


def test_update_of_nothing_leaves_no_trace(ds, tmp_path):
    before = contents(tmp_path)
    with update(tmp_path) as writer:
        writer.close()
    with pytest.raises(shardrec.MissingFileError):
        update(tmp_path / "mistyped")
    assert contents(tmp_path) == before


def test_view_from_before_an_update_cannot_be_saved_over_it(ds, tmp_path):
    with update(tmp_path) as writer:
        writer.remove("k0")
    with pytest.raises(shardrec.StorageError, match="would undo"):
        ds.save(tmp_path, mode="overwrite")
    shardrec.compact(tmp_path)
    assert len(shardrec.open(tmp_path)) == 5
    with pytest.raises(shardrec.MissingFileError, match="open it again"):
        ds[1]


def test_boxes_never_come_to_refer_to_an_image_of_another_size(tmp_path):
    schema = {"image": shardrec.Image(), "thumbnail": shardrec.Image(), "boxes": shardrec.Boxes()}
    written(tmp_path, schema, [{"image": photo(40, 40), "thumbnail": photo(8, 8), "boxes": [[0, 0, 30, 30]]}])
    with pytest.raises(shardrec.UsageError, match="belong to 'image'"):
        update(tmp_path, remove_fields="image")


def test_loader_state_outlasts_new_values_but_not_a_removal(ds, tmp_path):
    def loader():
        return shardrec.Loader(shardrec.open(tmp_path), 2, shuffle=True, transform=RandomCrop(32))

    state = loader().state_dict()
    with update(tmp_path) as writer:
        writer.write({"label": 1}, key="k0")
    loader().load_state_dict(state)
    with update(tmp_path) as writer:
        writer.remove("k0")
    with pytest.raises(shardrec.UsageError, match="another loader"):
        loader().load_state_dict(state)


def test_compact_reclaims_the_space_and_never_reuses_a_default_key(tmp_path):
    schema = {"image": shardrec.Image(), "other": shardrec.Image()}
    samples = [{"image": photo(90, 90, seed=number), "other": photo(90, 90)} for number in range(4)]
    written(tmp_path / "a", schema, samples, metadata={"source": "here"})
    with update(tmp_path / "a", remove_fields=["other"]) as writer:
        writer.remove("3")
        writer.write({"image": photo(90, 90, seed=9)}, key="0")
    left = [{"image": photo(90, 90, seed=number)} for number in (9, 1, 2)]
    fresh = written(tmp_path / "b", {"image": shardrec.Image()}, left)
    report = json.loads(CliRunner().invoke(cli, ["compact", str(tmp_path / "a"), "--json"]).stdout)
    on_disk = sum(map(len, contents(tmp_path / "a").values()))
    assert report["bytes_after"] < on_disk < fresh.stored_bytes + 1000 < report["bytes_before"] / 2
    untouched = contents(tmp_path / "a")
    assert "3 samples" in CliRunner().invoke(cli, ["compact", str(tmp_path / "a")]).stdout
    assert contents(tmp_path / "a") == untouched
    ds = written(tmp_path / "a", None, left[:1], mode="append")
    assert (ds.keys(), ds.metadata) == (["0", "1", "2", "4"], {"source": "here"})
