"""What converters share about image files."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from shardrec import Image, InputError
from shardrec.conversion import IMAGE_SUFFIXES, File, Picture

SUFFIXES = IMAGE_SUFFIXES
IMAGENET_CLASS = re.compile(r"n\d{8}\.tar")
_ENOUGH, _MOST_TRIED, _MOST_BYTES = 8, 256, 32 << 20


def is_image(file: File) -> bool:
    return file.suffix in SUFFIXES


def image_field(images: Sequence[Any], channels: int | None = None) -> Image:
    """The field for these files, judged from some that are spread evenly among them.

    Unless the source states its `channels`, all are read as RGB if any is RGB, and otherwise each keeps its own. The
    field has the commonest bit depth, and the conversion reports an image of another depth as broken.
    """
    dtypes: Counter[str] = Counter()
    stated, read = channels, 0
    for image in images[:: max(len(images) // _MOST_TRIED, 1)]:
        with suppress(InputError):
            pixels = Picture.open(image, channels=stated).pixels
            dtypes[pixels.dtype.name] += 1
            channels = channels or (3 if pixels.shape[2] == 3 else None)
            read += pixels.nbytes
        if read > _MOST_BYTES or (channels and max(dtypes.values()) >= _ENOUGH):
            break
    return Image(channels, max(dtypes, key=dtypes.__getitem__, default="uint8"))


def segment_ids(picture: Picture) -> np.ndarray:
    """The ids in a COCO panoptic PNG, where each is R + 256 G + 65536 B."""
    if picture.lossy or picture.pixels.dtype != np.uint8 or picture.pixels.shape[2] < 3:
        raise InputError("a panoptic mask must be an 8-bit RGB PNG.", file=picture.file)
    return picture.pixels[:, :, :3] @ np.array([1, 1 << 8, 1 << 16], np.int32)
