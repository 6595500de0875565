"""The Cityscapes converter, and through it the driver and the convert command."""

import json
import shutil

import numpy as np
import pytest
from builders import as_file, by_pillow, photo, regions
from trees import converted, png, run, tree

import shardrec
from shardrec.conversion import LayoutError

# From the Cityscapes label table.
TRAIN_IDS = np.full(34, 255)
TRAIN_IDS[[7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]] = range(19)
FRAMES = {"train": [(70, 150), (81, 90), (64, 128)], "val": [(50, 60)], "test": [(40, 40)]}


@pytest.fixture
def source(tmp_path):
    files = {}
    for split, sizes in FRAMES.items():
        for i, size in enumerate(sizes):
            stem, ids = f"{split}/{split}town/{split}town_{i:06d}_000019", regions(*size, 34, i)
            files[f"leftImg8bit/{stem}_leftImg8bit.png"] = as_file(photo(*size, seed=i))
            files[f"gtFine/{stem}_gtFine_labelIds.png"] = as_file(ids)
            files[f"gtFine/{stem}_gtFine_instanceIds.png"] = as_file(np.where(ids > 23, ids * np.uint16(1000) + 1, ids))
            files[f"gtFine/{stem}_gtFine_labelTrainIds.png"] = as_file(ids * 0)
    return tree(tmp_path / "cityscapes", files)


def one(source, pattern):
    (path,) = source.rglob(pattern)
    return path


def zipped(source):
    return [
        shutil.make_archive(source.parent / f"{n}_trainvaltest", "zip", source, n) for n in ("leftImg8bit", "gtFine")
    ]


def assert_nothing_opens(out):
    assert not list(out.rglob("manifest.json"))


@pytest.mark.parametrize("form", ["folder", "two folders", "zips", "tar.gz"])
def test_frames_and_masks_equal_their_files(source, tmp_path, form):
    sources = {
        "folder": lambda: [source],
        "two folders": lambda: [source / "gtFine", source / "leftImg8bit"],
        "zips": lambda: zipped(source),
        "tar.gz": lambda: [shutil.make_archive(tmp_path / "all", "gztar", tmp_path, "cityscapes")],
    }[form]()
    result = run("cityscapes", *sources, tmp_path / "out", "--shard-bytes", 20_000)
    assert (result.exit_code, "train: 3 samples" in result.stdout) == (0, True)
    train = shardrec.open(tmp_path / "out/train")
    assert train.keys() == [f"traintown_{i:06d}_000019" for i in range(3)]
    for sample in train:
        files = {"image": "leftImg8bit", "label_ids": "gtFine_labelIds", "instances": "gtFine_instanceIds"}
        for name, tail in files.items():
            assert np.array_equal(sample[name], by_pillow(one(source, f"{sample['key']}_{tail}.png").read_bytes()))
        assert np.array_equal(sample["mask"], TRAIN_IDS[sample["label_ids"]])
    assert (train.schema["mask"].names[13], train.schema["mask"].ignore) == ("car", 255)
    assert list(shardrec.open(tmp_path / "out/test").schema) == ["image"]


def test_coarse_labels_serve_splits_without_fine_ones_or_when_asked(source, tmp_path):
    files = {
        "leftImg8bit/train_extra/ulm/ulm_000000_000001_leftImg8bit.png": as_file(photo(9, 9)),
        "gtCoarse/train_extra/ulm/ulm_000000_000001_gtCoarse_labelIds.png": png(np.full((9, 9), 8)),
        "gtCoarse/val/valtown/valtown_000000_000019_gtCoarse_labelIds.png": png(np.full((50, 60), 26)),
    }
    tree(source, files)
    shardrec.convert("cityscapes", source, tmp_path / "fine")
    assert (shardrec.open(tmp_path / "fine/train_extra")[0]["mask"] == 1).all()
    assert not (shardrec.open(tmp_path / "fine/val")[0]["mask"] == 13).all()
    assert list(
        shardrec.convert("cityscapes", source, tmp_path / "coarse", labels="coarse", splits=["val"]).splits
    ) == ["val"]
    assert (shardrec.open(tmp_path / "coarse/val")[0]["mask"] == 13).all()


def test_one_split_converts_where_another_has_no_labels(source, tmp_path):
    shutil.rmtree(source / "gtFine/train")
    result = run("cityscapes", source, tmp_path / "all")
    assert (result.exit_code, result.stderr.count("\n") < 4, "gtFine" in result.stderr) == (1, True, True)
    assert run("cityscapes", source, tmp_path / "out", "--split", "val").exit_code == 0


def test_the_demo_video_is_a_split_of_images_only(source, tmp_path):
    tree(source, ["leftImg8bit/demoVideo/stuttgart_00/stuttgart_00_000000_000001_leftImg8bit.png"])
    splits = converted("cityscapes", source, tmp_path / "out")
    assert {name: len(split) for name, split in splits.items()} == {"train": 3, "val": 1, "test": 1, "demoVideo": 1}
    assert list(splits["demoVideo"].schema) == ["image"]


def test_a_renamed_split_does_not_join_train(source, tmp_path):
    for kind in "leftImg8bit", "gtFine":
        (source / kind / "val").rename(source / kind / "Validation")
    splits = converted("cityscapes", source, tmp_path / "out")
    assert {name: len(split) for name, split in splits.items()} == {"train": 3, "validation": 1, "test": 1}


def test_frames_of_sequences_need_no_labels(source, tmp_path):
    tree(source, ["leftImg8bit_sequence/val/valtown/valtown_000000_000018_leftImg8bit.png"])
    splits = converted("cityscapes", source, tmp_path / "out")
    assert (len(splits["val"]), list(splits.counts("val").values())) == (1, [1])


def test_train_ids_are_not_mapped_a_second_time(source, tmp_path):
    one(source, "valtown*labelIds.png").write_bytes(png(np.resize([0, 8, 13, 255], (50, 60))))
    with pytest.raises(LayoutError, match="seems to hold train ids"):
        shardrec.convert("cityscapes", source, tmp_path / "out", on_error="skip")


def test_a_misspelled_choice_of_labels_is_refused_in_python(source, tmp_path):
    with pytest.raises(shardrec.UsageError, match="fine, coarse"):
        shardrec.convert("cityscapes", source, tmp_path / "out", labels="Coarse")


def cut(path):
    path.write_bytes(path.read_bytes()[:-500])


@pytest.mark.parametrize(
    ("pattern", "harm", "cause"),
    [
        (
            "valtown*labelIds.png",
            lambda path: path.rename(path.with_name("valtown_9_9_gtFine_labelIds.png")),
            "is missing",
        ),
        ("traintown_000001*labelIds.png", lambda path: path.unlink(), "is missing"),
        ("traintown_000001*leftImg8bit.png", lambda path: path.unlink(), "is missing"),
        ("valtown*leftImg8bit.png", cut, "cut short"),
        ("valtown*instanceIds.png", lambda path: path.write_bytes(as_file(regions(5, 6))), "the mask is 5x6"),
        (
            "valtown*labelIds.png",
            lambda path: path.write_bytes(as_file(regions(50, 60, 99))),
            "not a file of Cityscapes",
        ),
    ],
)
def test_a_broken_file_is_named_and_nothing_is_published(source, tmp_path, pattern, harm, cause):
    harm(path := one(source, pattern))
    result = run("cityscapes", source, tmp_path / "out")
    assert (result.exit_code, result.stdout) == (1, "")
    assert path.name in result.stderr and cause in result.stderr
    assert_nothing_opens(tmp_path / "out")


def test_every_broken_file_is_named_and_can_be_skipped(source, tmp_path):
    broken = [one(source, f"traintown_00000{i}*leftImg8bit.png") for i in (0, 2)]
    for path in broken:
        cut(path)
    failed, skipping = (
        run("cityscapes", source, tmp_path / "out"),
        run("cityscapes", source, tmp_path / "out", "--on-error", "skip"),
    )
    assert (failed.exit_code, skipping.exit_code) == (1, 3)
    assert all(path.name in failed.stderr and path.name in skipping.stderr for path in broken)
    train = shardrec.open(tmp_path / "out/train")
    assert train.keys() == ["traintown_000001_000019"]
    assert [note["file"] for note in train.notes.skipped] == list(map(str, broken))


def test_a_cut_zip_is_named(source, tmp_path):
    images, labels = zipped(source)
    cut(source.parent / "gtFine_trainvaltest.zip")
    result = run("cityscapes", images, labels, tmp_path / "out")
    assert (result.exit_code, "gtFine_trainvaltest.zip is cut short" in result.stderr) == (1, True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("folder", "cause"), [("gtFine", "no *_leftImg8bit.png"), ("leftImg8bit", "gtFine"), ("absent", "absent")]
)
def test_a_wrong_folder_is_named(source, tmp_path, folder, cause):
    result = run("cityscapes", source / folder, tmp_path / "out")
    assert (result.exit_code, cause in result.stderr, folder in result.stderr) == (1, True, True)
    assert not (tmp_path / "out").exists()


def test_a_dry_run_reports_and_writes_nothing(source, tmp_path):
    report = json.loads(run("cityscapes", source, tmp_path / "out", "--dry-run", "--json").stdout)
    assert {name: split["samples"] for name, split in report["splits"].items()} == {"train": 3, "val": 1, "test": 1}
    assert not (tmp_path / "out").exists()


def test_max_side_shrinks_images_and_masks_together(source, tmp_path):
    shardrec.convert("cityscapes", source, tmp_path / "out", max_side=75)
    train = shardrec.open(tmp_path / "out/train")
    assert train.shapes("mask").tolist() == train.shapes("image")[:, :2].tolist() == [[35, 75], [68, 75], [38, 75]]
    assert np.array_equal(train[0]["label_ids"], regions(70, 150, 34, 0)[1::2, 1::2])
    assert shardrec.open(tmp_path / "out/val").shapes("mask").tolist() == [[50, 60]]


def test_keep_stores_the_original_files(source, tmp_path):
    shardrec.convert("cityscapes", source, tmp_path / "out", codec="keep")
    assert shardrec.open(tmp_path / "out/val").encoded(0, "image") == one(source, "valtown*8bit.png").read_bytes()


def test_an_output_inside_the_source_does_not_change_the_source(source):
    assert run("cityscapes", source, source / "shards").exit_code == 0
    assert "already done" in run("cityscapes", source, source / "shards").stdout


@pytest.mark.parametrize("arguments", [["--split", "nowhere"], ["--codec", "zip"], ["--max-side", "0"]])
def test_bad_usage_exits_with_2(source, tmp_path, arguments):
    assert run("cityscapes", source, tmp_path / "out", *arguments).exit_code == 2
