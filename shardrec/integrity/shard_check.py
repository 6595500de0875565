"""Finding out which samples of a shard are whole."""

from dataclasses import dataclass, field

import numpy as np

from shardrec.buffers import scratch
from shardrec.errors import DamageError, ShardrecError, StorageError
from shardrec.fields import Schema
from shardrec.format.frames import FileId, mismatch
from shardrec.format.packing import crc, natural, parsing
from shardrec.format.shard import Notes, Origin, Summary, in_file_order, unpack_block
from shardrec.format.table import Cell, ColumnTypes, Ragged, Table
from shardrec.index.values import DatasetFile, ShardValue
from shardrec.integrity.suspect import Problem, Suspect
from shardrec.storage import Store
from shardrec.storage.ranges import join_ranges


class SampleTable:
    """The columns of some samples, with each field's `cells` and `items` by its name."""

    def __init__(self, columns: Table) -> None:
        self.columns, self.count = columns, len(columns["key/counts"])
        names = [column.removesuffix("/counts") for column in columns if column.endswith("/counts")]
        self.items = {name: Ragged(columns[f"{name}/counts"], columns[f"{name}/items"]) for name in names}
        self.cells = {name.removesuffix("/cells"): cells for name, cells in columns.items() if name.endswith("/cells")}

    def keys(self) -> list[str]:
        return self.items["key"].texts(np.arange(self.count))

    def slice(self, start: int, stop: int) -> "SampleTable":
        columns = {name: values[start:stop] for name, values in self.columns.items()}
        for name, ragged in self.items.items():
            columns[f"{name}/items"] = ragged.items[ragged.starts[start] : ragged.starts[stop]]
        return SampleTable(columns)

    def same(self, other: "SampleTable") -> bool:
        return all(values.tobytes() == other.columns[name].tobytes() for name, values in self.columns.items())


@dataclass
class BlockCheck:
    """The samples of a block or, where blocks are unreadable, those that the index lists in their place."""

    file: Suspect
    table: SampleTable
    damage: dict[int, list[Problem]] = field(default_factory=dict)  # By place in the table.
    undecoded: list[Problem] = field(default_factory=list)  # Whole values that this machine could not decode.


@dataclass
class ShardCheck:
    """What is left of one shard."""

    file: Suspect
    blocks: list[BlockCheck] = field(default_factory=list)
    count: int | None = None  # How many samples it was written with, if its last frame says so.
    notes: Notes = field(default_factory=Notes)
    contradicts_index: bool = False

    @property
    def problems(self) -> list[Problem]:
        by_sample = [problems for block in self.blocks for problems in block.damage.values()]
        return self.file.problems + [problem for problems in by_sample for problem in problems]

    def summary(self) -> Summary:
        return Summary(self.file.size, [block.table.columns for block in self.blocks], self.notes)


def read_summary(store: Store, id: FileId, column_types: ColumnTypes) -> Summary:
    """What `ShardWriter.finish` returned for this shard. Raises `DamageError` unless the shard is whole.

    Its values are checked too, except in a store whose reads wait, where that would cost as much as writing them.
    """
    shard = check_frames(Suspect(store, id), column_types, None)
    if store.parallel_reads(0) == 1:
        for block in shard.blocks:
            check_values(block)
    if problems := shard.problems:
        raise DamageError(problems[0].cause, file=problems[0].file)
    return shard.summary()


def check_frames(file: Suspect, column_types: ColumnTypes, indexed: SampleTable | None) -> ShardCheck:
    """Check all of a shard but its values. `indexed` is what the index says of it, if the index is whole."""
    shard, next_row = ShardCheck(file), 0

    def skip_to(row: int) -> None:
        """Take the samples before `row` that no block has described from the index."""
        if indexed and next_row < (stop := min(row, indexed.count)):
            shard.blocks.append(BlockCheck(file, indexed.slice(next_row, stop)))
        if row != next_row and not file.problems:
            file.report("its blocks do not follow each other.")

    for frame in file.frames():
        try:
            with parsing("frame"):
                if frame.meta["kind"] == "origin":
                    Origin.parse(frame.meta)
                elif frame.meta["kind"] == "end":
                    shard.count, shard.notes = natural(frame.meta["rows"]), Notes.parse(frame.meta)
                else:
                    first, table = natural(frame.meta["first"]), SampleTable(unpack_block(column_types, frame))
                    if first < next_row:
                        raise ValueError("it repeats samples")
                    skip_to(first)
                    shard.blocks.append(BlockCheck(file, _compare_with_index(shard, table, first, indexed)))
                    next_row = first + table.count
        except DamageError as error:
            file.report(error.cause)
    if indexed and shard.count != indexed.count:
        shard.contradicts_index = True
    if shard.count is not None:
        skip_to(shard.count)
    elif indexed:
        skip_to(indexed.count)
    return shard


def _compare_with_index(shard: ShardCheck, table: SampleTable, first: int, indexed: SampleTable | None) -> SampleTable:
    """Returns a block's table. Where the index agrees, that is a view of the index, so that memory holds it once."""
    if indexed:
        stop = first + table.count
        if stop <= indexed.count and table.same(view := indexed.slice(first, stop)):
            return view
        shard.contradicts_index = True
    return table


def check_values(block: BlockCheck, schema: Schema | None = None) -> BlockCheck:
    """Fill in `block.damage` from the values' checksums. With a `schema`, decode each value too."""
    file, names = block.file, list(block.table.cells)
    # A value's place counts sample by sample, and then field by field.
    offsets, sizes, expected = (in_file_order(block.table.columns, part) for part in ("offset", "size", "crc"))
    starts = np.minimum(offsets, file.size).astype(np.int64)
    is_inside = starts + sizes <= file.size
    inside = np.flatnonzero(is_inside)
    is_whole = _checksums(file, starts[inside], sizes[inside]) == expected[inside]
    errors: dict[int, ShardrecError] = dict.fromkeys(np.flatnonzero(~is_inside).tolist(), file.cut())
    errors |= {place: mismatch(int(starts[place])) for place in inside[~is_whole].tolist()}
    if schema is not None:
        errors |= _decoding_errors(block, schema, inside[is_whole].tolist())
    keys = block.table.keys() if errors else []
    for place, error in sorted(errors.items()):
        sample, column = divmod(place, len(names))
        problems = block.damage.setdefault(sample, []) if isinstance(error, DamageError) else block.undecoded
        problems.append(Problem(file.path, error.cause, keys[sample], names[column]))
    return block


def _checksums(file: Suspect, offsets: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The CRC of each range. They are read through one buffer, of the size that suits the store."""
    store = file.store
    buffer = scratch("checked", store.read_size).data

    def read(start: int, end: int) -> memoryview:
        if end > start:
            store.read_into(file.id.name, start, buffer[: end - start])
        return buffer[: end - start]

    found = np.zeros(len(offsets), np.uint32)
    for group in join_ranges(offsets.tolist(), sizes.tolist(), store.gap, len(buffer)):
        if group.end - group.start <= len(buffer):
            data, members = read(group.start, group.end), np.array(group.members)
            starts = offsets[members] - group.start
            spans = zip(starts.tolist(), (starts + sizes[members]).tolist())
            found[members] = [crc(data[start:end]) for start, end in spans]
        else:
            running = 0
            for start in range(group.start, group.end, len(buffer)):
                running = crc(read(start, min(start + len(buffer), group.end)), running)
            found[group.members] = running
    return found


def _decoding_errors(block: BlockCheck, schema: Schema, places: list[int]) -> dict[int, ShardrecError]:
    """Decode values whose checksums are good. Only an impossible structure gives a `DamageError` then."""
    file, columns = block.file, list(block.table.cells.items())
    shard, errors = DatasetFile(file.store, file.id, file.size), {}
    for place in places:
        sample, column = divmod(place, len(columns))
        name, cells = columns[column]
        cell = Cell._make(cells.item(sample))
        if not cell.encoding:
            continue
        try:
            value = ShardValue(shard, cell)
            value.accept(file.read(cell.offset, cell.size) if cell.size else b"")
            schema[name].read(value)
        except StorageError:
            raise
        except ShardrecError as error:
            # A new error has no traceback, which would keep the value's buffers in memory.
            errors[place] = (DamageError if isinstance(error, DamageError) else ShardrecError)(error.cause)
        except MemoryError:
            errors[place] = ShardrecError("there is not enough memory to decode it.")
    return errors
