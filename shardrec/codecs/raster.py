"""What images and masks share: choosing between a file and tiles, and reading either through a window."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from shardrec import imagefiles
from shardrec.buffers import allocate, scratch
from shardrec.errors import DamageError, InputError, located
from shardrec.fields import Raster
from shardrec.fields.base import Coding, Size, cast
from shardrec.format.table import Cell, Encoding, Stored
from shardrec.pixels.codecs import jpeg, tiles
from shardrec.pixels.drawing import draw, is_crop, pad
from shardrec.pixels.picture import Picture
from shardrec.pixels.window import Window


class RasterCoding(Coding):
    ids = False  # Whether values are names for things, which must never be blended.

    def __init__(self, field: Raster) -> None:
        self.field, self.dtype = field, np.dtype(field.dtype)

    def check(self, value: Any, frame: Size | None) -> Picture:
        picture = Picture.open(value, ids=self.ids)
        with located(file=picture.file):
            picture = self._check(picture, frame)
            if picture.pixels.dtype != self.dtype:
                return picture.with_pixels(cast(picture.pixels, self.field.dtype))
        return picture if picture.data else replace(picture, pixels=picture.pixels.copy())

    def _check(self, picture: Picture, frame: Size | None) -> Picture:
        raise NotImplementedError

    def shrink(self, checked: Picture, frame: Size, size: Size) -> Picture:
        height, width = (max(round(own * new / old), 1) for own, new, old in zip(checked.size, size, frame))
        pixels = allocate((height, width, checked.pixels.shape[2]), self.dtype)
        draw(checked.upright(), Window.resize(checked.size, (height, width)), pixels, smooth=not self.ids)
        if checked.lossy and self.field.codec != "raw" and pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
            return Picture.open(imagefiles.encode_jpeg(pixels))
        return Picture(pixels, checked.file)

    def encode(self, checked: Picture) -> Stored:
        codec = self.field.codec
        if checked.data is None or codec == "raw" or not (codec == "keep" or checked.lossy):
            return tiles.encode(checked.upright(), raw=codec == "raw", flat=self.ids)
        (height, width), channels = checked.size, checked.pixels.shape[2]
        encoding = Encoding.JPEG if checked.turbo else Encoding.FILE
        shape = {"height": height, "width": width, "channels": channels, "orientation": checked.orientation}
        return Stored.of(checked.data, encoding, **shape)

    def channels(self, stored: Any) -> Any:
        """How many channels reading gives for each stored number of them."""
        return stored

    def decode(self, stored: Any, window: Window | None, out: np.ndarray | None = None, fill: Any = 0) -> np.ndarray:
        """`out` may be larger than the window; the rest of it is filled."""
        cell: Cell = stored.cell
        if not (cell.height and cell.width and cell.channels) or cell.encoding == Encoding.BYTES:
            raise DamageError("an image has no pixels.")
        window = window or Window.crop(0, 0, cell.height, cell.width)
        if window.y.high > cell.height or window.x.high > cell.width or (self.ids and cell.channels != 1):
            raise DamageError("the value does not have its image's shape.")
        if out is None:
            out = allocate((*window.size, self.channels(cell.channels))[: len(self.field.dims)], self.dtype)
        planes = out[:, :, None] if self.ids else out
        pad(planes, window, fill)
        if window.y.stop > window.y.start and window.x.stop > window.x.start:
            (self._from_tiles if cell.encoding >= Encoding.RAW_TILES else self._from_file)(stored, window, planes)
        return out

    def _from_tiles(self, blob: Any, window: Window, out: np.ndarray) -> None:
        top, bottom, left, right = region = (*window.y.needed(), *window.x.needed())
        if is_crop(window) and blob.cell.channels == out.shape[2]:
            return tiles.decode(blob, region, out, (window.y.start, window.x.start))
        shape = bottom - top, right - left, blob.cell.channels
        source = scratch("pixels", math.prod(shape) * self.dtype.itemsize).view(self.dtype).reshape(shape)
        tiles.decode(blob, region, source, (0, 0))
        draw(self.convert(source), window, out, smooth=not self.ids, corner=(top, left))

    def _from_file(self, blob: Any, window: Window, out: np.ndarray) -> None:
        cell, data, corner, reduce = blob.cell, blob.read(), (0, 0), 1
        try:
            if cell.encoding != Encoding.JPEG or self.dtype != np.uint8 or cell.channels not in (1, 3):
                pixels = imagefiles.upright(imagefiles.decode(data, ids=self.ids).pixels, cell.orientation)
                if pixels.shape != cell[3:6] or pixels.dtype != self.dtype:
                    raise DamageError(f"the file holds {pixels.dtype} of shape {pixels.shape}, against the index.")
            elif jpeg.decode_whole(data, cell, window, out):
                return
            else:
                pixels, corner, reduce = jpeg.decode_part(data, cell, window, 3 if out.shape[2] == 3 else cell.channels)
                pixels = imagefiles.upright(pixels, cell.orientation)
        except InputError as error:
            raise DamageError(error.cause) from None
        draw(self.convert(pixels), window, out, smooth=not self.ids, corner=corner, reduce=reduce)

    def convert(self, pixels: np.ndarray) -> np.ndarray:
        """Stored pixels with the channels that reading gives."""
        return pixels

    def stack(self, cells: np.ndarray, read: Any) -> np.ndarray | None:
        """Tiny images of one shape, all decoded in one call from the bytes that `read()` gives; None for others."""
        cell = Cell(*cells[0].item())
        shape = cell.height, cell.width, cell.channels
        one_tile = cell.tile_height >= cell.height > 0 and cell.tile_width >= cell.width > 0
        if not (one_tile and tiles.is_plain(cell) and 0 < math.prod(shape) * self.dtype.itemsize <= tiles.TINY):
            return None
        layouts = cells.view("<u8").reshape(len(cells), -1)[:, 2:]  # All of a cell that follows its CRC.
        if (layouts != layouts[0]).any() or cell.channels != (1 if self.ids else self.channels(cell.channels)):
            return None
        out = allocate((len(cells), *shape[: len(self.field.dims)]), self.dtype)
        tiles.unpack_into(read(), cell.encoding, out)
        return out

    def file(self, blob: Any, exact: bool) -> bytes:
        cell = blob.cell
        if cell.encoding < Encoding.RAW_TILES:
            data = bytes(blob.read())
            # Decoders disagree about palettes, CMYK and alpha, but not about a plain JPEG.
            as_read = cell.encoding == Encoding.JPEG and cell.orientation == 1
            as_read &= cell.channels == self.channels(cell.channels)
            if not exact or (as_read and imagefiles.measure(data)[2] == 1):
                return data
        pixels = self.decode(blob, None)
        return imagefiles.encode(pixels[:, :, None] if self.ids else pixels)
