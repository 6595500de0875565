"""One index for many small appends, so that readers and writers need not open a file for each."""

from collections.abc import Sequence
from dataclasses import replace

from shardrec.format.frames import MERGED, FileId
from shardrec.format.manifest import Part
from shardrec.format.shard import Origin, pack_index
from shardrec.format.table import Table
from shardrec.index.files import Index, column_types, notes, together
from shardrec.writer.ledger import write_file

_AT_ONCE = 8  # How many indexes of like size make one. Each sample is rewritten once for each power of this.
_LARGEST = 2 << 20  # Bytes. Beyond this, reading an index takes longer than opening it.


def merged(indexes: Sequence[Index], origin: Origin) -> list[Part]:
    """The parts of `indexes`, the last of which is of this new `origin`, after any merge that is due.

    The parts keep their own indexes, which readers that are open and repairs go on using.
    """
    due = _due(indexes)
    parts = [part for index in indexes for part in index.members]
    if len(due) < _AT_ONCE:
        return parts
    types, file = column_types(origin), FileId(origin.commit, MERGED)

    def table_of(index: Index) -> Table:
        return {name: index.column(name, dtype) for name, dtype in types.items()}

    tables = together(table_of, due)
    shards = [shard for index in due for shard in index.directory.shards]
    data = b"".join(pack_index(file, replace(origin, start=due[0].part.start), types, tables, shards, notes(due)))
    write_file(due[0].store, file.name, data)
    count = sum(len(index.members) for index in due)
    members = [part._replace(merged=None) for part in parts[-count:-1]]
    return [*parts[:-count], *members, parts[-1]._replace(merged=(count, len(data)))]


def _due(indexes: Sequence[Index]) -> Sequence[Index]:
    """The last indexes that would merge: enough that are no larger than the newest, then than their sum, and so on."""
    first, largest = len(indexes), 1
    while True:
        start = first
        while start and len(indexes[start - 1].members) <= largest and _can_join(indexes[start - 1], indexes[-1]):
            start -= 1
        # Those chosen in earlier turns count as one.
        if first - start + (first < len(indexes)) < _AT_ONCE:
            return indexes[first:]
        first, largest = start, sum(len(index.members) for index in indexes[start:])


def _can_join(index: Index, newest: Index) -> bool:
    part = index.part
    is_small_append = not part.is_update and part.fields == newest.part.fields and part.index_bytes <= _LARGEST
    return is_small_append and not index.directory.origin.holders  # A repair's shards have other commits' names.
