import struct
import zlib

import numpy as np
import pytest
from image_files import FILES, noise, opened, paletted, pil, png, same, saved, seen, tiff

from shardrec.errors import InputError
from shardrec.imagefiles import decode, from_pil, sniff

pytestmark = pytest.mark.filterwarnings("error")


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


@pytest.mark.parametrize(
    "data",
    [FILES["jpeg"], FILES["webp"], FILES["avif"], FILES["jpeg2000 bare"], saved(noise(1), "TIFF", compression="jpeg")],
    ids=sniff,
)
def test_lossy_mask_is_refused(data):
    with pytest.raises(InputError, match="lossy"):
        decode(data, ids=True)
    with pytest.raises(InputError, match="lossy"):
        from_pil(opened(data), ids=True)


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
