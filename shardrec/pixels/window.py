"""Which source pixels one sample's output shows, and where."""

from typing import NamedTuple, TypeAlias

import numpy as np

from shardrec.pixels import lines

Size: TypeAlias = tuple[int, int]  # (height, width)
NUDGE = 1e-7
BILINEAR, BICUBIC = 1.0, 2.0


class Axis(NamedTuple):
    """Output coordinate u lies at source coordinate `origin + step * u`. A negative step mirrors."""

    size: int  # Of the output, with its padding.
    start: int  # Output pixels outside [start, stop) are padding.
    stop: int
    low: int  # Source pixels outside [low, high) were cropped away before resampling.
    high: int
    origin: float
    step: float
    nudge: float  # Decides which pixel is nearest when two are equally near.
    reach: float = BILINEAR  # How many pixels each way the filter reaches when enlarging, which also says which it is.

    @classmethod
    def crop(cls, first: int, size: int) -> "Axis":
        return cls(size, 0, size, first, first + size, float(first), 1.0, 0.0)

    @classmethod
    def resize(cls, source: int, size: int) -> "Axis":
        return cls(size, 0, size, 0, source, 0.0, source / size, NUDGE)

    @property
    def line(self) -> lines.Line:
        return self[1:]

    def needed(self) -> tuple[int, int]:
        """The source pixels that the output depends on."""
        return lines.needed(self[1:])


class Window(NamedTuple):
    """The whole geometry of one output: a region of the source, its scale and flips, and the padding round it."""

    y: Axis
    x: Axis

    @classmethod
    def crop(cls, top: int, left: int, height: int, width: int) -> "Window":
        return cls(Axis.crop(top, height), Axis.crop(left, width))

    @classmethod
    def resize(cls, source: Size, size: Size) -> "Window":
        return cls(*map(Axis.resize, source, size))

    @property
    def size(self) -> Size:
        return self.y.size, self.x.size

    @property
    def region(self) -> tuple[int, int, int, int]:
        """The top, bottom, left and right of what is not padding."""
        return self.y.start, self.y.stop, self.x.start, self.x.stop

    @property
    def is_empty(self) -> bool:
        return self.y.start == self.y.stop or self.x.start == self.x.stop

    @property
    def is_crop(self) -> bool:
        """Whether the output's pixels are the source's, neither scaled nor mirrored."""
        y, x = self
        return y.step == x.step == 1 and not (y.origin % 1 or x.origin % 1)

    def inside(self, crop: "Window") -> "Window":
        """This window on a crop, as a window on what the crop was cut from."""
        y, x = (
            axis._replace(low=axis.low + outer.low, high=axis.high + outer.low, origin=axis.origin + outer.low)
            for axis, outer in zip(self, crop)
        )
        return Window(y, x)

    def to_output(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) of source x and y, in output coordinates."""
        y, x = self
        return (points - (x.origin, y.origin)) / (x.step, y.step)
