import io

import numpy as np
import pytest
import tifffile
from image_files import (
    MODES,
    noise,
    same,
    seen,
)

from shardrec.errors import InputError
from shardrec.imagefiles import decode, encode, encode_jpeg

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("size", [(1, 1), (3, 4), (37, 53)])
@pytest.mark.parametrize(
    ("channels", "dtype"), [(5, "uint8"), (9, "uint16"), (1, "int32"), (1, "uint32"), *((n, "float32") for n in MODES)]
)
def test_what_png_cannot_hold_is_written_as_tiff(channels, dtype, size):
    pixels = noise(channels, dtype, size)[::-1]
    data = encode(pixels)
    same(tifffile.imread(io.BytesIO(data)).reshape(pixels.shape), pixels)
    same(decode(data, ids=dtype != "float32").pixels, pixels)


@pytest.mark.parametrize("channels", [1, 3])
def test_encoded_jpeg_is_close(channels):
    pixels = noise(channels)[:, ::-1]
    assert np.abs(seen(encode_jpeg(pixels, 100)).astype(int) - pixels).max() <= 4
    assert len(encode_jpeg(pixels, 50)) < len(encode_jpeg(pixels))
    with pytest.raises(InputError, match="JPEG holds uint8"):
        encode_jpeg(noise(channels, "uint16"))
