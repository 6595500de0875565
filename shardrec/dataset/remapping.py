"""A view with other classes: what a user's mapping means."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardrec.dataset.view import View
from shardrec.errors import UsageError, located, whole
from shardrec.fields import Mask, Schema
from shardrec.fields.base import name_list
from shardrec.fields.labels import Classes
from shardrec.index.remapped import DROPPED, RemappedCatalog

MAX_LABEL = 2**24


def remap(view: View, name: str, mapping: Mapping[Any, Any], names: Sequence[str] | None) -> View:
    old = view.schema[name]
    with located(field=name):
        if not isinstance(old, Classes):
            raise UsageError("only a Label, Labels or a Mask has classes.")
        if not isinstance(mapping, Mapping):
            raise UsageError("the mapping is a dict, such as {'bus': 'vehicle', 'kite': None}.")
        if old.names is None and names is not None:
            raise UsageError("its classes have no names, so names= cannot order them.")
        targets = _by_label(old, mapping)
        new, table = _renumbered(old, targets) if old.names is None else _renamed(old, targets, names)
        if isinstance(old, Mask) and isinstance(new, Mask):
            new = replace(new, ignore=_new_ignore(view, name, old, new, table, targets))
    remapped = with_table(view, name, new, table)
    if old.height_axis is None and not old.per_object and DROPPED in table:
        labels = remapped.items(name)
        kept = np.ones(len(view), bool)
        kept[labels.owners()[labels.items == DROPPED]] = False
        return remapped.take(kept)
    return remapped


def with_table(view: View, name: str, field: Classes, table: np.ndarray) -> View:
    catalog = RemappedCatalog(view.catalog, name, field, table)
    return replace(view, catalog=catalog, schema=Schema({**view.schema, name: field}))


def free_id(field: Classes, wanted: int | None) -> int:
    """An id for a mask's ignored pixels that names no class: `wanted` if that is such, or else the usual one."""
    count, largest = len(field.names or ()), int(np.iinfo(field.dtype).max)
    for id in (wanted, 255 if field.names else largest, largest):
        if id is not None and not 0 <= id < count:
            return id
    raise UsageError(f"{field.dtype} has no id left for ignored pixels.")


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def _by_label(old: Classes, mapping: Mapping[Any, Any]) -> dict[int, Any]:
    """The mapping with old labels for keys. A name stands for every class that has it."""
    if old.names is None:
        return {whole("a class without a name", source, 0): target for source, target in mapping.items()}
    targets: dict[int, Any] = {}
    for source, target in mapping.items():
        if not isinstance(target, str | None):
            raise UsageError(f"class {source!r} must become a name or None, not {target!r}.")
        labels = [label for label, name in enumerate(old.names) if source in (label, name)]
        if not labels and isinstance(old, Mask) and source == old.ignore:
            raise UsageError(f"{source} marks ignored pixels, and is no class.")
        if not labels:
            raise UsageError(f"there is no class {source!r}. There are {listed(old.names)}.")
        targets |= dict.fromkeys(labels, target)
    return targets


def _renumbered(old: Classes, targets: Mapping[int, Any]) -> tuple[Classes, np.ndarray]:
    """The new field and table of a field without names, whose numbers stay unless they are mapped."""
    changes = {label: DROPPED if new is None else whole("its new number", new, 0) for label, new in targets.items()}
    limit = min(np.iinfo(old.dtype).max, MAX_LABEL)
    if (largest := max([0, *changes, *changes.values()])) > limit:
        raise UsageError(f"class {largest:,} is over the limit of {limit:,}.")
    table = np.arange(max(changes, default=0) + 1)
    table[list(changes)] = list(changes.values())
    return replace(old, ids=None, colors=None), table


def _renamed(old: Classes, targets: Mapping[int, Any], order: Sequence[str] | None) -> tuple[Classes, np.ndarray]:
    """The new field and table. Each new class stands where its first old one stood, unless an `order` is given."""
    old_names, given_names = old.names or (), set(targets.values())
    new_classes: list[tuple[str, list[int]]] = [(name, []) for name in _checked_order(order)]  # With its old labels.
    for label, old_name in enumerate(old_names):
        if (name := targets.get(label, old_name)) is None:
            continue
        # Classes that merely share a name, as ImageNet's two cranes do, stay apart unless the user gives that name.
        may_join = order is not None or name in given_names
        members = next((labels for other, labels in new_classes if other == name), None) if may_join else None
        if members is None:
            new_classes.append((name, members := []))
        members.append(label)
    names = [name for name, _ in new_classes]
    if order is not None and len(names) > len(order):
        raise UsageError(f"names= lacks {listed(names[len(order) :])}.", hint="List them, or map them to None.")
    if not names:
        raise UsageError("no class is left.")

    table, models = np.full(len(old_names), DROPPED), []
    for new_label, (name, labels) in enumerate(new_classes):
        table[labels] = new_label
        # A class gets the id and the colour of the old one that had its name, or else of its first.
        models += ([label for label in labels if old_names[label] == name] or labels)[:1]

    def carried(values: Sequence[Any] | None) -> list[Any] | None:
        return [values[label] for label in models] if values and len(models) == len(names) else None

    return replace(old, names=names, ids=carried(old.ids), colors=carried(old.colors)), table


def _checked_order(order: Sequence[str] | None) -> tuple[str, ...]:
    names = () if order is None else name_list(order)
    if len(set(names)) < len(names):
        raise UsageError("names= has a name twice.")
    return names


def _new_ignore(view: View, name: str, old: Mask, new: Mask, table: np.ndarray, targets: Mapping[int, Any]) -> Any:
    """The id of the pixels that stay ignored, and of those whose class is dropped. No class that counts may have it."""
    if old.ignore is None and DROPPED not in table:
        return None
    if old.names is None:
        return _new_ignore_by_number(view, name, old, table, targets)
    if old.ignore is not None and 0 <= old.ignore < len(table):
        # One of the named classes is the ignored one. It stays so, unless it is dropped or joins another.
        label = int(table[old.ignore])
        joins_another = old.ignore in targets and np.count_nonzero(table == label) > 1
        if label != DROPPED and not joins_another:
            return label
    return free_id(new, old.ignore)


def _new_ignore_by_number(view: View, name: str, old: Mask, table: np.ndarray, targets: Mapping[int, Any]) -> int:
    usual = free_id(old, None)
    if old.ignore is not None and old.ignore not in targets.values():
        return old.ignore
    if old.ignore is not None and old.ignore not in targets:
        if old.ignore in (255, usual):  # Tables of train ids spell "ignored" this way.
            return old.ignore
        hint = f"To ignore a class, map it to None. To make {old.ignore} a class, map {old.ignore} to None too."
        raise UsageError(f"a class would become {old.ignore}, which marks ignored pixels.", hint=hint)
    is_kept = usual not in targets and old.item_type is not None and usual in view.items(name).items["id"]
    if is_kept or (old.ignore is None and usual in targets.values()):
        raise UsageError(f"dropped pixels would become {usual}, which is a class.", hint="Map that class too.")
    return usual
