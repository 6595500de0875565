"""TIFF of any depth and band count: the common kinds through Pillow, the rest through tifffile.

tifffile needs imagecodecs, which is large, for LZW, JPEG and fax, so Pillow reads all that it can. Both libraries
return the stored samples, and what those mean is decided once, here.
"""

import io

import numpy as np
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from shardrec.errors import InputError, require
from shardrec.imagefiles import directories, pillow, tiff_pages
from shardrec.imagefiles.decoded import Decoded, bands, coloured, stretched
from shardrec.imagefiles.failures import needing_memory
from shardrec.imagefiles.tiff_pages import CMYK, JPEG_COMPRESSIONS, PALETTE, WHITE_IS_ZERO, YCBCR, TiffPage

_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_NUMPY_KINDS = {_UNSIGNED: "u", _SIGNED: "i", _FLOAT: "f"}
_PREMULTIPLIED = 1
_PILLOW_COMPRESSIONS = {1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946}  # These are none, fax, LZW, JPEG, Deflate and PackBits.


def measure(data: bytes) -> tuple[int, int, int]:
    page = tiff_pages.full_size_pages(data)[0]
    return page.height, page.width, directories.orientation(page.tags)


def decode(data: bytes, ids: bool, channels: int | None = None) -> Decoded:
    pages = tiff_pages.full_size_pages(data)
    first = pages[0]
    if first.colour_space not in tiff_pages.COLOUR_SPACES:
        raise InputError(
            f"the TIFF file is in Lab or another unusual colour space (photometric {first.colour_space}).",
            hint="Convert it to RGB.",
        )
    if len(pages) > 1:
        tiff_pages.check_pages_are_channels(pages, channels)
    file, layers = io.BytesIO(data), []
    for page in pages:
        page.check_segments(len(data))
        directories.replace(file, page.plain_tags())
        read = _read_with_pillow if _suits_pillow(page, directories.byte_order(data)) else _read_with_tifffile
        with np.errstate(all="ignore"):  # Floats may be infinite or NaN.
            layers.append(_interpreted(read(file, page), page, ids))
    pixels = np.dstack(layers) if len(layers) > 1 else layers[0]
    palette = None
    if ids and first.colour_space == PALETTE and Tag.ColorMap in first.tags:
        colours = _palette(first)
        palette = (colours >> 8).astype(np.uint8) if colours.itemsize == 2 else colours
    lossy = any(_is_lossy(data, page) for page in pages)
    return Decoded(pixels, "tiff", directories.orientation(first.tags), lossy, palette=palette)


def _is_lossy(data: bytes, page: TiffPage) -> bool:
    is_lossy_webp = data.startswith(b"WEBPVP8 ", int(page.offsets.max()) + 8)
    return is_lossy_webp or page.compression in JPEG_COMPRESSIONS


def _suits_pillow(page: TiffPage, byte_order: str) -> bool:
    if page.compression not in _PILLOW_COMPRESSIONS or not page.sizes.all():
        return False
    sample = page.bits, page.sample_format
    if page.channels > 1:
        return sample == (8, _UNSIGNED) and page.channels <= 4 and page.planes in (1, 3)
    if page.sample_format == _UNSIGNED and page.bits in (1, 2, 4, 8, 16):
        return True
    # Pillow swaps the bytes of these twice when they are big-endian and compressed.
    return sample in ((16, _SIGNED), (32, _UNSIGNED), (32, _SIGNED), (32, _FLOAT)) and byte_order == "<"


def _read_with_pillow(file: io.BytesIO, page: TiffPage) -> np.ndarray:
    with pillow.allowing(max(page.height * page.width, page.get(Tag.TileLength) * page.get(Tag.TileWidth))):
        image = TiffImageFile(file)
    ImageFile.load_prepare(image)  # TIFF's own version of this method may apply Pillow's size limit.
    with needing_memory(page.height * page.width * (8 + 2 * page.channels * page.bits // 8)):
        samples = pillow.samples_of(image)
    if page.bits in (2, 4):  # Pillow stretches these to 8 bits.
        return samples // (255 // (2**page.bits - 1))
    return samples.astype(f"{_NUMPY_KINDS[page.sample_format]}{max(page.bits // 8, 1)}", copy=False)


def _read_with_tifffile(file: io.BytesIO, page: TiffPage) -> np.ndarray:
    require("imagecodecs", "codecs", "This kind of TIFF file")
    tifffile = require("tifffile", "codecs", "This kind of TIFF file")
    if page.colour_space == YCBCR and page.compression not in JPEG_COMPRESSIONS:
        raise InputError("this kind of YCbCr TIFF file is not read.", hint="Convert it to RGB.")
    with tifffile.TiffFile(file) as tiff:
        samples = tiff.pages.first.asarray(squeeze=False, maxworkers=1)
    samples = np.moveaxis(samples, 0, -1).reshape(page.shape)
    return samples.astype(np.uint8) if samples.dtype == bool else samples


def _interpreted(samples: np.ndarray, page: TiffPage, ids: bool) -> np.ndarray:
    """The stored samples as grey or RGB with straight alpha, or as `ids`."""
    unsigned = samples.dtype.kind == "u"
    white = 2**page.bits - 1 if unsigned else 1
    if page.colour_space == PALETTE:
        if ids:
            return samples[..., :1]
        colours = coloured(samples, _palette(page))
        alpha = samples[..., 1:].astype(colours.dtype) * (257 if colours.itemsize == 2 else 1)
        return np.dstack([colours, alpha])
    if page.colour_space == WHITE_IS_ZERO and unsigned:
        samples = np.dstack([white - samples[..., :1], samples[..., 1:]])
    if page.colour_space == CMYK:
        samples = _from_cmyk(samples, white)
    if page.get(Tag.ExtraSamples, 0) == _PREMULTIPLIED and samples.shape[2] in (2, 4) and not ids:
        samples = _with_straight_alpha(samples, white)
    return stretched(samples, white) if unsigned and white < 255 and not ids else samples


def _palette(page: TiffPage) -> np.ndarray:
    """(N, 3) colours: uint8 if the 16-bit entries are 8-bit ones scaled up, or not scaled at all."""
    if Tag.ColorMap not in page.tags:
        raise ValueError("its palette is missing")
    palette = page.tags[Tag.ColorMap].astype(np.uint16).reshape(3, -1).T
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
