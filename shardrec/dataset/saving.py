"""Copying a view to a new dataset."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from shardrec.dataset.view import View
from shardrec.errors import ShardrecError
from shardrec.format.table import Stored
from shardrec.storage import Location
from shardrec.threads import ahead
from shardrec.writer import CopyingWriter


def save(view: View, path: Location, options: Mapping[str, Any]) -> None:
    """Copy stored values as they are. The options are `Writer`'s."""
    # The stored order says which field gives the samples' sizes.
    schema = view.schema.select(name for name in view.stored_schema if name in view.schema)
    view.check_size_field(schema.size_field)
    sizes = sum((view.cells(name)["size"] for name in schema if schema[name].in_shard), np.zeros(len(view), np.int64))

    def copy(position: int) -> tuple[str, dict[str, Stored]]:
        row = view.selection.row(position)
        return view.catalog.key(row), {name: _stored(view, name, row) for name in schema}

    positions = range(len(view))
    if view.parallel_reads > 1:
        copies = ahead(copy, positions, view.parallel_reads, size_of=sizes.item)
    else:
        copies = (copy(position) for position in positions)
    with CopyingWriter(path, schema, **options) as writer, closing(copies):
        for key, record in copies:
            writer.write_stored(key, record)


def _stored(view: View, name: str, row: int) -> Stored:
    field = view.schema[name]
    items = None if field.item_type is None else view.catalog.items(name)[row]
    value = view.catalog.value(name, row) if field.in_shard else None
    try:
        return Stored(items=items) if value is None else Stored(value.cell, value.read(), items)
    except ShardrecError as error:
        raise view.reader.blame(error, value, name, row) from None
