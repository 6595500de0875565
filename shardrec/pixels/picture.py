"""An image or a mask on its way into a dataset."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from shardrec import imagefiles
from shardrec.errors import InputError, located
from shardrec.limits import MAX_VALUE_BYTES, check_image_shape
from shardrec.pixels.arrays import as_array
from shardrec.pixels.window import Size


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # (H, W, C), the way up that they are stored.
    file: str | None = None  # For messages.
    orientation: int = 1  # As in EXIF: how to turn the pixels upright.
    data: bytes | None = None  # A file that holds exactly these pixels.
    lossy: bool = False
    turbo: bool = False  # Whether `data` is a JPEG that libjpeg-turbo decodes as it is.
    palette: np.ndarray | None = None  # (N, 3): the colours, if the pixels are a palette's indices.

    @classmethod
    def open(
        cls,
        value: Any,
        *,
        ids: bool = False,
        channels: int | None = None,
        decode: Callable[..., imagefiles.Decoded] = imagefiles.decode,
    ) -> "Picture":
        """From a path, the bytes of a file, an object with `read()`, a PIL image or an array.

        `ids` is for masks. `channels` says that a TIFF file of that many pages is one image.
        """
        if isinstance(value, Picture):
            return value
        if isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ())):  # Without importing Pillow.
            found = imagefiles.from_pil(cast(Any, value), ids=ids, channels=channels)
            return cls(found.pixels, orientation=_orientation(value), palette=found.palette)
        if isinstance(value, bytes | bytearray | memoryview):
            file, data = None, bytes(value)
        elif isinstance(value, str | os.PathLike):
            file, data = str(value), _read(value)
        elif hasattr(value, "read"):
            file, data = str(value), value.read()
        else:
            return cls(_planes(value))
        with located(file=file):
            found = decode(data, ids=ids, channels=channels)
        return cls(found.pixels, file, found.orientation, data, found.lossy, found.turbo, found.palette)

    @property
    def size(self) -> Size:
        """(height, width) when upright."""
        height, width = self.pixels.shape[:2]
        return (width, height) if self.orientation > 4 else (height, width)

    def with_pixels(self, pixels: np.ndarray) -> "Picture":
        """The same picture with other values, such as remapped ids."""
        return replace(self, pixels=_planes(pixels), data=None, turbo=False, palette=None)

    def upright(self) -> np.ndarray:
        return np.ascontiguousarray(imagefiles.upright(self.pixels, self.orientation))


def _orientation(image: Any) -> int:
    """Pillow turns only TIFF upright by itself, and `exif_transpose` removes the tag."""
    orientation = 1 if image.format == "TIFF" else image.getexif().get(0x0112)
    return orientation if orientation in range(1, 9) else 1


def _read(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_VALUE_BYTES:
                raise InputError(f"the file is over the limit of {MAX_VALUE_BYTES:,} bytes.", file=path)
            return file.read()
    except OSError as error:
        raise InputError(f"{error.strerror}.", file=path) from None


def _planes(value: Any) -> np.ndarray:
    array = as_array(value)
    if array.ndim not in (2, 3):
        raise InputError(f"expected shape (height, width) or (height, width, channels), not {array.shape}.")
    check_image_shape(*array.shape)
    return array if array.ndim == 3 else array[:, :, None]
