"""One class table for several views, so that they can be joined."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardrec.dataset.remapping import free_id, listed, with_table
from shardrec.dataset.view import View
from shardrec.errors import UsageError, located
from shardrec.fields import Mask
from shardrec.fields.labels import Classes
from shardrec.index.remapped import DROPPED


def with_common_classes(views: Sequence[View], name: str, union: bool) -> list[View]:
    """The views with one class table for a field: the first one's, which with `union` gains the others' classes."""
    fields = [field for view in views if isinstance(field := view.schema.get(name), Classes) and field.names]
    if len(fields) < len(views) or len(set(map(type, fields))) > 1:
        return list(views)  # Comparing the schemas will say what is wrong, if anything is.
    tables = [tuple(field.names or ()) for field in fields]
    is_same = len(set(tables)) == 1
    names = tables[0] if is_same else tuple(dict.fromkeys(each for table in tables for each in table))
    with located(field=name):
        for own_names in () if is_same else tables:
            _check_joinable(own_names, names, union)
        options: dict[str, Any] = {"names": names, **_ids_and_colours(fields, names)}
        if masks := [field for field in fields if isinstance(field, Mask)]:
            options["ignore"] = _common_ignore(masks, replace(fields[0], **options))

    label_of, joined = {each: label for label, each in enumerate(names)}, []
    for view, field, own_names in zip(views, fields, tables):
        table = np.arange(len(names)) if is_same else np.array([label_of[each] for each in own_names])
        if isinstance(field, Mask) and _ignored_class(field) is not None:
            table[field.ignore] = DROPPED
        new = replace(field, **options)
        joined.append(view if new == field else with_table(view, name, new, table))
    return joined


def _check_joinable(own: Sequence[str], names: Sequence[str], union: bool) -> None:
    if len(set(own)) < len(own):
        twice = next(name for name in own if own.count(name) > 1)
        raise UsageError(f"several classes are named {twice!r}.", hint="Rename or merge them with ds.remap.")
    if not union and len(own) < len(names):
        missing = [name for name in names if name not in own]
        hint = "Rename or drop them with ds.remap, or give classes='union'."
        raise UsageError(f"the class tables differ: not all have {listed(missing)}.", hint=hint)


def _ids_and_colours(fields: Sequence[Classes], names: Sequence[str]) -> dict[str, Any]:
    """The first field's. Further classes get new ids, and their own colours."""
    first = fields[0]
    further = names[len(first.names or ()) :]
    ids = colors = None
    if first.ids:
        highest = max((id for id in first.ids if isinstance(id, int)), default=0)
        ids = *first.ids, *range(highest + 1, highest + 1 + len(further))
    own_colours = {
        name: colour for field in fields[::-1] for name, colour in zip(field.names or (), field.colors or ())
    }
    if first.colors and own_colours.keys() >= set(further):
        colors = *first.colors, *(own_colours[name] for name in further)
    return {"ids": ids, "colors": colors}


def _common_ignore(masks: Sequence[Mask], common: Classes) -> int | None:
    """A named class stays the ignored one only if all the masks ignore it. Otherwise ignored pixels get a free id."""
    classes = set(map(_ignored_class, masks))
    if len(classes) == 1 and None not in classes:
        return masks[0].ignore
    ignores = [mask.ignore for mask in masks if mask.ignore is not None]
    return free_id(common, ignores[0]) if ignores else None


def _ignored_class(mask: Mask) -> str | None:
    names = mask.names or ()
    return names[mask.ignore] if mask.ignore is not None and 0 <= mask.ignore < len(names) else None
