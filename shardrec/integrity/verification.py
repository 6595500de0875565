"""Checking every byte of a dataset."""

import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from shardrec.cpus import cores
from shardrec.errors import DamageError, MissingFileError
from shardrec.fields import Schema
from shardrec.format.frames import FileId
from shardrec.format.manifest import MANIFEST, Part
from shardrec.format.shard import Origin, in_file_order, key_lookup
from shardrec.format.table import KEY_LAYOUT, LOOKUP, Table
from shardrec.index.files import Directory, listing
from shardrec.index.shard_check import Problem, Rows, Run, Shard, Suspect, check_frames, check_values
from shardrec.integrity.lineage import Lineage, count_shards, trace
from shardrec.storage import Location, Store, open_store
from shardrec.threads import ahead
from shardrec.writer.ledger import is_ours

_REMOTE_THREADS = 16


@dataclass(frozen=True)
class Verification:
    datasets: list[str]
    samples: int
    bytes: int
    seconds: float
    problems: list[Problem]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def verify(
    path: Location,
    deep: bool = False,
    *,
    threads: int | None = None,
    progress: bool | None = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Verification:
    """Check every checksum of a dataset, or of each split in a folder. With `deep`, also decode every value.

    Damage is reported in the result, not raised. `progress=None` shows a bar on a terminal.
    """
    started, root = time.monotonic(), open_store(path, storage_options)
    stores, samples, size, problems = _datasets(root), 0, 0, []
    for store in stores:
        try:
            found = survey(store, deep, threads, progress)
        except (DamageError, MissingFileError) as error:
            if store is root and isinstance(error, MissingFileError):
                raise
            problems.append(Problem(error.file or store.url, error.cause))
        else:
            samples, size = samples + found.rows, size + sum(file.size for file in found.files)
            problems += found.problems
    return Verification([store.url for store in stores], samples, size, time.monotonic() - started, problems)


def _datasets(root: Store) -> list[Store]:
    """Unlike opening, this counts a split that has lost its manifest."""
    names = listing(root)
    if MANIFEST in names or any(map(is_ours, names)):
        return [root]
    return [child for child in map(root.child, names) if any(map(is_ours, listing(child)))] or [root]


@dataclass
class Checked:
    """What is left of one commit."""

    origin: Origin
    part: Part | None
    index: Suspect
    directory: Directory | None = None
    columns: Table = field(default_factory=dict)  # Those of the index that are whole.
    shards: list[Shard] = field(default_factory=list)

    @property
    def problems(self) -> list[Problem]:
        return [*self.index.problems, *(problem for shard in self.shards for problem in shard.problems)]

    @property
    def rows(self) -> int:
        """How many samples it was written with or, if nothing says so, the least that can have been."""
        if self.part:
            return self.part.rows
        if self.directory:
            return int(self.directory.shard_rows.sum())
        return sum(shard.count or sum(run.rows.count for run in shard.runs) for shard in self.shards)

    def indexed_keys(self) -> list[str]:
        whole = KEY_LAYOUT.keys() <= self.columns.keys()
        return Rows({name: self.columns[name] for name in KEY_LAYOUT}).keys() if whole else []


@dataclass(frozen=True)
class Survey:
    lineage: Lineage
    commits: list[Checked]

    @property
    def problems(self) -> list[Problem]:
        return [*self.lineage.problems, *(problem for commit in self.commits for problem in commit.problems)]

    @property
    def rows(self) -> int:
        return max((commit.origin.start + commit.rows for commit in self.commits), default=0)

    @property
    def files(self) -> list[Suspect]:
        return [file for commit in self.commits for file in (commit.index, *(shard.file for shard in commit.shards))]


def survey(store: Store, deep: bool, threads: int | None, progress: bool | None) -> Survey:
    """Read all of one dataset, and say what is whole."""
    from tqdm import tqdm

    lineage, threads = trace(store), threads or max(cores(), min(store.in_flight, _REMOTE_THREADS))
    parts = lineage.manifest.parts if lineage.manifest else [None] * len(lineage.origins)
    commits = [Checked(o, part, Suspect(store, FileId(o.commit))) for o, part in zip(lineage.origins, parts)]
    total, hidden = sum(part.bytes for part in parts if part), None if progress is None else not progress
    with tqdm(total=total, unit="B", unit_scale=True, disable=hidden, leave=False) as bar:
        for commit in commits:
            _check_commit(commit, deep, threads, bar.update)
    return Survey(lineage, commits)


def _check_commit(commit: Checked, deep: bool, threads: int, advance: Callable[[int], object]) -> None:
    store, schema = commit.index.store, Schema.parse(commit.origin.schema)
    layout, codings = schema.layout(), schema if deep else None
    indexed, directory = _check_index(commit, schema, deep), commit.directory
    spans = list(pairwise(accumulate(directory.shard_rows.tolist(), initial=0))) if directory else []

    def frames(number: int) -> Shard:
        file = Suspect(store, commit.origin.shard(number))
        return check_frames(file, layout, indexed and indexed.slice(*spans[number]))

    def runs() -> Generator[Run, None, None]:
        count = len(spans) if directory else count_shards(store, commit.origin, commit.part)
        with closing(ahead(frames, range(count), threads)) as shards:
            for shard in shards:
                commit.shards.append(shard)
                yield from shard.runs

    with closing(runs()) as todo, closing(ahead(lambda run: check_values(run, codings), todo, threads)) as done:
        for run in done:
            advance(int(in_file_order(run.rows.table, "size").sum()))
    for shard, size in zip(commit.shards, directory.shard_sizes.tolist() if directory else ()):
        if not shard.problems and (shard.contradicts_index or shard.file.size != size):
            commit.index.report(f"it does not agree with {shard.file.id.name}.")


def _check_index(commit: Checked, schema: Schema, deep: bool) -> Rows | None:
    """Fill in the commit's `directory` and `columns`. Returns the index's rows if all are whole."""
    file, layout = commit.index, schema.layout()
    try:
        frame = file.frame()
        directory = commit.directory = Directory.parse(frame, commit.part)
        if file.size != frame.end or (commit.part and file.size != commit.part.index_bytes):
            file.report(file.cut().cause if file.size < frame.end else "the file is not as long as it was written.")
        for name, dtype in (layout | {"key/lookup": LOOKUP}).items():
            try:
                commit.columns[name] = directory.column(file.read, name, dtype)
            except DamageError as error:
                file.report(error.cause)
        if not layout.keys() <= commit.columns.keys():
            return None
        rows, lookup = Rows({name: commit.columns[name] for name in layout}), commit.columns.pop("key/lookup", None)
        if deep and lookup is not None and not np.array_equal(lookup, key_lookup(rows.items["key"])):
            file.report("its look-up table does not match its keys.")
        return rows
    except DamageError as error:
        commit.columns = {}
        file.report(error.cause)
        return None
