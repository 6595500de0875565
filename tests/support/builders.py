"""Generated pictures and datasets for the tests."""

import io

import numpy as np
from PIL import Image as PIL

import shardrec


def photo(height, width, channels=3, seed=0, dtype=np.uint8):
    """Smooth, with a little noise, so that it compresses like a photograph."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    phase = rng.uniform(0, 6, channels)
    waves = 0.5 + 0.22 * np.sin(x[..., None] / 11 + phase) + 0.22 * np.cos(y[..., None] / 7 - phase)
    values = waves + rng.uniform(-0.01, 0.01, waves.shape)
    return values.astype(dtype) if dtype == np.float32 else (values * np.iinfo(dtype).max).astype(dtype)


def regions(height, width, classes=5, seed=0):
    """A mask of blocks."""
    blocks = np.random.default_rng(seed).integers(0, classes, (height // 7 + 1, width // 9 + 1), np.uint8)
    return blocks.repeat(7, axis=0).repeat(9, axis=1)[:height, :width]


def as_file(pixels, format="PNG", orientation=None, **options):
    image, file = PIL.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels, io.BytesIO()
    if orientation:
        options["exif"] = PIL.Exif()
        options["exif"][0x0112] = orientation
    image.save(file, format, **options)
    return file.getvalue()


def by_pillow(data, mode=None):
    image = PIL.open(io.BytesIO(data))
    return np.asarray(image.convert(mode) if mode else image)


def written(path, schema, samples, **options):
    with shardrec.Writer(path, schema, **options) as writer:
        for sample in samples:
            writer.write(sample)
    return shardrec.open(path)


def assert_same(actual, expected):
    """Samples or batches."""
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_equal(actual[name], expected[name], err_msg=name)
