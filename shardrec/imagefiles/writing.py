"""Arrays as standard image files."""

import io
import zlib

import numpy as np
import simplejpeg

from shardrec.errors import InputError, require
from shardrec.imagefiles import png
from shardrec.limits import check_image_shape

_MAX_JPEG_SIDE = 65500


def encode(pixels: np.ndarray) -> bytes:
    """An (H, W, C) array as a lossless file: PNG for uint8 and uint16 of up to four channels, otherwise TIFF."""
    pixels = np.ascontiguousarray(np.atleast_3d(pixels), pixels.dtype.newbyteorder("="))
    check_image_shape(*pixels.shape)
    channels = pixels.shape[2]
    if channels <= 4 and pixels.dtype == np.uint8:
        # Run-length matching is several times faster than the default, and the file is hardly larger.
        return _with_pillow(pixels, "PNG", compress_type=zlib.Z_RLE)
    if channels <= 4 and pixels.dtype == np.uint16:
        return png.encode_16_bit(pixels)
    if channels == 1 and pixels.dtype in (np.int32, np.float32):
        return _with_pillow(pixels, "TIFF", compression="tiff_adobe_deflate")
    tifffile = require("tifffile", "codecs", f"Writing {channels} channels of {pixels.dtype} as TIFF")
    file = io.BytesIO()
    tifffile.imwrite(
        file,
        pixels if channels > 1 else pixels[..., 0],
        photometric="rgb" if channels in (3, 4) else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        compression="zlib",
        metadata=None,
    )
    return file.getvalue()


def encode_jpeg(pixels: np.ndarray, quality: int = 95) -> bytes:
    """An (H, W, 1 or 3) uint8 array as a JPEG file, with colour at full resolution."""
    pixels = np.ascontiguousarray(np.atleast_3d(pixels))
    check_image_shape(*pixels.shape)
    if pixels.dtype != np.uint8 or pixels.shape[2] not in (1, 3) or max(pixels.shape) > _MAX_JPEG_SIDE:
        raise InputError(
            f"JPEG holds uint8 in 1 or 3 channels, up to {_MAX_JPEG_SIDE:,} a side, not {pixels.dtype} {pixels.shape}."
        )
    colourspace, subsampling = ("GRAY", "Gray") if pixels.shape[2] == 1 else ("RGB", "444")
    return simplejpeg.encode_jpeg(pixels, quality, colourspace, subsampling, fastdct=False)


def _with_pillow(pixels: np.ndarray, format: str, **options: str | int) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels if pixels.shape[2] > 1 else pixels[..., 0]).save(file, format, **options)
    return file.getvalue()
