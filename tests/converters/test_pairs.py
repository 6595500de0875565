"""The pairs converter."""

import numpy as np
import pytest
from builders import as_file, by_pillow, photo, regions
from PIL import Image as PIL
from trees import JUNK, PACKINGS, converted, jpeg, run, tree

import shardrec
from shardrec import InputError, UsageError

SIZE = 16, 24
STEMS = "1", "10", "1_0", "2"


def mask(seed=0):
    return regions(*SIZE, seed=seed)


def paired(image, label, splits=("train",)):
    """Files from two patterns, each pair with a seed of its own, and the seeds by split and stem."""
    seeds = {(split, stem): 10 * i + j for i, split in enumerate(splits) for j, stem in enumerate(STEMS)}
    files = {}
    for (split, stem), seed in seeds.items():
        files[image.format(split=split, stem=stem)] = jpeg(seed)
        files[label.format(split=split, stem=stem)] = as_file(mask(seed))
    return files, seeds


def assert_paired(splits, seeds):
    found = [(name, sample) for name, dataset in splits.items() for sample in dataset]
    by_image = {by_pillow(jpeg(seed)).tobytes(): (split, seed) for (split, _), seed in seeds.items()}
    assert len(found) == len(seeds)
    for name, sample in found:
        split, seed = by_image[sample["image"].tobytes()]
        assert name == split
        np.testing.assert_array_equal(sample["mask"], mask(seed))


def one_mask(tmp_path, pixels, packing=None, **options):
    files = {"images/a.jpg": jpeg(size=np.shape(pixels)[:2]), "masks/a.png": as_file(pixels)}
    return converted("pairs", tree(tmp_path / "source", files, packing), tmp_path / "out", **options)["train"]


@pytest.mark.parametrize("packing", [None, "zip"])
@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("images/{stem}.jpg", "masks/{stem}.png"),
        ("x/y/images/{split}/{stem}.jpg", "x/y/annotations/{split}/{stem}_seg.png"),
        ("{split}/img/{stem}.JPG", "{split}/gt/{stem}-lab.png"),
        ("{split}/{stem}.jpg", "{split}annot/{stem}.png"),
        ("{split}_images/{stem}.jpg", "{split}_masks/{stem}_L.png"),
        ("left/{split}/town/{stem}_leftImg8bit.png", "gtFine/{split}/town/{stem}_gtFine_labelIds.png"),
        ("{split}/images/{stem}_{split}.jpg", "{split}/mask/{stem}_manual1.png"),
        ("case_{stem}/images/scan.jpg", "case_{stem}/masks/scan.png"),
        ("images/img_{stem}.jpg", "labels/label_{stem}.png"),
        ("first/{stem}.jpg", "second/{stem}.png"),
        ("{split}/{stem}.jpg", "{split}/{stem}_gt.png"),
        ("{stem}.png", "{stem}_drawn.png"),
        ("{stem}_sat.jpg", "{stem}_mask.png"),
        ("{stem}.jpg", "{stem}.png"),
        ("images/{stem}.jpg", "masks/{stem}.jpg.png"),
    ],
)
def test_one_parent_holds_both(tmp_path, image, label, packing):
    files, seeds = paired(image, label, ("train", "val") if "{split}" in image else ("train",))
    source = tree(tmp_path / "source", files | dict.fromkeys(JUNK, b"junk"), packing)
    assert_paired(converted("pairs", source, tmp_path / "out"), seeds)


@PACKINGS
@pytest.mark.parametrize("folder", ["", "{split}/"])
def test_images_and_masks_are_two_sources(tmp_path, folder, packing):
    files, seeds = paired(f"{folder}{{stem}}.jpg", f"{folder}{{stem}}_x.png", ["train", "val"][: 1 + bool(folder)])
    sources = [
        tree(tmp_path / name, {path: data for path, data in files.items() if path.endswith(suffix)}, packing)
        for name, suffix in (("one", "jpg"), ("two", "png"))
    ]
    splits = converted("pairs", sources, tmp_path / "out")
    assert_paired(splits, seeds)
    assert sorted(splits["train"].keys()) == sorted(STEMS)


@pytest.mark.parametrize(
    ("image", "label", "sources"),
    [
        ("{split}/images/{stem}.jpg", "{split}/masks/{stem}.png", ["train", "val"]),
        ("{split}/images/{stem}.jpg", "{split}/masks/{stem}.png", ["*/images", "*/masks"]),
        ("x/{split}/{stem}.jpg", "x/{split}/{stem}_seg.png", ["x", "x"]),
        ("x/{split}/{stem}.jpg", "x/drawn/{split}/{stem}.png", ["x", "x/drawn"]),
    ],
)
def test_sources_may_be_splits_or_overlap(tmp_path, image, label, sources):
    files, seeds = paired(image, label, ("train", "val"))
    root = tree(tmp_path / "source", files)
    assert_paired(converted("pairs", [root / name for name in sources], tmp_path / "out"), seeds)


def test_a_mask_of_another_split_is_no_match(tmp_path):
    files = {"images/train/1.jpg": jpeg(), "images/val/2.jpg": jpeg()}
    files |= {"masks/val/1.png": as_file(mask()), "masks/val/2.png": as_file(mask())}
    with pytest.raises(InputError, match=r"train/1\.jpg.*has no mask"):
        shardrec.convert("pairs", tree(tmp_path / "source", files), tmp_path / "out")


@PACKINGS
def test_masks_pair_by_suffix_and_orphans_are_reported(tmp_path, packing):
    files, seeds = paired("{stem}.jpg", "{stem}_seg.png")
    files |= {f"{stem}_parts.png": as_file(mask(99)) for stem in STEMS}
    files |= {"0.jpg": jpeg(), "3_seg.png": as_file(mask())}
    source = tree(tmp_path / "source", files, packing)
    with pytest.raises(InputError, match=r"(?s)0\.jpg.*has no mask.*3_seg\.png.*has no image"):
        shardrec.convert("pairs", source, tmp_path / "out")
    result = run("pairs", source, tmp_path / "out", "--on-error", "skip")
    assert result.exit_code == 3
    assert "_parts.png" in result.stdout
    assert_paired({"train": shardrec.open(tmp_path / "out/train")}, seeds)


@pytest.mark.parametrize("suffix", ["_ids", "_ids.png"])
@pytest.mark.parametrize("folder", ["", "masks/"])
def test_rival_suffixes_ask_for_the_option(tmp_path, folder, suffix):
    files, seeds = paired("{stem}.jpg", folder + "{stem}_ids.png")
    source = tree(tmp_path / "source", files | {f"{folder}{stem}_colour.png": as_file(mask(99)) for stem in STEMS})
    with pytest.raises(InputError, match=r"(?s)'_colour', '_ids'.*--mask-suffix"):
        shardrec.convert("pairs", source, tmp_path / "out")
    assert_paired(converted("pairs", source, tmp_path / "out", mask_suffix=suffix), seeds)


def test_two_folders_of_masks_are_never_mixed(tmp_path):
    files = {"JPEGImages/a.jpg": jpeg()} | {f"Segmentation{n}/a.png": as_file(mask()) for n in ("Class", "Object")}
    with pytest.raises(InputError, match=r"SegmentationClass.*SegmentationObject"):
        shardrec.convert("pairs", tree(tmp_path / "source", files), tmp_path / "out")


def test_only_a_test_split_may_lack_masks(tmp_path):
    files, _ = paired("images/{split}/{stem}.jpg", "masks/{split}/{stem}.png")
    splits = converted("pairs", tree(tmp_path / "a", files | {"images/test/1.jpg": jpeg()}), tmp_path / "out")
    assert list(splits["test"].schema) == ["image"]
    with pytest.raises(InputError, match="has no mask"):
        shardrec.convert("pairs", tree(tmp_path / "b", files | {"images/val/1.jpg": jpeg()}), tmp_path / "other")


def test_swapped_and_unrelated_folders_are_explained(tmp_path):
    root = tree(tmp_path / "x", {"images/a.jpg": jpeg(), "masks/a.png": as_file(mask()), "other/b.png": jpeg()})
    with pytest.raises(UsageError, match="images first"):
        shardrec.convert("pairs", [root / "masks", root / "images"], tmp_path / "out")
    with pytest.raises(InputError, match=r"compare b\.png with a\.jpg"):
        shardrec.convert("pairs", [root / "images", root / "other"], tmp_path / "out")


@PACKINGS
@pytest.mark.parametrize(
    "text",
    [
        "a/x 1.jpg b/é.png\na/y.jpg b/z.png\n",
        "\ufeffa\\x 1.jpg   b\\é.png \r\n\r\n# a/no.jpg\r\na\\y.jpg\tb\\z.png",
        'image,mask\n"/home/else/a/x 1.jpg","/home/else/b/é.png"\n./a/y.jpg,./b/z.png\n',
    ],
)
def test_list_files_as_people_save_them(tmp_path, text, packing):
    files = {"a/x 1.jpg": jpeg(0), "b/é.png": as_file(mask(0)), "a/y.jpg": jpeg(1), "b/z.png": as_file(mask(1))}
    files |= {"a/w.jpg": jpeg(2), "b/v.png": as_file(mask(2)), "lists/val.txt": "a/w.jpg b/v.png"}
    files |= {"lists/train.txt": text, "lists/trainval.txt": text, "lists/test.txt": "a/w.jpg"}
    splits = converted("pairs", tree(tmp_path / "source", files, packing), tmp_path / "out")
    assert list(splits.pop("test").schema) == ["image"]
    assert_paired(splits, {("train", "x"): 0, ("train", "y"): 1, ("val", "w"): 2})


@pytest.mark.parametrize("sources", [["."], ["images", "masks", "sets/train.txt", "sets/val.txt"]])
def test_lists_of_names_give_the_splits(tmp_path, sources):
    files, _ = paired("images/{stem}.jpg", "masks/{stem}.png")
    files |= {"sets/train.txt": "1\n10\n", "sets/val.txt": "2.jpg\n", "sets/trainval.txt": "1\n10\n2\n"}
    root = tree(tmp_path / "source", files | {"images/unlisted.jpg": jpeg()})
    splits = converted("pairs", [root / name for name in sources], tmp_path / "out")
    assert_paired(splits, {("train", "1"): 0, ("train", "10"): 1, ("val", "2"): 3})


def test_an_image_named_like_another_is_no_mask(tmp_path):
    files = {f"{stem}.png": jpeg(seed) for seed, stem in enumerate(["a", "a_left"])}
    files |= {f"{stem}_x.png": as_file(mask(seed)) for seed, stem in enumerate(["a", "a_left"])}
    splits = converted("pairs", tree(tmp_path / "source", files), tmp_path / "out")
    assert_paired(splits, {("train", "a"): 0, ("train", "a_left"): 1})


def test_faults_in_a_list_have_their_lines_and_nothing_outside_is_read(tmp_path):
    tree(tmp_path, {"secret.png": as_file(mask())})
    lines = "a.jpg a.png\nb.jpg ../secret.png\nnonsense\nc.jpg\n"
    root = tree(tmp_path / "x", {"pairs.txt": lines, "a.png": as_file(mask())} | {f"{n}.jpg": jpeg() for n in "abc"})
    report = shardrec.convert("pairs", root / "pairs.txt", tmp_path / "out", on_error="skip")
    assert [(note["file"], note["line"]) for note in report.skipped] == [
        (str(root / "pairs.txt"), n) for n in (2, 3, 4)
    ]
    assert list(shardrec.open(tmp_path / "out/train").keys()) == ["a"]


@PACKINGS
def test_palette_mask_reads_as_ids(tmp_path, packing):
    palette = PIL.fromarray(np.array([[0, 1, 255]], np.uint8))
    palette.putpalette(photo(1, 256).tobytes())
    assert one_mask(tmp_path, palette, packing)[0]["mask"].tolist() == [[0, 1, 255]]


@PACKINGS
def test_the_type_comes_from_the_files(tmp_path, packing):
    stored = one_mask(tmp_path, np.array([[26000, 26001]], np.uint16), packing)[0]["mask"]
    assert (stored.dtype, stored.tolist()) == (np.uint16, [[26000, 26001]])


def test_no_ignore_value_is_assumed_and_the_values_are_printed(tmp_path):
    files = {"images/a.jpg": jpeg(size=(1, 2)), "masks/a.png": as_file(np.array([[0, 255]], np.uint8))}
    assert run("pairs", tree(tmp_path / "source", files), tmp_path / "out").stdout.count("0, 255") == 1
    dataset = shardrec.open(tmp_path / "out/train")
    assert (dataset.schema["mask"].ignore, dataset[0]["mask"].tolist()) == (None, [[0, 255]])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 255]),
        ({"remap": ("255=1",)}, [0, 1]),
        ({"remap": "0=255, 255=0"}, [255, 0]),
        ({"remap": {255: -1}, "ignore": -1}, [0, -1]),
        ({"colors": "0,0,0 #ffffff"}, [0, 1]),
        ({"names": "road", "ignore": 255}, [0, 255]),
    ],
)
def test_options_say_what_values_mean(tmp_path, options, expected, channels):
    pixels = np.array([[0, 255]], np.uint8)
    dataset = one_mask(tmp_path, np.dstack([pixels] * 3) if channels == 3 else pixels, **options)
    assert dataset[0]["mask"].tolist() == [expected]
    assert dataset.schema["mask"].ignore == options.get("ignore")


COLOURED = np.array([[[128, 0, 0], [0, 0, 0], [0, 128, 64]]], np.uint8)


@pytest.mark.parametrize(
    "text",
    [
        "0 0 0\tvoid\n128 0 0\tred car\n0 128 64\ttree",
        "\ufeffname;r;g;b\r\nvoid;0;0;0\r\n\r\nred car;128;0;0\r\ntree;0;128;64",
    ],
)
def test_colours_and_names_come_from_a_file(tmp_path, text):
    dataset = one_mask(tmp_path, COLOURED, colors=tree(tmp_path, {"colors.txt": text}) / "colors.txt")
    assert dataset[0]["mask"].tolist() == [[1, 0, 2]]
    assert dataset.schema["mask"].names == ("void", "red car", "tree")


def test_names_come_from_a_file(tmp_path):
    names = tree(tmp_path, {"names.txt": "\ufeffsky, clear\r\ncafé \r\n\r\n"}) / "names.txt"
    assert one_mask(tmp_path, np.eye(2, dtype=np.uint8), names=names).schema["mask"].names == ("sky, clear", "café")


@pytest.mark.parametrize(
    ("pixels", "options", "message"),
    [
        (COLOURED, {}, r"(?s)\(0, 128, 64\).*--colors"),
        (COLOURED, {"colors": "0,0,0 128,0,0"}, r"a\.png.*\(0, 128, 64\)"),
        (np.array([[0, 2]], np.uint8), {"names": "a,b"}, r"a\.png.*outside the class table"),
        (np.array([[0, 2]], np.uint8), {"names": "a,b", "remap": "0=1"}, r"a\.png.*outside the class table"),
        (mask(), {"remap": "255"}, "OLD=NEW"),
        (mask(), {"remap": "1=2,1=3"}, "two new values"),
        (mask(), {"colors": "red"}, "R,G,B"),
    ],
)
def test_values_without_a_meaning_are_refused(tmp_path, pixels, options, message):
    with pytest.raises(shardrec.ShardrecError, match=message):
        one_mask(tmp_path, pixels, **options)


@PACKINGS
@pytest.mark.parametrize("remap", [(), "1=2"])
def test_lossy_and_misfitting_masks_are_named(tmp_path, packing, remap):
    files = {"images/a.jpg": jpeg(), "masks/a.jpg": jpeg(), "images/b.jpg": jpeg(), "masks/b.png": as_file(mask()[1:])}
    with pytest.raises(InputError, match=r"masks/b\.png.*15x24.*images/b\.jpg is 16x24") as caught:
        shardrec.convert("pairs", tree(tmp_path / "source", files, packing), tmp_path / "out", remap=remap)
    assert caught.match(r"masks/a\.jpg.*lossy")


@pytest.mark.parametrize("shape", [(24, 16), (16, 24)])
def test_the_mask_settles_exif_rotation(tmp_path, shape):
    files = {"images/a.jpg": jpeg(orientation=6), "masks/a.png": as_file(regions(*shape))}
    assert (
        converted("pairs", tree(tmp_path / "source", files), tmp_path / "out")["train"][0]["image"].shape[:2] == shape
    )


def test_rotation_that_sizes_cannot_settle_asks_for_the_option(tmp_path):
    files = {"images/a.jpg": jpeg(orientation=3), "masks/a.png": as_file(mask())}
    with pytest.raises(InputError, match="--exif"):
        shardrec.convert("pairs", tree(tmp_path / "source", files), tmp_path / "out")
