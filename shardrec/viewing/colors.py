"""What classes are called and drawn in, and how pixels of any depth become a picture."""

import colorsys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image as Pillow

from shardrec.errors import UsageError

Color: TypeAlias = tuple[int, ...]

_PALETTE = (
    (255, 196, 0), (0, 176, 255), (255, 64, 129), (0, 214, 120), (170, 110, 255), (255, 112, 32),
    (0, 229, 229), (198, 240, 40), (240, 70, 240), (64, 96, 255), (229, 40, 40), (255, 176, 190),
)  # fmt: skip
_GOLDEN_TURN = 0.381966  # Hues this far apart never come back to the same place.
_RAMP = (40, 60, 170), (0, 170, 200), (110, 210, 90), (255, 225, 60), (235, 70, 40)  # From low values to high.
_CLIPPED = 1  # A stretch clips this percentage of the values at each end.


def class_name(field: Any, label: int) -> str:
    names = field.names or ()
    return names[label] if 0 <= label < len(names) else str(label)


def class_color(field: Any, label: int) -> Color:
    colors = field.colors or ()
    return colors[label] if 0 <= label < len(colors) else numbered(label)


def numbered(number: int) -> Color:
    if 0 <= number < len(_PALETTE):
        return _PALETTE[number]
    shares = colorsys.hls_to_rgb(number * _GOLDEN_TURN % 1, (0.5, 0.7, 0.36)[number % 3], 0.85)
    return tuple(round(255 * share) for share in shares)


def css(color: Color) -> str:
    return f"#{bytes(color).hex()}"


def ink_on(color: Color) -> Color:
    """Black or white, whichever reads better."""
    return (0, 0, 0) if np.dot(color, (0.299, 0.587, 0.114)) > 125 else (255, 255, 255)


def visible(pixels: np.ndarray, bands: Sequence[int] | None, was_8_bit: bool) -> tuple[np.ndarray, str]:
    """(H, W, 3) uint8 from (H, W, C) of any type, and a note of what that took."""
    channels, notes = pixels.shape[2], []
    spectral = bands is not None or channels > 4
    if bands is None:
        bands = [channels * i // 4 for i in (3, 2, 1)] if spectral else [0, 1, 2] if channels >= 3 else [0]
    if len(bands) not in (1, 3) or not all(0 <= band < channels for band in bands):
        raise UsageError(f"bands must be one or three numbers from 0 to {channels - 1}, not {list(bands)}.")
    pixels = pixels[:, :, list(bands)]
    if spectral:
        notes.append(f"band{'s' * (len(bands) > 1)} {','.join(map(str, bands))}")
    if was_8_bit and pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 255:
        # A cast or a division by 255 is undone exactly, so that changes of brightness stay visible.
        pixels = np.rint(pixels * (255 if pixels.max() <= 1 else 1)).astype(np.uint8)
    if pixels.dtype != np.uint8:
        # Red, green and blue share a scale, or colours would shift. Other bands have nothing in common.
        groups = np.split(pixels, len(bands) if spectral else 1, axis=2)
        pixels = np.concatenate([_stretched(group) for group in groups], axis=2)
        notes.append("stretched")
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3)), " ".join(notes)


def measured(values: np.ndarray) -> tuple[np.ndarray, str]:
    """Colours for (N, 1) amounts or (N, 2) vectors, none of them black, and a note of their range."""
    if values.shape[1] == 1:
        low, high = np.percentile(values, (_CLIPPED, 100 - _CLIPPED))
        stops = np.linspace(low, high, len(_RAMP))
        colors = np.hstack([np.interp(values, stops, channel) for channel in np.transpose(_RAMP)])
        return colors.round().astype(np.uint8), f"{low:.5g} to {high:.5g}"
    x, y = values.T
    lengths = np.hypot(x, y)
    longest = np.percentile(lengths, 100 - _CLIPPED)
    hue, saturation = np.arctan2(y, x) / (2 * np.pi) % 1, np.minimum(lengths / (longest or 1), 1)
    hsv = np.rint(255 * np.dstack([hue, saturation, np.ones_like(hue)])).astype(np.uint8)
    colors = np.asarray(Pillow.frombytes("HSV", (len(values), 1), hsv.tobytes()).convert("RGB"))
    return colors[0], f"up to {longest:.3g} px"


def _stretched(pixels: np.ndarray) -> np.ndarray:
    values = pixels[:: len(pixels) // 256 + 1, :: pixels.shape[1] // 256 + 1].astype(np.float64)
    values = values[np.isfinite(values)]
    least, most = (values.min(), values.max()) if len(values) else (0, 0)
    # The two extremes are often no measurement: padding, "no data" or saturation.
    inner = values[(values > least) & (values < most)]
    low, high = np.percentile(inner, (_CLIPPED, 100 - _CLIPPED)) if len(inner) else (0, 0)
    if low == high:
        low, high = (least, most) if least < most else (min(least, 0), max(most, 0) or 1)
    return np.rint(np.nan_to_num((pixels - np.float64(low)) / (high - low)).clip(0, 1) * 255).astype(np.uint8)
