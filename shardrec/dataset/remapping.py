"""Views with other classes: what a user's mapping means, and one class table for several datasets."""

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
        new, table = _by_number(old, mapping, names) if old.names is None else _by_name(old, mapping, names)
        if isinstance(old, Mask):
            new = replace(new, ignore=_ignore_for(view, name, old, new, table))  # type: ignore[call-arg]
    remapped = _with_table(view, name, new, table)
    if old.height_axis is None and not old.per_object and DROPPED in table:
        labels = remapped.items(name)
        kept = np.ones(len(view), bool)
        kept[labels.owners()[labels.items == DROPPED]] = False
        return remapped.take(kept)
    return remapped


def with_common_classes(views: Sequence[View], name: str, union: bool) -> list[View]:
    """The views with one class table for a field: the first one's, which with `union` gains the others' classes."""
    fields = [field for view in views if isinstance(field := view.schema.get(name), Classes) and field.names]
    if len(fields) < len(views) or len(set(map(type, fields))) > 1:
        return list(views)  # Comparing the schemas will say what is wrong, if anything is.
    first = fields[0]
    tables = [tuple(field.names or ()) for field in fields]
    is_same = len(set(tables)) == 1
    names = tables[0] if is_same else tuple(dict.fromkeys(each for table in tables for each in table))
    with located(field=name):
        for own_names in () if is_same else tables:
            _check_joinable(own_names, names, union)
        colours = {
            each: colour for field in fields[::-1] for each, colour in zip(field.names or (), field.colors or ())
        }
        common = first
        if names != tables[0]:
            colors = [colours[each] for each in names] if len(colours) == len(names) else None
            common = replace(first, names=names, ids=None, colors=colors)
        if masks := [field for field in fields if isinstance(field, Mask) and field.ignore is not None]:
            ignore, its_names = masks[0].ignore or 0, masks[0].names or ()
            label = names.index(its_names[ignore]) if 0 <= ignore < len(its_names) else _outside(common, ignore)
            common = replace(common, ignore=label)  # type: ignore[call-arg]
    label_of = {each: label for label, each in enumerate(names)}
    table_options = {option: getattr(common, option) for option in _TABLE_OPTIONS if hasattr(common, option)}
    joined = []
    for view, field, own_names in zip(views, fields, tables):
        table = np.arange(len(names)) if is_same else np.array([label_of[each] for each in own_names])
        new = replace(field, **table_options)
        joined.append(view if new == field else _with_table(view, name, new, table))
    return joined


_TABLE_OPTIONS = "names", "ids", "colors", "ignore"


def _check_joinable(own: Sequence[str], names: Sequence[str], union: bool) -> None:
    if len(set(own)) < len(own):
        twice = next(name for name in own if own.count(name) > 1)
        raise UsageError(f"several classes are named {twice!r}.", hint="Rename or merge them with ds.remap.")
    if not union and (missing := [name for name in names if name not in own]):
        hint = "Rename or drop them with ds.remap, or give classes='union'."
        raise UsageError(f"the class tables differ: not all have {_some(missing)}.", hint=hint)


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def _with_table(view: View, name: str, field: Classes, table: np.ndarray) -> View:
    catalog = RemappedCatalog(view.catalog, name, field, table)
    return replace(view, catalog=catalog, schema=Schema({**view.schema, name: field}))


def _by_name(old: Classes, mapping: Mapping[Any, Any], order: Sequence[str] | None) -> tuple[Classes, np.ndarray]:
    """The new field and table. Each new class stands where its first old one stood, unless an `order` is given."""
    old_names = list(old.names or ())
    targets: list[str | None] = list(old_names)
    for source, target in mapping.items():
        if not isinstance(target, str | None):
            raise UsageError(f"class {source!r} must become a name or None, not {target!r}.")
        labels = [
            label for label, each in enumerate(old_names) if source == (each if isinstance(source, str) else label)
        ]
        if not labels:
            raise UsageError(f"there is no class {source!r}. There are {_some(old_names)}.")
        for label in labels:
            targets[label] = target
    # Classes that merely share a name, as ImageNet's two cranes do, stay apart unless the mapping gives that name.
    merging = set(mapping.values())
    identities = [target if target in merging or order else label for label, target in enumerate(targets)]
    first_label = {identity: label for label, identity in reversed(list(enumerate(identities)))}
    kept = [identity for identity in dict.fromkeys(identities) if targets[first_label[identity]] is not None]
    if order is not None:
        wanted = name_list(order)
        if len(set(wanted)) < len(wanted) or (unlisted := [str(each) for each in kept if each not in wanted]):
            problem = "has a name twice" if len(set(wanted)) < len(wanted) else f"lacks {_some(unlisted)}"
            raise UsageError(f"names= {problem}.", hint="List each class once, and map the others to None.")
        kept = list(wanted)
    if not kept:
        raise UsageError("no class is left.")
    label_of = {identity: label for label, identity in enumerate(kept)}
    table = np.array([label_of.get(identity, DROPPED) for identity in identities])
    sources = [first_label.get(identity) for identity in kept]

    def carried(values: Sequence[Any] | None) -> list[Any] | None:
        return None if values is None or None in sources else [values[source or 0] for source in sources]

    names = [each if isinstance(each, str) else old_names[each or 0] for each in kept]
    return replace(old, names=names, ids=carried(old.ids), colors=carried(old.colors)), table


def _by_number(old: Classes, mapping: Mapping[Any, Any], order: Sequence[str] | None) -> tuple[Classes, np.ndarray]:
    """For a field without names, whose numbers stay unless they are mapped."""
    if order is not None:
        raise UsageError("its classes have no names, so names= cannot order them.")
    numbers = {whole("a class without a name", source, 0): target for source, target in mapping.items()}
    changes = {label: DROPPED if new is None else whole("its new number", new, 0) for label, new in numbers.items()}
    limit = min(np.iinfo(old.dtype).max, MAX_LABEL)
    if (largest := max([0, *changes, *changes.values()])) > limit:
        raise UsageError(f"class {largest:,} is over the limit of {limit:,}.")
    table = np.arange(max(changes, default=0) + 1)
    table[list(changes)] = list(changes.values())
    return replace(old, ids=None, colors=None), table


def _ignore_for(view: View, name: str, old: Mask, new: Classes, table: np.ndarray) -> int | None:
    """The id of the pixels that were ignored, and of those whose class is dropped."""
    if old.ignore is None and DROPPED not in table:
        return None
    if old.ignore is not None and 0 <= old.ignore < len(table) and table[old.ignore] != DROPPED:
        return int(table[old.ignore])
    ignore = _outside(new, old.ignore)
    if old.ignore is None and old.names is None and old.item_type is not None:
        stays = ignore in table or (ignore >= len(table) and ignore in view.items(name).items["id"])
        if stays:
            raise UsageError(f"dropped pixels would become {ignore}, which is a class.", hint="Map that class too.")
    return ignore


def _outside(field: Classes, wanted: int | None) -> int:
    """An id that is no class of a mask: `wanted` if it is none, or else the usual one."""
    count, largest = len(field.names or ()), int(np.iinfo(field.dtype).max)
    for id in (wanted, 255 if field.names else largest, largest):
        if id is not None and not 0 <= id < count:
            return id
    raise UsageError(f"{field.dtype} has no id left for ignored pixels.")
