"""Finds the Keras `fit` or `evaluate` that is asking for data.

Keras tells a dataset neither the epoch that `BackupAndRestore` has restored nor the model's metrics, so this module
reads them from the stack of the running call. No other module depends on how Keras is written. If Keras renames
the variable `epoch`, tests/frameworks/test_keras.py fails.
"""

import sys
import threading
import traceback
import warnings
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any


@dataclass(frozen=True)
class KerasCall:
    """A running call of one of a Keras model's methods."""

    method: str  # "fit", "evaluate" or "predict".
    model: Any
    epoch: int | None  # It is None outside `fit`'s loop over epochs.
    steps_per_epoch: int | None  # Or the `steps` of `evaluate` and `predict`.
    callbacks: Any

    @property
    def is_building(self) -> bool:
        """Whether `fit` is only looking at the data, to build the model."""
        return self.method == "fit" and self.epoch is None

    @property
    def has_replicas(self) -> bool:
        """Whether a TensorFlow strategy shares each step among several devices."""
        strategy = getattr(self.model, "distribute_strategy", None)
        return strategy is not None and strategy.num_replicas_in_sync > 1

    @property
    def backs_up_in_mid_epoch(self) -> bool:
        backup = sys.modules["keras"].callbacks.BackupAndRestore
        callbacks = self.callbacks.callbacks if self.epoch is not None else []
        return any(isinstance(callback, backup) and callback.save_freq != "epoch" for callback in callbacks)

    @property
    def updates_batch_norm(self) -> bool:
        return self.method == "fit" and any(weight.name == "moving_mean" for weight in self.model.non_trainable_weights)

    def compile_config(self) -> dict[str, Any]:
        """The arguments of the model's `compile`, serialised. It is empty for a call that computes no metrics."""
        if self.method == "predict":
            return {}
        # A user's own metric need not have a configuration.
        with suppress(NotImplementedError, TypeError), warnings.catch_warnings(action="ignore"):
            return self.model.get_compile_config()
        return {}


def running_call() -> KerasCall | None:
    """The call on this thread or, since tf.data reads on threads of its own, the only one on any other."""
    if "keras" not in sys.modules:
        return None
    stacks = sys._current_frames()
    if own := _innermost_call(stacks.pop(threading.get_ident())):
        return own
    calls = [call for stack in stacks.values() if (call := _innermost_call(stack))]
    return calls[0] if len(calls) == 1 else None


def _innermost_call(stack: FrameType) -> KerasCall | None:
    for level, _ in traceback.walk_stack(stack):
        method, module = level.f_code.co_name, level.f_globals.get("__name__", "")
        if method in ("fit", "evaluate", "predict") and module.startswith("keras.") and module.endswith(".trainer"):
            variables = level.f_locals
            steps = variables.get("steps_per_epoch" if method == "fit" else "steps")
            return KerasCall(method, variables["self"], variables.get("epoch"), steps, variables.get("callbacks"))
    return None


def is_called_by_keras() -> bool:
    """Whether the function that asks this was called directly by Keras, as opposed to a user's callback."""
    return sys._getframe(2).f_globals.get("__name__", "").startswith("keras.")
