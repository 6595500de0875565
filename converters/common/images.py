"""What converters share about image files."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from shardrec import Image, InputError
from shardrec.conversion import IMAGE_SUFFIXES, File, Picture

SUFFIXES = IMAGE_SUFFIXES
IMAGENET_CLASS = re.compile(r"n\d{8}\.tar")
_ENOUGH, _MOST_TRIED, _MOST_BYTES = 8, 256, 32 << 20


def is_image(file: File) -> bool:
    return file.suffix in SUFFIXES


def image_field(images: Sequence[Any]) -> Image:
    """The field for these files, judged from a spread of them.

    Where there is RGB, all are read as RGB; otherwise each keeps its channels. The depth is the commonest, and an image
    of another is an error later.
    """
    dtypes: Counter[str] = Counter()
    channels, read = None, 0
    for image in images[:: max(len(images) // _MOST_TRIED, 1)]:
        with suppress(InputError):
            pixels = Picture.open(image).pixels
            dtypes[pixels.dtype.name] += 1
            channels, read = 3 if pixels.shape[2] == 3 else channels, read + pixels.nbytes
        if read > _MOST_BYTES or (channels and max(dtypes.values()) >= _ENOUGH):
            break
    return Image(channels, max(dtypes, key=dtypes.__getitem__, default="uint8"))
