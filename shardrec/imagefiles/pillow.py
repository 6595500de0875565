"""Pillow's decoders, and its images as arrays."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

import numpy as np

from shardrec.errors import InputError
from shardrec.imagefiles.decoded import bands, coloured, lossy_ids, stretched
from shardrec.limits import check_image_shape

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

_FILE_POSITION = threading.Lock()  # one image may be handed to several threads
_CHECKED_FORMATS = {"BMP", "GIF", "JPEG", "MPO", "PNG", "PPM", "TIFF", "WEBP"}
_EIGHT_BIT_FORMATS = {"DIB", "JPEG", "MPO", "PCX", "QOI", "TGA"}
_CONVERSIONS = {"RGBa": "RGBA", "La": "LA"} | dict.fromkeys(["CMYK", "YCbCr", "HSV", "RGBX"], "RGB")


def feed(image: Image, data: bytes | memoryview, decoder: str, *arguments: object) -> None:
    """Run a decoder over all its input in one call, with the GIL released, into the image's own memory."""
    try:
        image.frombytes(data, decoder, *arguments)
    except ValueError as error:
        if "not enough" in str(error):
            raise EOFError from None
        raise


def decode_into(array: np.ndarray, mode: str, data: bytes | memoryview, decoder: str, *arguments: object) -> None:
    """Decode straight into an (H, W, ...) array that has the memory layout of `mode`: P, I;16, RGB, RGBX or RGBA."""
    from PIL import Image

    size = array.shape[1], array.shape[0]
    image = Image.frombuffer(mode, size, array, "raw", mode, 0, 1)
    feed(image, data, decoder, *arguments)
    if not image.readonly:  # Pillow worked on a copy, as it must for RGB
        array[:] = np.asarray(image).view(np.uint8).reshape(array.shape)


def load(file: ImageFile, data: bytes) -> Image:
    """Decode a file of one tile. Unlike its own `load`, this fails on bad data whatever LOAD_TRUNCATED_IMAGES says."""
    from PIL import Image

    ((decoder, _, offset, arguments),) = file.tile
    image = Image.new(file.mode, file.size, None)
    feed(image, memoryview(data)[offset:], decoder, arguments)
    return image


def without_fourth(pixels: np.ndarray) -> np.ndarray:
    """RGBX as RGB. A channel at a time is several times faster than one copy whose inner loop is 3 long."""
    rgb = np.empty((*pixels.shape[:2], 3), pixels.dtype)
    for rows in bands(pixels):
        for channel in range(3):
            rgb[rows, :, channel] = pixels[rows, :, channel]
    return rgb


def pixels_of(image: Image, ids: bool = False) -> np.ndarray:
    """An image as (H, W, C): in grey or RGB, with alpha if it has any, or as its `ids`."""
    check_image_shape(image.height, image.width, len(image.getbands()))
    if image.mode == "LAB":
        raise InputError("the image is in Lab colour.", hint="Convert it to RGB.")
    if image.mode in _CONVERSIONS:
        image = image.convert(_CONVERSIONS[image.mode])
    pixels = np.atleast_3d(np.asarray(image))
    if image.mode == "1":
        bits = np.minimum(pixels.view(np.uint8), 1)
        return bits if ids else stretched(bits, 1)
    if image.mode not in ("P", "PA"):
        return pixels
    if ids:
        return pixels[..., :1]
    if image.has_transparency_data:
        return np.asarray(image.convert("RGBA"))
    return coloured(pixels, palette_of(image))


def palette_of(image: Image) -> np.ndarray:
    return np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)


def unread_file(image: Image) -> bytes | None:
    """The file behind an image that is opened but not yet loaded, where Pillow might lose bits or miss damage."""
    file = getattr(image, "fp", None)
    if file is None or image.format not in _CHECKED_FORMATS or image.tell():
        return None
    drafted = image.format in ("JPEG", "MPO") and getattr(image, "decoderconfig", None)
    if drafted or not (getattr(image, "tile", ()) or image.format == "WEBP"):
        return None
    with _FILE_POSITION:
        position = file.tell()
        file.seek(0)
        data = file.read()
        file.seek(position)
    return data


def check_whole(image: Image, ids: bool) -> None:
    """Refuse an image whose pixels would be less than what its file holds."""
    if ids and image.format in ("JPEG", "MPO"):
        raise lossy_ids("jpeg")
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
