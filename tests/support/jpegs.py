"""Generated JPEG files of every kind that is stored as tiles."""

import numpy as np
import simplejpeg
from builders import as_file, photo


def detailed(height, width, seed=0):
    """A picture with smooth parts, noise and sharp coloured edges, which between them use every kind of token."""
    rng, pixels = np.random.default_rng(seed), photo(height, width, seed=seed)
    noisy = pixels[height // 2 :, : width // 3]
    noisy[:] = noisy * 0.8 + rng.integers(50, size=noisy.shape)
    pixels[height // 5 : height // 3, width // 2 :] = 255, 0, 0
    pixels[:, -width // 7 :: 5] = 0, 0, 255
    return pixels


def every_kind(height, width):
    """Files by name."""
    pixels = detailed(height, width)
    files = {name: simplejpeg.encode_jpeg(pixels, 85, "RGB", name) for name in ("444", "422", "420", "440", "411")}
    options = {
        "optimised": {"optimize": True, "quality": 95},
        "best": {"quality": 100, "subsampling": 0},
        "coarse": {"quality": 20},
        "restarts": {"restart_marker_blocks": 3},
        "progressive": {"progressive": True, "quality": 92},
        "progressive 444": {"progressive": True, "quality": 85, "subsampling": 0},
        "progressive restarts": {"progressive": True, "restart_marker_rows": 1, "quality": 90},
    }
    files |= {name: as_file(pixels, "JPEG", **own) for name, own in options.items()}
    files["grey"] = as_file(pixels[:, :, 1], "JPEG", quality=90)
    files["progressive grey"] = as_file(pixels[:, :, 1], "JPEG", quality=95, progressive=True)
    return files
