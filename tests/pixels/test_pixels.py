import io

import numpy as np
import pytest
import tifffile
from builders import as_file, by_pillow, photo, regions, written
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as PIL
from PIL import ImageDraw, ImageOps
from pycocotools import mask as coco

import shardrec
from shardrec import Boxes, Image, InputError, InstanceMasks, Mask
from shardrec.format.packing import crc
from shardrec.format.table import Encoding, Stored
from shardrec.pixels import outlines
from shardrec.storage import LocalStore
from shardrec.writer import CopyingWriter

SIDES = st.sampled_from([1, 2, 63, 64, 65, 127, 128, 129, 255, 256, 257, 300])


@st.composite
def a_region(draw, height, width):
    top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
    return top, left, draw(st.integers(1, height - top)), draw(st.integers(1, width - left))


@given(
    height=SIDES,
    width=SIDES,
    channels=st.sampled_from([1, 2, 3, 4, 5, 17]),
    dtype=st.sampled_from([np.uint8, np.uint16, np.float32]),
    content=st.sampled_from(["photo", "noise", "flat"]),
    codec=st.sampled_from(["auto", "raw"]),
    data=st.data(),
)
def test_any_image_comes_back_bit_for_bit(tmp_path_factory, height, width, channels, dtype, content, codec, data):
    pixels = photo(height, width, channels, dtype=dtype)
    if content == "noise":  # Every bit pattern, NaNs included.
        pixels = np.frombuffer(np.random.default_rng(0).bytes(pixels.nbytes), dtype).reshape(pixels.shape)
    elif content == "flat":
        pixels = np.repeat(regions(height, width)[..., None], channels, axis=2).astype(dtype)
    ds = written(tmp_path_factory.mktemp("ds"), {"image": Image(dtype=dtype, codec=codec)}, [{"image": pixels}])
    top, left, rows, columns = region = data.draw(a_region(height, width))
    whole, part = ds[0]["image"], ds.read(0, region)["image"]
    assert (whole.shape, whole.dtype, whole.tobytes()) == (pixels.shape, dtype, pixels.tobytes())
    assert part.tobytes() == pixels[top : top + rows, left : left + columns].tobytes()
    assert ds.shapes("image").tolist() == [[height, width, channels]]


@given(height=SIDES, width=SIDES, dtype=st.sampled_from(["uint8", "uint16", "int16", "int32"]), data=st.data())
def test_any_mask_comes_back_whole_and_by_region(tmp_path_factory, height, width, dtype, data):
    ids = np.array([np.iinfo(dtype).min, 0, 1, 77, np.iinfo(dtype).max])[regions(height, width)]
    ds = written(tmp_path_factory.mktemp("ds"), {"mask": Mask(dtype=dtype)}, [{"mask": ids}])
    top, left, rows, columns = region = data.draw(a_region(height, width))
    assert ds[0]["mask"].dtype == dtype
    assert np.array_equal(ds[0]["mask"], ids)
    assert np.array_equal(ds.read(0, region)["mask"], ids[top : top + rows, left : left + columns])


@pytest.mark.parametrize("codec", ["auto", "raw"])
def test_a_region_reads_a_small_share_of_a_large_image(tmp_path, monkeypatch, codec):
    pixels = photo(1500, 2100)
    ds = written(tmp_path, {"image": Image(codec=codec)}, [{"image": pixels}])
    assert np.array_equal(ds[0]["image"], pixels)
    sizes, read_into = [], LocalStore.read_into
    monkeypatch.setattr(LocalStore, "read_into", lambda *a: sizes.append(len(a[3])) or read_into(*a))
    assert np.array_equal(ds.read(0, (700, 900, 200, 300))["image"], pixels[700:900, 900:1200])
    assert 0 < sum(sizes) < ds.stored_bytes / 5


def drawing():
    image = PIL.new("RGB", (900, 700), "white")
    pen, rng = ImageDraw.Draw(image), np.random.default_rng(0)
    for x, y, size, *colour in rng.integers(0, 255, (80, 6)).tolist():
        pen.ellipse((3 * x, 3 * y, 3 * x + size, 3 * y + size), tuple(colour))
        pen.text((3 * y, 2 * x), "A label", "black")
    return np.asarray(image)


@pytest.mark.parametrize("content", ["photo", "noise", "drawing"])
def test_tiles_are_not_much_larger_than_a_png(tmp_path, content):
    noise = np.random.default_rng(0).integers(0, 256, (400, 500, 3), np.uint8)
    pixels = {"photo": photo(400, 500), "noise": noise, "drawing": drawing()}[content]
    assert written(tmp_path, {"image": Image()}, [{"image": pixels}]).stored_bytes < 1.25 * len(as_file(pixels))


@pytest.mark.parametrize(
    ("format", "options", "kept_by"),
    [("JPEG", {}, "auto keep"), ("WEBP", {}, "auto keep"), ("WEBP", {"lossless": True}, "keep"), ("PNG", {}, "keep")],
)
@pytest.mark.parametrize("codec", ["auto", "keep", "raw"])
def test_files_are_kept_or_tiled_with_pillows_pixels(tmp_path, format, options, kept_by, codec):
    file = as_file(photo(70, 150), format, compress_level=9, **options)
    ds = written(tmp_path, {"image": Image(codec=codec)}, [{"image": file}])
    assert np.array_equal(ds[0]["image"], by_pillow(file))
    assert np.array_equal(ds.read(0, (5, 130, 60, 20))["image"], by_pillow(file)[5:65, 130:])
    assert np.array_equal(by_pillow(ds.encoded(0, "image")), by_pillow(file))
    assert (ds.encoded(0, "image") == file) == (codec in kept_by)


def test_many_bands_are_encoded_as_tiff(tmp_path):
    pixels = photo(20, 30, 7, dtype=np.uint16)
    ds = written(tmp_path, {"image": Image(dtype="uint16")}, [{"image": pixels}])
    assert np.array_equal(tifffile.imread(io.BytesIO(ds.encoded(0, "image"))), pixels)


@pytest.mark.parametrize("codec", ["auto", "keep"])
@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (2, "LA"), (3, "RGB"), (4, "RGBA")])
def test_stated_channels_convert_as_pillow_does(tmp_path, channels, mode, codec):
    files = [as_file(photo(40, 50, own).squeeze()) for own in (1, 2, 3, 4)]
    files += [as_file(photo(40, 50, own).squeeze(), "JPEG") for own in (1, 3)]
    ds = written(tmp_path, {"image": Image(channels, codec=codec)}, [{"image": file} for file in files])
    assert ds.shapes("image").tolist() == [[40, 50, channels]] * 6
    for sample, file in zip(ds, files, strict=True):
        assert np.array_equal(sample["image"].squeeze(), by_pillow(file, mode))


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_to_shapes_and_regions(tmp_path, orientation, format):
    file = as_file(photo(40, 60), format, orientation)
    upright = np.asarray(ImageOps.exif_transpose(PIL.open(io.BytesIO(file))))
    ds = written(tmp_path, {"image": Image()}, [{"image": file}])
    assert ds.shapes("image").tolist() == [list(upright.shape)]
    assert np.array_equal(ds[0]["image"], upright)
    assert np.array_equal(ds.read(0, (3, 5, 20, 30))["image"], upright[3:23, 5:35])
    assert np.array_equal(by_pillow(ds.encoded(0, "image", exact=True)), upright)


@pytest.mark.parametrize("size", [(40, 60), (60, 40)])
def test_a_masks_size_settles_which_way_up_its_image_is(tmp_path, size):
    sample = {"image": as_file(photo(40, 60), "JPEG", 6), "mask": regions(*size)}
    assert written(tmp_path, {"image": Image(), "mask": Mask()}, [sample])[0]["image"].shape[:2] == size


def test_boxes_on_a_rotated_image_need_the_exif_option(tmp_path):
    schema, sample = (
        {"image": Image(), "boxes": Boxes()},
        {"image": as_file(photo(40, 60), "JPEG", 6), "boxes": [[0, 0, 9, 9]]},
    )
    with pytest.raises(InputError, match=r"orientation 6(?s:.*)--exif"):
        written(tmp_path / "auto", schema, [sample])
    assert written(tmp_path / "apply", schema, [sample], exif="apply")[0]["image"].shape == (60, 40, 3)
    assert written(tmp_path / "ignore", schema, [sample], exif="ignore")[0]["image"].shape == (40, 60, 3)


@pytest.mark.parametrize("codec", ["auto", "keep"])
def test_masks_read_as_ids_however_they_were_saved(tmp_path, codec):
    ids, colours = regions(30, 40, 3), [(0, 0, 0), (200, 10, 10), (10, 10, 200)]
    palette = PIL.fromarray(ids)
    palette.putpalette(np.array(colours, np.uint8).tobytes())
    forms = [as_file(palette), palette, as_file(ids), as_file(np.dstack([ids] * 3)), as_file(np.uint8(colours)[ids])]
    ds = written(
        tmp_path, {"mask": Mask(["a", "b", "c"], colors=colours, codec=codec)}, [{"mask": form} for form in forms]
    )
    assert [np.array_equal(sample["mask"], ids) for sample in ds] == [True] * 5


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        (Image(), photo(9, 9, dtype=np.uint16) // 300, "is uint16"),
        (Image(), photo(9, 9) / 255, "cannot hold"),
        (Image(dtype="uint16"), as_file(photo(9, 9)), "differ in scale"),
        (Image(3), np.zeros((3, 20, 30), np.uint8), "cannot be read with 3 channels"),
        (Image(), np.zeros((0, 5, 3), np.uint8), "no pixels"),
        (Image(), np.zeros((3, 32, 32), np.uint8), "channels come first"),
        (Image(), np.broadcast_to(np.uint8(0), (50_000, 50_000)), "over the limit"),
        (Image(), as_file(photo(90, 90), "JPEG")[:-400], "JPEG"),
        (Mask(), np.full((9, 9), 26000), "cannot hold the value 26000"),
        (Mask(), as_file(regions(9, 9), "JPEG"), "JPEG"),
        (Mask(), photo(9, 9), "colours"),
        (Mask(["a"], colors=[(1, 2, 3)]), photo(9, 9), "colour .* is not in the class table"),
        (Mask(["a", "b"], ignore=255), np.array([[0, 1, 255, 7]]), r"holds \[7\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_pixels_that_would_be_wrong_are_refused(tmp_path, field, value, cause):
    with pytest.raises(InputError, match=f"sample '0', field 'pixels': .*{cause}"):
        written(tmp_path, {"pixels": field}, [{"pixels": value}])


@given(seed=st.integers(0, 10**6))
def test_object_masks_equal_pycocotools(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 70, 2).tolist()
    rings = [rng.uniform(-10, 80, 2 * rng.integers(3, 7)).tolist() for _ in range(2)]
    bitmap = regions(height, width, 2, seed)
    rle = coco.encode(np.asfortranarray(bitmap))
    full = {"size": [height, width], "counts": [0, height * width]}
    sample = {"image": photo(height, width), "masks": [rings, rle, bitmap * 255, full, []]}
    ds = written(tmp_path_factory.mktemp("ds"), {"image": Image(), "masks": InstanceMasks(of=None)}, [sample])
    drawn = coco.decode(coco.merge(coco.frPyObjects(rings, height, width)))
    assert np.array_equal(ds[0]["masks"], [drawn, bitmap, bitmap, np.ones_like(bitmap), np.zeros_like(bitmap)])
    assert ds.outlines(0)[0] == rings


@pytest.mark.parametrize(
    ("outline", "cause"),
    [
        ({"size": [8, 9], "counts": [3, 4]}, "do not add up"),
        ({"size": [8, 9], "counts": "\x00"}, "do not add up"),
        ({"size": [9, 8], "counts": [72]}, "image's size"),
        ([[0, 0, 5, 5]], "three points"),
        ([[0, 0, 5, 5, 1e9, 0]], "far outside"),
        ([[0, 0, 1000, 5] * 100_000], "perimeter is 200,000,000 pixels, over the limit"),
    ],
)
def test_broken_outlines_are_refused(tmp_path, outline, cause):
    schema = {"image": Image(), "masks": InstanceMasks(of=None)}
    with pytest.raises(InputError, match=cause):
        written(tmp_path, schema, [{"image": photo(8, 9), "masks": [outline]}])


@pytest.mark.parametrize("codec", ["auto", "keep"])
def test_real_files_survive_storage(tmp_path, samples, codec):
    folders = "pngsuite", "jpeg_reftest", "exif_orientation", "webp", "tiff"
    files = sorted(path for folder in folders for path in (samples / folder).rglob("*.*"))
    stored = 0
    for number, path in enumerate(files):
        try:
            decoded = shardrec.imagefiles.decode(path.read_bytes())
        except InputError:
            continue
        field = Image(dtype=decoded.pixels.dtype, codec=codec)
        pixels = written(tmp_path / str(number), {"image": field}, [{"image": path}])[0]["image"]
        np.testing.assert_array_equal(pixels, shardrec.imagefiles.upright(decoded.pixels, decoded.orientation))
        stored += 1
    assert stored > 250


def test_a_pil_image_is_turned_upright_once(tmp_path):
    file = as_file(photo(40, 60), "JPEG", 6)
    upright = ImageOps.exif_transpose(PIL.open(io.BytesIO(file)))
    forms = [PIL.open(io.BytesIO(file)), PIL.open(io.BytesIO(file)).convert("RGB"), upright]
    ds = written(tmp_path, {"image": Image()}, [{"image": form} for form in forms])
    assert [np.array_equal(sample["image"], upright) for sample in ds] == [True] * 3


def test_object_masks_may_be_nested_lists(tmp_path):
    masks = regions(8, 12, 2, seed=1)[None]
    ds = written(
        tmp_path,
        {"image": Image(), "masks": InstanceMasks(of=None)},
        [{"image": photo(8, 12), "masks": masks.tolist()}],
    )
    assert np.array_equal(ds[0]["masks"], masks)
    assert masks.any()


def test_a_tile_table_out_of_order_is_refused_in_a_value_that_is_read_whole(tmp_path):
    tiles = bytes(2 * 64 * 128)
    table = np.array([(0, 0), (len(tiles), 0), (0, crc(tiles))], "<u4").tobytes()  # The second tile ends at 0.
    shape = {"height": 64, "width": 256, "channels": 1, "tile_height": 64, "tile_width": 128}
    with CopyingWriter(tmp_path, {"image": Image(codec="raw")}) as writer:
        writer.write_stored("a", {"image": Stored.of(tiles + table, Encoding.RAW_TILES, **shape)})
    with pytest.raises(shardrec.DamageError, match="out of order"):
        shardrec.open(tmp_path)[0]


@given(seed=st.integers(0, 10**6))
def test_a_long_polygon_is_drawn_in_pieces_as_pycocotools_draws_it_whole(seed):
    rng = np.random.default_rng(seed)
    rings = [rng.uniform(-10, 80, 2 * rng.integers(3, 40)).tolist() for _ in range(2)]
    drawn = np.empty((50, 60), np.uint8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outlines, "_LONGEST_DRAWN_AT_ONCE", 100)
        outlines.paint(rings, drawn.shape, tuple(np.arange(side + 1) for side in drawn.shape), drawn)
    assert np.array_equal(drawn, coco.decode(coco.merge(coco.frPyObjects(rings, 50, 60))))


def paletted(indices, palette):
    image = PIL.fromarray(np.uint8(indices))
    image.putpalette(np.uint8(palette).tobytes())
    return as_file(image)


@pytest.mark.parametrize("codec", ["auto", "keep"])
def test_a_palette_with_the_tables_colours_goes_by_colour(tmp_path, codec):
    black, red, blue, other = (0, 0, 0), (200, 0, 0), (0, 0, 200), (9, 99, 9)
    schema = {"mask": Mask(["a", "b", "c"], colors=[black, red, blue], ignore=3, codec=codec)}
    palettes = [black, red, blue, other], [blue, black, red, other], [other, (1, 2, 3), black, other]
    ds = written(tmp_path / "ds", schema, [{"mask": paletted([[0, 1, 2, 3]], palette)} for palette in palettes])
    assert [sample["mask"].tolist() for sample in ds] == [[[0, 1, 2, 3]], [[2, 0, 1, 3]], [[0, 1, 2, 3]]]
    with pytest.raises(InputError, match=r"colour \(9, 99, 9\) is not in the class table"):
        written(tmp_path / "stray", schema, [{"mask": paletted([[0, 1, 2]], [blue, red, other])}])


def test_a_stored_file_that_a_library_fails_on_is_not_damage(tmp_path, monkeypatch):
    ds = written(tmp_path, {"image": Image()}, [{"image": as_file(photo(20, 30), "WEBP")}])

    def fail(*arguments, **options):
        raise InputError("the WEBP file is corrupt.")

    monkeypatch.setattr(shardrec.imagefiles, "decode", fail)
    for read in lambda: ds[0], lambda: list(shardrec.Loader(ds, on_damage="fill")):
        with pytest.raises(shardrec.DecodeError, match="sample '0', field 'image': this machine cannot decode"):
            read()


@pytest.mark.parametrize("codec", ["auto", "keep"])
def test_the_pages_of_a_tiff_are_channels_if_the_field_says_so(tmp_path, codec):
    pixels, file = photo(20, 30, 6), io.BytesIO()
    first, *others = (PIL.fromarray(pixels[..., channel]) for channel in range(6))
    first.save(file, "TIFF", save_all=True, append_images=others)
    ds = written(tmp_path / "six", {"image": Image(6, codec=codec)}, [{"image": file.getvalue()}])
    assert np.array_equal(ds[0]["image"], pixels)
    with pytest.raises(InputError, match=r"Image\(channels=6\)"):
        written(tmp_path / "any", {"image": Image()}, [{"image": file.getvalue()}])


@pytest.mark.parametrize("format", ["AVIF", "JPEG2000"])
def test_newer_formats_are_kept_under_a_feature(tmp_path, format):
    file = as_file(photo(40, 50), format)
    ds = written(tmp_path, {"image": Image(codec="keep")}, [{"image": file}])
    assert np.array_equal(ds[0]["image"], by_pillow(file))
    assert '"avif-jpeg2000"' in (tmp_path / "manifest.json").read_text()
