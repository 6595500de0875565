"""Transforms of colour, with torchvision's meanings."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardrec.fields.base import dtype_name
from shardrec.pixels import colour
from shardrec.transforms.base import PixelTransform, between

Amount = float | tuple[float, float] | None


@dataclass(frozen=True)
class _Recolouring(PixelTransform):
    """Its settings for a sample are (kind, amount) pairs, as `colour_loops.recolour` takes them."""

    def check_image(self, dtype: str, channels: set[int]) -> None:
        self._require(dtype == "uint8" and channels <= {1, 3}, "it takes grey or RGB images of uint8")

    def change(self, images: np.ndarray, regions: np.ndarray, settings: np.ndarray) -> None:
        import shardrec.pixels.colour_loops as loops

        loops.recolour(images, regions, settings)


@dataclass(frozen=True)
class ColorJitter(_Recolouring):
    """With probability `p`, change these four by random amounts, in a random order.

    A number x stands for factors from 1 - x to 1 + x, or for hue a turn from -x to x. A pair gives the range itself.
    """

    brightness: Amount = 0
    contrast: Amount = 0
    saturation: Amount = 0
    hue: Amount = 0
    _: KW_ONLY
    p: float = 1.0

    draws = 9

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(0 <= self.p <= 1, "a probability is from 0 to 1")
        (*factors, hue) = ranges = self._ranges()
        are_ranges = all(len(pair) == 2 and pair[0] <= pair[1] < np.inf for pair in ranges)
        self._require(are_ranges and min(factors)[0] >= 0, "each is a number from 0, or a range (low, high) of factors")
        self._require(hue[0] >= -0.5 and hue[1] <= 0.5, "hue turns by at most 0.5")

    def settings(self, draws: np.ndarray) -> np.ndarray:
        low, high = np.array(self._ranges(), float).T
        amounts, for_order, for_chance = between(low, high, draws[:, :4]), draws[:, 4:8], draws[:, 8:]
        is_used = (for_chance < self.p) & (amounts != (1, 1, 1, 0))
        kinds = np.where(is_used, (colour.BRIGHTNESS, colour.CONTRAST, colour.SATURATION, colour.HUE), colour.NOTHING)
        order = np.where(is_used, for_order, 1).argsort(axis=1)  # Unused steps come last.
        return np.take_along_axis(np.stack([kinds, amounts], axis=-1), order[:, :, None], axis=1).astype(np.float32)

    def _ranges(self) -> list[tuple[float, ...]]:
        def around(centre: int, amount: Any, lowest: float) -> tuple[float, ...]:
            amount = 0 if amount is None else amount
            return tuple(amount) if np.ndim(amount) else (max(centre - amount, lowest), centre + amount)

        factors = [around(1, amount, 0) for amount in (self.brightness, self.contrast, self.saturation)]
        return [*factors, around(0, self.hue, -np.inf)]


@dataclass(frozen=True)
class RandomGrayscale(_Recolouring):
    """With probability `p`, give all three channels the pixel's grey."""

    p: float = 0.1

    draws = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(0 <= self.p <= 1, "a probability is from 0 to 1")

    def settings(self, draws: np.ndarray) -> np.ndarray:
        kinds = np.where(draws < self.p, colour.SATURATION, colour.NOTHING)
        return np.stack([kinds, np.zeros_like(kinds)], axis=-1).astype(np.float32)


@dataclass(frozen=True)
class Normalize(PixelTransform):
    """Scale integers to [0, 1], subtract `mean` and divide by `std`. Each is a number, or one for each channel."""

    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        mean, std = (np.asarray(values, float).ravel() for values in (self.mean, self.std))
        self._require(np.isfinite([*mean, *std]).all() and (std > 0).all(), "mean and std are finite, and std above 0")
        self._set(mean=tuple(mean.tolist()), std=tuple(std.tolist()))
        dtype = str(self.dtype).removeprefix("torch.") if type(self.dtype).__module__ == "torch" else self.dtype
        self._set(dtype=dtype_name(dtype, ("float32", "float16")))

    def check_image(self, dtype: str, channels: set[int]) -> None:
        for count in {np.size(self.mean), np.size(self.std)} - {1}:
            self._require(channels == {count}, f"it has {count} values, for {' or '.join(map(str, channels))} channels")
        is_scaled = dtype == "float32" or max(np.max(self.mean), np.max(self.std)) <= 1
        self._require(is_scaled, f"{dtype} is scaled to [0, 1] first, so divide mean and std by {colour.white(dtype)}")

    def scale_and_offset(self, dtype: str) -> tuple[np.ndarray, np.ndarray]:
        """Such that a stored value becomes `value * scale + offset`."""
        mean, std = np.broadcast_arrays(self.mean, self.std)
        return (1 / (std * colour.white(dtype))).astype(np.float32), (-mean / std).astype(np.float32)
