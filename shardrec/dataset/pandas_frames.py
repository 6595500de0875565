"""The index of a view as a pandas frame, and the view that a frame selects."""

from itertools import pairwise
from typing import Any

import numpy as np

from shardrec.dataset.view import View
from shardrec.errors import UsageError, require
from shardrec.fields import Field, Raster
from shardrec.fields.labels import Classes
from shardrec.format.table import Ragged


def to_frame(view: View) -> Any:
    pandas = require("pandas", "pandas", "to_pandas")
    columns: dict[str, Any] = {"key": view.catalog.keys(view.selection.array())}
    derived: dict[str, Any] = {}
    for name, field in view.schema.items():
        if isinstance(field, Raster) and (field.has_own_size or name == view.stored_schema.size_field):
            prefix = "" if name == view.stored_schema.size_field else f"{name}_"
            sides = (prefix + side for side in ("height", "width", "channels"))
            derived |= zip(sides, view.shapes(name).T)
        if field.in_shard:
            if field.optional:
                derived[f"{name}_present"] = view.present(name)
            continue
        column = view.items(name)
        if field.per_object or field.dims:
            columns[name] = _arrays(column, field)
        else:
            columns[name] = _scalars(pandas, column, field)
        if field.per_object and not field.of:
            derived[f"{name}_count"] = np.maximum(column.counts, 0).astype(np.int64)
    # A field keeps its name, even one such as "width".
    return pandas.DataFrame(columns | {name: values for name, values in derived.items() if name not in columns})


def samples_in(view: View, frame: Any) -> np.ndarray | list[str]:
    """The positions of a frame's rows if its index still has them, and otherwise their keys."""
    if "key" not in frame.columns:
        raise UsageError("a frame selects samples by its 'key' column, and this one has none.")
    positions, keys = frame.index.to_numpy(), list(map(str, frame["key"].tolist()))
    can_be_positions = positions.dtype.kind in "iu" and ((positions >= 0) & (positions < len(view))).all()
    return positions if can_be_positions and view.catalog.keys(view.selection.rows(positions)) == keys else keys


def entries_of(series: Any) -> list[Any]:
    """A Series as a list. Booleans count by their place, so their index must not tell of another order."""
    if series.dtype.kind != "b":
        return series.tolist()
    index = np.asarray(getattr(series, "index", ()))
    is_reordered = index.dtype.kind in "iu" and (np.diff(index) < 0).any()
    if is_reordered and np.array_equal(np.sort(index), np.arange(len(index))):
        hint = "Select with the filtered frame itself, as in ds[frame[condition]]."
        raise UsageError("these booleans are of a frame whose rows have been reordered.", hint=hint)
    return series.fillna(False).tolist()  # As in pandas, a missing value selects nothing.


def _scalars(pandas: Any, column: Ragged, field: Field) -> Any:
    """One value for each sample. A class is its name, and an absent value is pandas's missing one."""
    present = column.counts > 0
    values = np.full(len(column), -1 if field.names else 0, field.dtype)
    values[present] = column.items
    if isinstance(field, Classes) and field.names:
        label_of = {name: label for label, name in enumerate(dict.fromkeys(field.names))}  # Names may repeat.
        codes = np.array([*map(label_of.get, field.names), -1])[values]
        return pandas.Categorical.from_codes(codes, list(label_of))
    if present.all():
        return values
    nullable = pandas.array(values.astype(np.float32) if values.dtype == np.float16 else values)
    nullable[~present] = pandas.NA
    return nullable


def _arrays(column: Ragged, field: Field) -> np.ndarray:
    """An array for each sample, or None where the value is absent. Classes are their names."""
    items = np.array(field.names, object)[column.items] if isinstance(field, Classes) and field.names else column.items
    if field.per_object:
        values = (items[start:stop] for start, stop in pairwise(column.starts.tolist()))
        arrays = np.fromiter(values, object, len(column))
        arrays[column.counts < 0] = None
    else:
        arrays = np.full(len(column), None, object)
        arrays[column.counts > 0] = np.fromiter(items, object, len(items))
    return arrays
