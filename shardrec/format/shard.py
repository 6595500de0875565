"""The frames of a shard (origin, blocks, end) and of an index."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from shardrec.format.frames import FileId, Frame, commit_id, frame_start
from shardrec.format.packing import crc, natural, parsing
from shardrec.format.table import (
    CELL,
    LOOKUP,
    ROW,
    ColumnTypes,
    Ragged,
    Record,
    Table,
    cell_columns,
    join,
    pack_column,
    tabulate,
    unpack_column,
)


@dataclass(frozen=True)
class Origin:
    """The description of a commit that each of its files holds. It is enough to rebuild the manifest."""

    dataset: str
    commit: str
    sequence: int  # The commit's place among the dataset's parts.
    created: int  # Nanoseconds since 1970.
    start: int  # The commit's first row.
    schema: list[dict[str, Any]]  # Only the fields that the commit holds.
    metadata: dict[str, Any]
    holders: tuple[str, ...] = ()  # After a repair: for each shard, the commit whose file it is.
    drops: list[dict[str, Any]] | None = None  # The fields that an update removes. It is None in any other commit.

    @classmethod
    def parse(cls, meta: Mapping[str, Any]) -> "Origin":
        with parsing("origin"):
            found = meta["origin"]
            sequence, created, start = (natural(found[name]) for name in ("sequence", "created", "start"))
            schema, metadata = list(found["schema"]), dict(found["metadata"])
            commit, *holders = map(commit_id, [found["commit"], *found.get("holders", ())])
            drops = [dict(spec) for spec in found["drops"]] if "drops" in found else None
            return cls(str(found["dataset"]), commit, sequence, created, start, schema, metadata, tuple(holders), drops)

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(spec["name"] for spec in self.schema)

    @property
    def is_update(self) -> bool:
        return self.drops is not None

    def plain(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in ((), None)}

    def shard(self, number: int) -> FileId:
        return FileId(self.holders[number] if self.holders else self.commit, number)


@dataclass
class Notes:
    """The samples that were left out or lost, each as {key, file, cause}, and counts of oddities."""

    skipped: list[dict[str, Any]] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)

    @classmethod
    def parse(cls, meta: Mapping[str, Any]) -> "Notes":
        with parsing("notes"):
            skipped, counts = meta["notes"]["skipped"], meta["notes"]["counts"]
            return cls([dict(entry) for entry in skipped], {str(text): natural(n) for text, n in counts.items()})

    @classmethod
    def total(cls, parts: Iterable["Notes"]) -> "Notes":
        skipped, counts = [], Counter[str]()
        for part in parts:
            skipped += part.skipped
            counts.update(part.counts)
        return cls(skipped, dict(counts))


@dataclass(frozen=True)
class Summary:
    """All that the index needs of one shard."""

    size: int
    tables: list[Table]  # One for each block, with offsets from the start of the file.
    notes: Notes

    @property
    def rows(self) -> int:
        return sum(len(table["key/counts"]) for table in self.tables)


def shard_start(file: FileId, origin: Origin) -> bytes:
    return file.preamble + frame_start(file, {"kind": "origin", "origin": origin.plain()})


def shard_end(file: FileId, rows: int, notes: Notes) -> bytes:
    return frame_start(file, {"kind": "end", "rows": rows, "notes": asdict(notes)})


def pack_block(
    file: FileId, column_types: ColumnTypes, samples: Sequence[Record], first_row: int, offset: int
) -> tuple[list[bytes], Table]:
    """The bytes of a block that will start at `offset`, and its table."""
    table = tabulate(column_types, samples)
    names = [column.removesuffix("/cells") for column in column_types if column.endswith("/cells")]
    payloads = [sample[name].payload for sample in samples for name in names]
    columns = {column: [len(values), pack_column(values)] for column, values in table.items()}
    meta = {"kind": "block", "first": first_row, "rows": len(samples), "columns": columns}
    start = frame_start(file, meta, sum(map(len, payloads)))
    return [start, *payloads], _shifted(table, offset + len(start))


def unpack_block(column_types: ColumnTypes, frame: Frame) -> Table:
    with parsing("block"):
        rows, table = natural(frame.meta["rows"]), {}
        for column, dtype in column_types.items():
            length, data = frame.meta["columns"][column]
            table[column] = unpack_column(column, dtype, data, length, rows)
        offsets, sizes = in_file_order(table, "offset"), in_file_order(table, "size").astype(np.uint64)
        if (offsets != np.cumsum(sizes) - sizes).any() or int(sizes.sum()) != frame.end - frame.payload:
            raise ValueError("its values do not fill it")
        return _shifted(table, frame.payload)


def in_file_order(table: Table, part: str) -> np.ndarray:
    """One part of every cell, such as its offset: sample by sample, then field by field."""
    columns = [cells[part] for cells in cell_columns(table)]
    return np.stack(columns, axis=1).ravel() if columns else np.empty(0, CELL[part])


def _shifted(table: Table, offset: int) -> Table:
    for cells in cell_columns(table):
        cells["offset"] += offset
    return table


def key_lookup(keys: Ragged) -> np.ndarray:
    """The column by which a key is found: each key's CRC and row, sorted."""
    hashes = np.fromiter(keys.key_hashes(), LOOKUP)
    return np.sort(hashes << 32 | np.arange(len(hashes), dtype=LOOKUP))


def pack_index(
    file: FileId,
    origin: Origin,
    column_types: ColumnTypes,
    tables: Sequence[Table],
    shards: Sequence[tuple[int, int]],
    notes: Notes,
    changed_rows: np.ndarray | None = None,
) -> list[bytes]:
    """An index of the samples in `tables`. `shards` has the number of samples and the size of each shard."""

    def column(name: str) -> np.ndarray:
        return join(column_types[name], [table[name] for table in tables])

    def columns() -> Iterator[tuple[str, np.ndarray]]:
        yield from ((name, column(name)) for name in column_types)
        yield "key/lookup", key_lookup(Ragged(column("key/counts"), column("key/items")))
        if changed_rows is not None:
            yield "key/rows", changed_rows.astype(ROW)

    directory, pieces, offset = {}, [], 0
    for name, values in columns():
        pieces.append(pack_column(values))
        directory[name] = [len(values), offset, len(pieces[-1]), crc(pieces[-1])]
        offset += len(pieces[-1])
    meta = {"kind": "index", "origin": origin.plain(), "shards": shards, "columns": directory, "notes": asdict(notes)}
    return [file.preamble, frame_start(file, meta, offset), *pieces]
