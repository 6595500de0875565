"""TIFF of any depth and band count: the common kinds through Pillow, the rest through tifffile.

Both get a rewritten directory and return the stored samples, and what those mean is decided once, here.
"""

import io
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice

import numpy as np

from shardrec.errors import InputError, require
from shardrec.imagefiles import directories, pillow
from shardrec.imagefiles.decoded import Decoded, bands, coloured, several_images, stretched
from shardrec.limits import check_image_shape

SIGNATURE = rb"II[*+]\0|MM\0[*+]"


class Tag(IntEnum):
    SUBFILE = 254
    WIDTH = 256
    HEIGHT = 257
    BITS = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    STRIP_OFFSETS = 273
    SAMPLES = 277
    STRIP_ROWS = 278
    STRIP_SIZES = 279
    PLANAR = 284
    PALETTE = 320
    TILE_WIDTH = 322
    TILE_HEIGHT = 323
    TILE_OFFSETS = 324
    TILE_SIZES = 325
    CHILDREN = 330
    EXTRA_SAMPLES = 338
    FORMAT = 339
    DEPTH = 32997


# What decoders need: tags of one value, and tags of several. The bare numbers are for fill order, fax, predictor,
# JPEG and YCbCr.
_SCALARS = {Tag.WIDTH, Tag.HEIGHT, Tag.COMPRESSION, Tag.PHOTOMETRIC, Tag.SAMPLES, Tag.STRIP_ROWS, Tag.PLANAR}
_SCALARS |= {Tag.TILE_WIDTH, Tag.TILE_HEIGHT}
_CODEC_SCALARS = {266, 292, 293, 317, 512, 513, 514, 515, 531}
_ARRAYS = {Tag.BITS, Tag.FORMAT, Tag.STRIP_OFFSETS, Tag.STRIP_SIZES, Tag.TILE_OFFSETS, Tag.TILE_SIZES}
_CODEC_ARRAYS = {347, 519, 520, 521, 529, 530, 532}
_WANTED = {*Tag, *_CODEC_SCALARS, *_CODEC_ARRAYS, directories.ORIENTATION}

_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_PREMULTIPLIED, _ALPHA = 1, 2
_THUMBNAIL_OR_MASK = 0b101
_MAX_PAGES = 64
_UNCOMPRESSED = 1
_JPEG = {6, 7, 33007, 34892}
_PILLOW_COMPRESSIONS = {1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946}  # fax, LZW, JPEG, Deflate and PackBits


@dataclass(frozen=True)
class _Page:
    tags: directories.Tags

    def get(self, tag: int, default: int = 1) -> int:
        return int(self.tags[tag].flat[0]) if tag in self.tags else default

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.get(Tag.HEIGHT, 0), self.get(Tag.WIDTH, 0), self.get(Tag.SAMPLES)

    @property
    def photometric(self) -> int:
        return self.get(Tag.PHOTOMETRIC, _RGB if self.shape[2] in (3, 4) else _GREY)

    @property
    def planes(self) -> int:
        return self.shape[2] if self.get(Tag.PLANAR) == 2 else 1

    @property
    def segments(self) -> tuple[np.ndarray, np.ndarray]:
        """The offsets and sizes of the strips or tiles."""
        tiled = Tag.TILE_OFFSETS in self.tags
        names = (Tag.TILE_OFFSETS, Tag.TILE_SIZES) if tiled else (Tag.STRIP_OFFSETS, Tag.STRIP_SIZES)
        if not all(name in self.tags for name in names):
            raise ValueError("it does not say where its pixels are")
        return self.tags[names[0]].astype(np.float64), self.tags[names[1]].astype(np.float64)

    def is_overview_of(self, main: "_Page") -> bool:
        (height, width, _), (full_height, full_width, _) = self.shape, main.shape
        same_aspect = abs(height * full_width - width * full_height) <= full_height + full_width
        return same_aspect and 2 * height <= full_height + 1 and height * width < full_height * full_width


def measure(data: bytes) -> tuple[int, int, int]:
    page = _main_page(data)
    return *page.shape[:2], directories.orientation(page.tags)


def decode(data: bytes, ids: bool) -> Decoded:
    page = _main_page(data)
    if page.photometric not in (_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR):
        raise InputError(
            f"the TIFF file is in Lab, camera raw or another unusual colour space (photometric {page.photometric}).",
            hint="Convert it to RGB.",
        )
    _check_segments(page, len(data))
    read = _read_with_pillow if _suits_pillow(page, data) else _read_with_tifffile
    with np.errstate(all="ignore"):  # floats may be infinite or NaN
        pixels = _interpreted(read(page, data), page, ids)
    palette = _palette(page) if ids and page.photometric == _PALETTE and Tag.PALETTE in page.tags else None
    if palette is not None and palette.itemsize == 2:
        palette = (palette >> 8).astype(np.uint8)
    return Decoded(pixels, "tiff", directories.orientation(page.tags), _is_lossy(page, data), palette=palette)


def _main_page(data: bytes) -> _Page:
    pages = [_Page(tags) for tags in islice(directories.read(data, _WANTED), _MAX_PAGES)]
    if not pages:
        raise EOFError
    full = [page for page in pages if not page.get(Tag.SUBFILE, 0) & _THUMBNAIL_OR_MASK]
    if not full and Tag.CHILDREN in pages[0].tags:
        raise InputError("the TIFF file is a camera raw file with only a preview.", hint="Develop it to RGB.")
    main, *others = full or pages
    check_image_shape(*main.shape)
    if len(pages) == _MAX_PAGES or main.get(Tag.DEPTH) > 1 or not all(page.is_overview_of(main) for page in others):
        raise several_images("a TIFF stack of several pages")
    return main


def _check_segments(page: _Page, file_size: int) -> None:
    """Both libraries fill missing strips and tiles with zeros."""
    height, width, channels = page.shape
    rows = page.get(Tag.TILE_HEIGHT, min(page.get(Tag.STRIP_ROWS, height), height) or height)
    columns = page.get(Tag.TILE_WIDTH, width)
    check_image_shape(rows, columns, channels)
    offsets, sizes = page.segments
    if not len(offsets) == len(sizes) >= -(-height // rows) * -(-width // columns) * page.planes:
        raise ValueError("it lists too few strips or tiles for its size")
    if (offsets + sizes).max() > file_size:
        raise EOFError
    whole = page.get(Tag.COMPRESSION) == _UNCOMPRESSED and page.photometric != _YCBCR and sizes.all()
    if whole and min(sizes.sum(), file_size) * 8 < height * width * channels * page.get(Tag.BITS):
        raise EOFError


def _is_lossy(page: _Page, data: bytes) -> bool:
    start = int(page.segments[0].max())
    return page.get(Tag.COMPRESSION) in _JPEG or data[start + 8 : start + 16] == b"WEBPVP8 "


def _plain_file(page: _Page, data: bytes) -> bytes:
    """The file with one page and no metadata, described so that a library changes no sample."""
    channels = page.shape[2]
    tags = {tag: values for tag, values in page.tags.items() if tag in _ARRAYS | _CODEC_ARRAYS}
    tags |= {tag: np.array([page.get(tag)]) for tag in page.tags if tag in _SCALARS | _CODEC_SCALARS}
    if (page.photometric != _YCBCR and page.get(Tag.COMPRESSION) not in _JPEG) or channels == 1:
        colours = 3 if channels in (3, 4) else 1
        tags[Tag.PHOTOMETRIC] = np.array([_RGB if colours == 3 else _GREY])
        if channels > colours:
            tags[Tag.EXTRA_SAMPLES] = np.full(channels - colours, _ALPHA)
    elif Tag.EXTRA_SAMPLES in page.tags:
        tags[Tag.EXTRA_SAMPLES] = np.full(len(page.tags[Tag.EXTRA_SAMPLES]), _ALPHA)
    return directories.replaced(data, tags)


def _suits_pillow(page: _Page, data: bytes) -> bool:
    channels, bits, format = page.shape[2], page.get(Tag.BITS), page.get(Tag.FORMAT)
    if page.get(Tag.COMPRESSION) not in _PILLOW_COMPRESSIONS or not page.segments[1].all():
        return False
    if channels > 1:
        return (bits, format) == (8, _UNSIGNED) and channels <= 4 and page.planes in (1, 3)
    if format == _UNSIGNED and bits in (1, 2, 4, 8, 16):
        return True
    # Pillow swaps the bytes of these twice when they are big-endian and compressed.
    wide = (bits, format) in ((16, _SIGNED), (32, _UNSIGNED), (32, _SIGNED), (32, _FLOAT))
    return wide and directories.byte_order(data) == "<"


def _read_with_pillow(page: _Page, data: bytes) -> np.ndarray:
    from PIL import Image
    from PIL.TiffImagePlugin import TiffImageFile

    tags = {tag: values for tag, values in page.tags.items() if tag != Tag.PLANAR or page.planes > 1}
    image = TiffImageFile(io.BytesIO(_plain_file(_Page(tags), data)))
    image.im = Image.new(image.mode, image.size, None).im  # Pillow applies its size limit only when it allocates
    image.load()
    samples = pillow.pixels_of(image, ids=True) if image.mode == "1" else np.atleast_3d(np.asarray(image))
    bits = page.get(Tag.BITS)
    if bits in (2, 4):
        return samples // (255 // (2**bits - 1))
    return samples.astype(f"{'.uif'[page.get(Tag.FORMAT)]}{max(bits // 8, 1)}", copy=False)


def _read_with_tifffile(page: _Page, data: bytes) -> np.ndarray:
    require("imagecodecs", "codecs", "This kind of TIFF file")
    tifffile = require("tifffile", "codecs", "This kind of TIFF file")
    if page.photometric == _YCBCR and page.get(Tag.COMPRESSION) not in _JPEG:
        raise InputError("this kind of YCbCr TIFF file is not read.", hint="Convert it to RGB.")
    with tifffile.TiffFile(io.BytesIO(_plain_file(page, data))) as file:
        samples = file.pages.first.asarray(squeeze=False, maxworkers=1)
    samples = np.moveaxis(samples, 0, -1).reshape(page.shape)
    return samples.astype(np.uint8) if samples.dtype == bool else samples


def _interpreted(samples: np.ndarray, page: _Page, ids: bool) -> np.ndarray:
    unsigned = samples.dtype.kind == "u"
    white = 2 ** page.get(Tag.BITS) - 1 if unsigned else 1
    if page.photometric == _PALETTE:
        if ids:
            return samples[..., :1]
        colours = coloured(samples, _palette(page))
        return np.dstack([colours, samples[..., 1:].astype(colours.dtype) * (257 if colours.itemsize == 2 else 1)])
    if page.photometric == _WHITE_IS_ZERO and unsigned:
        samples = np.dstack([white - samples[..., :1], samples[..., 1:]])
    if page.photometric == _CMYK:
        samples = _from_cmyk(samples, white)
    if page.get(Tag.EXTRA_SAMPLES, 0) == _PREMULTIPLIED and samples.shape[2] in (2, 4) and not ids:
        samples = _with_straight_alpha(samples, white)
    return stretched(samples, white) if unsigned and white < 255 and not ids else samples


def _palette(page: _Page) -> np.ndarray:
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
