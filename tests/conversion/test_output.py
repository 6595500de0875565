"""An output folder holds one conversion."""

import shutil

import pytest
from builders import written
from trees import class_names, converted, run, tree

import shardrec
from shardrec.storage.local import LocalStore

FIRST = ["train/cat/a.jpg", "train/dog/b.jpg", "val/cat/c.jpg", "val/dog/d.jpg"]
WITHOUT_VAL = ["train/ant/e.jpg", "train/cat/a.jpg", "train/cat/c.jpg"]


@pytest.fixture
def out(tmp_path):
    shardrec.convert("folder", tree(tmp_path / "first", FIRST), tmp_path / "out")
    return tmp_path / "out"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "lock" not in path.name}


def test_overwriting_removes_a_split_that_the_source_lacks(out, tmp_path):
    source, before = tree(tmp_path / "second", WITHOUT_VAL), contents(out)
    assert "val would be removed" in run("folder", source, out, "--overwrite", "--dry-run").stdout
    assert contents(out) == before
    assert "val was removed" in run("folder", source, out, "--overwrite").stdout
    assert [path.name for path in out.iterdir()] == ["train"]


def test_overwriting_leaves_whatever_is_the_users_own(out, tmp_path):
    tree(out, {"notes.txt": "1", "val/notes.txt": "2", "site/manifest.json": "{}"})
    written(out / "predictions", {"score": float}, [{"score": 0.5}])
    shutil.copytree(out / "val", out / "old_val")
    own = {path: data for path, data in contents(out).items() if path.parent.name not in ("train", "val")}
    shardrec.convert("folder", tree(tmp_path / "second", WITHOUT_VAL), out, overwrite=True)
    assert own.items() <= contents(out).items()
    assert [path.name for path in (out / "val").iterdir()] == ["notes.txt"]


def test_a_failed_overwrite_removes_nothing(out, tmp_path):
    source = tree(tree(tmp_path / "second", WITHOUT_VAL), {"train/cat/broken.jpg": "?"})
    assert run("folder", source, out, "--overwrite").exit_code == 1
    assert class_names(shardrec.open(out / "val")) == {"cat/c": "cat", "dog/d": "dog"}


@pytest.mark.parametrize("steps", range(6))
def test_an_interrupted_removal_leaks_nothing_and_is_finished_later(out, tmp_path, monkeypatch, steps):
    source, delete, left = tree(tmp_path / "second", WITHOUT_VAL), LocalStore.delete, iter(range(steps))

    def delete_or_stop(store, name):
        if store.url.endswith("val") and next(left, None) is None:
            raise KeyboardInterrupt
        delete(store, name)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "delete", delete_or_stop)
        assert run("folder", source, out, "--overwrite").exit_code == 130
    assert list(shardrec.open(out / "train").keys()) == ["cat/a", "dog/b"]
    assert len(converted("folder", source, out, overwrite=True)["train"]) == 3
    assert not contents(out / "val")


@pytest.mark.parametrize(
    ("paths", "options", "cause"),
    [
        (["test/cat/x.jpg", "test/dog/y.jpg"], {}, "the source has no such split"),
        (WITHOUT_VAL, {"splits": "train", "overwrite": True}, "the source has no such split"),
        ([*FIRST, "test/ant/x.jpg"], {"splits": "test"}, "'label' has other classes"),
        ([*FIRST[:3], "train/dog/d.jpg"], {"splits": "train", "overwrite": True}, "'dog/d' is now in train"),
    ],
)
def test_a_split_is_not_written_beside_another_conversion(out, tmp_path, paths, options, cause):
    before = contents(out)
    with pytest.raises(shardrec.ShardrecError, match=f"from another conversion: .*{cause}"):
        shardrec.convert("folder", tree(tmp_path / "second", paths), out, **options)
    assert contents(out) == before


def test_splits_of_one_source_can_be_converted_and_replaced_one_by_one(tmp_path):
    source, out = tree(tmp_path / "source", FIRST), tmp_path / "out"
    shardrec.convert("folder", source, out, splits="train", max_side=8)
    shardrec.convert("folder", source, out, splits="val")
    train = contents(out / "train")
    assert len(converted("folder", tree(source, ["val/cat/new.jpg"]), out, splits="val", overwrite=True)["val"]) == 3
    assert contents(out / "train") == train
