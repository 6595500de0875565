"""What converters share about image files."""

import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from shardrec import Image, InputError
from shardrec.conversion import IMAGE_SUFFIXES, File, LayoutError, Picture, Source, Split, measure, sniff

from .naming import is_bare
from .reporting import some

IMAGENET_CLASS = re.compile(r"n\d{8}\.tar")
_ENOUGH, _MOST_TRIED, _MOST_BYTES = 8, 256, 32 << 20


def is_image(file: File) -> bool:
    return file.suffix in IMAGE_SUFFIXES


def images_of(*splits: Split) -> list[File]:
    return [image for split in splits for item in split.items if (image := item.values.get("image"))]


def sampled(values: Sequence[Any], read: Callable[[Any], Any], most: int) -> Iterator[Any]:
    """What `read` gives for up to `most` values, evenly spaced. Broken ones are left for the conversion to report."""
    for position in np.linspace(0, len(values) - 1, min(most, len(values)), dtype=int):
        with suppress(InputError):
            yield read(values[position])


def image_field(images: Sequence[Any], channels: int | None = None, read: Callable[[Any], bytes] = File.read) -> Image:
    """The field for some images, judged from a sample of them. `read` gives an image's file.

    Unless the source states its `channels`, all are read as RGB if any is RGB, and otherwise each keeps its own. The
    field has the commonest bit depth, and the conversion reports an image of another depth as broken.
    """
    dtypes: Counter[str] = Counter()
    stated, bytes_read = channels, 0
    for pixels in sampled(images, lambda image: _pixels(read(image), stated), _MOST_TRIED):
        dtypes[pixels.dtype.name] += 1
        channels = channels or (3 if pixels.shape[2] == 3 else None)
        bytes_read += pixels.nbytes
        if bytes_read > _MOST_BYTES or (channels and max(dtypes.values()) >= _ENOUGH):
            break
    return Image(channels, max(dtypes, key=dtypes.__getitem__, default="uint8"))


def _pixels(data: bytes, channels: int | None) -> np.ndarray:
    """A file's pixels, or the first page of a TIFF stack, whose depth counts if the user gives --channels."""
    try:
        return Picture.open(data, channels=channels).pixels
    except InputError:
        if sniff(data) != "tiff":
            raise
    from PIL.TiffImagePlugin import TiffImageFile

    measure(data)  # This refuses a file with too many pages to count.
    try:
        pages = TiffImageFile(io.BytesIO(data)).n_frames
    except Exception as error:  # Pillow has no one class of errors.
        raise InputError(str(error)) from None
    return Picture.open(data, channels=pages).pixels[:, :, :1]


def segment_ids(picture: Picture) -> np.ndarray:
    """The ids in a COCO panoptic PNG, where each is R + 256 G + 65536 B."""
    if picture.lossy or picture.pixels.dtype != np.uint8 or picture.pixels.shape[2] < 3:
        raise InputError("a panoptic mask must be an 8-bit RGB PNG.", file=picture.file)
    return picture.pixels[:, :, :3] @ np.array([1, 1 << 8, 1 << 16], np.int32)


class ImageIndex:
    """Finds the image that a list or a table names, with or without its folder and its suffix."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.files = list(filter(is_image, source.files))
        self._by_name: dict[str, list[File]] = defaultdict(list)  # Each file is here with and without its suffix.
        for file in self.files:
            base = unicodedata.normalize("NFC", file.base)
            self._by_name[base].append(file)
            self._by_name[base[: -len(file.suffix)]].append(file)

    def named_like(self, path: str) -> list[File]:
        """The images, in any folder, that have the last name in this path."""
        base = path.replace("\\", "/").rpartition("/")[2]
        return self._by_name.get(unicodedata.normalize("NFC", base), [])

    def find(self, path: str, near: str) -> File | None:
        """`near` is the folder of the file that holds the path."""
        namesakes = self.named_like(path)
        if len(namesakes) == 1 and is_bare(path):
            return namesakes[0]
        if file := self._source.find(path, near):
            return file
        suffixes = sorted({file.base.removeprefix(file.stem) for file in namesakes})
        found = [file for suffix in suffixes if (file := self._source.find(path + suffix, near))]
        if len(found) > 1:
            raise LayoutError(f"'{path}' could be any of {some(found)}.", hint="Write its suffix.")
        return found[0] if found else None
