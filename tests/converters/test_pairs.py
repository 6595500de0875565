"""The pairs converter."""

import numpy as np
import pytest
from builders import as_file, by_pillow, regions
from trees import JUNK, PACKINGS, converted, converter, dangling_link, jpeg, run, tree

import shardrec
from shardrec import InputError, UsageError
from shardrec.conversion import LayoutError

SIZE = 16, 24
STEMS = "1", "10", "1_0", "2"

convert = converter("pairs")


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
    with pytest.raises(InputError, match=r"train.1\.jpg.*has no mask"):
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


def drive():
    """The layout of DRIVE: the labels are in 1st_manual, and `mask` holds the field of view."""
    files, seeds = paired(
        "{split}/images/{stem}_{split}.tif", "{split}/1st_manual/{stem}_manual1.gif", ("training", "test")
    )
    for split, stem in seeds:
        files[f"{split}/mask/{stem}_{split}_mask.gif"] = as_file(mask(99))
    return files | {f"test/2nd_manual/{stem}_manual2.gif": as_file(mask(98)) for stem in STEMS}, seeds


@pytest.mark.parametrize("on_error", ["fail", "skip"])
def test_rival_folders_are_named_and_never_skipped(tmp_path, on_error):
    result = run("pairs", tree(tmp_path / "DRIVE", drive()[0]), tmp_path / "out", "--on-error", on_error)
    assert result.exit_code == 1
    assert "1st_manual, 2nd_manual, mask" in result.stderr
    assert "--on-error" not in result.stderr


@pytest.mark.parametrize(
    ("sources", "options"), [(["."], {"mask_folder": "1st_manual"}), (["*/images", "*/1st_manual"], {})]
)
def test_one_of_the_rival_folders_may_be_chosen(tmp_path, sources, options):
    files, seeds = drive()
    root = tree(tmp_path / "DRIVE", files)
    assert_paired(converted("pairs", [root / name for name in sources], tmp_path / "out", **options), seeds)


@pytest.mark.parametrize("rival", ["vessels/{}.png", "labels/{}.png", "labels/{}_expert.png"])
def test_any_other_folder_that_is_named_after_the_images_is_a_rival(convert, rival):
    files, seeds = paired("images/{stem}.jpg", "mask/{stem}.png")
    files |= {rival.format(stem): as_file(mask(99)) for stem in STEMS}
    with pytest.raises(LayoutError, match=rf"(?s){rival.partition('/')[0]}.*--mask-folder"):
        convert(files, on_error="skip")
    assert_paired(convert(files, mask_folder="mask"), seeds)


@pytest.mark.parametrize("stray", ["case_9/images/scan.jpg", "case_1/previews/overview.jpg"])
def test_a_folder_that_merely_lacks_masks_is_no_rival(convert, stray):
    files, seeds = paired("case_{stem}/images/scan.jpg", "case_{stem}/masks/scan.png")
    assert_paired(convert(files | {stray: jpeg(99)}, on_error="skip"), seeds)


def test_colour_previews_of_masks_are_not_taken_for_the_images(convert):
    files, seeds = paired("image_2/{stem}.png", "semantic/{stem}.png")
    files |= {f"semantic_rgb/{stem}.png": jpeg(99) for stem in STEMS}
    with pytest.raises(LayoutError, match="semantic_rgb"):
        convert(files)
    assert_paired(convert(files, mask_folder="semantic"), seeds)


def test_the_folder_that_is_taken_for_masks_is_named(convert):
    assert "Masks are taken from second." in convert(paired("first/{stem}.jpg", "second/{stem}.png")[0]).messages


def test_tables_with_a_heading_may_list_the_splits(convert):
    files, _ = paired("images/{stem}.jpg", "masks/{stem}.png")
    files |= {"train.csv": "image_id,site\n1,north\n10,south", "test.csv": "filename\n2.jpg"}
    assert_paired(convert(files), {("train", "1"): 0, ("train", "10"): 1, ("test", "2"): 3})


def test_further_masks_of_an_image_are_not_dropped_unasked(convert):
    files, seeds = paired("scan ({stem}).png", "scan ({stem})_mask.png")
    files["scan (2)_mask_1.png"] = as_file(mask(99))
    with pytest.raises(LayoutError, match="further masks"):
        convert(files)
    assert_paired(convert(files, mask_suffix="_mask"), seeds)


def test_folders_that_become_one_split_are_named(convert):
    files, _ = paired("{split}/images/{stem}.jpg", "{split}/masks/{stem}.png", ("DUTS-TR", "DUTS-TE"))
    assert "their split: DUTS-TE, DUTS-TR" in convert(files).messages


def test_lists_may_have_more_columns_as_those_of_oxford_pets_do(convert):
    files, _ = paired("images/pug_{stem}.jpg", "annotations/trimaps/pug_{stem}.png")
    files["annotations/trainval.txt"] = "#Image CLASS-ID SPECIES BREED ID\npug_10 26 2 16\npug_1 26 2 16\n"
    files["annotations/test.txt"] = "pug_2 26 2 16\n"
    assert_paired(convert(files), {("trainval", "1"): 0, ("trainval", "10"): 1, ("test", "2"): 3})


def test_a_folder_in_a_list_of_names_chooses_among_namesakes(convert):
    files, _ = paired("images/{stem}/a.jpg", "masks/{stem}/a.png")
    assert_paired(convert(files | {"train.txt": "1/a\n", "val.txt": "10\\a\n"}), {("train", "1"): 0, ("val", "10"): 1})
    with pytest.raises(LayoutError, match="several images are named 'a'"):
        convert(files | {"train.txt": "a\n"}, on_error="skip")


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"train.txt": "masks/1.png images/1.jpg"}, "masks seem to come first"),
        ({"train.txt": "images/1.jpg masks/2.png masks/1.png"}, "3 paths"),
        ({f"train_fold{n}.txt": "images/1.jpg masks/1.png" for n in (0, 1)}, "for train too"),
    ],
)
def test_lists_of_pairs_that_could_be_misread_are_refused(convert, lists, message):
    with pytest.raises(LayoutError, match=message):
        convert(paired("images/{stem}.jpg", "masks/{stem}.png")[0] | lists, on_error="skip")


@pytest.mark.parametrize("link", ["images/2.jpg", "masks/2.png"])
def test_a_dangling_link_is_a_broken_sample(tmp_path, link):
    root = tree(tmp_path / "source", paired("images/{stem}.jpg", "masks/{stem}.png")[0])
    (root / link).unlink()
    dangling_link(root / link)
    (note,) = shardrec.convert("pairs", root, tmp_path / "out", on_error="skip").skipped
    assert (note["file"], note["key"]) == (str(root / link), "2")
