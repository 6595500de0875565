"""The geometry of boxes that several converters share."""

import math
from collections.abc import Iterable, Sequence

from shardrec import InputError

_LARGEST_FRACTION = 2  # An object may reach past its image's edge, but a coordinate beyond this is taken for pixels.
FORMATS = {"xyxy": "two corners", "xywh": "the corner and the size", "cxcywh": "the centre and the size"}
ROTATED = "rotated boxes, stored as their upright bounds"  # The report counts them under this name.


def corners_of(box: Sequence[float], format: str) -> tuple[float, ...]:
    """The xmin, ymin, xmax and ymax of a box in one of `FORMATS`."""
    if format == "xyxy":
        if box[2] < box[0] or box[3] < box[1]:
            raise InputError(f"the box {list(box)} ends before it starts.")
        return tuple(box)
    x, y, width, height = box
    if width < 0 or height < 0:
        raise InputError(f"the box {list(box)} has a negative size.")
    if format == "xywh":
        return x, y, x + width, y + height
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def check_fractions(coordinates: Iterable[float], hint: str | None = None) -> None:
    if (largest := max(map(abs, coordinates), default=0)) > _LARGEST_FRACTION:
        raise InputError(f"{largest:g} looks like pixels, and not like a fraction of the image.", hint=hint)


def rotated_bounds(corners: Sequence[float], degrees: float) -> tuple[float, ...]:
    """The upright box that just holds (xmin, ymin, xmax, ymax) after it is turned about its centre."""
    left, top, right, bottom = corners
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    # Rounding makes right angles exact.
    cos, sin = (round(abs(function(math.radians(degrees))), 12) for function in (math.cos, math.sin))
    across, down = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return x - across, y - down, x + across, y + down
