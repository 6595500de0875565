"""The geometry of boxes that several converters share."""

import math
from collections.abc import Sequence

LARGEST_FRACTION = 2  # An object may reach past its image's edge, but a coordinate beyond this is taken for pixels.
ROTATED = "rotated boxes, stored as their upright bounds"  # The report counts them under this name.


def rotated_bounds(corners: Sequence[float], degrees: float) -> list[float]:
    """The upright box that just holds (xmin, ymin, xmax, ymax) after it is turned about its centre."""
    left, top, right, bottom = corners
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    # Rounding makes right angles exact.
    cos, sin = (round(abs(function(math.radians(degrees))), 12) for function in (math.cos, math.sin))
    across, down = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return [x - across, y - down, x + across, y + down]
