"""Copying a view to a new dataset."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from shardrec.cpus import cores
from shardrec.dataset.view import View
from shardrec.errors import ShardrecError
from shardrec.fields import Raster, Schema
from shardrec.format.table import Stored
from shardrec.storage import Location
from shardrec.threads import ahead
from shardrec.writer import CopyingWriter

_RECODING_BYTES = 12  # About how much memory a pixel takes while it is stored anew.


def save(view: View, path: Location, codec: str | None, options: Mapping[str, Any]) -> None:
    """Copy stored values as they are or, given a `codec`, store the pixels anew. The options are `Writer`'s."""
    # The stored order says which field gives the samples' sizes.
    schema = view.schema.select(name for name in view.stored_schema if name in view.schema)
    view.check_size_field(schema.size_field)
    rasters = {name: field for name, field in schema.items() if isinstance(field, Raster)}
    recoded = {name: replace(field, codec=codec) for name, field in rasters.items()} if codec is not None else {}
    schema = Schema({**schema, **recoded})
    sizes = sum((view.cells(name)["size"] for name in schema if schema[name].in_shard), np.zeros(len(view), np.int64))

    for name in recoded:
        sizes += view.cells(name)["height"].astype(np.int64) * view.cells(name)["width"] * _RECODING_BYTES

    def copy(position: int) -> tuple[str, dict[str, Stored]]:
        row = view.selection.row(position)
        return view.catalog.key(row), {name: _stored(view, name, row, recoded.get(name)) for name in schema}

    positions = range(len(view))
    threads = max(view.parallel_reads, (options.get("threads") or cores()) if recoded else 1)
    if threads > 1:
        copies = ahead(copy, positions, threads, size_of=sizes.item)
    else:
        copies = (copy(position) for position in positions)
    with CopyingWriter(path, schema, **options) as writer, closing(copies):
        for key, record in copies:
            writer.write_stored(key, record)


def _stored(view: View, name: str, row: int, recoded: Raster | None) -> Stored:
    field = view.schema[name]
    items = None if field.item_type is None else view.catalog.items(name)[row]
    value = view.catalog.value(name, row) if field.in_shard else None
    try:
        if recoded and value:
            return recoded.recode(value)._replace(items=items)
        return Stored(items=items) if value is None else Stored(value.cell, value.read(), items)
    except ShardrecError as error:
        raise view.reader.blame(error, value, name, row) from None
