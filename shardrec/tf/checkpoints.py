"""Puts a dataset's next epoch in each checkpoint of an iterator over it.

TensorFlow saves only what an iterator has open, which is nothing before its first element and after its last. A user's
`.map` or `.prefetch` hides the iterator from us, so this is done on TensorFlow's iterator class.
"""

import copy
import weakref
from collections.abc import Iterator
from typing import Any

from shardrec.errors import require
from shardrec.feeding.passes import Passes

tf = require("tensorflow", "tf", "shardrec.tf")

_passes: weakref.WeakKeyDictionary[Any, Passes] = weakref.WeakKeyDictionary()  # By dataset.


def save_epoch_with_iterators(data: Any, passes: Passes) -> None:
    _passes[data] = passes
    tf.data.Iterator._trackable_children = _saved_with


class _NextEpoch(tf.train.experimental.PythonState):  # type: ignore[name-defined]
    """TensorFlow restores this before the iterator, so one in mid-epoch has the last word."""

    def __init__(self, passes: Passes) -> None:
        self._passes = passes

    def serialize(self) -> str:
        return str(self._passes.next_epoch)

    def deserialize(self, text: str) -> None:
        self._passes.restore(int(text))

    @tf.autograph.experimental.do_not_convert
    def _copy_trackable_to_cpu(self, object_map: Any) -> None:
        """An asynchronous checkpoint writes a copy while the program goes on. It traces this, so copying is an op."""
        snapshot = object_map.setdefault(self, _NextEpoch(copy.copy(self._passes)))
        tf.numpy_function(lambda: snapshot.deserialize(self.serialize()), [], [])


def _saved_with(iterator: Any, *arguments: Any, **options: Any) -> dict[str, Any]:
    """The objects that a checkpoint stores with an iterator, by name. They must be the same ones at each call."""
    if "_shardrec_epochs" not in vars(iterator):
        sources = _sources(getattr(iterator, "_dataset", None))
        iterator._shardrec_epochs = {f"shardrec_{number}": _NextEpoch(each) for number, each in enumerate(sources)}
    return super(tf.data.Iterator, iterator)._trackable_children(*arguments, **options) | iterator._shardrec_epochs


def _sources(data: Any) -> Iterator[Passes]:
    """The passes of each of our datasets that this one is made from."""
    waiting, seen = [data], {None}
    while waiting:
        if (data := waiting.pop()) in seen:
            continue
        seen.add(data)
        if data in _passes:
            yield _passes[data]
        else:
            waiting += data._inputs()
