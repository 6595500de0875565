"""The user's own function of an image, as a transform."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardrec.errors import MapError, ShardrecError, UsageError
from shardrec.threads import cached_property
from shardrec.transforms.base import ImageFailure, PixelTransform


@dataclass(frozen=True)
class EachImage(PixelTransform):
    """Call `function(image)` or `function(image, rng)`, which returns an image of the same shape and type.

    The image is an (H, W, C) array without its padding or, with `pil`, a PIL image. Labels do not move with it.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    pil: bool = False

    draws = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(callable(self.function), "it takes a function")

    def describe(self) -> list[Any]:
        return [type(self).__name__]

    def check_image(self, dtype: str, channels: set[int]) -> None:
        self._require(not self.pil or (dtype == "uint8" and max(channels) <= 4), "Pillow takes up to 4 uint8 channels")

    def change(self, images: np.ndarray, regions: np.ndarray, settings: np.ndarray) -> None:
        for number, ((top, bottom, left, right), (draw,)) in enumerate(zip(regions.tolist(), settings.tolist())):
            if (shown := images[number, top:bottom, left:right]).size:
                try:
                    shown[...] = self._call(shown, seed=int(draw * 2**53))
                except ShardrecError as error:
                    raise ImageFailure(number, error) from None

    def _call(self, pixels: np.ndarray, seed: int) -> np.ndarray:
        image: Any = np.ascontiguousarray(pixels)
        if self.pil:
            from PIL import Image

            image = Image.fromarray(image[:, :, 0] if image.shape[2] == 1 else image)
        rng = [np.random.default_rng(seed)] if self._takes_rng else []
        try:
            result = np.atleast_3d(self.function(image, *rng))
        except Exception as error:
            raise MapError(f"the function given to EachImage failed: {type(error).__name__}: {error}") from error
        if (result.shape, result.dtype) != (pixels.shape, pixels.dtype):
            cause = f"EachImage's function made {result.dtype} {result.shape} of {pixels.dtype} {pixels.shape}."
            raise UsageError(cause, hint="Keep both, or change them with Normalize, a resize or map=.")
        return result

    @cached_property
    def _takes_rng(self) -> bool:
        """Whether it has a second parameter that needs a value, or that is named rng."""
        with suppress(ValueError, IndexError):  # A function written in C may have no signature.
            second = list(inspect.signature(self.function).parameters.values())[1]
            is_positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
            return is_positional and (second.default is second.empty or second.name == "rng")
        return False
