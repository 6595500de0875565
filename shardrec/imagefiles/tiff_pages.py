"""The structure of a TIFF file: which of its pages make up the image, and where their pixels are."""

import re
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice

import numpy as np

from shardrec.errors import InputError
from shardrec.imagefiles import directories
from shardrec.imagefiles.decoded import several_images, unread_format
from shardrec.limits import check_image_shape


class Tag(IntEnum):
    SUBFILE = 254
    WIDTH = 256
    HEIGHT = 257
    BITS = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    DESCRIPTION = 270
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
    DNG_VERSION = 50706


class Photometric(IntEnum):
    WHITE_IS_ZERO = 0
    GREY = 1
    RGB = 2
    PALETTE = 3
    CMYK = 5
    YCBCR = 6


UNCOMPRESSED, OLD_JPEG = 1, 6
JPEG_COMPRESSIONS = {OLD_JPEG, 7, 33007, 34892}
MAX_PAGES = 1024

# Decoders need these tags of one value, and these of several. The bare numbers are for fill order, fax, predictor,
# JPEG and YCbCr.
_SCALARS: set[int] = {Tag.WIDTH, Tag.HEIGHT, Tag.COMPRESSION, Tag.PHOTOMETRIC, Tag.SAMPLES, Tag.STRIP_ROWS, Tag.PLANAR}
_SCALARS |= {Tag.TILE_WIDTH, Tag.TILE_HEIGHT, 266, 292, 293, 317, 512, 513, 514, 515, 531}
_ARRAYS: set[int] = {Tag.BITS, Tag.FORMAT, Tag.STRIP_OFFSETS, Tag.STRIP_SIZES, Tag.TILE_OFFSETS, Tag.TILE_SIZES}
_ARRAYS |= {347, 519, 520, 521, 529, 530, 532}
_WANTED = {*Tag, *_SCALARS, *_ARRAYS, directories.ORIENTATION}

_STRAIGHT_ALPHA = 2
_THUMBNAIL_OR_MASK = 0b101
_SENSOR_PHOTOMETRICS = 32803, 34892
_RAW_SIGNATURES = b"CR\2\0", b"IIII", b"MMMM"  # Canon and Phase One put these after the TIFF header.


@dataclass(frozen=True)
class TiffPage:
    """One directory of a file. Its pixels are in segments, which are either strips or tiles."""

    data: bytes
    tags: directories.Tags

    def get(self, tag: int, default: int = 1) -> int:
        return int(self.tags[tag].flat[0]) if tag in self.tags else default

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.get(Tag.HEIGHT, 0), self.get(Tag.WIDTH, 0), self.get(Tag.SAMPLES)

    @property
    def photometric(self) -> int:
        return self.get(Tag.PHOTOMETRIC, Photometric.RGB if self.shape[2] in (3, 4) else Photometric.GREY)

    @property
    def planes(self) -> int:
        return self.shape[2] if self.get(Tag.PLANAR) == 2 else 1

    @property
    def segment_size(self) -> tuple[int, int]:
        height, width, _ = self.shape
        strip_rows = min(self.get(Tag.STRIP_ROWS, height), height) or height
        return self.get(Tag.TILE_HEIGHT, strip_rows), self.get(Tag.TILE_WIDTH, width)

    @property
    def segments(self) -> tuple[np.ndarray, np.ndarray]:
        """The offsets and the sizes of the segments, as floats so that their sums cannot wrap round."""
        if not all(tag in self.tags for tag in self._segment_tags):
            raise ValueError("it does not say where its pixels are")
        offsets, sizes = (self.tags[tag].astype(np.float64) for tag in self._segment_tags)
        return offsets, sizes

    @property
    def _segment_tags(self) -> tuple[Tag, Tag]:
        tiled = Tag.TILE_OFFSETS in self.tags
        return (Tag.TILE_OFFSETS, Tag.TILE_SIZES) if tiled else (Tag.STRIP_OFFSETS, Tag.STRIP_SIZES)

    @property
    def _grid(self) -> tuple[int, int, int]:
        """How many segments there are: in planes, down and across."""
        (height, width, _), (rows, columns) = self.shape, self.segment_size
        return self.planes, -(-height // rows), -(-width // columns)

    def check_segments(self) -> None:
        """Refuse a page with missing segments, which both libraries would fill with zeros."""
        height, width, channels = self.shape
        check_image_shape(*self.segment_size, channels)
        offsets, sizes = self.segments
        if not len(offsets) == len(sizes) >= np.prod(self._grid):
            raise ValueError("it lists too few strips or tiles for its size")
        if (offsets + sizes).max() > len(self.data):
            raise EOFError
        verbatim = self.get(Tag.COMPRESSION) == UNCOMPRESSED and self.photometric != Photometric.YCBCR and sizes.all()
        if verbatim and min(sizes.sum(), len(self.data)) * 8 < height * width * channels * self.get(Tag.BITS):
            raise EOFError

    def band(self, top: int, bottom: int) -> "TiffPage":
        """These rows as a page whose `data` is only the bytes around their segments. `top` must start a segment."""
        rows = self.segment_size[0]
        chosen = np.arange(np.prod(self._grid)).reshape(self._grid)[:, top // rows : -(-bottom // rows)].ravel()
        offsets, sizes = (values[chosen] for values in self.segments)
        # Old-style JPEG has other tags that point into the file, so its bytes stay where they are.
        start, end = (8, len(self.data)) if self.get(Tag.COMPRESSION) == OLD_JPEG else _span(offsets, sizes)
        moved = np.where(offsets > 0, offsets - start + 8, 0)
        tags = self.tags | dict(zip(self._segment_tags, (moved, sizes))) | {Tag.HEIGHT: np.array([bottom - top])}
        return TiffPage(self.data[:8] + self.data[start:end], tags)

    def plain_file(self) -> bytes:
        """A file of this page alone, without metadata, and described so that a library changes no sample."""
        channels = self.shape[2]
        tags = {tag: values for tag, values in self.tags.items() if tag in _ARRAYS}
        tags |= {tag: np.array([self.get(tag)]) for tag in self.tags if tag in _SCALARS}
        if self.planes == 1:
            tags.pop(Tag.PLANAR, None)
        decoder_converts_colours = (
            self.photometric == Photometric.YCBCR or self.get(Tag.COMPRESSION) in JPEG_COMPRESSIONS
        )
        if channels == 1 or not decoder_converts_colours:
            colours = 3 if channels in (3, 4) else 1
            tags[Tag.PHOTOMETRIC] = np.array([Photometric.RGB if colours == 3 else Photometric.GREY])
            if channels > colours:
                tags[Tag.EXTRA_SAMPLES] = np.full(channels - colours, _STRAIGHT_ALPHA)
        elif Tag.EXTRA_SAMPLES in self.tags:
            tags[Tag.EXTRA_SAMPLES] = np.full(len(self.tags[Tag.EXTRA_SAMPLES]), _STRAIGHT_ALPHA)
        return directories.replaced(self.data, tags)


def full_size_pages(data: bytes) -> list[TiffPage]:
    """A file's pages, without its thumbnails, transparency masks and overviews. Camera raw files are refused."""
    chain = (TiffPage(data, tags) for tags in directories.read(data, _WANTED))
    first = next(chain, None)
    if first is None:
        raise EOFError
    _refuse_camera_raw(first)
    pages = [first, *islice(chain, MAX_PAGES)]
    if len(pages) > MAX_PAGES:
        raise several_images(f"a TIFF stack of over {MAX_PAGES:,} pages")
    full = [page for page in pages if not page.get(Tag.SUBFILE, 0) & _THUMBNAIL_OR_MASK]
    if not full and Tag.CHILDREN in first.tags:  # Only cameras hide the image behind its preview.
        raise unread_format("camera raw")
    main, *others = full or pages
    check_image_shape(*main.shape)
    if main.get(Tag.DEPTH) > 1:
        raise several_images("a TIFF volume")
    return [main, *(page for page in others if not _is_overview(page, main))]


def check_pages_are_channels(pages: list[TiffPage], declared: int | None) -> None:
    """Refuse several pages, unless the file or the `declared` number of channels says that each is one channel."""
    count, (height, width, _) = len(pages), pages[0].shape
    kinds = {(page.shape, page.photometric, page.get(Tag.BITS), page.get(Tag.FORMAT)) for page in pages}
    if len(kinds) > 1 or pages[0].shape[2] > 1 or pages[0].photometric == Photometric.PALETTE:
        raise several_images("a TIFF stack of several pages")
    # These are the ways in which ImageJ, OME-TIFF and tifffile say it.
    statement = rb'\nchannels=%d\n|SizeC="%d"|"axes": "[CS]YX"' % (count, count)
    if declared != count and not re.search(statement, bytes(pages[0].tags.get(Tag.DESCRIPTION, b""))):
        raise InputError(
            f"the file is a TIFF stack of {count} pages, not one image.",
            hint=f"If its pages are channels, say so with Image(channels={count}) or --channels {count}.\n"
            "Otherwise save the pages that you need as separate images.",
        )
    check_image_shape(height, width, count)


def _refuse_camera_raw(first: TiffPage) -> None:
    """The first page of such a file is often an ordinary picture, but only a preview."""
    if Tag.DNG_VERSION in first.tags:
        raise unread_format("DNG and other camera raw")
    pages = [first]
    with suppress(EOFError, ValueError):
        for offset in first.tags.get(Tag.CHILDREN, np.empty(0)).ravel()[:8].tolist():
            pages += (TiffPage(first.data, tags) for tags in islice(directories.read(first.data, _WANTED, offset), 1))
    if first.data[8:12] in _RAW_SIGNATURES and not _starts_with_pixels(first):
        raise unread_format("camera raw")
    if any(page.photometric in _SENSOR_PHOTOMETRICS for page in pages):
        raise unread_format("camera raw")


def _starts_with_pixels(page: TiffPage) -> bool:
    """Whether the bytes after the header are the page's own pixels, which may look like any signature."""
    return 8 in (page.get(Tag.STRIP_OFFSETS), page.get(Tag.TILE_OFFSETS))


def _is_overview(page: TiffPage, main: TiffPage) -> bool:
    (height, width, _), (full_height, full_width, _) = page.shape, main.shape
    same_aspect = abs(height * full_width - width * full_height) <= full_height + full_width
    return same_aspect and 2 * height <= full_height + 1 and height * width < full_height * full_width


def _span(offsets: np.ndarray, sizes: np.ndarray) -> tuple[int, int]:
    """The bytes that hold these segments. A sparse file has empty segments at offset 0."""
    start = offsets[offsets > 0].min(initial=offsets.max())
    return int(start), int((offsets + sizes).max())
