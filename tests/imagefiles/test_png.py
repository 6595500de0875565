import json
import zlib

import numpy as np
import pytest
from image_files import FILES, chunk, found, noise, png, same, seen
from imagecodecs import png_decode, png_encode
from numpy.testing import assert_array_equal

from shardrec.errors import InputError
from shardrec.imagefiles import decode, encode

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_keeps_every_channel_and_bit_without_extras(channels, dtype, no_extras):
    pixels = noise(channels, dtype)
    same(decode(png_encode(pixels)).pixels, pixels)
    same(np.atleast_3d(png_decode(encode(pixels))), pixels)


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


@pytest.mark.parametrize(("depth", "colour", "row_bytes"), [(16, 0, 16), (8, 2, 24), (8, 4, 16), (8, 6, 32), (2, 0, 2)])
def test_that_holds_for_every_kind_of_pixel(depth, colour, row_bytes):
    with pytest.raises(InputError, match="cut short"):
        decode(png(8, 8, depth, colour, zlib.compress(bytes(7 * (1 + row_bytes)))))


def test_png_of_any_one_value_is_whole():
    for value in range(256):
        assert (decode(png(1, 2, 8, 0, zlib.compress(bytes([0, value, value])))).pixels == value).all()


def test_pngsuite_equals_its_expected_pixels(samples):
    for path in found(samples / "pngsuite", "*.png", 161):
        pixels = decode(path.read_bytes()).pixels
        expected = np.reshape(json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_text()), (-1, 4))
        channels = {1: [0], 2: [0, 3], 3: [0, 1, 2], 4: [0, 1, 2, 3]}[pixels.shape[2]]
        assert_array_equal(pixels.reshape(len(expected), -1), expected[:, channels], err_msg=path.name)


def broken(kind, body):
    return chunk(kind, body)[:-4] + bytes(4)


@pytest.mark.parametrize("name", ["png", "png palette"])
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[:-12],
        lambda data: data[:-12] + bytes(40),
        lambda data: data[:-4] + bytes(4),
        lambda data: data[:33] + broken(b"tEXt", b"a\0b") + broken(b"iCCP", b"?") + data[33:],
        lambda data: data[:-12] + broken(b"tIME", bytes(7)) + data[-12:],
        lambda data: data[:-12] + chunk(b"IDAT", b"left over") + data[-12:],
    ],
    ids=["no IEND", "zeros for IEND", "IEND's checksum", "text before", "time after", "unused IDAT"],
)
def test_png_with_intact_pixels_is_read(name, change):
    same(decode(change(FILES[name])).pixels, seen(FILES[name], "RGB"))


def test_png_with_doubtful_transparency_is_refused():
    data = FILES["png palette"]
    with pytest.raises(InputError, match="checksum mismatch in its tRNS"):
        decode(data[:-12] + broken(b"tRNS", b"\0") + data[-12:])


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (9, 11)])
@pytest.mark.parametrize(("channels", "colour"), [(1, 0), (2, 4), (3, 2), (4, 6)])
@pytest.mark.parametrize("depth", [8, 16])
def test_interlaced_png_equals_libpng(depth, channels, colour, size):
    height, width = size
    passes = (0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)
    rng, rows = np.random.default_rng(0), b""
    for top, left, down, across in passes:
        row_size = len(range(left, width, across)) * channels * depth // 8
        rows += b"".join(bytes([rng.integers(5)]) + rng.bytes(row_size) for _ in range(top, height, down) if row_size)
    data = png(height, width, depth, colour, zlib.compress(rows), interlace=1)
    same(decode(data).pixels, np.atleast_3d(png_decode(data)))
