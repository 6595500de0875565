"""Lets JAX take a batch as a tree of its arrays, in a program that has imported JAX."""

import sys
import threading
from dataclasses import dataclass, field
from typing import Any

_registering = threading.Lock()
_registered: set[type] = set()


@dataclass(frozen=True)
class _Rest:
    """What a batch has besides its arrays. Only their names are compared, or `jit` would compile for each batch."""

    names: tuple[str, ...]
    texts: dict[str, list[Any]] = field(compare=False)
    attributes: dict[str, Any] = field(compare=False)


def register_with_jax(kind: type) -> None:
    """Do nothing unless JAX has been imported. JAX takes an unregistered subclass of dict for a single leaf."""
    if kind not in _registered and hasattr(sys.modules.get("jax"), "tree_util"):
        with _registering:
            if kind not in _registered:
                _register(kind)
                _registered.add(kind)


def _register(kind: type) -> None:
    jax = sys.modules["jax"]

    def flatten(batch: Any) -> tuple[list[tuple[Any, Any]], _Rest]:
        # Under collate="list" arrays come in lists too, and those have shapes.
        lists = {name: values for name, values in batch.items() if isinstance(values, list)}
        texts = {name: values for name, values in lists.items() if f"{name}_shape" not in batch}
        names = tuple(name for name in batch if name not in texts)
        return [(jax.tree_util.DictKey(name), batch[name]) for name in names], _Rest(names, texts, vars(batch))

    def unflatten(rest: _Rest, values: Any) -> dict[str, Any]:
        arrays = dict(zip(rest.names, values))
        if any(isinstance(array, jax.Array) for array in arrays.values()):
            return arrays  # A compiled function may hold the texts of the first batch that it saw.
        batch = kind(rest.texts | arrays)  # Grain rebuilds each batch like this to pass it between processes.
        vars(batch).update(rest.attributes)
        return batch

    jax.tree_util.register_pytree_with_keys(kind, flatten, unflatten)
