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
    void: tuple[int, ...]  # The values of a mask that are no class.
    dtype: str

    @classmethod
    def of(cls, loader: Loader, target: str) -> "Weighting":
        field = loader.dataset.schema.get(target)
        if not isinstance(field, Mask):
            return cls(target, isinstance(field, Raster), (), "float32")
        void = [] if field.ignore is None else [field.ignore]
        fill = (loader.fill or {}).get(target)
        if fill is not None and fill not in range(len(field.names or [0])):
            void.append(fill)
        return cls(target, True, tuple(void), "uint8")  # Keras's IoU metrics warn of weights that are floats.

    def can_be_zero(self, loader: Loader) -> bool:
        """Whether a real sample can lack this target, or have pixels in its mask that are no class."""
        maker = engine_of(loader).maker
        spec, view = maker.specs.get(self.target), maker.view
        if spec is None:
            return False
        if spec.optional and (loader.map or not view.present(self.target).all()):
            return True
        if not isinstance(spec.field, Mask) or spec.fill is None:
            return False
        if loader.map or spec.field.item_type is None:  # Then the index does not say which ids there are.
            return True
        assert spec.bounds and spec.padding
        sizes_differ = loader.batch_size > 1 and None in spec.bounds.fixed()
        is_padded = sizes_differ or spec.padding.enlarges or spec.bounds.crops_pad()
        return bool(is_padded or np.isin(self.void, view.items(self.target).items["id"]).any())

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
