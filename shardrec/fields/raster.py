"""What images, masks and measurements share: one plane of pixels for each sample, stored by a codec."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shardrec import imagefiles
from shardrec.buffers import allocate
from shardrec.errors import DamageError, UsageError, located
from shardrec.fields.base import Field, Survivors
from shardrec.format.table import Cell, Encoding, Stored
from shardrec.format.values import StoredValue
from shardrec.pixels.arrays import cast
from shardrec.pixels.codecs import CODEC_OF, CODECS, Codec
from shardrec.pixels.drawing import Cutouts, draw, pad
from shardrec.pixels.picture import Picture
from shardrec.pixels.window import Size, Window

CODEC_CHOICES = ("auto", "keep", "raw")


class SharedPixels(NamedTuple):
    """A value that is decoded already, as far as several windows need it."""

    cell: Cell
    pixels: np.ndarray


@dataclass(frozen=True, repr=False)
class Raster(Field):
    """With `codec="auto"`, a JPEG is stored as tiles of its own coefficients, which give back the same pixels and
    the same file. Other lossy files are kept, and all else is stored as lossless zstd tiles.

    "keep" stores every file as it is, and "raw" stores uncompressed tiles.
    """

    _: KW_ONLY
    codec: str = "auto"

    spatial = True
    height_axis = 0
    holds_ids: ClassVar[bool] = False  # Whether pixels name things, which decides how files are read and compressed.
    blends: ClassVar[bool] = True  # Whether resizing may mix pixels. Otherwise it takes the nearest.
    has_own_size: ClassVar[bool] = False  # Whether a value may differ in size from its sample's first image.
    # Set this if `draw` only moves values. Tiny values then bypass it, and are drawn many at once.
    draws_plainly: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.codec not in CODEC_CHOICES:
            raise UsageError(f"codec {self.codec!r} is not one of {', '.join(CODEC_CHOICES)}.")

    def shape(self, size: Size, stored_channels: int) -> tuple[int, ...]:
        """The shape that reading gives at this size."""
        return size if len(self.dims) == 2 else (*size, self.dims[2] or stored_channels)

    def open(self, value: Any) -> Picture:
        """Decode a value that a user gives, in any of the forms that `Picture.open` takes."""
        return Picture.open(value, ids=self.holds_ids, channels=self.dims[2] if len(self.dims) == 3 else None)

    def check(self, value: Any, size: Size | None) -> Picture:
        picture = self.open(value)
        with located(file=picture.file):
            picture = self.check_picture(picture)
            if picture.pixels.dtype != self.dtype:
                return picture.with_pixels(cast(picture.pixels, self.dtype))
        return picture if picture.data else replace(picture, pixels=picture.pixels.copy())

    def check_picture(self, picture: Picture) -> Picture:
        """Apply the type's own rules for its pixels."""
        raise NotImplementedError

    def shrink(self, checked: Picture, size: Size, new_size: Size) -> Picture:
        height, width = (max(round(own * new / old), 1) for own, new, old in zip(checked.size, new_size, size))
        pixels = allocate((height, width, checked.pixels.shape[2]), self.dtype)
        source = checked.upright()
        cell = Cell(height=len(source), width=source.shape[1], channels=source.shape[2], encoding=Encoding.RAW_TILES)
        self.draw(SharedPixels(cell, source), Window.resize(checked.size, (height, width)), pixels)
        if checked.lossy and self.codec != "raw" and pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
            return Picture.open(imagefiles.encode_jpeg(pixels))
        return Picture(pixels, checked.file)

    def encode(self, checked: Picture) -> Stored:
        return next(filter(None, (codec.encode(checked, self.codec, self.holds_ids) for codec in CODECS)))

    def recode(self, stored: StoredValue) -> Stored:
        """A stored value as this field would store it now. A mask's histogram is left out."""
        cell, codec = stored.cell, _codec_of(stored.cell)
        if (original := codec.original(stored)) is None:
            pixels = allocate(cell.shape, self.dtype)
            self.draw(stored, Window.crop(0, 0, cell.height, cell.width), pixels)
            return Raster.encode(self, Picture(pixels))
        picture = replace(self.open(original), orientation=cell.orientation)
        return Raster.encode(self, picture)

    def read(
        self, stored: StoredValue | np.ndarray, window: Window | None = None, survivors: Survivors | None = None
    ) -> np.ndarray:
        assert not isinstance(stored, np.ndarray)
        return self.render(stored, window, self.fill)

    def render(
        self,
        stored: StoredValue | SharedPixels,
        window: Window | None,
        fill: ArrayLike | None,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """The window's output with its padding. `out` may be larger than that, and is then padded further."""
        cell = stored.cell
        window = window or Window.crop(0, 0, cell.height, cell.width)
        if out is None:
            out = allocate(self.shape(window.size, cell.channels), self.dtype)
        self.draw(stored, window, out)
        pad(out, window, fill)
        return out

    def draw(self, stored: StoredValue | SharedPixels, window: Window, out: np.ndarray) -> None:
        """Draw the window's pixels into `out`, and leave the rest of it alone."""
        cell, (y, x) = stored.cell, window
        codec = _codec_of(cell)
        # The compiled loops check no bounds themselves.
        fits = y.high <= cell.height and x.high <= cell.width and y.stop <= out.shape[0] and x.stop <= out.shape[1]
        if not fits or (out.ndim == 2 and cell.channels != 1):
            raise DamageError("the value does not have its image's shape.")
        if window.is_empty:
            return
        out = out[:, :, None] if out.ndim == 2 else out
        if isinstance(stored, SharedPixels):
            draw(np.atleast_3d(stored.pixels), window, out, ids=not self.blends)
        else:
            codec.decode(stored, window, out, not self.blends)
            for relabel in stored.relabels:
                relabel(out[y.start : y.stop, x.start : x.stop])

    def decode_for(self, stored: StoredValue, windows: Sequence[Window | None]) -> SharedPixels:
        """Decode once all that these windows need. `draw` takes the result in place of the stored value."""
        cell = stored.cell
        whole = Window.crop(0, 0, cell.height, cell.width)
        axes = []
        for own, others in zip(whole, zip(*(window or whole for window in windows))):
            lows, highs = zip(*(axis.needed() for axis in others))
            axes.append(own._replace(start=min(lows), stop=min(max(highs), own.size)))
        pixels = allocate(self.shape(whole.size, cell.channels), self.dtype)
        Raster.draw(self, stored, Window(*axes), pixels)
        return SharedPixels(cell, pixels)

    def read_many(self, cells: np.ndarray, read: Callable[[], bytes]) -> np.ndarray | None:
        """Whole values of one shape as one array, if their codec can decode them all in one call."""
        first = Cell(*cells[0].item())
        wanted_channels = 1 if len(self.dims) == 2 else self.dims[2] or first.channels
        if not self.draws_plainly or first.encoding not in CODEC_OF or first.channels != wanted_channels:
            return None
        pixels = CODEC_OF[first.encoding].decode_many(cells, read, np.dtype(self.dtype))
        return pixels[..., 0] if pixels is not None and len(self.dims) == 2 else pixels

    def read_cutouts(self, cells: np.ndarray, read: Callable[[int], bytes], axes: np.ndarray) -> Cutouts | None:
        """`Codec.decode_cutouts`, by the first codec of these cells that has it."""
        if self.draws_plainly and self.blends and self.dtype == "uint8":
            for encoding in CODEC_OF.keys() & set(cells["encoding"].tolist()):
                if cutouts := CODEC_OF[encoding].decode_cutouts(cells, read, axes):
                    return cutouts
        return None

    def as_file(self, stored: StoredValue, exact: bool) -> bytes:
        """The original file if it was kept, else a lossless one. With `exact`, any decoder gives what `read` does."""
        cell, codec = stored.cell, _codec_of(stored.cell)
        if (original := codec.original(stored)) is not None:
            keeps_channels = self.shape((cell.height, cell.width), cell.channels) == cell.shape
            if not exact or (keeps_channels and codec.original_is_plain(cell, original)):
                return original
        return imagefiles.encode(np.atleast_3d(self.read(stored)))


def _codec_of(cell: Cell) -> Codec:
    if cell.encoding not in CODEC_OF or not (cell.height and cell.width and cell.channels):
        raise DamageError("an image has no pixels.")
    return CODEC_OF[cell.encoding]
