"""Finding out how much of a shard is whole, trusting nothing about it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardrec.buffers import scratch
from shardrec.errors import DamageError, MissingFileError, ShardrecError
from shardrec.format.frames import MARKER, PREAMBLE, FileId, Frame, mismatch, read_frame
from shardrec.format.packing import crc, natural, parsing
from shardrec.format.shard import Notes, Origin, Summary, in_file_order, unpack_block
from shardrec.format.table import Cell, Layout, Ragged, Table
from shardrec.index.values import DatasetFile, ShardValue
from shardrec.storage import Store

_CHUNK = 1 << 20  # Bytes read at a time from a disk: they are still in the processor's cache for their checksum.
_REMOTE_CHUNK = 8 << 20


@dataclass(frozen=True)
class Problem:
    """Damage to a file or, with `key`, to one sample in it."""

    file: str
    cause: str
    key: str | None = None
    field: str | None = None

    def __str__(self) -> str:
        return str(ShardrecError(self.cause, file=self.file, key=self.key, field=self.field))


class Suspect:
    """A shard or an index as it lies there: perhaps cut, changed or missing. It collects its `problems`."""

    def __init__(self, store: Store, id: FileId) -> None:
        self.store, self.id, self.path = store, id, store.path(id.name)
        self.problems: list[Problem] = []
        try:
            self.size, self.missing = store.size(id.name), False
        except MissingFileError:
            self.size, self.missing = 0, True
            self.problems.append(Problem(self.path, "the file is missing."))
        if self.size and self.read(0, min(PREAMBLE.size, self.size)) != id.preamble[: self.size]:
            self.report("the file's first bytes are damaged, or it is another file under this name.")

    def report(self, cause: str) -> None:
        if not self.missing and (problem := Problem(self.path, cause)) not in self.problems[-4:]:
            self.problems.append(problem)

    def cut(self) -> DamageError:
        return DamageError("the file is missing." if self.missing else f"the file is cut short at byte {self.size:,}.")

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise self.cut()
        return self.store.read(self.id.name, offset, size) if size else b""

    def frame(self, offset: int = PREAMBLE.size) -> Frame:
        return read_frame(self.id, self.read, offset, self.size)

    def frames(self) -> Iterator[Frame]:
        """Every frame whose head and metadata are whole. After damage, the next is found by its marker."""
        offset: int | None = PREAMBLE.size
        searched = 0
        while offset is not None:
            try:
                frame = self.frame(offset)
            except DamageError as error:
                self.report(error.cause)
                # Bytes may have been dropped from the frame before, so the search starts inside it.
                offset = next(self._frame_starts(searched), None)
                continue
            yield frame
            if frame.meta.get("kind") == "end":
                if frame.end != self.size:
                    self.report(f"the file goes on after its end, at byte {frame.end:,}.")
                return
            searched, offset = frame.payload, frame.end

    def _frame_starts(self, start: int) -> Iterator[int]:
        for base in range(start, self.size, _REMOTE_CHUNK):
            data, at = self.read(base, min(_REMOTE_CHUNK + len(MARKER) - 1, self.size - base)), -1
            while (at := data.find(MARKER, at + 1)) >= 0:
                try:
                    self.frame(base + at)
                except DamageError:
                    continue
                yield base + at


class Rows:
    """A table whose rows can be taken apart."""

    def __init__(self, table: Table) -> None:
        self.table, self.count = table, len(table["key/counts"])
        names = [column.removesuffix("/counts") for column in table if column.endswith("/counts")]
        self.items = {name: Ragged(table[f"{name}/counts"], table[f"{name}/items"]) for name in names}
        self.cells = {column.removesuffix("/cells"): table[column] for column in table if column.endswith("/cells")}

    def keys(self) -> list[str]:
        return self.items["key"].texts(np.arange(self.count))

    def slice(self, start: int, stop: int) -> "Rows":
        table = {column: values[start:stop] for column, values in self.table.items()}
        for name, ragged in self.items.items():
            table[f"{name}/items"] = ragged.items[ragged.starts[start] : ragged.starts[stop]]
        return Rows(table)

    def same(self, other: "Rows") -> bool:
        return all(values.tobytes() == other.table[column].tobytes() for column, values in self.table.items())


@dataclass
class Run:
    """Consecutive samples of a shard. `damage` is what `check_values` found, by row."""

    file: Suspect
    rows: Rows
    damage: dict[int, list[Problem]] = field(default_factory=dict)


@dataclass
class Shard:
    file: Suspect
    runs: list[Run] = field(default_factory=list)  # All the samples that a block or the index describes.
    count: int | None = None  # How many samples it was written with, if its end says so.
    notes: Notes = field(default_factory=Notes)
    contradicts_index: bool = False

    @property
    def problems(self) -> list[Problem]:
        of_samples = (problem for run in self.runs for problems in run.damage.values() for problem in problems)
        return [*self.file.problems, *of_samples]

    def summary(self) -> Summary:
        return Summary(self.file.size, [run.rows.table for run in self.runs], self.notes)


def check_frames(file: Suspect, layout: Layout, indexed: Rows | None) -> Shard:
    """Check all of a shard but its values. `indexed` is what the index says of it, and stands in for hurt blocks."""
    shard, row = Shard(file), 0

    def skip_to(stop: int) -> None:
        if indexed and row < min(stop, indexed.count):
            shard.runs.append(Run(file, indexed.slice(row, min(stop, indexed.count))))
        if stop != row and not file.problems:
            file.report("its blocks do not follow each other.")

    for frame in file.frames():
        try:
            with parsing("frame"):
                if frame.meta["kind"] == "origin":
                    Origin.parse(frame.meta)
                elif frame.meta["kind"] == "end":
                    shard.count, shard.notes = natural(frame.meta["rows"]), Notes.parse(frame.meta)
                else:
                    first, rows = natural(frame.meta["first"]), Rows(unpack_block(layout, frame))
                    if first < row:
                        raise ValueError("it repeats samples")
                    skip_to(first)
                    shard.runs.append(Run(file, _shared(shard, rows, first, indexed)))
                    row = first + rows.count
        except DamageError as error:
            file.report(error.cause)
    shard.contradicts_index |= bool(indexed and shard.count != indexed.count)
    skip_to(shard.count if shard.count is not None else indexed.count if indexed else row)
    return shard


def _shared(shard: Shard, block: Rows, first: int, indexed: Rows | None) -> Rows:
    """The block's rows: as a view of the index where the two agree, so that memory holds them once."""
    if indexed:
        if first + block.count <= indexed.count and block.same(view := indexed.slice(first, first + block.count)):
            return view
        shard.contradicts_index = True
    return block


def check_values(run: Run, codings: Mapping[str, Any] | None = None) -> Run:
    """Fill in `run.damage`. With `codings`, every value must also decode."""
    file, names = run.file, list(run.rows.cells)
    offsets, sizes, expected = (in_file_order(run.rows.table, part) for part in ("offset", "size", "crc"))
    starts = np.minimum(offsets, file.size).astype(np.int64)
    inside = starts + sizes <= file.size
    causes = dict.fromkeys(np.flatnonzero(~inside).tolist(), file.cut().cause)
    order = np.flatnonzero(inside)[np.argsort(starts[inside], kind="stable")]
    found = np.array(_checksums(file, starts[order], starts[order] + sizes[order]), np.uint32)
    causes |= {place: mismatch(int(starts[place])).cause for place in order[found != expected[order]].tolist()}
    if codings:
        causes |= _undecodable(run, codings, [place for place in order.tolist() if place not in causes])
    keys = run.rows.keys() if causes else []
    for place in sorted(causes):
        row, column = divmod(place, len(names))
        run.damage.setdefault(row, []).append(Problem(file.path, causes[place], keys[row], names[column]))
    return run


def _checksums(file: Suspect, starts: np.ndarray, ends: np.ndarray) -> list[int]:
    """Of ranges in the order of their starts."""
    buffer = scratch("checked", _REMOTE_CHUNK if file.store.in_flight else _CHUNK).data

    def read(start: int, end: int) -> memoryview:
        if end > start:
            file.store.read_into(file.id.name, start, buffer[: end - start])
        return buffer[: end - start]

    found: list[int] = []
    reach = np.maximum.accumulate(ends)
    while (first := len(found)) < len(starts):
        start, end = int(starts[first]), int(ends[first])
        stop = int(reach.searchsorted(start + len(buffer), "right"))
        if stop > first:
            data = read(start, int(reach[stop - 1]))
            spans = map(slice, (starts[first:stop] - start).tolist(), (ends[first:stop] - start).tolist())
            found += map(crc, map(data.__getitem__, spans))
        else:
            running = 0
            for offset in range(start, end, len(buffer)):
                running = crc(read(offset, min(offset + len(buffer), end)), running)
            found.append(running)
    return found


def _undecodable(run: Run, codings: Mapping[str, Any], places: list[int]) -> dict[int, str]:
    columns, causes = list(run.rows.cells.items()), {}
    shard = DatasetFile(run.file.store, run.file.id, run.file.size)
    for place in places:
        name, cells = columns[place % len(columns)]
        blob = ShardValue(shard, Cell._make(cells.item(place // len(columns))))
        try:
            if blob.cell.encoding:
                blob.accept(run.file.read(blob.cell.offset, blob.cell.size) if blob.cell.size else b"")
                codings[name].read(blob)
        except DamageError as error:
            causes[place] = error.cause
    return causes
