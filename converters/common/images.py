"""What converters share about image files."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from shardrec import Image, InputError
from shardrec.conversion import IMAGE_SUFFIXES, File, LayoutError, Picture, Source, Split, measure, sniff

from .naming import is_bare, path_parts
from .reporting import some
from .splits import splits_of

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
        self._folder_splits = splits_of({file.folder for file in self.files})
        self._splits = set(self._folder_splits.values())
        self._indexes: dict[str | None, dict[str, File | None]] = {}

    def has_namesake(self, path: str) -> bool:
        """Whether an image in any folder has the last name in this path."""
        return "".join(path_parts(path)[-1:]) in self._by_name(None)

    def find(self, path: str, near: str, split: str | None = None) -> File | None:
        """`near` is the folder of the file that holds the path.

        A bare name is sought in the folders of `split` if there are any, so train.csv's 1.jpg is never test/1.jpg.
        """
        if is_bare(path):
            by_name = self._by_name(split if split in self._splits else None)
            if file := by_name.get(path):
                return file
            if path not in by_name and self.has_namesake(path):
                raise InputError(f"the image {path} is missing from the folders of {split}.")
        if file := self._source.find(path, near):
            return file
        found = [file for suffix in self._suffixes if (file := self._source.find(path + suffix, near))]
        if len(found) > 1:
            raise LayoutError(f"'{path}' could be any of {some(found)}.", hint="Write its suffix.")
        return found[0] if found else None

    def _by_name(self, split: str | None) -> dict[str, File | None]:
        """The images of one split, or all, with and without their suffixes. A name that several share gives None."""
        if split not in self._indexes:
            index = self._indexes[split] = {}
            for file in self.files:
                folder, _, base = file.name.rpartition("/")
                if split is None or self._folder_splits[folder] == split:
                    for name in base, base.rpartition(".")[0]:
                        index[name] = None if name in index else file
        return self._indexes[split]

    @cached_property
    def _suffixes(self) -> list[str]:
        return sorted({file.name[-len(file.suffix) :] for file in self.files})
