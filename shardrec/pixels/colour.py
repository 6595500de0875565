"""What colour transforms and their compiled loops share."""

import numpy as np

NOTHING, BRIGHTNESS, CONTRAST, SATURATION, HUE = range(5)  # The kinds of step that change colours.


def white(dtype: np.dtype | str) -> int:
    """The value that stands for 1."""
    return 1 if np.dtype(dtype).kind == "f" else int(np.iinfo(dtype).max)
