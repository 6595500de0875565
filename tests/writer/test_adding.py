"""Added fields agree with what each sample has, and default keys keep their meaning."""

import numpy as np
import pytest
from builders import as_file, photo, written
from specimens import hurt, index_of, places

import shardrec
from shardrec import Boxes, Image, InstanceMasks, Keypoints, Labels, Mask
from shardrec.writer.encoder import Encoder

MASK = np.zeros((20, 30), np.uint8)


@pytest.fixture
def masks(tmp_path):
    written(tmp_path / "masks", {"mask": Mask(), "boxes": Boxes()}, [{"mask": MASK, "boxes": [[1, 2, 3, 4]]}])
    return tmp_path / "masks"


def test_first_image_must_have_the_size_of_the_masks(masks):
    with shardrec.Writer(masks, {"image": Image(), "thumbnail": Image()}, mode="add") as writer:
        with pytest.raises(shardrec.InputError, match="field 'image': the image is 40x40, and the sample's masks are"):
            writer.write({"image": photo(40, 40), "thumbnail": photo(4, 4)})
        writer.write({"image": photo(20, 30), "thumbnail": photo(4, 4)})
    crop = shardrec.open(masks).select("image", "mask").read(0, (5, 5, 10, 10))
    np.testing.assert_array_equal(crop["image"], photo(20, 30)[5:15, 5:15])


@pytest.mark.parametrize("stored", [(20, 30), (30, 20)])
def test_masks_settle_the_rotation_of_an_added_image(masks, stored):
    pixels = photo(*stored)
    dataset = written(masks, {"image": Image()}, [{"image": as_file(pixels, orientation=6)}], mode="add")
    np.testing.assert_array_equal(dataset[0]["image"], pixels if stored == (20, 30) else np.rot90(pixels, -1))


def test_second_image_does_not_give_the_size_where_the_first_is_absent(tmp_path):
    written(tmp_path, {"image": Image(optional=True)}, [{}])
    with pytest.raises(shardrec.InputError, match="need the sample's image"):
        sample = {"other": photo(9, 9), "masks": [[[1, 1, 5, 1, 5, 5]]]}
        written(tmp_path, {"other": Image(), "masks": InstanceMasks(of=None)}, [sample], mode="add")


@pytest.mark.parametrize(
    ("name", "size", "objects", "words"),
    [
        ("image", (40, 40), 1, "the image is 40x40"),
        ("guess", (40, 40), 1, "the mask is 40x40"),
        ("labels", (20, 30), 2, "it has 2 rows"),
        ("points", (20, 30), 2, "it has 2 rows"),
        ("points", (40, 40), 1, None),
        ("image", (20, 30), 2, None),
    ],
)
def test_fields_copied_from_another_dataset_are_checked_too(masks, tmp_path, name, size, objects, words):
    schema = {"image": Image(), "guess": Mask(), "boxes": Boxes(), "labels": Labels(["a"], of="boxes")}
    sample = {"image": photo(*size), "guess": np.zeros(size, np.uint8), "boxes": [[1, 2, 3, 4]] * objects}
    sample |= {"labels": [0] * objects, "points": np.ones((objects, 6, 3))}
    view = written(tmp_path / "other", schema | {"points": Keypoints(list("abcdef"))}, [sample]).select(name)
    if words is None:
        np.testing.assert_array_equal(view.save(masks, mode="add")[0][name], sample[name])
    else:
        with pytest.raises(shardrec.InputError, match=f"field '{name}': {words}"):
            view.save(masks, mode="add")


def test_encoder_leaves_its_arguments_as_they_are():
    file = as_file(photo(8, 9))
    encoder, given = Encoder(shardrec.Schema({"image": Image(), "boxes": Boxes()}), max_side=3), {"image": file}
    opened, sizes = encoder.open(given)
    assert (given, sizes) == ({"image": file}, ((8, 9), (3, 3)))
    checked, _ = encoder.check(opened | {"boxes": [[0, 0, 9, 8]]}, sizes)
    assert (opened["image"].size, checked["boxes"].tolist()) == ((8, 9), [[0, 0, 3, 3]])


def numbered(path, numbers, **options):
    return written(path, {"text": str}, [{"text": str(number)} for number in numbers], shard_bytes=1, **options)


def keys_and_texts(dataset):
    return [(sample["key"], sample["text"]) for sample in dataset]


@pytest.mark.parametrize(("damaged", "vanished"), [([1], []), ([4], []), ([], [4]), ([1], [4]), ([0, 3], [2])])
def test_default_keys_go_on_counting_after_a_repair(tmp_path, damaged, vanished):
    numbered(tmp_path, range(5))
    for number in damaged:
        hurt(tmp_path, str(number), "text")
    if vanished:  # With the index gone too, no file has these samples' keys.
        for file in [*(tmp_path / places(tmp_path)[str(n), "text"][0] for n in vanished), index_of(tmp_path)]:
            file.unlink()
    assert shardrec.repair(tmp_path).lost_unnamed == len(vanished)
    numbered(tmp_path, [5, 6], mode="append")
    hurt(tmp_path, "6", "text")
    shardrec.repair(tmp_path)
    left = [str(number) for number in range(8) if number not in [*damaged, *vanished, 6]]
    assert keys_and_texts(numbered(tmp_path, [7], mode="append")) == list(zip(left, left))


def test_default_keys_pass_over_those_of_a_saved_view(tmp_path):
    numbered(tmp_path / "all", range(4))[2:].save(tmp_path / "some")
    assert keys_and_texts(numbered(tmp_path / "some", [4, 5], mode="append")) == [(key, key) for key in "2345"]
