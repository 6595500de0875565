"""Sample weights, which keep filler, absent targets, padding and ignored pixels out of a loss or a metric."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.fields import Mask, Raster
from shardrec.loader import Loader, engine_of


@dataclass(frozen=True)
class Weighting:
    """How one target is weighted: 1 where it counts, and 0 elsewhere."""

    target: str
    per_pixel: bool  # Keras's IoU metrics cannot spread a sample's weight over its pixels themselves.
    is_mask: bool = False
    void: tuple[int, ...] = ()  # The values of a mask that are no class.
    dtype: str = "float32"

    @classmethod
    def of(cls, loader: Loader, target: str, was_asked_for: bool) -> "Weighting":
        spec = engine_of(loader).maker.specs.get(target)
        if spec is None or not isinstance(field := spec.field, Mask):
            return cls(target, per_pixel=spec is not None and isinstance(spec.field, Raster) and not spec.height_axis)
        void, fill = [] if field.ignore is None else [field.ignore], spec.fill
        if fill is not None and fill not in range(len(field.names or [0])):
            void.append(fill)
        # Keras's IoU metrics warn of weights that are floats, which is what a loop that multiplies a loss needs.
        return cls(target, True, True, tuple(void), "uint8" if was_asked_for else "float32")

    @property
    def name(self) -> str:
        return f"weight of {self.target}"

    def weights(self, batch: Mapping[str, Any]) -> np.ndarray:
        counts = batch["valid"] & batch.get(f"{self.target}_present", True)
        if not self.per_pixel:
            return counts.astype(self.dtype)
        values = batch[self.target]
        weights = np.zeros(values.shape[:3], bool)
        shapes = batch.get(f"{self.target}_shape", np.array([values.shape[1:]]))
        sizes = shapes[:, :2] * counts[:, None]
        for plane, (height, width) in zip(weights, sizes):
            plane[:height, :width] = True
        if values.size == weights.size:  # Otherwise `map=` has made the mask one-hot.
            for value in self.void:
                weights &= values.reshape(weights.shape) != value
        return weights.astype(self.dtype)
