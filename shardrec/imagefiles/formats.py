"""Knowing an image file by its bytes, and handing it to the module that reads its format.

That module has the format's name, and is imported when it is first needed, since Pillow is slow to import. Its
`measure(data)` and `decode(data, ids)` raise EOFError for a cut file, and `failures.explained` turns that and every
other failure into one of shardrec's errors.
"""

import re
from importlib import import_module

from shardrec.errors import InputError
from shardrec.imagefiles.decoded import Decoded, as_ids, as_picture, unread_format
from shardrec.imagefiles.failures import explained

_SIGNATURES = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n\x1a\n",
    "webp": rb"RIFF....WEBP",
    "avif": rb"....ftyp(?:m[is]f1(?:....){1,6}?)?avi[fs]",  # A general HEIF file may list AVIF as a further brand.
    "jpeg2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "bmp": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "gif": rb"GIF8[79]a",
    "ppm": rb"P[1-6]\s+[#\d]",
    "heif": rb"....ftyp(?:he[iv][cxms]|m[is]f1)",
    "jpegxl": rb"\0\0\0\x0cJXL ",
    "raw": rb"....ftypcrx |II\x1a\0\0\0HEAPCCDR|IIR[OS]\x08\0|MMOR\0\0|IIU\0.\0\0\0|FUJIFILMCCD-RAW|\0MRM|FOVb.\0",
}
# These formats are known only so that they are refused by name. Most other camera raw files are TIFF files.
_UNREAD = {"heif": "HEIC and HEIF", "jpegxl": "JPEG XL", "raw": "camera raw"}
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
    name = _readable_format(data)
    with explained(f"{name.upper()} file"):
        return import_module(f"{__package__}.{name}").measure(bytes(data))


def decode(data: bytes, *, ids: bool = False, channels: int | None = None) -> Decoded:
    """Decode a whole file strictly, by its content.

    A picture is uint8, uint16 or float32 with the file's own channels; palettes and CMYK become RGB.
    With `ids`, palette indices and whole numbers of any width are returned unscaled, and lossy files are refused.
    `channels` converts nothing: it only says that a TIFF file of that many one-channel pages is one image.

    Raises InputError if the file is cut, corrupt or no ordinary image, and DecodeError or MissingExtraError if this
    machine lacks the memory or the library for it.
    """
    name = _readable_format(data)
    with explained(f"{name.upper()} file"):
        read = import_module(f"{__package__}.{name}").decode
        decoded = read(bytes(data), ids, channels) if name == "tiff" else read(bytes(data), ids)
        return as_ids(decoded) if ids else as_picture(decoded)


def _readable_format(data: bytes) -> str:
    name = "jpegxl" if data[:2] == _BARE_JPEG_XL else sniff(data)
    if name in _UNREAD:
        raise unread_format(_UNREAD[name])
    if name:
        return name
    if not len(data):
        raise InputError("the image file is empty.")
    readable = ", ".join(name.upper() for name in _SIGNATURES if name not in _UNREAD)
    raise InputError(f"not an image file: it starts with {bytes(data[:16])!r}.", hint=f"Use one of {readable}.")
