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
from shardrec.format.values import Unwritten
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
    with CopyingWriter(path, Schema({**schema, **recoded}), **options) as writer:
        copy(view, writer, recoded, options.get("threads"))


def copy(view: View, writer: CopyingWriter, recoded: Mapping[str, Raster], threads: int | None) -> None:
    """Write each sample. The pixels of the fields in `recoded` are stored as those store them."""
    writer.check_unchanged([source.manifest for source in view.catalog.sources])
    in_shards = [name for name, field in view.schema.items() if field.in_shard]
    anew = [name for name in in_shards if name in recoded or view.catalog.alters(name)]
    sizes = sum((view.cell_part(name, "size") for name in in_shards), np.zeros(len(view), np.int64))
    for name in anew:
        sizes += view.cell_part(name, "height").astype(np.int64) * view.cell_part(name, "width") * _RECODING_BYTES

    def read(position: int) -> tuple[str, dict[str, Stored]]:
        row = view.selection.row(position)
        return view.catalog.key(row), {name: _stored(view, name, row, recoded.get(name)) for name in view.schema}

    positions = range(len(view))
    threads = max(view.parallel_reads, (threads or cores()) if anew else 1)
    if threads > 1:
        records = ahead(read, positions, threads, size_of=sizes.item)
    else:
        records = (read(position) for position in positions)
    with closing(records):
        for key, record in records:
            writer.write_stored(key, record)


def _stored(view: View, name: str, row: int, recoded: Raster | None) -> Stored:
    field = view.schema[name]
    if view.catalog.alters(name):
        anew = view.stored_anew(row, name)
        return recoded.recode(Unwritten(anew))._replace(items=anew.items) if recoded and anew.payload else anew
    items = None if field.item_type is None else view.catalog.items(name)[row]
    value = view.catalog.value(name, row) if field.in_shard else None
    try:
        if recoded and value:
            return recoded.recode(value)._replace(items=items)
        return Stored(items=items) if value is None else Stored(value.cell, value.read(), items)
    except ShardrecError as error:
        raise view.reader.blame(error, value, name, row) from None
