"""Converting among grey, grey and alpha, RGB and RGBA, as Pillow does."""

import numpy as np

from shardrec.errors import DamageError

_LUMA = np.array([19595, 38470, 7471]) / 65536  # ITU-R 601, in Pillow's fixed point.


def with_channels(pixels: np.ndarray, wanted: int) -> np.ndarray:
    """(H, W, C) pixels with `wanted` channels."""
    own = pixels.shape[2]
    if own == wanted:
        return pixels
    if max(own, wanted) > 4:
        raise DamageError(f"an image has {own} channels.")
    out = np.empty((*pixels.shape[:2], wanted), pixels.dtype)
    is_integer = pixels.dtype.kind == "u"
    has_colour, wants_colour = own >= 3, wanted >= 3
    if has_colour and not wants_colour:
        out[:, :, 0] = pixels[:, :, :3] @ _LUMA + (0.5 if is_integer else 0)
    else:
        for channel in range(3 if wants_colour else 1):
            out[:, :, channel] = pixels[:, :, channel if has_colour else 0]
    if wanted in (2, 4):
        opaque = np.iinfo(pixels.dtype).max if is_integer else 1
        out[:, :, -1] = pixels[:, :, -1] if own in (2, 4) else opaque
    return out
