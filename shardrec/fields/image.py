"""Images, of any depth and any number of channels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.errors import InputError, UsageError, whole
from shardrec.fields.base import dtype_name
from shardrec.fields.raster import Raster
from shardrec.limits import MAX_CHANNELS
from shardrec.pixels.picture import Picture


@dataclass(frozen=True, repr=False)
class Image(Raster):
    """(H, W, C) pixels. With `channels` set, the original is stored and reading converts it."""

    channels: int | None = None
    dtype: Any = "uint8"

    has_own_size = True
    draws_plainly = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.channels is not None:
            self._set(channels=whole("channels", self.channels, 1))
            if self.channels > MAX_CHANNELS:
                raise UsageError(f"an image has at most {MAX_CHANNELS:,} channels.")
        self._set(dtype=dtype_name(self.dtype, ("uint8", "uint16", "float32")))

    @property
    def dims(self) -> tuple[int | None, ...]:
        return None, None, self.channels

    def check_picture(self, picture: Picture) -> Picture:
        self._check_depth(picture)
        height, width, channels = shape = picture.pixels.shape
        if self.channels is None and not picture.data and height == 3 and min(width, channels) >= 32:
            hint = f"Transpose it to (height, width, channels) or, if it is so already, declare Image({channels=})."
            raise InputError(f"an array of shape {shape} looks as if its channels come first.", hint=hint)
        if self.channels not in (None, channels) and max(channels, self.channels or 0) > 4:
            hint = "Arrays are (height, width, channels)."
            raise InputError(f"an image of shape {shape} cannot be read with {self.channels} channels.", hint=hint)
        return picture

    def _check_depth(self, picture: Picture) -> None:
        found = picture.pixels.dtype
        cause = f"the image is {found}, and the field is {self.dtype}"
        hint = "A field has one depth: state it with Image(dtype=...), or convert the images of each depth apart."
        # Values that happen to fit do not help: a dark 16-bit photograph is not an 8-bit one.
        if found.name in ("uint16", "float32") and not np.can_cast(found, self.dtype):
            raise InputError(f"{cause}.", hint=hint)
        if picture.data and found != self.dtype:
            raise InputError(f"{cause}: their values differ in scale.", hint=hint)
