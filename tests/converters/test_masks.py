"""The rules for masks, through the pairs converter."""

import numpy as np
import pytest
from builders import as_file, by_pillow, photo, regions
from PIL import Image as PIL
from trees import PACKINGS, converted, converter, jpeg, run, tree

import shardrec
from shardrec import InputError

convert = converter("pairs")


def mask():
    return regions(16, 24)


def with_images(*masks, size=(1, 3)):
    """A source with these mask files, and an image for each."""
    images = {f"images/{n}.jpg": jpeg(size=size) for n in range(len(masks))}
    return images | {f"masks/{n}.png": data for n, data in enumerate(masks)}


def stored(splits):
    return [sample["mask"].tolist() for sample in splits["train"]]


def paletted(indices, colours):
    image = PIL.fromarray(np.array([indices], np.uint8))
    image.putpalette(np.array(colours, np.uint8).tobytes())
    return as_file(image)


def one_mask(tmp_path, pixels, packing=None, **options):
    files = {"images/a.jpg": jpeg(size=np.shape(pixels)[:2]), "masks/a.png": as_file(pixels)}
    return converted("pairs", tree(tmp_path / "source", files, packing), tmp_path / "out", **options)["train"]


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
    with pytest.raises(InputError, match=r"masks.b\.png.*15x24.*images.b\.jpg is 16x24") as caught:
        shardrec.convert("pairs", tree(tmp_path / "source", files, packing), tmp_path / "out", remap=remap)
    assert caught.match(r"masks.a\.jpg.*lossy")


BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0)


@pytest.mark.parametrize("table", [[BLACK, RED, GREEN], [BLACK, WHITE, (9, 9, 9)]])
def test_palettes_in_different_orders_go_by_colour(convert, table):
    masks = paletted([0, 1, 2], table), paletted([2, 1, 0], table[::-1]), as_file(np.array([table], np.uint8))
    assert stored(convert(with_images(*masks), colors=table)) == [[[0, 1, 2]]] * 3


@pytest.mark.parametrize("mode", ["1", "L", "RGB"])
def test_grey_files_in_a_set_of_colours_go_by_colour_too(convert, mode):
    grey = PIL.fromarray(np.array([[0, 255, 0]], np.uint8)).convert(mode)
    files = with_images(as_file(grey), as_file(np.array([[RED, BLACK, WHITE]], np.uint8)))
    assert stored(convert(files, colors=[WHITE, RED, BLACK])) == [[[2, 0, 2]], [[1, 2, 0]]]


def test_files_of_ids_keep_them_beside_a_colour_table(convert):
    files = with_images(*(as_file(np.array([row], np.uint8)) for row in ([0, 1, 2], [0, 0, 0], [255, 1, 0])))
    assert stored(convert(files, colors=[RED, GREEN, BLACK], ignore=255)) == [[[0, 1, 2]], [[0, 0, 0]], [[255, 1, 0]]]


def test_palettes_that_have_nothing_to_do_with_the_table_give_their_indices(convert):
    files = with_images(paletted([0, 1, 2], [BLACK, (128, 0, 0), (0, 128, 0)]))
    assert stored(convert(files, colors=[RED, GREEN, BLACK])) == [[[0, 1, 2]]]


def test_one_palette_that_misses_the_table_is_a_broken_sample(convert):
    files = with_images(paletted([0, 1, 1], [BLACK, RED]), paletted([0, 1, 1], [(254, 0, 0), BLACK]))
    with pytest.raises(InputError, match=r"1\.png.*\(254, 0, 0\)"):
        convert(files, colors=[BLACK, RED])


def test_the_ignored_index_of_a_palette_needs_no_colour(convert):
    files = with_images(paletted([0, 1, 255], [RED, BLACK, *[(224, 224, 192)] * 254]))
    assert stored(convert(files, colors=[BLACK, RED], ignore=255)) == [[[1, 0, 255]]]


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_grey_that_the_table_lacks_is_not_stored_as_an_id(convert, mode):
    grey = PIL.fromarray(np.array([[0, 77, 255]], np.uint8)).convert(mode)
    with pytest.raises(InputError, match=r"0\.png.*\(77, 77, 77\)"):
        convert(with_images(as_file(grey)), colors=[BLACK, WHITE])


def test_a_float_mask_of_whole_numbers_is_cast_exactly(convert):
    masks = [as_file(PIL.fromarray(np.array([row], np.float32)), "TIFF") for row in ([0, 1, 2], [0, 300, -1])]
    assert stored(convert(with_images(*masks))) == [[[0, 1, 2]], [[0, 300, -1]]]


def disc(mode):
    """A white disc on black, with smoothed edges."""
    y, x = np.mgrid[:64, :96]
    large = PIL.fromarray(np.hypot(y - 32, x - 48) < 21).convert("L")
    return large.resize((24, 16), PIL.Resampling.LANCZOS).convert(mode)


@pytest.mark.parametrize(
    ("mode", "format"), [("L", "JPEG"), ("RGB", "JPEG"), ("L", "PNG"), ("RGBA", "PNG"), ("L", "GIF")]
)
def test_a_threshold_makes_two_tones_0_and_1(convert, mode, format):
    data = as_file(disc(mode), format)
    splits = convert(with_images(data, size=(16, 24)), threshold=128)
    assert splits["train"].schema["mask"].dtype == "uint8"
    np.testing.assert_array_equal(splits["train"][0]["mask"], np.squeeze(by_pillow(data, "L")) >= 128)


def test_jpeg_masks_ask_for_a_threshold_and_not_for_skipping(tmp_path):
    source = tree(tmp_path / "source", with_images(as_file(disc("L"), "JPEG"), size=(16, 24)))
    advice = run("pairs", source, tmp_path / "out").stderr
    assert "--threshold 128" in advice and "--on-error" not in advice


@pytest.mark.parametrize("rows", [[[0, 5, 0]], [[0, 255, 0], [0, 1, 0]]])
def test_a_threshold_does_not_empty_masks_of_ids(convert, rows):
    with pytest.raises(InputError, match="--threshold 128"):
        convert(with_images(*(as_file(np.array([row], np.uint8)) for row in rows)), threshold=128)


@pytest.mark.parametrize(
    "text",
    [
        "# label:color_rgb:parts:actions\nvoid:0,0,0::\nred car:128,0,0::\ntree:0,128,64::\n",
        "id,name,r,g,b\n0,void,0,0,0\n1,red car,128,0,0\n2,tree,0,128,64\n",
        '"name","b","g","r","note"\n"void","0","0","0",""\n"red car","0","0","128","new"\n"tree","64","128","0",""',
        "void #000000\nred car #800000\ntree #008040\n",
    ],
)
def test_colour_files_as_tools_write_them(tmp_path, text):
    dataset = one_mask(tmp_path, COLOURED, colors=tree(tmp_path, {"colors.txt": text}) / "colors.txt")
    assert (dataset[0]["mask"].tolist(), dataset.schema["mask"].names) == ([[1, 0, 2]], ("void", "red car", "tree"))


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("colors", "void,,0,0\ncar,128,0,0", "line 1.*one colour"),
        ("colors", "1,void,0,0,0\n2,car,128,0,0", "not from 0"),
        ("names", "void\n\ncar", "line 2.*blank"),
    ],
)
def test_a_class_table_whose_ids_are_unclear_is_refused(tmp_path, option, text, message):
    with pytest.raises(InputError, match=message):
        one_mask(tmp_path, COLOURED, **{option: tree(tmp_path, {"table.txt": text}) / "table.txt"})
