"""PIL images that users hand over, read by the same rules as files."""

from __future__ import annotations

import io
import threading
from dataclasses import replace
from typing import TYPE_CHECKING

from shardrec.errors import InputError
from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, as_ids, as_picture, lossy_ids, upright
from shardrec.imagefiles.failures import explained
from shardrec.imagefiles.formats import decode

if TYPE_CHECKING:
    from PIL.Image import Image

_FILE_POSITION = threading.Lock()  # One image may be handed to several threads.
_FORMATS_WE_READ = {"AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "MPO", "PNG", "PPM", "TIFF", "WEBP"}
_EIGHT_BIT_FORMATS = {"DIB", "JPEG", "MPO", "PCX", "QOI", "TGA"}
_LOSSY_FORMATS = {"JPEG": "jpeg", "MPO": "jpeg", "AVIF": "avif"}


def from_pil(image: Image, *, ids: bool = False, channels: int | None = None) -> Decoded:
    """The pixels of a PIL image, the way up that Pillow shows them, by the rules of `decode`. The format is "pil"."""
    with explained("PIL image"):
        if data := _unread_file(image):
            decoded = decode(data, ids=ids, channels=channels)
            if decoded.format == "tiff":  # TIFF is the one format that Pillow turns upright as it loads.
                decoded = replace(decoded, pixels=upright(decoded.pixels, decoded.orientation))
            pixels, palette = decoded.pixels, decoded.palette
        else:
            _check_whole(image, ids)
            pixels = pillow.pixels_of(image, ids)
            palette = pillow.palette_of(image) if ids and image.mode in ("P", "PA") else None
        return (as_ids if ids else as_picture)(Decoded(pixels, "pil", palette=palette))


def _unread_file(image: Image) -> bytes | None:
    """The file behind an image that is opened but not yet loaded, where Pillow might lose bits or miss damage."""
    file = getattr(image, "fp", None)
    unloaded = getattr(image, "tile", ()) or image.format in ("AVIF", "WEBP")  # These two list no tiles.
    if file is None or not unloaded or image.format not in _FORMATS_WE_READ or image.tell():
        return None
    with _FILE_POSITION:
        position = file.tell()
        file.seek(0)
        data = file.read()
        file.seek(position)
    return None if _is_drafted(image, data) else data


def _is_drafted(image: Image, data: bytes) -> bool:
    """Whether the user has asked Pillow to load this file at another size, mode or quality."""
    from PIL.JpegImagePlugin import JpegImageFile

    if image.format == "JPEG2000":
        return not callable(image.reduce) or bool(getattr(image, "layers", 0))
    if not isinstance(image, JpegImageFile):
        return False
    whole = JpegImageFile(io.BytesIO(data))
    return (image.size, image.mode) != (whole.size, whole.mode)


def _check_whole(image: Image, ids: bool) -> None:
    """Refuse an image whose pixels would be less than what its file holds."""
    if ids and image.format in _LOSSY_FORMATS:
        raise lossy_ids(_LOSSY_FORMATS[image.format])
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise InputError("the PIL image has several frames.", hint="Pass image.copy() to store the current one.")
    if not getattr(image, "tile", ()):
        return
    if getattr(image, "fp", None) is None:
        raise InputError("the PIL image was closed before it was loaded.", hint="Pass the path of its file instead.")
    if image.format not in _EIGHT_BIT_FORMATS:
        raise InputError(
            f"Pillow may cut this {image.format} file to 8 bits as it loads it.",
            hint="Call image.load() first to store what Pillow reads.",
        )
