"""Repairing datasets that have been updated, or whose indexes have been merged."""

import pytest
from builders import written
from histories import Model
from specimens import Memory, contents, flip, hurt, index_of, places

import shardrec


@pytest.fixture(scope="module", params=range(4))
def model(request, tmp_path_factory):
    model = Model(tmp_path_factory.mktemp("history"), request.param)
    for change in model.update, model.append, model.update, model.add, model.update:
        change()
    return model


def test_lost_manifest_and_any_index_lose_nothing(model):
    files = contents(model.path)
    for index in [name for name in files if name.endswith(".index")]:
        for gone in [index], [index, "manifest.json"]:
            store = Memory({name: data for name, data in files.items() if name not in gone})
            report = shardrec.repair(store)
            assert (report.complete, report.samples) == (True, len(model.samples))
            model.check(store)


def test_lost_shard_costs_just_the_samples_with_a_value_in_use_there(model):
    files, in_use = contents(model.path), places(model.path)
    for shard in [name for name in files if name.endswith(".srec")]:
        store = Memory({name: data for name, data in files.items() if name != shard})
        lost = {key for (key, _), (file, start, stop) in in_use.items() if file == shard and stop > start}
        assert not shardrec.verify(store).ok
        report = shardrec.repair(store)
        assert ({problem.key for problem in report.lost}, report.complete) == (lost, not lost)
        assert report.samples == len(model.samples) - len(lost)
        model.check(store, without=lost)
        assert shardrec.verify(store, deep=True).ok


@pytest.fixture
def folder(tmp_path):
    written(tmp_path, {"text": str}, [{"key": key, "text": "old"} for key in "abc"])
    return tmp_path


def test_damaged_new_value_never_gives_way_to_the_old_one(folder):
    written(folder, None, [{"key": key, "text": "new"} for key in "bc"], mode="update")
    hurt(folder, "b", "text")
    with pytest.raises(shardrec.DamageError, match="sample 'b'"):
        shardrec.open(folder)["b"]
    assert [problem.key for problem in shardrec.repair(folder).lost] == ["b"]
    assert [(each["key"], each["text"]) for each in shardrec.open(folder)] == [("a", "old"), ("c", "new")]


def test_update_mends_a_damaged_value_and_repair_then_loses_nothing(folder):
    hurt(folder, "b", "text")
    written(folder, None, [{"key": "b", "text": "new"}], mode="update")
    assert shardrec.repair(folder).complete and shardrec.verify(folder).ok
    assert shardrec.open(folder).column("text") == ["old", "new", "old"]


def test_update_that_is_lost_altogether_is_reported(folder):
    before = contents(folder)
    written(folder, None, [{"key": key, "text": "new"} for key in "bc"], mode="update")
    for name in contents(folder).keys() - before.keys():
        (folder / name).unlink()
    report = shardrec.repair(folder)
    assert (report.complete, report.lost_changes, report.samples) == (False, 2, 3)


def test_what_relied_on_a_lost_update_is_lost_too_or_made_optional(tmp_path):
    schema = {"boxes": shardrec.Boxes(), "labels": shardrec.Labels()}
    written(tmp_path, schema, [{"key": key, "boxes": [[0, 0, 1, 1]] * 2, "labels": [0, 0]} for key in "ab"])
    before = contents(tmp_path)
    changes = [{"key": "a", "boxes": [[0, 0, 1, 1]], "labels": [0], "age": 1}, {"key": "b", "age": 2}]
    written(tmp_path, {"age": int}, changes, mode="update")
    lost_files = contents(tmp_path).keys() - before.keys()
    written(tmp_path, None, [{"key": "a", "labels": [1]}], mode="update")
    for name in lost_files:
        (tmp_path / name).unlink()
    assert [problem.key for problem in shardrec.repair(tmp_path).lost] == ["a"]
    (batch,) = shardrec.Loader(shardrec.open(tmp_path))
    assert (batch["key"], batch["age_present"].tolist()) == (["b"], [False])


@pytest.mark.parametrize("harm", ["merged", "manifest", "member"])
def test_merged_index_is_verified_and_its_loss_costs_nothing(folder, harm):
    first_index = index_of(folder)
    for number in range(9):
        written(folder, None, [{"key": str(number), "text": "later"}], mode="append")
    (merged,) = folder.glob("*.merged")
    hurt_file = {"merged": merged, "manifest": folder / "manifest.json", "member": first_index}[harm]
    flip(hurt_file, hurt_file.stat().st_size - 9)
    assert [problem.file for problem in shardrec.verify(folder).problems] == [str(hurt_file)]
    assert shardrec.repair(folder).complete
    ds = written(folder, None, [{"key": "last", "text": "last"}], mode="append")
    assert ds.column("text") == ["old"] * 3 + ["later"] * 9 + ["last"]
    assert shardrec.verify(folder).ok
