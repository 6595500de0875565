"""Refusing the metrics that Keras would get wrong because it gives them no sample weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from shardrec.errors import UsageError
from shardrec.feeding.roles import Names
from shardrec.feeding.weights import MeasurementWeighting, Weighting

# Keras's names for the metrics that take an ignored pixel for a mistake.
_ACCURACIES = {
    *("accuracy", "acc", "sparse_categorical_accuracy", "binary_accuracy", "sparse_top_k_categorical_accuracy"),
    *("Accuracy", "SparseCategoricalAccuracy", "BinaryAccuracy", "SparseTopKCategoricalAccuracy"),
}


class _Metric(NamedTuple):
    name: str  # That of a string, a function or a class.
    options: Mapping[str, Any]

    def counts_any(self, values: np.ndarray) -> bool:
        """Whether it would count any pixel that has one of these values."""
        if self.name in _ACCURACIES:
            return bool(values.size)
        if not self.name.endswith("IoU"):
            return False
        is_class = (values >= 0) & (values < self.options.get("num_classes", 2))
        return bool((is_class & (values != self.options.get("ignore_class"))).any())


class MetricCheck:
    """Checks batches against the metrics of one target, as a model's compile configuration lists them."""

    def __init__(self, config: Mapping[str, Any], y: Names, weighting: Weighting, has_weights: bool) -> None:
        self._weighting = weighting
        kinds = ["metrics"] if has_weights else ["metrics", "weighted_metrics"]
        self._metrics = [found for kind in kinds for found in _metrics_for(config.get(kind), y, weighting.target)]
        self._hint = "Give it to compile() in weighted_metrics=, not in metrics=."
        if not has_weights:
            self._hint += "\nMake the dataset with sample_weight=True, or with False if your own code sees to this."

    def refuse_filler(self) -> None:
        """For batches that will hold copies of samples."""
        if self._metrics:
            raise UsageError(f"Keras would count filler in {self._metrics[0].name!r}.", hint=self._hint)

    def check(self, batch: Mapping[str, Any]) -> None:
        """Refuse a metric that would count pixels of the batch's real samples which must not count."""
        valid, is_measured = batch["valid"], isinstance(self._weighting, MeasurementWeighting)
        if self._metrics and is_measured and not self._weighting.weights(batch)[valid].all():
            cause = f"Keras would count padding and missing values in {self._metrics[0].name!r}."
            raise UsageError(cause, field=self._weighting.target, hint=self._hint)
        if not (self._metrics and self._weighting.is_mask):
            return
        left_out = batch[self._weighting.target][valid][self._weighting.weights(batch)[valid] == 0]
        for metric in self._metrics:
            if metric.counts_any(left_out):
                cause = f"Keras would count padding and ignored pixels as mistakes in {metric.name!r}."
                raise UsageError(cause, field=self._weighting.target, hint=self._hint)


def _metrics_for(config: Any, y: Names, target: str) -> list[_Metric]:
    """The metrics of one target. With several outputs, they are nested as `y` is."""
    if isinstance(y, str):
        return _metrics(config) if y == target else []
    parts = _parts(config)
    outputs = y.items() if isinstance(y, Mapping) else enumerate(y)
    return [metric for key, output in outputs for metric in _metrics_for(parts.get(key), output, target)]


def _metrics(config: Any) -> list[_Metric]:
    """The strings, functions and classes in a configuration."""
    if isinstance(config, str):
        return [_Metric(config, {})]
    if isinstance(config, dict) and "module" in config:
        own = config["config"]
        return [_Metric(own, {}) if isinstance(own, str) else _Metric(config["class_name"], own)]
    return [metric for part in _parts(config).values() for metric in _metrics(part)]


def _parts(config: Any) -> dict[Any, Any]:
    """The members of a serialised dict, list or tuple, by key or by number."""
    if isinstance(config, dict) and config.get("class_name") == "__tuple__":
        config = config["config"]["value"]
    if isinstance(config, list | tuple):
        return dict(enumerate(config))
    return config if isinstance(config, dict) else {}
