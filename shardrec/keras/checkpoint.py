"""Resuming `fit` at the very step where it was stopped."""

import json
import os
import uuid
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import keras

from shardrec.errors import UsageError, whole
from shardrec.feeding.feed import feeds

_STATE = "state.json"


class Checkpoint(keras.callbacks.Callback):
    """Saves a model, its optimizer and the data's step in a folder, after each epoch and every `every` steps.

    Making it restores them, if the folder has a checkpoint. Give `fit` this callback, and its `epoch` as
    `initial_epoch`. Keras's own `BackupAndRestore` can only go back to the start of an epoch.
    """

    def __init__(self, folder: str | os.PathLike[str], model: Any, data: Any, every: int | None = None) -> None:
        super().__init__()
        if not any(data is known for known in feeds):
            raise UsageError("expected the batches that shardrec.keras.dataset gave, without repeat=True.")
        if not (model.built and model.compiled):
            raise UsageError("the model has no weights to restore yet.", hint="Build it and compile it first.")
        self._folder, self._feed = Path(folder), feeds[data]
        self._length = len(self._feed.loader)
        self._every = None if every is None else whole("every", every, 1)
        self._done = self._saved = self._restore(model)  # Steps, counted through all epochs.
        self._done_before_pass = self._done

    @property
    def epoch(self) -> int:
        """The epoch that training is in."""
        return self._done // self._length

    def on_train_begin(self, logs: Any = None) -> None:
        if self.params["steps"] != self._length:
            cause = f"fit takes {self.params['steps']} steps in an epoch, and the data has {self._length}."
            raise UsageError(cause, hint="Leave out steps_per_epoch.")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch != self.epoch:
            cause = f"fit is in epoch {epoch}, and the checkpoint in epoch {self.epoch}."
            raise UsageError(cause, file=self._folder, hint="Give fit initial_epoch=checkpoint.epoch.")
        self._done_before_pass = self._done
        self._feed.passes.pin(self._done)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._feed.passes.pin(None)
        epoch_end = (self._done_before_pass // self._length + 1) * self._length
        self._done = min(self._done_before_pass + batch + 1, epoch_end)  # `steps_per_execution` can overshoot.
        if self._every and self._done >= self._saved + self._every and self._done < epoch_end:
            self._save()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not self.model.stop_training:
            self._done = (epoch + 1) * self._length
        self._save()

    def _restore(self, model: Any) -> int:
        if not (self._folder / _STATE).exists():
            return 0
        state = json.loads((self._folder / _STATE).read_bytes())
        self._feed.loader.load_state_dict(state)  # It refuses the state of another plan.
        done = state["epoch"] * self._length + state["step"]
        strategy = getattr(model, "distribute_strategy", None)
        with strategy.scope() if strategy else nullcontext():
            if not model.optimizer.built:
                model.optimizer.build(model.trainable_variables)
            model.load_weights(self._folder / f"step-{done}.weights.h5")
        return done

    def _save(self) -> None:
        """Every process writes the same files, each by a rename. The state comes last, so its weights are whole."""
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = self._folder / f"step-{self._done}.{uuid.uuid4().hex}.weights.h5"
        self.model.save_weights(draft)
        draft.replace(self._folder / f"step-{self._done}.weights.h5")
        epoch, step = divmod(self._done, self._length)
        draft.write_text(json.dumps(self._feed.loader.state_dict() | {"epoch": epoch, "step": step}))
        draft.replace(self._folder / _STATE)
        self._saved = self._done
        for path in self._folder.glob("step-*.weights.h5"):
            number = path.name.removeprefix("step-").partition(".")[0]
            if number.isdecimal() and int(number) < self._done:
                path.unlink(missing_ok=True)
