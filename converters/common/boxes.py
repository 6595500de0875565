"""The geometry of boxes that several converters share."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from shardrec import InputError
from shardrec.conversion import Sizes

_LARGEST_FRACTION = 2  # An object may reach past its image's edge, but a coordinate beyond this is taken for pixels.
_OVERSHOOT = 1.01  # Labelling tools overshoot the edge a little.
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


def are_fractions(largest: float, all_whole: bool) -> bool:
    """Whether a set of boxes whose unit nothing states is in fractions of the image, and not in pixels."""
    return largest <= _OVERSHOOT and not all_whole


def format_message(columns: Iterable[str], format: str, fractions: bool) -> str:
    unit = "fractions of the image" if fractions else "pixels"
    return f"Boxes are {', '.join(columns)}, as {FORMATS[format]}, in {unit}."


def in_pixels(boxes: Sequence[Sequence[float]], sizes: Sizes) -> dict[str, np.ndarray]:
    """An item's `annotate` for corners that are fractions of the image."""
    height, width = sizes.source
    return {"boxes": np.reshape(boxes, (-1, 4)) * (width, height, width, height)}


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
