"""Windows bitmaps."""

import io

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile

from shardrec.imagefiles import pillow
from shardrec.imagefiles.decoded import Decoded, coloured, take
from shardrec.limits import check_image_shape

_FILE_HEADER_SIZE = 14
_RUN_LENGTH_COMPRESSIONS = 1, 2


def measure(data: bytes) -> tuple[int, int, int]:
    file = _open(data)
    return file.height, file.width, 1


def decode(data: bytes, ids: bool) -> Decoded:
    file = _open(data)
    mode = file.mode
    if mode in ("1", "L"):
        # Pillow drops a grey palette, and then takes the depth from its length. A blue first entry keeps it a palette.
        first_entry = _FILE_HEADER_SIZE + data[_FILE_HEADER_SIZE]
        data = data[:first_entry] + b"\xff" + data[first_entry + 1 :]
        file = _open(data)
    layout, entries = file.palette.getdata() if file.palette else ("BGR", b"")  # The layout is BGR or BGRX.
    palette = np.frombuffer(bytes(entries), np.uint8).reshape(-1, len(layout))[:, 2::-1]
    run_length = file.info["compression"] in _RUN_LENGTH_COMPRESSIONS
    samples = pillow.samples_of(file if run_length else pillow.load(file, data))
    if mode == "1" and not ids:
        return Decoded(np.minimum(samples, 1) * np.uint8(255), "bmp")
    if mode != "P":
        return Decoded(samples, "bmp")
    return Decoded(samples, "bmp", palette=palette) if ids else Decoded(coloured(samples, palette), "bmp")


def _open(data: bytes) -> BmpImageFile:
    take(data, _FILE_HEADER_SIZE, data[_FILE_HEADER_SIZE])
    file = BmpImageFile(io.BytesIO(data))
    check_image_shape(file.height, file.width, 3)
    return file
