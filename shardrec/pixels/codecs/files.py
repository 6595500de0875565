"""Image files, kept as they are and decoded whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import numpy as np

from shardrec import imagefiles
from shardrec.errors import DecodeError, InputError
from shardrec.format.table import Encoding, Stored
from shardrec.format.values import StoredValue
from shardrec.pixels.codecs.base import Codec
from shardrec.pixels.drawing import draw
from shardrec.pixels.picture import Picture
from shardrec.pixels.window import Window

_NEWER_FORMATS = "avif", "jpeg2000"


class FileCodec(Codec):
    encodings: ClassVar = {Encoding.FILE: "files", Encoding.NEWER_FILE: "files"}

    def encode(self, picture: Picture, choice: str, ids: bool) -> Stored | None:
        # Lossless tiles of a lossy file would be many times its size.
        if picture.data is None or not (choice == "keep" or (choice == "auto" and picture.lossy)):
            return None
        (height, width), channels = picture.size, picture.pixels.shape[2]
        shape = {"height": height, "width": width, "channels": channels, "orientation": picture.orientation}
        return Stored.of(picture.data, self._encoding(picture.data), **shape)

    def decode(self, value: StoredValue, window: Window, out: np.ndarray, ids: bool) -> None:
        cell, data = value.cell, value.read()
        with never_damage():
            stored = imagefiles.decode(data, ids=ids, channels=cell.channels).pixels
        pixels = imagefiles.upright(stored, cell.orientation)
        if pixels.shape != cell.shape or pixels.dtype != out.dtype:
            found, expected = f"{pixels.dtype} of shape {pixels.shape}", f"{out.dtype} of shape {cell.shape}"
            raise DecodeError(f"the file decodes to {found}, and the index says {expected}.")
        draw(pixels, window, out, ids=ids)

    def original(self, value: StoredValue) -> bytes:
        return bytes(value.read())

    def _encoding(self, data: bytes) -> Encoding:
        return Encoding.NEWER_FILE if imagefiles.sniff(data) in _NEWER_FORMATS else Encoding.FILE


@contextmanager
def never_damage() -> Iterator[None]:
    """A stored file has passed its checksum, and decoded when it was written. If it fails now, a library differs."""
    try:
        yield
    except InputError as error:
        hint = "Its checksum is right, so the dataset is whole. Try other versions of Pillow and simplejpeg."
        raise DecodeError(f"this machine cannot decode the stored file: {error.cause}", hint=hint) from None
