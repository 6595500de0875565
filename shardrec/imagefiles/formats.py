"""Knowing an image file by its bytes, and handing it to the module that reads its format.

Each such module has a `SIGNATURE` pattern, `measure(data)` and `decode(data, ids)`. They raise EOFError for a cut
file, and `failures.explained` turns that and every other failure into one of shardrec's errors.
"""

import re
from types import ModuleType

from shardrec.errors import InputError
from shardrec.imagefiles import avif, bmp, gif, jpeg, jpeg2000, png, ppm, tiff, webp
from shardrec.imagefiles.decoded import Decoded, as_ids, as_picture, unread_format
from shardrec.imagefiles.failures import explained

_READERS = {
    "jpeg": jpeg, "png": png, "webp": webp, "avif": avif, "jpeg2000": jpeg2000, "tiff": tiff, "bmp": bmp, "gif": gif,
    "ppm": ppm,
}  # fmt: skip
# These formats are known only so that they are refused by name. Most other camera raw files are TIFF files.
_UNREAD = {
    "heif": ("HEIC and HEIF", rb"....ftyp(?:he[iv][cxms]|m[is]f1)"),
    "jpegxl": ("JPEG XL", rb"\0\0\0\x0cJXL "),
    "raw": (
        "camera raw",
        rb"....ftypcrx |II\x1a\0\0\0HEAPCCDR|IIR[OS]\x08\0|MMOR\0\0|IIU\0.\0\0\0|FUJIFILMCCD-RAW|\0MRM|FOVb.\0",
    ),
}
_SIGNATURES = {name: reader.SIGNATURE for name, reader in _READERS.items()}
_SIGNATURES |= {name: signature for name, (_, signature) in _UNREAD.items()}
_ANY_SIGNATURE = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), signature) for name, signature in _SIGNATURES.items()), re.DOTALL
)
# Two bytes are too few to tell an image from other data, so `sniff` does not use them.
_BARE_JPEG_XL = b"\xff\x0a"


def sniff(data: bytes) -> str | None:
    """The format that the leading bytes show (32 are enough), or None if this is no image file."""
    match = _ANY_SIGNATURE.match(data)
    return match.lastgroup if match else None


def measure(data: bytes) -> tuple[int, int, int]:
    """The stored height and width and the EXIF orientation, from the headers alone."""
    name, reader = _reader(data)
    with explained(f"{name.upper()} file"):
        return reader.measure(bytes(data))


def decode(data: bytes, *, ids: bool = False, channels: int | None = None) -> Decoded:
    """Decode a whole file strictly, by its content.

    A picture is uint8, uint16 or float32 with the file's own channels; palettes and CMYK become RGB.
    With `ids`, palette indices and whole numbers of any width are returned unscaled, and lossy files are refused.
    `channels` converts nothing: it only says that a TIFF file of that many one-channel pages is one image.

    Raises InputError if the file is cut, corrupt or no ordinary image, and DecodeError or MissingExtraError if this
    machine lacks the memory or the library for it.
    """
    name, reader = _reader(data)
    with explained(f"{name.upper()} file"):
        decoded = tiff.decode(bytes(data), ids, channels) if reader is tiff else reader.decode(bytes(data), ids)
        return as_ids(decoded) if ids else as_picture(decoded)


def _reader(data: bytes) -> tuple[str, ModuleType]:
    name = "jpegxl" if data[:2] == _BARE_JPEG_XL else sniff(data)
    if name in _READERS:
        return name, _READERS[name]
    if name in _UNREAD:
        raise unread_format(_UNREAD[name][0])
    if not len(data):
        raise InputError("the image file is empty.")
    raise InputError(
        f"not an image file: it starts with {bytes(data[:16])!r}.", hint=f"Use one of {', '.join(_READERS).upper()}."
    )
