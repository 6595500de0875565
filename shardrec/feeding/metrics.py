"""Refusing the metrics that Keras would get wrong because it gives them no sample weights."""

from collections.abc import Mapping
from typing import Any

from shardrec.errors import UsageError
from shardrec.feeding.roles import Names
from shardrec.feeding.weights import Weighting

# Keras's names for the metrics that take an ignored pixel for a mistake. Its IoU metrics leave such pixels out.
_ACCURACIES = {
    *("accuracy", "acc", "sparse_categorical_accuracy", "binary_accuracy", "sparse_top_k_categorical_accuracy"),
    *("Accuracy", "SparseCategoricalAccuracy", "BinaryAccuracy", "SparseTopKCategoricalAccuracy"),
}


class MetricCheck:
    """Checks batches against the metrics of one target, as a model's compile configuration lists them."""

    def __init__(self, config: Mapping[str, Any], y: Names, weighting: Weighting, has_weights: bool) -> None:
        self._weighting = weighting
        kinds = ["metrics"] if has_weights else ["metrics", "weighted_metrics"]
        self._names = [name for kind in kinds for name in _names_for(config.get(kind), y, weighting.target)]
        self._hint = "Give it to compile() in weighted_metrics=, not in metrics=."
        if not has_weights:
            self._hint += "\nMake the dataset with sample_weight=True, or with False if your own code sees to this."

    def refuse_filler(self) -> None:
        """For batches that will hold copies of samples."""
        if self._names:
            raise UsageError(f"Keras would count filler in {self._names[0]!r}.", hint=self._hint)

    def check(self, batch: Mapping[str, Any]) -> None:
        """Refuse an accuracy if a real sample of the batch has pixels that must not count."""
        valid = batch["valid"]
        accuracies = [name for name in self._names if name in _ACCURACIES]
        if accuracies and self._weighting.is_mask and not self._weighting.weights(batch)[valid].all():
            cause = f"Keras would count padding and ignored pixels as mistakes in {accuracies[0]!r}."
            raise UsageError(cause, field=self._weighting.target, hint=self._hint)


def _names_for(config: Any, y: Names, target: str) -> list[str]:
    """The metrics of one target. With several outputs, they are nested as `y` is."""
    if isinstance(y, str):
        return _names(config) if y == target else []
    parts = _parts(config)
    outputs = y.items() if isinstance(y, Mapping) else enumerate(y)
    return [name for key, output in outputs for name in _names_for(parts.get(key), output, target)]


def _names(config: Any) -> list[str]:
    """The strings, functions and classes in a configuration."""
    if isinstance(config, str):
        return [config]
    if isinstance(config, dict) and "module" in config:
        return [config["config"] if isinstance(config["config"], str) else config["class_name"]]
    return [name for part in _parts(config).values() for name in _names(part)]


def _parts(config: Any) -> dict[Any, Any]:
    """The members of a serialised dict, list or tuple, by key or by number."""
    if isinstance(config, dict) and config.get("class_name") == "__tuple__":
        config = config["config"]["value"]
    if isinstance(config, list | tuple):
        return dict(enumerate(config))
    return config if isinstance(config, dict) else {}
