"""Decoding through Pillow's public API, and its images as arrays."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from shardrec.errors import DecodeError, InputError
from shardrec.imagefiles.decoded import coloured, stretched
from shardrec.limits import check_image_shape

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

_CONVERSIONS = {"RGBa": "RGBA", "La": "LA"} | dict.fromkeys(["CMYK", "YCbCr", "HSV", "RGBX"], "RGB")
_limit_locks: dict[int, threading.Lock] = {}  # One for each process, so that a forked child inherits none that is held.


def require_support(feature: str, format: str) -> None:
    """Raise DecodeError if Pillow was built without a library, named as in `PIL.features`."""
    from PIL import features

    if not features.check(feature):
        raise DecodeError(f"this build of Pillow cannot decode {format} files.", hint="Install Pillow's own wheel.")


@contextmanager
def allowing(pixels: int) -> Iterator[None]:
    """Lift Pillow's size limit if an image of this many pixels needs that. shardrec has limits of its own.

    Pillow has one limit for the whole process, so the block should hold only the call that checks it.
    """
    from PIL import Image

    with _limit_locks.setdefault(os.getpid(), threading.Lock()):
        limit = Image.MAX_IMAGE_PIXELS
        if limit is not None and pixels > limit // 2:  # For AVIF, Pillow allows only half of it.
            Image.MAX_IMAGE_PIXELS = None
            try:
                yield
            finally:
                Image.MAX_IMAGE_PIXELS = limit
            return
    yield


def load(file: ImageFile, data: bytes) -> Image:
    """Decode a file of one tile from `data`, with the decoder that Pillow chose when it read the header.

    Unlike `file.load()`, this releases the GIL only once, and fails on bad data whatever LOAD_TRUNCATED_IMAGES says.
    """
    from PIL import Image

    ((decoder, _, offset, arguments),) = file.tile
    return Image.frombytes(file.mode, file.size, memoryview(data)[offset:], decoder, arguments)


def samples_of(image: Image) -> np.ndarray:
    """The image's own values as a writeable (H, W, C) array. A bit becomes 0 or 1."""
    samples = np.atleast_3d(np.array(image))
    return np.minimum(samples.view(np.uint8), 1) if image.mode == "1" else samples


def pixels_of(image: Image, ids: bool = False) -> np.ndarray:
    """An image as (H, W, C): in grey or RGB, with alpha if it has any, or as its `ids`."""
    check_image_shape(image.height, image.width, len(image.getbands()))
    if image.mode == "LAB":
        raise InputError("the image is in Lab colour.", hint="Convert it to RGB.")
    if image.mode in _CONVERSIONS:
        return samples_of(image.convert(_CONVERSIONS[image.mode]))
    if image.mode == "1" and not ids:
        return stretched(samples_of(image), 1)
    if image.mode not in ("P", "PA"):
        return samples_of(image)
    if ids:
        return samples_of(image)[..., :1]
    if image.has_transparency_data:
        return samples_of(image.convert("RGBA"))
    return coloured(samples_of(image), palette_of(image))


def palette_of(image: Image) -> np.ndarray:
    return np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
