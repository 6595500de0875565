"""Generated pictures, for the kinds of content that DATA does not hold."""

import numpy as np
from PIL import Image, ImageDraw


def digit(rng: np.random.Generator, side: int) -> np.ndarray:
    """An antialiased white stroke on black, like a handwritten digit."""
    canvas = Image.new("L", (4 * side, 4 * side))
    ImageDraw.Draw(canvas).line(rng.uniform(0.8 * side, 3.2 * side, 10).tolist(), 255, side // 3, "curve")
    return np.asarray(canvas.reduce(4))[..., None]


def graphic(rng: np.random.Generator, side: int) -> np.ndarray:
    """Flat panels, lines and text, like a chart or a screenshot."""
    canvas = Image.new("RGB", (side, side), "white")
    draw = ImageDraw.Draw(canvas)
    for _ in range(40):
        box, colour = np.sort(rng.integers(0, side, (2, 2)), axis=0).ravel().tolist(), rng.integers(0, 256, 3).tolist()
        (draw.rectangle, draw.ellipse, draw.line)[rng.integers(3)](box, tuple(colour))
        draw.text((box[0], box[1]), " ".join(map(str, rng.integers(0, 10**6, 6))), "black")
    return np.asarray(canvas)


def scan(rng: np.random.Generator, side: int) -> np.ndarray:
    """16-bit grey with a sensor's noise in its lowest bits, like a radiograph."""
    return (_clouds(rng, side) * 60_000 + rng.normal(2000, 12, (side, side))).astype(np.uint16)[..., None]


def aerial(rng: np.random.Generator, side: int) -> np.ndarray:
    """RGB with detail at every scale, mostly shared between the channels, and some noise."""
    light = _clouds(rng, side) * 200
    channels = [light + _clouds(rng, side, 16) * 50 + rng.random(light.shape, np.float32) * 3 for _ in range(3)]
    return np.stack([channel.astype(np.uint8) for channel in channels], axis=-1)


def _clouds(rng: np.random.Generator, side: int, finest: int | None = None) -> np.ndarray:
    """Noise from 0 to 1, doubled in size again and again, each time with fainter detail added."""
    field, strength = rng.random((4, 4), np.float32), 0.5
    while len(field) * 2 < (finest or side):
        field = _enlarged(field, 2 * len(field))
        field, strength = field + strength * rng.random(field.shape, np.float32), strength * 0.65
    field = _enlarged(field, side)
    return (field - field.min()) / np.ptp(field)


def _enlarged(field: np.ndarray, side: int) -> np.ndarray:
    return np.asarray(Image.fromarray(field).resize((side, side), Image.Resampling.BILINEAR))
