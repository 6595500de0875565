"""Sample weights, which keep filler, absent targets, padding and unlabelled pixels out of a loss or a metric."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.errors import UsageError
from shardrec.fields import Mask, Measurement, Raster
from shardrec.loader import Loader, engine_of
from shardrec.loader.signature import EntryType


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
        if spec and isinstance(spec.field, Measurement):
            return MeasurementWeighting(target, per_pixel=True, field=spec.field, fill=spec.fill)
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

    def types(self, target: EntryType) -> dict[str, EntryType]:
        """Those of `entries`, from the target's in a batch."""
        return {self.name: EntryType(np.dtype(self.dtype), target.dims[: 2 * self.per_pixel])}

    def entries(self, batch: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The weights, and the target too if a loss needs it in another form."""
        return {self.name: self.weights(batch)}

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


@dataclass(frozen=True, kw_only=True)
class MeasurementWeighting(Weighting):
    """Missing values become 0, since a loss of NaN stays NaN at a weight of 0.

    An (H, W) target gains a last axis, because Keras's losses average over that before they apply weights.
    """

    field: Measurement
    fill: Any

    def types(self, target: EntryType) -> dict[str, EntryType]:
        if not self.field.is_missing(np.full((1, 2), self.fill)).all():
            cause = f"padding of {self.fill!r} would count in the loss as a measurement."
            raise UsageError(cause, field=self.target, hint="Leave it out of fill=.")
        dims = target.dims if len(target.dims) == 3 else (*target.dims, 1)
        size = dims[:2] if _has_channels_last(dims) else dims[1:]
        return {self.target: EntryType(np.dtype(self.dtype), dims), self.name: EntryType(np.dtype(self.dtype), size)}

    def entries(self, batch: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return {self.target: without_nan(self._values(batch).astype(self.dtype)), self.name: self.weights(batch)}

    def weights(self, batch: Mapping[str, Any]) -> np.ndarray:
        values = self._values(batch)
        is_missing = self.field.is_missing(values if _has_channels_last(values.shape) else np.moveaxis(values, 1, -1))
        return (batch["valid"][:, None, None] & ~is_missing).astype(self.dtype)

    def _values(self, batch: Mapping[str, Any]) -> np.ndarray:
        values = batch[self.target]
        return values if values.ndim == 4 else values[..., None]


def without_nan(measurements: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(measurements), measurements, np.zeros((), measurements.dtype))


def _has_channels_last(shape: tuple[int | None, ...]) -> bool:
    """`channels_first` or `map=` may have moved a measurement's one or two channels."""
    return shape[-1] in (1, 2)
