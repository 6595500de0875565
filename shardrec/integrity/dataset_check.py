"""Reading every byte of one dataset, to learn what is whole. Verifying and repairing both start here."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np

from shardrec.cpus import cores
from shardrec.errors import DamageError
from shardrec.fields import Schema
from shardrec.format.frames import FileId
from shardrec.format.manifest import Part
from shardrec.format.shard import Origin, in_file_order, key_lookup
from shardrec.format.table import KEY_COLUMNS, LOOKUP, ROW, Table
from shardrec.index.files import Directory, Index, column_types, indexes
from shardrec.integrity.lineage import Lineage, count_shards, trace
from shardrec.integrity.shard_check import BlockCheck, SampleTable, ShardCheck, check_frames, check_values
from shardrec.integrity.suspect import Problem, Suspect
from shardrec.storage import Store
from shardrec.threads import ahead
from shardrec.writer.shard import BLOCK_BYTES


@dataclass
class CommitCheck:
    """What is left of one commit."""

    origin: Origin
    part: Part | None  # None if the manifest is lost.
    index: Suspect
    directory: Directory | None = None
    columns: Table = field(default_factory=dict)  # The index's columns that are whole.
    shards: list[ShardCheck] = field(default_factory=list)

    @property
    def fields(self) -> tuple[str, ...]:
        return self.origin.fields

    @property
    def is_update(self) -> bool:
        return self.origin.is_update

    @property
    def blocks(self) -> list[BlockCheck]:
        return [block for shard in self.shards for block in shard.blocks]

    @property
    def problems(self) -> list[Problem]:
        return self.index.problems + [problem for shard in self.shards for problem in shard.problems]

    @property
    def rows(self) -> int:
        """How many samples it was written with or, if nothing says so, the least that it can have had."""
        if self.part:
            return self.part.rows
        if self.directory:
            return int(self.directory.shard_rows.sum())
        return sum(shard.count or sum(block.table.count for block in shard.blocks) for shard in self.shards)

    @property
    def rows_are_exact(self) -> bool:
        counted = [shard.count is not None for shard in self.shards]
        return bool(self.part or self.directory or (counted and all(counted)))

    def indexed_keys(self) -> list[str]:
        """The keys that the index lists, if that much of it is whole."""
        if not KEY_COLUMNS.keys() <= self.columns.keys():
            return []
        return SampleTable({name: self.columns[name] for name in KEY_COLUMNS}).keys()


@dataclass(frozen=True)
class DatasetCheck:
    """What is left of a dataset."""

    lineage: Lineage
    commits: list[CommitCheck]
    merged: list[Suspect]  # The indexes of several commits, which hold nothing that those do not.

    @property
    def blocks(self) -> list[BlockCheck]:
        return [block for commit in self.commits for block in commit.blocks]

    @property
    def problems(self) -> list[Problem]:
        checks: list[CommitCheck | Suspect] = [*self.commits, *self.merged]
        return self.lineage.problems + [problem for check in checks for problem in check.problems]

    @property
    def undecoded(self) -> list[Problem]:
        return [problem for block in self.blocks for problem in block.undecoded]

    @property
    def rows(self) -> int:
        """With the samples that updates have removed."""
        return max((each.origin.start + (0 if each.is_update else each.rows) for each in self.commits), default=0)

    @property
    def samples(self) -> int:
        return self.lineage.manifest.samples if self.lineage.manifest else self.rows

    @property
    def bytes(self) -> int:
        return sum(commit.index.size + sum(shard.file.size for shard in commit.shards) for commit in self.commits)


def check_dataset(store: Store, deep: bool, threads: int | None, progress: bool | None) -> DatasetCheck:
    from tqdm import tqdm

    threads = threads or max(cores(), store.parallel_reads(BLOCK_BYTES))
    store.close()  # A file that is open from earlier may have been replaced since.
    with closing(store):
        lineage = trace(store)
        known_parts = lineage.manifest.parts if lineage.manifest else ()
        parts: list[Part | None] = [part._replace(merged=None) for part in known_parts]
        parts = parts or [None] * len(lineage.origins)
        commits = [
            CommitCheck(origin, part, Suspect(store, FileId(origin.commit)))
            for origin, part in zip(lineage.origins, parts)
        ]
        total, hidden = sum(part.bytes for part in parts if part), None if progress is None else not progress
        with tqdm(total=total, unit="B", unit_scale=True, disable=hidden, leave=False) as bar:
            for commit in commits:
                _check_commit(commit, deep, threads, bar.update)
        merged = [_check_merged(index) for index in indexes(store, known_parts) if index.part.merged]
    return DatasetCheck(lineage, commits, merged)


def _check_merged(index: Index) -> Suspect:
    file = Suspect(index.store, index.file.id)
    with _reporting(file):
        _check_columns(file, _read_directory(file, index.part))
    return file


@contextmanager
def _reporting(file: Suspect) -> Iterator[None]:
    try:
        yield
    except DamageError as error:
        file.report(error.cause)


def _read_directory(file: Suspect, part: Part | None) -> Directory:
    frame = file.frame()
    directory = Directory.parse(frame, part)
    if file.size != frame.end or (part and file.size != part.index_bytes):
        file.report(file.cut().cause if file.size < frame.end else "the file is not as long as it was written.")
    return directory


def _check_columns(file: Suspect, directory: Directory, origin: Origin | None = None) -> Table:
    """Returns the columns that are whole."""
    origin, whole = origin or directory.origin, {}
    extra = {"key/lookup": LOOKUP} | ({"key/rows": ROW} if origin.is_update else {})
    for name, dtype in (column_types(origin) | extra).items():
        with _reporting(file):
            whole[name] = directory.column(file.read, name, dtype)
    return whole


def _check_commit(commit: CommitCheck, deep: bool, threads: int, advance: Callable[[int], object]) -> None:
    store, schema = commit.index.store, Schema.parse(commit.origin.schema)
    types, indexed, directory = column_types(commit.origin), _check_index(commit, deep), commit.directory
    row_spans = list(pairwise(accumulate(directory.shard_rows.tolist(), initial=0))) if directory else []

    def check_shard(number: int) -> ShardCheck:
        file = Suspect(store, commit.origin.shard(number))
        return check_frames(file, types, indexed and indexed.slice(*row_spans[number]))

    def blocks() -> Generator[BlockCheck, None, None]:
        count = len(row_spans) if directory else count_shards(store, commit.origin, commit.part)
        with closing(ahead(check_shard, range(count), threads)) as shards:
            for shard in shards:
                commit.shards.append(shard)
                yield from shard.blocks

    def check_block(block: BlockCheck) -> BlockCheck:
        return check_values(block, schema if deep else None)

    with closing(blocks()) as unchecked, closing(ahead(check_block, unchecked, threads)) as checked:
        for block in checked:
            advance(int(in_file_order(block.table.columns, "size").sum()))
    for shard, size in zip(commit.shards, directory.shard_sizes.tolist() if directory else ()):
        if not shard.problems and (shard.contradicts_index or shard.file.size != size):
            commit.index.report(f"it does not agree with {shard.file.id.name}.")


def _check_index(commit: CommitCheck, deep: bool) -> SampleTable | None:
    """Fill in the commit's `directory` and `columns`. Returns the index's table if all its columns are whole."""
    file = commit.index
    with _reporting(file):
        commit.directory = _read_directory(file, commit.part)
        columns = _check_columns(file, commit.directory, commit.origin)
        lookup, _ = columns.pop("key/lookup", None), columns.pop("key/rows", None)
        table = SampleTable(columns) if columns.keys() == column_types(commit.origin).keys() else None
        commit.columns = columns
        if table and deep and lookup is not None and not np.array_equal(lookup, key_lookup(table.items["key"])):
            file.report("its look-up table does not match its keys.")
        return table
    return None
