"""TIFF of any depth and band count: the common kinds through Pillow, the rest through tifffile.

tifffile needs imagecodecs, which is large, for LZW, JPEG and fax, so Pillow reads all that it can. Both libraries
return the stored samples, and what those mean is decided once, here.
"""

import io

import numpy as np

from shardrec.errors import InputError, require
from shardrec.imagefiles import directories, pillow
from shardrec.imagefiles.decoded import Decoded, bands, coloured, stretched
from shardrec.imagefiles.failures import needing_memory
from shardrec.imagefiles.tiff_pages import (
    JPEG_COMPRESSIONS,
    UNCOMPRESSED,
    Photometric,
    Tag,
    TiffPage,
    check_pages_are_channels,
    full_size_pages,
)

SIGNATURE = rb"II[*+]\0|MM\0[*+]"

_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_NUMPY_KINDS = {_UNSIGNED: "u", _SIGNED: "i", _FLOAT: "f"}
_PREMULTIPLIED = 1
_PILLOW_COMPRESSIONS = {1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946}  # These are none, fax, LZW, JPEG, Deflate and PackBits.


def measure(data: bytes) -> tuple[int, int, int]:
    page = full_size_pages(data)[0]
    return *page.shape[:2], directories.orientation(page.tags)


def decode(data: bytes, ids: bool, channels: int | None = None) -> Decoded:
    pages = full_size_pages(data)
    first = pages[0]
    if first.photometric not in list(Photometric):
        raise InputError(
            f"the TIFF file is in Lab or another unusual colour space (photometric {first.photometric}).",
            hint="Convert it to RGB.",
        )
    if len(pages) > 1:
        check_pages_are_channels(pages, channels)
    for page in pages:
        page.check_segments()
    if len(pages) > 1:
        pixels = np.dstack([_pixels(page.band(0, first.shape[0]), ids) for page in pages])
    else:
        pixels = _pixels(first, ids)
    palette = None
    if ids and first.photometric == Photometric.PALETTE and Tag.PALETTE in first.tags:
        colours = _palette(first)
        palette = (colours >> 8).astype(np.uint8) if colours.itemsize == 2 else colours
    return Decoded(pixels, "tiff", directories.orientation(first.tags), any(map(_is_lossy, pages)), palette=palette)


def _is_lossy(page: TiffPage) -> bool:
    last_segment = int(page.segments[0].max())
    is_lossy_webp = page.data.startswith(b"WEBPVP8 ", last_segment + 8)
    return is_lossy_webp or page.get(Tag.COMPRESSION) in JPEG_COMPRESSIONS


def _pixels(page: TiffPage, ids: bool) -> np.ndarray:
    samples = _read_with_pillow(page) if _suits_pillow(page) else _read_with_tifffile(page)
    with np.errstate(all="ignore"):  # Floats may be infinite or NaN.
        return _interpreted(samples, page, ids)


def _suits_pillow(page: TiffPage) -> bool:
    (_, width, channels), bits, format = page.shape, page.get(Tag.BITS), page.get(Tag.FORMAT)
    if page.get(Tag.COMPRESSION) not in _PILLOW_COMPRESSIONS or not page.segments[1].all():
        return False
    if min(page.segment_size[0], page.shape[0]) * width > pillow.size_limit() and not _is_one_raw_strip(page):
        return False
    if channels > 1:
        return (bits, format) == (8, _UNSIGNED) and channels <= 4 and page.planes in (1, 3)
    if format == _UNSIGNED and bits in (1, 2, 4, 8, 16):
        return True
    # Pillow swaps the bytes of these twice when they are big-endian and compressed.
    wide = (bits, format) in ((16, _SIGNED), (32, _UNSIGNED), (32, _SIGNED), (32, _FLOAT))
    return wide and directories.byte_order(page.data) == "<"


def _is_one_raw_strip(page: TiffPage) -> bool:
    is_strip = Tag.TILE_OFFSETS not in page.tags
    return page.get(Tag.COMPRESSION) == UNCOMPRESSED and is_strip and len(page.segments[0]) == 1


def _read_with_pillow(page: TiffPage) -> np.ndarray:
    from PIL.TiffImagePlugin import TiffImageFile

    (height, width, channels), rows = page.shape, page.segment_size[0]
    if height * width > pillow.size_limit() and height > rows:
        # Pillow's limit is not ours to change, so a large image is read in bands that are each within it.
        step = rows * int(pillow.size_limit() // (rows * width))
        parts = (page.band(top, min(top + step, height)) for top in range(0, height, step))
        return np.concatenate([_read_with_pillow(part) for part in parts])
    data, bits = page.plain_file(), page.get(Tag.BITS)
    file = TiffImageFile(io.BytesIO(data))
    with needing_memory(height * width * (8 + 2 * channels * bits // 8)):
        samples = pillow.samples_of(pillow.load(file, data) if _is_one_raw_strip(page) else file)
    if bits in (2, 4):  # Pillow stretches these to 8 bits.
        return samples // (255 // (2**bits - 1))
    return samples.astype(f"{_NUMPY_KINDS[page.get(Tag.FORMAT)]}{max(bits // 8, 1)}", copy=False)


def _read_with_tifffile(page: TiffPage) -> np.ndarray:
    require("imagecodecs", "codecs", "This kind of TIFF file")
    tifffile = require("tifffile", "codecs", "This kind of TIFF file")
    if page.photometric == Photometric.YCBCR and page.get(Tag.COMPRESSION) not in JPEG_COMPRESSIONS:
        raise InputError("this kind of YCbCr TIFF file is not read.", hint="Convert it to RGB.")
    with tifffile.TiffFile(io.BytesIO(page.plain_file())) as file:
        samples = file.pages.first.asarray(squeeze=False, maxworkers=1)
    samples = np.moveaxis(samples, 0, -1).reshape(page.shape)
    return samples.astype(np.uint8) if samples.dtype == bool else samples


def _interpreted(samples: np.ndarray, page: TiffPage, ids: bool) -> np.ndarray:
    """The stored samples as grey or RGB with straight alpha, or as `ids`."""
    unsigned = samples.dtype.kind == "u"
    white = 2 ** page.get(Tag.BITS) - 1 if unsigned else 1
    if page.photometric == Photometric.PALETTE:
        if ids:
            return samples[..., :1]
        colours = coloured(samples, _palette(page))
        alpha = samples[..., 1:].astype(colours.dtype) * (257 if colours.itemsize == 2 else 1)
        return np.dstack([colours, alpha])
    if page.photometric == Photometric.WHITE_IS_ZERO and unsigned:
        samples = np.dstack([white - samples[..., :1], samples[..., 1:]])
    if page.photometric == Photometric.CMYK:
        samples = _from_cmyk(samples, white)
    if page.get(Tag.EXTRA_SAMPLES, 0) == _PREMULTIPLIED and samples.shape[2] in (2, 4) and not ids:
        samples = _with_straight_alpha(samples, white)
    return stretched(samples, white) if unsigned and white < 255 and not ids else samples


def _palette(page: TiffPage) -> np.ndarray:
    """(N, 3) colours: uint8 if the 16-bit entries are 8-bit ones scaled up, or not scaled at all."""
    if Tag.PALETTE not in page.tags:
        raise ValueError("its palette is missing")
    palette = page.tags[Tag.PALETTE].astype(np.uint16).reshape(3, -1).T
    if palette.max() < 256:
        return palette.astype(np.uint8)
    return palette if (palette % 256).any() and (palette % 257).any() else (palette >> 8).astype(np.uint8)


def _from_cmyk(samples: np.ndarray, white: int) -> np.ndarray:
    if samples.shape[2] < 4 or samples.dtype.kind == "i":
        raise InputError("the TIFF file holds inks other than CMYK.", hint="Convert it to RGB.")
    pixels = np.delete(samples, 3, axis=2)
    for rows in bands(samples):
        light = white - samples[rows, :, :4].astype(np.float64)
        rgb = light[..., :3] * light[..., 3:] / white
        pixels[rows, :, :3] = rgb if samples.dtype.kind == "f" else np.rint(rgb)
    return pixels


def _with_straight_alpha(samples: np.ndarray, white: int) -> np.ndarray:
    pixels = samples.copy()
    for rows in bands(samples):
        colour, alpha = samples[rows, :, :-1].astype(np.float64), samples[rows, :, -1:]
        np.divide(colour * white, alpha, out=colour, where=alpha > 0)
        pixels[rows, :, :-1] = colour if samples.dtype.kind == "f" else np.minimum(colour, white)
    return pixels
