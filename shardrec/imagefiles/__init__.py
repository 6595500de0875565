"""Standard image files to arrays and back.

Each format's module has `SIGNATURE`, `measure` and `decode`. They walk the container themselves and hand a library
only the pixel data. So no metadata can make it warn or fail, and Pillow's global switches have no effect.
"""

from __future__ import annotations

import re
from types import ModuleType
from typing import TYPE_CHECKING

from shardrec.errors import InputError
from shardrec.imagefiles import bmp, gif, jpeg, pillow, png, ppm, tiff, webp
from shardrec.imagefiles.decoded import Decoded, as_ids, as_picture, refusing, upright
from shardrec.imagefiles.jpeg import decode_turbo
from shardrec.imagefiles.writing import encode, encode_jpeg

if TYPE_CHECKING:
    from PIL.Image import Image

__all__ = ["Decoded", "decode", "decode_turbo", "encode", "encode_jpeg", "from_pil", "measure", "sniff", "upright"]

_READERS = {"jpeg": jpeg, "png": png, "webp": webp, "tiff": tiff, "bmp": bmp, "gif": gif, "ppm": ppm}
_SIGNATURES = {name: reader.SIGNATURE for name, reader in _READERS.items()} | {
    # Known only so that they are refused by name, not passed over as something other than an image.
    "avif": rb"....ftypavi[fs]",
    "heif": rb"....ftyp(?:hei[cx]|mif1)",
    "jpeg2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "jpegxl": rb"\0\0\0\x0cJXL ",
}
_ANY_SIGNATURE = re.compile(b"|".join(b"(?P<%b>%b)" % (n.encode(), s) for n, s in _SIGNATURES.items()), re.DOTALL)


def sniff(data: bytes) -> str | None:
    """The format that the leading bytes show (32 are enough), or None if this is no image file."""
    match = _ANY_SIGNATURE.match(data)
    return match.lastgroup if match else None


def measure(data: bytes) -> tuple[int, int, int]:
    """The stored height and width and the EXIF orientation, from the headers alone."""
    name, reader = _reader(data)
    with refusing(f"{name.upper()} file"):
        return reader.measure(data)


def decode(data: bytes, *, ids: bool = False) -> Decoded:
    """Decode a whole file strictly, by its content. Raises InputError if it is cut, corrupt or no ordinary image.

    A picture is uint8, uint16 or float32 with the file's own channels; palettes and CMYK become RGB.
    With `ids`, palette indices and integers of any width are returned as stored, and lossy files are refused.
    """
    name, reader = _reader(data)
    with refusing(f"{name.upper()} file"):
        decoded = reader.decode(bytes(data), ids)
        return as_ids(decoded) if ids else as_picture(decoded)


def from_pil(image: Image, *, ids: bool = False) -> Decoded:
    """The pixels of a PIL image, the way up that Pillow shows them, by the rules of `decode`. The format is "pil"."""
    with refusing("PIL image"):
        if data := pillow.unread_file(image):
            decoded = decode(data, ids=ids)
            # TIFF is the one format that Pillow turns upright as it loads.
            pixels = upright(decoded.pixels, decoded.orientation) if decoded.format == "tiff" else decoded.pixels
            palette = decoded.palette
        else:
            pillow.check_whole(image, ids)
            pixels = pillow.pixels_of(image, ids)
            palette = pillow.palette_of(image) if ids and image.mode in ("P", "PA") else None
        return (as_ids if ids else as_picture)(Decoded(pixels, "pil", palette=palette))


def _reader(data: bytes) -> tuple[str, ModuleType]:
    name = sniff(data)
    if name in _READERS:
        return name, _READERS[name]
    if not len(data):
        raise InputError("the image file is empty.")
    found = f"{name.upper()} files are not read" if name else f"not an image file: it starts with {bytes(data[:16])!r}"
    raise InputError(f"{found}.", hint=f"Use one of {', '.join(_READERS).upper()}.")
