"""The structure of a TIFF file: which of its pages make up the image, and where their pixels are."""

import math
import re
from contextlib import suppress
from itertools import islice

import numpy as np
from PIL.ExifTags import Base as Tag

from shardrec.errors import InputError
from shardrec.imagefiles import directories
from shardrec.imagefiles.decoded import several_images, unread_format
from shardrec.limits import check_image_shape

WHITE_IS_ZERO, GREY, RGB, PALETTE, CMYK, YCBCR = COLOUR_SPACES = 0, 1, 2, 3, 5, 6
JPEG_COMPRESSIONS = 6, 7, 33007, 34892
_UNCOMPRESSED, _STRAIGHT_ALPHA, _THUMBNAIL_OR_MASK = 1, 2, 0b101
_MAX_PAGES = 1024
_SENSOR_COLOUR_SPACES = 32803, 34892
_RAW_SIGNATURES = b"CR\2\0", b"IIII", b"MMMM"  # Canon and Phase One put these after the TIFF header.

# Decoders need these tags of one value, and these of several.
_SCALARS = {
    Tag.ImageWidth, Tag.ImageLength, Tag.SamplesPerPixel, Tag.PhotometricInterpretation, Tag.PlanarConfiguration,
    Tag.RowsPerStrip, Tag.TileWidth, Tag.TileLength, Tag.Compression, Tag.Predictor, Tag.FillOrder, Tag.T4Options,
    Tag.T6Options, Tag.JPEGProc, Tag.JpegIFOffset, Tag.JpegIFByteCount, Tag.JpegRestartInterval, Tag.YCbCrPositioning,
}  # fmt: skip
_ARRAYS = {
    Tag.BitsPerSample, Tag.SampleFormat, Tag.StripOffsets, Tag.StripByteCounts, Tag.TileOffsets, Tag.TileByteCounts,
    Tag.JPEGTables, Tag.JpegQTables, Tag.JpegDCTables, Tag.JpegACTables, Tag.YCbCrCoefficients, Tag.YCbCrSubSampling,
    Tag.ReferenceBlackWhite,
}  # fmt: skip
_VOLUME_DEPTH = 32997
_WANTED = {*_SCALARS, *_ARRAYS, _VOLUME_DEPTH, Tag.ColorMap, Tag.ExtraSamples, Tag.Orientation}
_WANTED |= {Tag.NewSubfileType, Tag.ImageDescription, Tag.SubIFDs, Tag.DNGVersion}


class TiffPage:
    """One directory of a file. Its pixels are in segments, which are either strips or tiles."""

    def __init__(self, tags: directories.Tags) -> None:
        self.tags = tags
        self.height, self.width = self.get(Tag.ImageLength, 0), self.get(Tag.ImageWidth, 0)
        self.channels, self.bits = self.get(Tag.SamplesPerPixel), self.get(Tag.BitsPerSample)
        self.shape = self.height, self.width, self.channels
        self.sample_format, self.compression = self.get(Tag.SampleFormat), self.get(Tag.Compression)
        self.colour_space = self.get(Tag.PhotometricInterpretation, RGB if self.channels in (3, 4) else GREY)
        self.planes = self.channels if self.get(Tag.PlanarConfiguration) == 2 else 1
        tiled = Tag.TileOffsets in tags
        places = (Tag.TileOffsets, Tag.TileByteCounts) if tiled else (Tag.StripOffsets, Tag.StripByteCounts)
        # The segments' offsets and sizes are floats, so that their sums cannot wrap round.
        self.offsets, self.sizes = (np.array(tags.get(tag, []), np.float64) for tag in places)

    def get(self, tag: int, default: int = 1) -> int:
        return int(self.tags[tag].flat[0]) if tag in self.tags else default

    def check_segments(self, file_size: int) -> None:
        """Refuse a page with missing segments, which both libraries would fill with zeros."""
        strip_rows = min(self.get(Tag.RowsPerStrip, 0) or self.height, self.height)
        rows, columns = self.get(Tag.TileLength, strip_rows), self.get(Tag.TileWidth, self.width)
        check_image_shape(rows, columns, self.channels)
        needed = self.planes * math.ceil(self.height / rows) * math.ceil(self.width / columns)
        if not len(self.offsets) == len(self.sizes) >= needed:
            raise ValueError("it lists too few strips or tiles for its size")
        if (self.offsets + self.sizes).max() > file_size:
            raise EOFError
        verbatim = self.compression == _UNCOMPRESSED and self.colour_space != YCBCR and self.sizes.all()
        if verbatim and min(self.sizes.sum(), file_size) * 8 < math.prod(self.shape) * self.bits:
            raise EOFError

    def plain_tags(self) -> directories.Tags:
        """The page without its metadata, and described so that a library changes no sample."""
        tags = {tag: values for tag, values in self.tags.items() if tag in _ARRAYS}
        tags |= {tag: np.array([self.get(tag)]) for tag in self.tags if tag in _SCALARS}
        if self.planes == 1:
            tags.pop(Tag.PlanarConfiguration, None)
        extra_channels = len(self.tags.get(Tag.ExtraSamples, []))
        decoder_converts_colours = self.colour_space == YCBCR or self.compression in JPEG_COMPRESSIONS
        if self.channels == 1 or not decoder_converts_colours:
            colour_space, colours = (RGB, 3) if self.channels in (3, 4) else (GREY, 1)
            tags[Tag.PhotometricInterpretation] = np.array([colour_space])
            extra_channels = self.channels - colours
        if extra_channels:
            tags[Tag.ExtraSamples] = np.full(extra_channels, _STRAIGHT_ALPHA)
        return tags


def full_size_pages(data: bytes) -> list[TiffPage]:
    """A file's pages, without its thumbnails, transparency masks and overviews. Camera raw files are refused."""
    chain = map(TiffPage, directories.read(data, _WANTED))
    first = next(chain, None)
    if first is None:
        raise EOFError
    if _is_camera_raw(data, first):
        raise unread_format("DNG and other camera raw")
    pages = [first, *islice(chain, _MAX_PAGES)]
    if len(pages) > _MAX_PAGES:
        raise several_images(f"a TIFF stack of over {_MAX_PAGES:,} pages")
    full = [page for page in pages if not page.get(Tag.NewSubfileType, 0) & _THUMBNAIL_OR_MASK]
    if not full and Tag.SubIFDs in first.tags:  # Only cameras hide the image behind its preview.
        raise unread_format("camera raw")
    main, *others = full or pages
    check_image_shape(*main.shape)
    if main.get(_VOLUME_DEPTH) > 1:
        raise several_images("a TIFF volume")
    return [main, *(page for page in others if not _is_overview(page, main))]


def check_pages_are_channels(pages: list[TiffPage], declared: int | None) -> None:
    """Refuse several pages, unless the file or the `declared` number of channels says that each is one channel."""
    first, count = pages[0], len(pages)
    kinds = {(page.shape, page.colour_space, page.bits, page.sample_format) for page in pages}
    if len(kinds) > 1 or first.channels > 1 or first.colour_space == PALETTE:
        raise several_images("a TIFF stack of several pages")
    # These are the ways in which ImageJ, OME-TIFF and tifffile say it.
    statement = rb'\nchannels=%d\n|SizeC="%d"|"axes": "[CS]YX"' % (count, count)
    if declared != count and not re.search(statement, bytes(first.tags.get(Tag.ImageDescription, b""))):
        raise InputError(
            f"the file is a TIFF stack of {count} pages, not one image.",
            hint=f"If its pages are channels, say so with Image(channels={count}) or --channels {count}.\n"
            "Otherwise save the pages that you need as separate images.",
        )
    check_image_shape(first.height, first.width, count)


def _is_camera_raw(data: bytes, first: TiffPage) -> bool:
    """The first page of such a file is often an ordinary picture, but only a preview."""
    pages = [first]
    with suppress(EOFError, ValueError):
        for offset in first.tags.get(Tag.SubIFDs, np.empty(0)).ravel()[:8].tolist():
            pages += map(TiffPage, islice(directories.read(data, _WANTED, offset), 1))
    has_sensor_values = any(page.colour_space in _SENSOR_COLOUR_SPACES for page in pages)
    has_signature = data[8:12] in _RAW_SIGNATURES and 8 not in first.offsets  # Pixels may look like any signature.
    return has_sensor_values or has_signature or Tag.DNGVersion in first.tags


def _is_overview(page: TiffPage, main: TiffPage) -> bool:
    same_aspect = abs(page.height * main.width - page.width * main.height) <= main.height + main.width
    return same_aspect and 2 * page.height <= main.height + 1 and page.height * page.width < main.height * main.width
