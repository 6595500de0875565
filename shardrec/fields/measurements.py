"""Depth, disparity and optical flow: a measurement at each pixel, or none."""

import math
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from shardrec import imagefiles
from shardrec.errors import InputError, UsageError
from shardrec.fields.base import dtype_name
from shardrec.fields.raster import Raster, SharedPixels
from shardrec.format.values import StoredValue
from shardrec.imagefiles import floats
from shardrec.pixels.arrays import cast
from shardrec.pixels.picture import Picture
from shardrec.pixels.window import Window


@dataclass(frozen=True, repr=False)
class Measurement(Raster):
    """Values as large as the sample's first image. However a missing one was marked, it is stored as `fill`.

    Resizing takes the nearest pixel, since a blend of two surfaces, or of one and a hole, would be a wrong label.
    Unsigned integers, as PNG files hold them, become floats only if `divisor` says how many make one unit.
    """

    _: KW_ONLY
    divisor: float | None = field(default=None, compare=False)  # What is stored does not depend on it.

    dtype = "float32"
    blends = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.divisor is not None:
            if not (isinstance(self.divisor, Real) and 0 < self.divisor < math.inf and self.dtype == "float32"):
                raise UsageError(f"divisor is a number above 0, for float32, not {self.divisor!r} for {self.dtype}.")
            self._set(divisor=float(self.divisor))

    @property
    def dims(self) -> tuple[int | None, ...]:
        return None, None

    @property
    def fill(self) -> float:
        return math.nan if self.dtype == "float32" else 0

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        """Whether each pixel of (..., C) values lacks a measurement."""
        return ~np.isfinite(values[..., 0])

    def factors(self, scale_x: float, scale_y: float) -> tuple[float, ...]:
        """What each channel is multiplied by when its image is scaled. A negative scale mirrors."""
        return (1,)

    def open(self, value: Any) -> Picture:
        if isinstance(value, np.ma.MaskedArray):
            value = np.where(value.mask, 0 if value.dtype.kind == "u" else self.fill, value.data)
        picture = Picture.open(value, decode=_decode)
        if picture.lossy:
            raise InputError("the file is lossy, and so has lost the measurements.", file=picture.file)
        if not self._has_its_channels(picture):
            expected = ", ".join(map(str, ("height", "width", *self.dims[2:])))
            raise InputError(f"expected shape ({expected}), not {picture.pixels.shape}.", file=picture.file)
        return picture

    def check_picture(self, picture: Picture) -> Picture:
        has_direction = self.factors(2, 2) != (1,)
        if picture.orientation != 1 and has_direction:
            hint = "Give it as an upright array, or leave every rotation out with exif='ignore'."
            raise InputError("the file has an EXIF rotation, which would not turn its vectors.", hint=hint)
        values = picture.pixels
        if values.dtype.kind == "u" and self.dtype == "float32":
            steps = self._from_unsigned(values)
            if self.divisor is None:
                raise InputError(
                    f"the values are {values.dtype}, and nothing says how many make one unit.",
                    hint="Give the field a divisor=, such as 256 for KITTI's depth and disparity, and 64 for its flow. "
                    "Depth('uint16') keeps integers as they are.",
                )
            values = steps / self.divisor
        values = cast(values[:, :, :2], self.dtype)  # Only flow can come with a third channel.
        values[self.is_missing(values)] = self.fill
        return picture.with_pixels(values)

    def draw(self, stored: StoredValue | SharedPixels, window: Window, out: np.ndarray) -> None:
        y, x = window
        factors = self.factors(1 / x.step, 1 / y.step)
        super().draw(stored, window, out)
        if set(factors) != {1}:
            # NumPy is several times quicker on whole rows than on a pair at a time.
            rows = out.reshape(len(out), -1)[y.start : y.stop, x.start * len(factors) : x.stop * len(factors)]
            rows *= np.tile(np.array(factors, np.float32), x.stop - x.start)

    def _has_its_channels(self, picture: Picture) -> bool:
        return picture.pixels.shape[2] == 1

    def _from_unsigned(self, values: np.ndarray) -> np.ndarray:
        return np.where(values == 0, math.nan, values)


@dataclass(frozen=True, repr=False)
class Depth(Measurement):
    """(H, W) distances, which geometry moves and never changes. NaN, infinity and 0 are missing."""

    dtype: Any = "float32"

    draws_plainly = True

    def __post_init__(self) -> None:
        self._set(dtype=dtype_name(self.dtype, ("float32", "uint16")))
        super().__post_init__()

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        return super().is_missing(values) | (values[..., 0] == 0)

    def check_picture(self, picture: Picture) -> Picture:
        picture = super().check_picture(picture)
        if (negative := picture.pixels[picture.pixels < 0]).size:
            raise InputError(f"a depth of {negative[0]} is no distance.", hint="Mark missing values with NaN or 0.")
        return picture


@dataclass(frozen=True, repr=False)
class Disparity(Measurement):
    """(H, W) shifts between the images of a stereo pair, in pixels. NaN and infinity are missing."""

    def factors(self, scale_x: float, scale_y: float) -> tuple[float, ...]:
        if scale_x < 0:
            raise UsageError(
                "a horizontal flip turns a left image into a right one, whose disparity is not known.",
                hint="Flip only top and bottom, with RandomFlip(0, vertical=0.5). For single images, store a Depth.",
            )
        return (scale_x,)


@dataclass(frozen=True, repr=False)
class Flow(Measurement):
    """(H, W, 2) movements as x and y, in pixels. A vector is missing if either is NaN, or 1e9 or more in size."""

    @property
    def dims(self) -> tuple[int | None, ...]:
        return None, None, 2

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        is_known = np.abs(values) < floats.FLO_UNKNOWN
        return ~(is_known[..., 0] & is_known[..., 1])

    def factors(self, scale_x: float, scale_y: float) -> tuple[float, ...]:
        return scale_x, scale_y

    def as_file(self, stored: StoredValue, exact: bool) -> bytes:
        return floats.encode_flo(self.read(stored))

    def _has_its_channels(self, picture: Picture) -> bool:
        """Flow in PNG and PFM files has a third channel, which in PFM is all 0."""
        values = picture.pixels
        if values.shape[2] == 3:
            return values.dtype.kind == "u" or (picture.data is not None and not values[:, :, 2].any())
        return values.shape[2] == 2

    def _from_unsigned(self, values: np.ndarray) -> np.ndarray:
        if values.dtype != np.uint16 or values.shape[2] != 3 or values[:, :, 2].max() > 1:
            cause = "unsigned flow must be as KITTI's: x and y in 16 bits, and a third channel of 1 for known, else 0."
            raise InputError(cause, hint="Give other flow as an array of floats.")
        return np.where(values[:, :, 2:] == 0, math.nan, values[:, :, :2] - 2.0**15)


def _decode(data: bytes, **_: Any) -> imagefiles.Decoded:
    # A PGM file states its largest value, and as a picture would be stretched to that.
    return floats.decode(data) or imagefiles.decode(data, ids=imagefiles.sniff(data) == "ppm")
