"""A decoded image, and the rules for its values that all formats share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from shardrec.errors import InputError


@dataclass(frozen=True)
class Decoded:
    """The pixels of an image file, and what a writer must know to store them.

    `pixels` is (H, W, C), C-contiguous, writeable and in native byte order. The EXIF `orientation`, 1 to 8, has not
    been applied to it. `format` is the name that `sniff` gives. `lossy` is true of JPEG and AVIF, and of WebP, TIFF
    and JPEG 2000 files that name a lossy method. `turbo` promises that `decode_turbo` gives exactly `pixels`.
    `palette` is (N, 3) uint8 where ids are palette indices, and has an entry for each index that is used.
    """

    pixels: np.ndarray
    format: str
    orientation: int = 1
    lossy: bool = False
    turbo: bool = False
    palette: np.ndarray | None = None


def take(data: bytes, start: int, size: int) -> memoryview:
    """Exactly `size` bytes, or EOFError."""
    if start + size > len(data):
        raise EOFError
    return memoryview(data)[start : start + size]


def several_images(what: str) -> InputError:
    return InputError(f"the file is {what}, not one image.", hint="Save the frames that you need as separate images.")


def unread_format(name: str) -> InputError:
    return InputError(f"{name} files are not read.", hint="Convert the file to JPEG, PNG or TIFF.")


def lossy_ids(format: str) -> InputError:
    return InputError(
        f"the mask is a lossy {format.upper()} file, and lossy compression changes ids.",
        hint="Export the masks again from their source, as PNG.",
    )


def as_picture(decoded: Decoded) -> Decoded:
    """The same image in uint8, uint16 or float32. Raises InputError if none of those holds it exactly."""
    pixels, dtype = decoded.pixels, decoded.pixels.dtype
    hint = "Convert it to uint8, uint16 or float32."
    if dtype.kind not in "uif" or dtype.itemsize > 4:
        raise InputError(f"the image holds {dtype.name} values, which cannot be stored exactly.", hint=hint)
    target = np.dtype(np.float32 if dtype.kind == "f" else np.uint8 if dtype.itemsize == 1 else np.uint16)
    if not np.can_cast(dtype, target):
        low, high = int(pixels.min()), int(pixels.max())
        if low < 0 or high > np.iinfo(target.name).max:
            raise InputError(f"the image holds {dtype.name} values from {low} to {high}, outside {target}.", hint=hint)
    return _with_dtype(decoded, target)


def as_ids(decoded: Decoded) -> Decoded:
    """The same image as integers. Raises InputError if it is lossy, or holds anything but whole numbers."""
    dtype = decoded.pixels.dtype
    if decoded.lossy:
        raise lossy_ids(decoded.format)
    if decoded.palette is not None:
        missing = max(0, int(decoded.pixels.max()) + 1 - len(decoded.palette))
        decoded = replace(decoded, palette=np.pad(decoded.palette, [(0, missing), (0, 0)]))
    return _with_dtype(decoded, dtype.newbyteorder("=") if dtype.kind in "ui" else _exact_integer_type(decoded.pixels))


def _exact_integer_type(values: np.ndarray) -> np.dtype:
    """The first of uint8, uint16, int32 and int64 that holds these floats exactly."""
    if values.dtype.kind == "f" and np.array_equal(values, np.trunc(values)):
        low, high = float(values.min()), float(values.max())
        for name in "uint8", "uint16", "int32", "int64":
            if np.iinfo(name).min <= low and high <= np.iinfo(name).max:
                return np.dtype(name)
    raise InputError(
        f"the mask holds {values.dtype.name} values that are not integer ids.", hint="Save it with an integer type."
    )


def _with_dtype(decoded: Decoded, dtype: np.dtype) -> Decoded:
    pixels = np.require(decoded.pixels, dtype, ["C_CONTIGUOUS", "WRITEABLE"])
    return decoded if pixels is decoded.pixels else replace(decoded, pixels=pixels)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """A view of stored pixels with an EXIF orientation applied."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::row_step, ::column_step]


def stretched(values: np.ndarray, white: int) -> np.ndarray:
    """Values from 0 to `white`, spread over the whole range of their unsigned type."""
    full = np.iinfo(values.dtype).max
    if white == full:
        return values
    table = np.rint(np.arange(white + 1) / white * full).astype(values.dtype)
    return table[values]


def coloured(indices: np.ndarray, palette: np.ndarray, alpha: bytes = b"") -> np.ndarray:
    """Look (H, W, 1) indices up in an (N, 3) palette, whose first entries `alpha` may make transparent.

    Entries past the palette's end are black, as in Pillow and in browsers.
    """
    table = np.zeros((max(len(palette), 256), 4 if alpha else palette.shape[1]), palette.dtype)
    table[: len(palette), : palette.shape[1]] = palette
    if alpha:
        table[:, 3] = np.frombuffer(alpha[:256].ljust(256, b"\xff"), np.uint8)
    pixels = np.empty((*indices.shape[:2], table.shape[1]), table.dtype)
    for rows in bands(pixels):
        table.take(indices[rows, :, 0], axis=0, out=pixels[rows], mode="clip")
    return pixels


def bands(pixels: np.ndarray) -> Iterator[slice]:
    """Runs of rows small enough that temporary copies of them stay in the cache."""
    step = max(1, 2**20 // pixels[0].nbytes)
    return (slice(top, top + step) for top in range(0, len(pixels), step))
