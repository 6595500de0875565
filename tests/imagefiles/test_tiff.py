import io
import struct
import sys

import numpy as np
import pytest
import tifffile
from image_files import (
    MODES,
    found,
    noise,
    opened,
    paletted,
    pil,
    same,
    saved,
    seen,
    tiff,
)
from PIL import Image

from shardrec.errors import InputError, MissingExtraError
from shardrec.imagefiles import decode, from_pil, measure

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw", "tile": (16, 16)}, {"compression": "zstd", "big": True}]
)
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7])
def test_tiff_keeps_every_band_and_bit(channels, dtype, options, byteorder):
    pixels = noise(channels, dtype)
    same(decode(tiff(pixels, byteorder=byteorder, **options)).pixels, pixels)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"tile": (16, 16)}])
@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_planar_tiff_comes_interleaved(channels, options):
    pixels, file = noise(channels), io.BytesIO()
    tifffile.imwrite(file, np.moveaxis(pixels, 2, 0), photometric="minisblack", planarconfig="separate", **options)
    same(decode(file.getvalue()).pixels, pixels)


def test_infrared_band_is_kept_without_extras(no_extras):
    same(decode(tiff(noise(4), extrasamples=["unspecified"])).pixels, noise(4))


@pytest.mark.parametrize(
    "data",
    [
        tiff(noise(1), photometric="miniswhite"),
        tiff(noise(4), photometric="separated"),
        tiff(np.sort(noise(4) | 1), extrasamples=["assocalpha"]),
        saved(noise(), "TIFF", compression="jpeg"),
        saved(pil(noise()).convert("YCbCr"), "TIFF", compression="jpeg"),
        saved(pil(noise()).convert("YCbCr"), "TIFF", compression="tiff_lzw"),
        saved(pil(noise()).convert("1"), "TIFF", compression="group4"),
        saved(paletted(noise(1)), "TIFF"),
        tiff(noise(), compression="jpeg"),
    ],
    ids=["inverted", "cmyk", "premultiplied", "jpeg", "ycbcr jpeg", "ycbcr", "fax", "palette", "subsampled jpeg"],
)
def test_tiff_colours_equal_pillow(data):
    decoded = decode(data)
    same(decoded.pixels, seen(data, MODES[decoded.pixels.shape[2]]))
    assert decoded.lossy == (opened(data).info["compression"] == "jpeg")


def test_tiff_that_needs_the_extra_names_it(no_extras):
    with pytest.raises(MissingExtraError, match="'codecs' extra"):
        decode(tiff(noise(3, "uint16")))


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (noise(1, "int16") - 9999, "int16 values from -"),
        (noise(1, "uint32"), "uint32 values from"),
        (noise(1, "float64"), "float64"),
        (noise(1, "int64", high=9), "int64"),
    ],
)
def test_values_that_cannot_be_held_exactly_are_refused(pixels, cause):
    with pytest.raises(InputError, match=cause):
        decode(tiff(pixels))


@pytest.mark.parametrize(("stored", "held"), [("int8", "uint8"), ("int16", "uint16"), ("float16", "float32")])
def test_values_that_fit_are_converted(stored, held):
    same(decode(tiff(noise(1, stored))).pixels, noise(1, stored).astype(held))


def test_previews_do_not_make_a_stack():
    pixels, thumbnail = noise(), (noise(size=(8, 8)), {"subfiletype": 1})
    for pages in (pixels, thumbnail), (thumbnail, pixels), (pixels, pixels[::2, ::2], pixels[::4, ::4]):
        same(decode(tiff(*pages)).pixels, pixels)
    phone = saved(pixels, "MPO", save_all=True, append_images=[pil(~pixels)])
    same(decode(phone).pixels, seen(phone))


def test_tiff_samples_equal_tifffile(samples):
    for path in found(samples / "tiff", "*.tif*", 24):
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            expected = np.atleast_3d(np.moveaxis(page.asarray(squeeze=False), 0, -1).reshape(*page.shaped[2:4], -1))
            palette = page.colormap
        if expected.itemsize == 8 or (expected.dtype.kind == "i" and expected.min() < 0):
            with pytest.raises(InputError, match=expected.dtype.name):
                decode(path.read_bytes())
            continue
        pixels = decode(path.read_bytes()).pixels
        white = 1 if expected.dtype.kind == "f" else np.iinfo(pixels.dtype).max
        if palette is not None:
            expected = palette.T[expected[..., 0].astype(int)] >> (16 - 8 * pixels.itemsize)
        elif path.name.startswith("cmyk"):
            light = 1 - expected / white
            expected = np.dstack([light[..., :3] * light[..., 3:4] * white, expected[..., 4:]])
        elif page.extrasamples == (1,):
            pixels = np.dstack([np.ceil(pixels[..., :-1] * pixels[..., -1:].astype(int) / white), pixels[..., -1:]])
        rounding = (1e-6 if white == 1 else 0.5) if path.name.startswith("cmyk") else 0
        np.testing.assert_allclose(pixels, expected, rtol=0, atol=rounding, err_msg=path.name)


def test_broken_description_is_ignored():
    data = tiff(noise(), description="nine long").replace(
        struct.pack("<HHI", 270, 2, 10), struct.pack("<HHI", 270, 2, 10**6)
    )
    assert struct.pack("<I", 10**6) in data
    same(decode(data).pixels, noise())


def as_pages(pixels, **options):
    return tiff(*np.split(pixels, pixels.shape[2], axis=2), **options)


@pytest.mark.parametrize("count", [2, 3, 10, 100])
def test_pages_are_channels_if_their_number_is_declared(count, monkeypatch):
    pixels = noise(count, size=(9, 11))
    data = as_pages(pixels, compression="lzw", predictor=True, subfiletype=2, rowsperstrip=4)  # As OpenCV writes them.
    monkeypatch.setitem(sys.modules, "tifffile", None)
    same(decode(data, channels=count).pixels, pixels)
    same(from_pil(opened(data), channels=count).pixels, pixels)
    for declared in None, count + 1:
        with pytest.raises(InputError, match=f"--channels {count}"):
            decode(data, channels=declared)


def test_cut_stack_does_not_pass_for_its_first_page():
    data = as_pages(noise(2))
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        second_page = file.pages[1].offset
    with pytest.raises(InputError, match="cut short"):
        decode(data[:second_page])


@pytest.mark.parametrize("flavour", [{"imagej": True}, {"ome": True}, {}], ids=["ImageJ", "OME", "tifffile"])
def test_pages_are_channels_if_the_file_says_so(flavour):
    pixels, files = noise(5, "uint16"), {"CYX": io.BytesIO(), "ZYX": io.BytesIO(), "TYX": io.BytesIO()}
    for axes, file in files.items():
        tifffile.imwrite(file, np.moveaxis(pixels, 2, 0), metadata={"axes": axes}, **flavour)
    same(decode(files.pop("CYX").getvalue()).pixels, pixels)
    for file in files.values():
        with pytest.raises(InputError, match="not one image"):
            decode(file.getvalue())


@pytest.mark.parametrize(
    "second", [noise(1, size=(36, 53)), noise(1, "uint16"), noise(3)], ids=["size", "depth", "RGB"]
)
def test_unlike_pages_are_never_channels(second):
    with pytest.raises(InputError, match="not one image"):
        decode(tiff(noise(1), second), channels=2)


THUMBNAIL, SENSOR = noise(size=(8, 8)), (noise(1, "uint16"), {"photometric": 32803})


@pytest.mark.parametrize(
    "data",
    [
        tiff((THUMBNAIL, {"extratags": [(50706, "B", 4, (1, 4, 0, 0))]})),
        tiff((THUMBNAIL, {"subfiletype": 1, "subifds": 1}), noise(1, "uint16")),
        tiff((THUMBNAIL, {"subifds": 1}), SENSOR),
        tiff(SENSOR),
        b"II*\0\x10\0\0\0CR\2\0" + bytes(10),
    ],
    ids=["DNG", "behind a preview", "behind an unmarked preview", "sensor values", "Canon"],
)
def test_camera_raw_is_refused_by_name(data):
    for read in decode, measure:
        with pytest.raises(InputError, match="camera raw files are not read"):
            read(data)


@pytest.mark.parametrize(
    "data",
    [
        tiff(noise()),
        tiff(noise(), rowsperstrip=5),
        tiff(noise(), compression="lzw"),
        tiff(noise(), compression="lzw", rowsperstrip=5),
        tiff(noise(), compression="zlib", tile=(16, 16)),
        tiff(noise(), compression="jpeg", rowsperstrip=16),
        tiff((np.moveaxis(noise(), 2, 0), {"photometric": "rgb", "planarconfig": "separate", "rowsperstrip": 5})),
    ],
    ids=["one strip", "strips", "one lzw strip", "lzw", "tiles", "jpeg", "planar"],
)
def test_tiff_over_pillows_limit_needs_no_extra(data, monkeypatch, no_extras):
    expected = seen(data, "RGB")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    same(decode(data).pixels, expected)
