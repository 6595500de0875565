"""Images: their depth, and their channels as stored and as read."""

from typing import Any

import numpy as np

from shardrec.codecs.raster import RasterCoding
from shardrec.errors import DamageError, InputError
from shardrec.fields.base import Size
from shardrec.pixels.picture import Picture

_DEPTHS = "A field has one depth: state it with Image(dtype=...), or convert the images of each depth apart."
_LUMA = np.array([19595, 38470, 7471]) / 65536  # ITU-R 601, in Pillow's fixed point.


class ImageCoding(RasterCoding):
    def channels(self, stored: Any) -> Any:
        return self.field.dims[2] or stored

    def _check(self, picture: Picture, frame: Size | None) -> Picture:
        found, own = picture.pixels.dtype, picture.pixels.shape[2]
        # Values that happen to fit do not help: a dark 16-bit photograph is not an 8-bit one.
        if found.name in ("uint16", "float32") and not np.can_cast(found, self.dtype):
            raise InputError(f"the image is {found}, and the field is {self.dtype}.", hint=_DEPTHS)
        if picture.data and found != self.dtype:
            raise InputError(
                f"the image is {found}, and the field is {self.dtype}: their values differ in scale.", hint=_DEPTHS
            )
        height, width = picture.pixels.shape[:2]
        if self.field.dims[2] is None and not picture.data and height == 3 and min(width, own) >= 32:
            hint = f"Transpose it to (height, width, channels) or, if it is so already, declare Image(channels={own})."
            raise InputError(
                f"an array of shape {picture.pixels.shape} looks as if its channels come first.", hint=hint
            )
        if own != self.channels(own) and max(own, self.channels(own)) > 4:
            raise InputError(
                f"an image of shape {picture.pixels.shape} cannot be read with {self.channels(own)} channels.",
                hint="Arrays are (height, width, channels).",
            )
        return picture

    def convert(self, pixels: np.ndarray) -> np.ndarray:
        """Between grey, grey and alpha, RGB and RGBA, as Pillow does it."""
        own, wanted = pixels.shape[2], self.channels(pixels.shape[2])
        if own == wanted:
            return pixels
        if max(own, wanted) > 4:
            raise DamageError(f"an image has {own} channels.")
        out, integer = np.empty((*pixels.shape[:2], wanted), self.dtype), self.dtype.kind == "u"
        if own >= 3 > wanted:
            out[:, :, 0] = pixels[:, :, :3] @ _LUMA + (0.5 if integer else 0)
        else:
            for channel in range(3 if wanted >= 3 else 1):
                out[:, :, channel] = pixels[:, :, channel if own >= 3 else 0]
        if wanted % 2 == 0:
            out[:, :, -1] = pixels[:, :, -1] if own % 2 == 0 else np.iinfo(self.dtype).max if integer else 1
        return out
