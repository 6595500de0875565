"""A manifest names the newer encodings that its dataset holds, however the dataset came to be."""

import json
from functools import partial

import PIL.features
import pytest
from builders import as_file, photo
from specimens import contents, forge_manifest, hurt

import shardrec
from shardrec.format.table import Encoding, Stored
from shardrec.writer import CopyingWriter
from shardrec.writer.commit import Commit

FEATURE = ["avif-jpeg2000"]


def write(folder, encodings, field="value", **options):
    with CopyingWriter(folder, {field: bytes}, **options) as writer:
        for key, encoding in encodings.items():
            writer.write_stored(key, {field: Stored.of(b"data", encoding)})
    return folder


def features(folder):
    return json.loads((folder / "manifest.json").read_bytes())["features"]


@pytest.fixture
def mixed(tmp_path):
    return write(tmp_path / "mixed", {"old": Encoding.BYTES, "new": Encoding.NEWER_FILE, "last": Encoding.BYTES})


def test_append_and_add_bring_features_and_keep_them(tmp_path):
    assert features(write(tmp_path, {"a": Encoding.BYTES})) == []
    assert features(write(tmp_path, {"b": Encoding.NEWER_FILE}, mode="append")) == FEATURE
    assert features(write(tmp_path, {"c": Encoding.BYTES}, mode="append")) == FEATURE
    assert features(write(tmp_path, dict.fromkeys("abc", Encoding.BYTES), "more", mode="add")) == FEATURE
    assert features(write(tmp_path, {"a": Encoding.BYTES}, mode="overwrite")) == []


def test_saved_view_lists_what_its_own_samples_need(mixed, tmp_path):
    shardrec.open(mixed)[:1].save(tmp_path / "old")
    shardrec.open(mixed)[1:].save(tmp_path / "new")
    assert (features(tmp_path / "old"), features(tmp_path / "new")) == ([], FEATURE)


@pytest.mark.parametrize("manifest_lost", [False, True])
@pytest.mark.parametrize(("damaged", "needed"), [("old", FEATURE), ("new", [])])
def test_repair_lists_what_the_survivors_need(mixed, damaged, needed, manifest_lost):
    hurt(mixed, damaged, "value")
    if manifest_lost:
        (mixed / "manifest.json").unlink()
    assert shardrec.repair(mixed).samples == 2
    assert features(mixed) == needed


def test_unknown_feature_is_refused_by_name(mixed):
    forge_manifest(mixed, lambda content: content["features"].append("holograms"))
    with pytest.raises(shardrec.ShardrecError, match=r"needs feature 'holograms'\.\nUpgrade"):
        shardrec.open(mixed)


def test_repair_without_a_manifest_does_not_take_a_later_encoding_for_damage(tmp_path):
    (write(tmp_path, {"a": Encoding.BYTES, "b": 200}) / "manifest.json").unlink()
    before = contents(tmp_path)
    with pytest.raises(shardrec.ShardrecError, match=r"needs encoding 200\.\nUpgrade"):
        shardrec.repair(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.skipif(not PIL.features.check("jpg_2000"), reason="needs Pillow with JPEG 2000")
def test_resumed_conversion_lists_what_its_finished_shards_need(tmp_path, monkeypatch):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "a.jp2").write_bytes(as_file(photo(40, 40), "JPEG2000"))
    convert = partial(shardrec.convert, "folder", tmp_path / "source", tmp_path / "out", codec="keep")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Commit, "prepare", lambda *_: 1 / 0)
        convert()
    ((name, report),) = convert().splits.items()
    assert (report.status, features(tmp_path / "out" / name)) == ("resumed", FEATURE)
