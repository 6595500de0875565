import io
import json
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageFile, ImageOps

from shardrec.errors import InputError, MissingExtraError
from shardrec.imagefiles import decode, decode_turbo, encode, encode_jpeg, from_pil, measure, sniff, upright

pytestmark = pytest.mark.filterwarnings("error")

END = b"\xff\xd9"
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def noise(channels=3, dtype="uint8", size=(37, 53), high=None):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return rng.normal(size=(*size, channels)).astype(dtype)
    return rng.integers(0, high or np.iinfo(dtype).max, (*size, channels), dtype, endpoint=True)


def pil(pixels):
    return Image.fromarray(pixels if pixels.shape[2] > 1 else pixels[..., 0])


def saved(image, format, **options):
    file = io.BytesIO()
    (pil(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def seen(data, mode=None):
    """What Pillow reads."""
    return np.atleast_3d(opened(data).convert(mode) if mode else opened(data))


def tiff(*pages, **options):
    file = io.BytesIO()
    with tifffile.TiffWriter(
        file, byteorder=options.pop("byteorder", "<"), bigtiff=options.pop("big", False)
    ) as writer:
        for page in pages:
            page, own = page if isinstance(page, tuple) else (page, {})
            layout = {"photometric": "rgb" if page.shape[2] in (3, 4) else "minisblack", "planarconfig": "contig"}
            if page.shape[2] == 1:
                page, layout = page[..., 0], {}
            writer.write(page, metadata=None, **layout | options | own)
    return file.getvalue()


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(height, width, depth, colour, stream, interlace=0):
    header = struct.pack(">IIBBHB", width, height, depth, colour, 0, interlace)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", stream) + chunk(b"IEND", b"")


def paletted(ids):
    image = pil(ids)
    image.putpalette(noise(3, size=(256, 1)).tobytes())
    return image


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def jpeg_4x2():
    """Sixteen by 64 pixels. Ten blocks make a unit of this sampling, and each has a DC step and no AC terms."""
    segments = [
        (0xDB, bytes(1) + bytes([64]) * 64),
        (0xC0, struct.pack(">BHHB", 8, 16, 64, 3) + bytes([1, 0x42, 0, 2, 0x11, 0, 3, 0x11, 0])),
        (0xC4, bytes([0x00, 1, *[0] * 15, 1, 0x10, 1, *[0] * 15, 0])),
        (0xDA, bytes([3, 1, 0, 2, 0, 3, 0, 0, 63, 0])),
    ]
    header = b"".join(struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in segments)
    return b"\xff\xd8" + header + int(("010" * 20).ljust(64, "1"), 2).to_bytes(8) + END


def same(actual, expected):
    assert_array_equal(actual, expected, strict=True)
    assert actual.flags.c_contiguous and actual.flags.writeable


@pytest.fixture
def no_extras(monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    monkeypatch.setitem(sys.modules, "tifffile", None)


FILES = {
    "jpeg": saved(noise(), "JPEG", exif=exif(6)),
    "jpeg progressive": saved(noise(), "JPEG", progressive=True),
    "jpeg restarts": saved(noise(), "JPEG", restart_marker_blocks=2),
    "jpeg cmyk": saved(pil(noise()).convert("CMYK"), "JPEG"),
    "png": saved(noise(), "PNG", exif=exif(6)),
    "png palette": saved(paletted(noise(1)), "PNG"),
    "webp": saved(noise(), "WEBP", exif=exif(6)),
    "webp lossless": saved(noise(4), "WEBP", lossless=True),
    "tiff": tiff(noise(), rowsperstrip=8),
    "tiff lzw": tiff(noise(), compression="lzw", tile=(16, 16)),
    "tiff float": tiff(noise(3, "float32"), compression="zlib"),
    "bmp": saved(noise(), "BMP"),
    "bmp palette": saved(paletted(noise(1)), "BMP"),
    "gif": saved(paletted(noise(1)), "GIF"),
    "ppm": saved(noise(), "PPM"),
}
JPEGS = [name for name in FILES if name.startswith("jpeg")]


@pytest.mark.parametrize("name", FILES)
def test_format_and_size_come_from_the_bytes(name):
    decoded = decode(FILES[name])
    assert sniff(FILES[name][:32]) == decoded.format == name.split()[0]
    assert measure(FILES[name]) == (37, 53, decoded.orientation)
    assert decoded.lossy == (name in [*JPEGS, "webp"])
    assert decoded.turbo == (name in JPEGS and name != "jpeg cmyk")


@pytest.mark.parametrize("name", [name for name in FILES if name != "tiff float"])
def test_common_files_equal_pillow_without_extras(name, no_extras):
    same(decode(FILES[name]).pixels, seen(FILES[name], "RGBA" if name == "webp lossless" else "RGB"))


@pytest.mark.parametrize("data", [b"", b"<html>", b"BMW parts list, 2024 edition", b"P1 is a name", b"%!PS-Adobe-3.0"])
def test_other_files_are_not_images(data):
    assert sniff(data) is None
    with pytest.raises(InputError, match=r"not an image|empty"):
        decode(data)


def test_unread_image_formats_are_refused_by_name():
    with pytest.raises(InputError, match="JPEG2000 files are not read"):
        decode(saved(noise(), "JPEG2000"))


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_keeps_every_channel_and_bit_without_extras(channels, dtype, no_extras):
    pixels = noise(channels, dtype)
    same(decode(imagecodecs.png_encode(pixels)).pixels, pixels)
    same(np.atleast_3d(imagecodecs.png_decode(encode(pixels))), pixels)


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


@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_transparent_palette_becomes_rgba(format):
    data = saved(paletted(noise(1)), format, transparency=7)
    same(decode(data).pixels, seen(data, "RGBA"))


def test_netpbm_keeps_sixteen_bits_and_reads_text():
    pixels = noise(3, "uint16")
    same(decode(b"P6 53 37\n# by hand\n65535\n" + pixels.astype(">u2").tobytes()).pixels, pixels)
    same(decode(b"P2 3 1 3\n0 1 # dark\n3").pixels, np.uint8([[[0], [85], [255]]]))
    same(decode(b"P2 3 1 3\n0 1 3", ids=True).pixels, np.uint8([[[0], [1], [3]]]))
    same(decode(b"P1 3 1\n011").pixels, np.uint8([[[255], [0], [0]]]))


def test_run_length_bmp_reads_as_pillow_does():
    data = bytearray(saved(paletted(noise(1, size=(2, 4))), "BMP")[:-8]) + bytes([4, 9, 0, 0, 3, 1, 1, 2, 0, 1])
    data[30] = 1
    same(decode(data).pixels, seen(data, "RGB"))
    assert decode(data, ids=True).pixels[..., 0].tolist() == [[1, 1, 1, 2], [9, 9, 9, 9]]


@pytest.mark.parametrize("format", ["PNG", "TIFF", "BMP", "GIF"])
def test_palette_mask_reads_as_ids_not_colours(format):
    ids = np.uint8([[[0], [1], [255]]])
    same(decode(saved(paletted(ids), format, optimize=False), ids=True).pixels, ids)
    same(from_pil(paletted(ids), ids=True).pixels, ids)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "BMP", "PPM"])
def test_one_bit_is_one_as_an_id_and_white_as_a_picture(format):
    bits = noise(1, high=1)
    image = pil(bits.astype(bool))
    for read in (lambda ids: decode(saved(image, format), ids=ids), lambda ids: from_pil(image, ids=ids)):
        same(read(True).pixels, bits)
        same(read(False).pixels, bits * 255)


@pytest.mark.parametrize(("depth", "ids"), [(2, [0, 1, 2, 3]), (4, [1, 11])])
def test_shallow_grey_is_scaled_only_as_a_picture(depth, ids):
    one_byte = tiff(np.uint8([[[0x1B]]]))
    for tag, kind, old, new in (256, 4, 1, len(ids)), (258, 3, 8, depth):
        one_byte = one_byte.replace(struct.pack("<HHII", tag, kind, 1, old), struct.pack("<HHII", tag, kind, 1, new))
    for data in png(1, len(ids), depth, 0, zlib.compress(b"\0\x1b")), one_byte:
        assert decode(data, ids=True).pixels.ravel().tolist() == ids
        same(decode(data).pixels, seen(data))


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("dtype", ["uint16", "int16", "uint32", "int32", "int64"])
def test_wide_ids_are_kept(dtype, byteorder):
    ids = ~noise(1, dtype)
    same(decode(tiff(ids, compression="zlib", byteorder=byteorder), ids=True).pixels, ids)


@pytest.mark.parametrize("data", [FILES["jpeg"], FILES["webp"], saved(noise(1), "TIFF", compression="jpeg")], ids=sniff)
def test_lossy_mask_is_refused(data):
    with pytest.raises(InputError, match="lossy"):
        decode(data, ids=True)
    with pytest.raises(InputError, match="lossy"):
        from_pil(opened(data), ids=True)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_orientation_is_reported_and_not_applied(format, orientation):
    data = saved(noise(), format, exif=exif(orientation))
    decoded = decode(data)
    assert measure(data) == (37, 53, decoded.orientation) == (37, 53, orientation if 1 <= orientation <= 8 else 1)
    same(decoded.pixels, seen(saved(noise(), format)))
    assert_array_equal(upright(decoded.pixels, decoded.orientation), ImageOps.exif_transpose(opened(data)))
    same(from_pil(opened(data)).pixels, seen(data))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_broken_exif_is_ignored(format):
    assert decode(saved(noise(), format, exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0\x12")).orientation == 1


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_animations_and_stacks_are_refused(format):
    data = saved(noise(), format, save_all=True, append_images=[pil(~noise())])
    with pytest.raises(InputError, match="not one image"):
        decode(data)
    with pytest.raises(InputError, match="not one image"):
        from_pil(opened(data))


def test_previews_do_not_make_a_stack():
    pixels, thumbnail = noise(), (noise(size=(8, 8)), {"subfiletype": 1})
    for pages in (pixels, thumbnail), (thumbnail, pixels), (pixels, pixels[::2, ::2], pixels[::4, ::4]):
        same(decode(tiff(*pages)).pixels, pixels)
    phone = saved(pixels, "MPO", save_all=True, append_images=[pil(~pixels)])
    same(decode(phone).pixels, seen(phone))


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_cut_file_is_refused_or_whole(name, lenient, monkeypatch):
    data = FILES[name]
    whole = decode(data).pixels
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    with pytest.raises(InputError, match="cut short"):
        decode(data[: len(data) // 2])
    for size in [*range(0, len(data), 7), *range(len(data) - 30, len(data))]:
        try:
            same(decode(data[:size]).pixels, whole)
        except InputError:
            continue


@pytest.mark.parametrize("name", JPEGS)
@pytest.mark.parametrize("stray", [b"", b"stray"])
def test_half_a_jpeg_with_an_end_marker_is_refused(name, stray):
    data = FILES[name].replace(b"\xff\xdb", stray + b"\xff\xdb", 1)
    with pytest.raises(InputError, match="cut short"):
        decode(data[: len(data) * 2 // 3] + END)


def test_progressive_jpeg_cut_between_scans_is_refused():
    data = FILES["jpeg progressive"]
    with pytest.raises(InputError, match="cut short"):
        decode(data[: data.rindex(b"\xff\xda")])


def test_stray_bytes_in_one_scan_do_not_hide_a_cut_in_another():
    data = FILES["jpeg restarts"].replace(b"\xff\xd0", bytes(20) + b"\xff\xd0", 1)
    same(decode(data).pixels, seen(FILES["jpeg restarts"]))
    for size in len(data) - 40, data.rindex(b"\xff\xd3"):
        with pytest.raises(InputError, match="cut short"):
            decode(data[:size] + END)


@pytest.mark.parametrize("name", JPEGS)
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[:-2],
        lambda data: data + b"trailing data\xff\xd8",
        lambda data: data[:-2] + bytes(40) + END,
        lambda data: data.replace(b"\xff\xdb", b"stray\xff\xff\xdb", 1),
    ],
    ids=["no end marker", "trailing data", "stray before the end", "stray in the header"],
)
def test_odd_jpeg_equals_the_clean_one(name, change):
    data = change(FILES[name])
    decoded = decode(data)
    same(decoded.pixels, seen(FILES[name], "RGB"))
    if decoded.turbo:
        same(decode_turbo(data, 3), decoded.pixels)


def test_jpeg_with_data_overwritten_or_repeated_is_refused():
    data = saved(noise(size=(128, 128)), "JPEG")
    half = len(data) // 2
    for damaged in data[:half] + bytes(4 * half), data[:half] + data[half - 1000 :]:
        with pytest.raises(InputError, match="corrupt"):
            decode(damaged)


def test_jpeg_with_4x2_sampling_reads_unless_cut():
    data = jpeg_4x2()
    same(decode(data).pixels, seen(data))
    with pytest.raises(InputError, match="cut short"):
        decode(data[:-6] + END)


def test_png_with_a_wrong_checksum_is_refused():
    data = bytearray(FILES["png"])
    data[-14] ^= 1
    with pytest.raises(InputError, match="checksum mismatch in its IDAT"):
        decode(data)
    with pytest.raises(InputError, match="corrupt"):
        decode(png(2, 2, 8, 0, zlib.compress(bytes(6))[:-4] + bytes(4)))


@pytest.mark.parametrize(("interlace", "size"), [(0, 9 * 7), (1, 79 - 9)])
def test_png_whose_stream_ends_between_rows_is_refused(interlace, size):
    with pytest.raises(InputError, match="cut short"):
        decode(png(8, 8, 8, 0, zlib.compress(bytes(size)), interlace))


def test_png_of_any_one_value_is_whole():
    for value in range(256):
        assert (decode(png(1, 2, 8, 0, zlib.compress(bytes([0, value, value])))).pixels == value).all()


@pytest.mark.parametrize("name", FILES)
def test_changed_bytes_raise_only_input_errors(name):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(150):
        data = np.frombuffer(FILES[name], np.uint8).copy()
        data[rng.integers(0, rng.choice([40, 250, len(data)]), 2)] ^= np.uint8(1 << rng.integers(8))
        try:
            assert decode(data.tobytes()).pixels.shape[:2] == measure(data.tobytes())[:2]
        except InputError:
            refused += 1
    assert refused


def claiming(side):
    jpeg, short = FILES["jpeg progressive"], struct.pack("<H", side)
    large_tiff = tiff(noise(), compression="zlib")
    for tag, old in (256, 53), (257, 37), (278, 37):
        large_tiff = large_tiff.replace(struct.pack("<HHII", tag, 4, 1, old), struct.pack("<HHII", tag, 4, 1, side))
    return [
        jpeg.replace(struct.pack(">HH", 37, 53), short[::-1] * 2, 1),
        png(side, side, 8, 2, zlib.compress(bytes(1000))),
        FILES["webp"][:24] + (short + b"\0") * 2 + FILES["webp"][30:],
        large_tiff,
        FILES["bmp"][:18] + (short + bytes(2)) * 2 + FILES["bmp"][26:],
        FILES["gif"].replace(struct.pack("<HH", 53, 37), short * 2),
        b"P6 %d %d 255\n..." % (side, side),
    ]


@pytest.mark.parametrize("data", claiming(60000), ids=sniff)
def test_size_over_the_limit_is_refused(data):
    with pytest.raises(InputError, match="over the limit"):
        decode(data)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_huge_claims_are_refused_in_one_gigabyte(tmp_path):
    for number, data in enumerate(claiming(23000)):
        (tmp_path / str(number)).write_bytes(data)
    script = """
import os, pathlib, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
from shardrec import errors, imagefiles
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        imagefiles.decode(path.read_bytes())
    except errors.InputError:
        print("refused")
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split() == ["refused"] * 7


@pytest.mark.parametrize("name", FILES)
def test_pillows_size_limit_does_not_apply(name, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert decode(FILES[name]).pixels.shape[:2] == (37, 53)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_threads_get_the_same_pixels():
    files = list(FILES.values())
    with ThreadPoolExecutor(8) as pool:
        for decoded, expected in zip(pool.map(decode, files * 8), [decode(data) for data in files] * 8):
            same(decoded.pixels, expected.pixels)


@pytest.mark.parametrize("size", [(16, 16), (17, 23), (16, 301), (37, 53)])
@pytest.mark.parametrize("reduce", [1, 2, 4, 8])
@pytest.mark.parametrize(("stored", "channels"), [(1, 1), (1, 3), (3, 3)])
def test_turbo_equals_pillow_at_each_scale(stored, channels, reduce, size):
    data = saved(noise(stored, size=size), "JPEG")
    image = opened(data)
    image.draft(None, (size[1] // reduce, size[0] // reduce))
    expected = np.atleast_3d(image.convert(MODES[channels]))
    out = np.zeros((-(-size[0] // reduce), -(-size[1] // reduce), channels), np.uint8)
    same(decode_turbo(data, channels, reduce), expected)
    assert decode_turbo(memoryview(data), channels, reduce, out) is out
    same(out, expected)


@pytest.mark.parametrize("shape", [(36, 53, 3), (53, 37, 3), (38, 53, 3)])
def test_turbo_refuses_an_output_of_another_shape(shape):
    with pytest.raises(InputError):
        decode_turbo(FILES["jpeg"], 3, out=np.zeros(shape, np.uint8))


@pytest.mark.parametrize("data", [b"", b"no JPEG", FILES["jpeg"][:100]], ids=len)
def test_turbo_refuses_what_is_no_jpeg(data):
    with pytest.raises(InputError):
        decode_turbo(data, 3)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P", "CMYK", "YCbCr", "HSV"])
def test_pil_image_gives_the_colours_it_shows(mode):
    image = pil(noise()).convert(mode)
    same(from_pil(image).pixels, np.atleast_3d(image if mode in MODES.values() else image.convert("RGB")))


def test_pil_image_keeps_wide_values():
    same(from_pil(pil(noise(1, "float32"))).pixels, noise(1, "float32"))
    same(from_pil(pil(noise(1, "uint16").astype(">u2"))).pixels, noise(1, "uint16"))
    same(from_pil(pil(noise(1, "uint16").astype("int32"))).pixels, noise(1, "uint16"))
    same(from_pil(pil(noise(1, "int32")), ids=True).pixels, noise(1, "int32"))


@pytest.mark.parametrize("write", [imagecodecs.png_encode, tiff])
def test_lazily_opened_file_keeps_sixteen_bits(write):
    image = opened(write(noise(3, "uint16")))
    same(from_pil(image).pixels, noise(3, "uint16"))
    assert_array_equal(image, noise(3, "uint16") >> 8)


def test_changes_to_an_opened_file_are_kept():
    painted, drafted = opened(FILES["png"]), opened(FILES["jpeg"])
    painted.paste((1, 2, 3), (0, 0, 53, 37))
    drafted.draft("L", (26, 18))
    assert (from_pil(painted).pixels == (1, 2, 3)).all()
    assert from_pil(drafted).pixels.shape == (19, 27, 1)


def test_pil_image_closed_before_loading_is_refused():
    with opened(FILES["png"]) as image:
        pass
    with pytest.raises(InputError, match="closed"):
        from_pil(image)


@pytest.mark.parametrize("size", [(1, 1), (3, 4), (37, 53)])
@pytest.mark.parametrize(
    ("channels", "dtype"), [(5, "uint8"), (9, "uint16"), (1, "int32"), (1, "uint32"), *((n, "float32") for n in MODES)]
)
def test_what_png_cannot_hold_is_written_as_tiff(channels, dtype, size):
    pixels = noise(channels, dtype, size)[::-1]
    data = encode(pixels)
    same(tifffile.imread(io.BytesIO(data)).reshape(pixels.shape), pixels)
    same(decode(data, ids=dtype != "float32").pixels, pixels)


@pytest.mark.parametrize("channels", [1, 3])
def test_encoded_jpeg_is_close(channels):
    pixels = noise(channels)[:, ::-1]
    assert np.abs(seen(encode_jpeg(pixels, 100)).astype(int) - pixels).max() <= 4
    assert len(encode_jpeg(pixels, 50)) < len(encode_jpeg(pixels))
    with pytest.raises(InputError, match="JPEG holds uint8"):
        encode_jpeg(noise(channels, "uint16"))


def found(folder, pattern, count):
    paths = sorted(folder.rglob(pattern))
    assert len(paths) == count
    return paths


def test_pngsuite_equals_its_expected_pixels(samples):
    for path in found(samples / "pngsuite", "*.png", 161):
        pixels = decode(path.read_bytes()).pixels
        expected = np.reshape(json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_text()), (-1, 4))
        channels = {1: [0], 2: [0, 3], 3: [0, 1, 2], 4: [0, 1, 2, 3]}[pixels.shape[2]]
        assert_array_equal(pixels.reshape(len(expected), -1), expected[:, channels], err_msg=path.name)


def test_jpeg_reftest_equals_pillow_and_is_close_to_its_references(samples):
    for path in found(samples / "jpeg_reftest", "*.jpg", 31):
        pixels = decode(path.read_bytes()).pixels
        mode = MODES[pixels.shape[2]]
        same(pixels, seen(path.read_bytes(), mode))
        if path.name not in (samples / "jpeg_reftest/disabled.list").read_text():
            png = path.with_suffix(".png").read_bytes()
            reference = seen(png) >> 8 if opened(png).mode == "I;16" else seen(png, mode)
            assert np.abs(pixels - reference.astype(int)).max() <= 3, path.name


def test_exif_samples_turn_upright(samples):
    for path in found(samples / "exif_orientation", "*.jpg", 11):
        decoded = decode(path.read_bytes())
        assert decoded.orientation == (int(path.stem[-1]) or 1)
        expected = np.asarray(ImageOps.exif_transpose(opened(path.read_bytes())))
        assert np.array_equal(upright(decoded.pixels, decoded.orientation), expected), path.name


def test_webp_samples_equal_their_references(samples):
    for path in found(samples / "webp", "*.webp", 14):
        if path.parent.name == "animated":
            with pytest.raises(InputError, match="animated"):
                decode(path.read_bytes())
            continue
        decoded = decode(path.read_bytes())
        reference = samples / "webp/reference" / path.parent.name / f"{path.stem}.png"
        same(decoded.pixels, seen(reference.read_bytes(), "RGB" if path.parent.name == "gallery1" else "RGBA"))
        assert decoded.lossy != path.stem.endswith("_ll")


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


def test_netpbm_samples_equal_pillow(samples):
    for path in found(samples / "tiff", "*.p?m", 2):
        same(decode(path.read_bytes()).pixels, seen(path.read_bytes()))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "BMP", "GIF"])
def test_ids_come_with_their_palette(format):
    image = paletted(noise(1))
    for decoded in decode(saved(image, format), ids=True), from_pil(image, ids=True):
        same(decoded.palette[decoded.pixels[..., 0]], np.asarray(image.convert("RGB")))


def test_floats_are_ids_only_if_whole():
    same(decode(tiff(np.float32([[[0], [300]]])), ids=True).pixels, np.uint16([[[0], [300]]]))
    for value in 0.5, np.nan, np.inf, 1e30:
        with pytest.raises(InputError, match="not integer ids"):
            decode(tiff(np.float32([[[0], [value]]])), ids=True)
