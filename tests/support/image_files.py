"""Generated image files, and what Pillow reads from them."""

import io
import struct
import zlib

import numpy as np
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

END = b"\xff\xd9"
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def noise(channels=3, dtype="uint8", size=(37, 53), high=None):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return rng.normal(size=(*size, channels)).astype(dtype)
    return rng.integers(0, high or np.iinfo(dtype).max, (*size, channels), dtype, endpoint=True)


def pil(pixels):
    return Image.fromarray(pixels if pixels.shape[2] > 1 else pixels[..., 0])


def saved(image, format, **options):
    file = io.BytesIO()
    (pil(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def seen(data, mode=None):
    """What Pillow reads."""
    return np.atleast_3d(opened(data).convert(mode) if mode else opened(data))


def tiff(*pages, **options):
    file = io.BytesIO()
    with tifffile.TiffWriter(
        file, byteorder=options.pop("byteorder", "<"), bigtiff=options.pop("big", False)
    ) as writer:
        for page in pages:
            page, own = page if isinstance(page, tuple) else (page, {})
            layout = {"photometric": "rgb" if page.shape[2] in (3, 4) else "minisblack", "planarconfig": "contig"}
            if page.shape[2] == 1:
                page, layout = page[..., 0], {}
            writer.write(page, metadata=None, **layout | options | own)
    return file.getvalue()


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(height, width, depth, colour, stream, interlace=0):
    header = struct.pack(">IIBBHB", width, height, depth, colour, 0, interlace)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", stream) + chunk(b"IEND", b"")


def paletted(ids):
    image = pil(ids)
    image.putpalette(noise(3, size=(256, 1)).tobytes())
    return image


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def same(actual, expected):
    assert_array_equal(actual, expected, strict=True)
    assert actual.flags.c_contiguous and actual.flags.writeable


FILES = {
    "jpeg": saved(noise(), "JPEG", exif=exif(6)),
    "jpeg progressive": saved(noise(), "JPEG", progressive=True),
    "jpeg restarts": saved(noise(), "JPEG", restart_marker_blocks=2),
    "jpeg cmyk": saved(pil(noise()).convert("CMYK"), "JPEG"),
    "png": saved(noise(), "PNG", exif=exif(6)),
    "png palette": saved(paletted(noise(1)), "PNG"),
    "webp": saved(noise(), "WEBP", exif=exif(6)),
    "webp lossless": saved(noise(4), "WEBP", lossless=True),
    "tiff": tiff(noise(), rowsperstrip=8),
    "tiff lzw": tiff(noise(), compression="lzw", tile=(16, 16)),
    "tiff float": tiff(noise(3, "float32"), compression="zlib"),
    "bmp": saved(noise(), "BMP"),
    "bmp palette": saved(paletted(noise(1)), "BMP"),
    "gif": saved(paletted(noise(1)), "GIF"),
    "ppm": saved(noise(), "PPM"),
    "avif": saved(noise(), "AVIF", exif=exif(6), speed=10),
    "jpeg2000": saved(noise(), "JPEG2000", tile_size=(32, 32)),
    "jpeg2000 bare": saved(noise(), "JPEG2000", no_jp2=True, irreversible=True),
}
JPEGS = [name for name in FILES if name.split()[0] == "jpeg"]


def found(folder, pattern, count):
    paths = sorted(folder.rglob(pattern))
    assert len(paths) == count
    return paths
