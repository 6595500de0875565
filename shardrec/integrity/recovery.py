"""Making a whole dataset of what is left of a damaged one."""

import secrets
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from shardrec.errors import DamageError, StorageError, located
from shardrec.fields import Schema
from shardrec.format.frames import mismatch
from shardrec.format.manifest import MANIFEST, Manifest, Part
from shardrec.format.packing import crc, parsing
from shardrec.format.shard import Notes, Origin
from shardrec.format.table import Cell, Stored, features_of
from shardrec.index.files import listing
from shardrec.index.shard_check import Problem, Run, Shard
from shardrec.integrity.verification import Checked, Survey, survey
from shardrec.storage import Location, Store, open_store
from shardrec.writer.commit import write_index
from shardrec.writer.ledger import Ledger, keep, keep_manifest, manifest_bytes, mark, write_file
from shardrec.writer.shard import ShardWriter

_REPAIR = "repair"  # The fingerprint of a repair's commits.


@dataclass(frozen=True)
class Repair:
    path: str
    status: str  # "healthy", "repaired", or "repairable" in a dry run.
    samples: int  # That the dataset has afterwards.
    problems: list[Problem] = field(default_factory=list)  # All that `verify` would have said.
    lost: list[Problem] = field(default_factory=list)  # One for each lost sample whose key is known.
    lost_unnamed: int = 0  # How many more are known to be lost.
    exact: bool = True  # False if damage also took the only record of how many samples there were.
    kept: list[str] = field(default_factory=list)  # Originals that stay in the folder, unused.

    @property
    def complete(self) -> bool:
        """Whether nothing was lost."""
        return self.exact and not self.lost and not self.lost_unnamed


def repair(
    path: Location,
    *,
    deep: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    progress: bool | None = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Repair:
    """Publish, in the same folder and in one step, a dataset of every sample that is still whole.

    Healthy shards are used as they are, and no damaged file is changed or deleted. The options are `verify`'s.
    """
    store = open_store(path, storage_options)
    before = manifest_bytes(store) if MANIFEST in listing(store) else None
    found = survey(store, deep, threads, progress)
    if not found.problems:
        return Repair(store.url, "healthy", found.rows)
    with located(file=store.url):
        survivors, report = _assess(store, found)
        if dry_run:
            return report
        with store.lock():
            if (ledger := Ledger(store)).manifest != before:
                raise StorageError("the dataset changed while it was being checked.", hint="Run the repair again.")
            # This also clears the markers of published commits, whose shards may be borrowed from now on.
            _tidy(ledger)
            try:
                return replace(report, status="repaired", kept=_publish(ledger, found, survivors, report))
            finally:
                with suppress(StorageError):
                    _tidy(Ledger(store))


def _tidy(ledger: Ledger) -> None:
    """Another writer's unfinished work is not a repair's to delete."""
    ledger.tidy(spare=[commit for commit, marker in ledger.unfinished.items() if marker.get("fingerprint") != _REPAIR])


def _assess(store: Store, found: Survey) -> tuple[set[str], Repair]:
    """Commits are matched by key, since a position is unknown after a shard that has lost its end."""
    whole: list[list[str]] = []
    lost: dict[str, Problem] = {}
    for commit in found.commits:
        runs = [run for shard in commit.shards for run in shard.runs]
        whole.append([key for run in runs for row, key in enumerate(run.rows.keys()) if row not in run.damage])
        lost |= {problems[0].key or "": problems[0] for run in runs for problems in run.damage.values()}
    # Fields that were written together have the same samples, so one column of keys does for all of them.
    names = {name for commit in found.commits for name in _fields(commit)}
    groups = {tuple(i for i, commit in enumerate(found.commits) if name in _fields(commit)) for name in names}
    columns = [[key for i in group for key in whole[i]] for group in groups]
    survivors = set.intersection(*map(set, columns)) if columns else set()
    if not survivors and (found.rows or not found.commits):
        hint = "Nothing was changed. Fields whose files are whole can still be read through ds.select()."
        raise DamageError("no sample is whole, so there is nothing to recover.", hint=hint)
    orders = [[key for key in keys if key in survivors] for keys in columns]
    if any(order != orders[0] or len(order) != len(survivors) for order in orders):
        raise DamageError("its commits disagree about the order of the samples.", hint="Nothing was changed.")
    for commit, keys in zip(found.commits, whole):
        lost |= {problem.key or "": problem for problem in _undescribed(commit, keys) if problem.key not in lost}
    for key in (key for keys in whole for key in keys if key not in survivors and key not in lost):
        lost[key] = Problem(store.url, "the shard with its other fields is damaged or missing.", key)
    unnamed = max(found.rows - len(survivors) - len(lost), 0)
    exact = not found.lineage.strays and all(map(_is_counted, found.commits))
    return survivors, Repair(store.url, "repairable", len(survivors), found.problems, [*lost.values()], unnamed, exact)


def _fields(commit: Checked) -> list[str]:
    return [spec["name"] for spec in commit.origin.schema]


def _schema(found: Survey) -> Schema:
    if found.lineage.manifest:
        return Schema.parse(found.lineage.manifest.schema)
    specs: dict[str, dict[str, Any]] = {}
    for commit in found.commits:
        specs |= {spec["name"]: spec for spec in commit.origin.schema if spec["name"] not in specs}
    schema = Schema.parse(specs.values())
    with parsing("schema"):
        schema.check_complete()
    return schema


def _undescribed(commit: Checked, whole: list[str]) -> Iterator[Problem]:
    """Samples that are not whole, among those that a damaged index still names."""
    if commit.directory and commit.index.problems:
        ends, found = np.cumsum(commit.directory.shard_rows), set(whole)
        for row, key in enumerate(commit.indexed_keys()):
            if key not in found:
                file = commit.shards[ends.searchsorted(row, "right")].file
                yield Problem(file.path, "its block and the index are both damaged.", key)


def _is_counted(commit: Checked) -> bool:
    ends = [shard.count is not None for shard in commit.shards]
    return bool(commit.part or commit.directory or (ends and all(ends)))


def _publish(ledger: Ledger, found: Survey, survivors: set[str], report: Repair) -> list[str]:
    """Returns the names of the originals that are no longer used."""
    store, schema = ledger.store, _schema(found)
    covered, parts, kept = Counter[str](), [], list(found.lineage.strays)
    lost = skipped = [asdict(problem) | {"line": None, "hint": None} for problem in report.lost]
    for commit in found.commits:
        start = max((covered[name] for name in _fields(commit)), default=0)
        usable = [_is_usable(shard, survivors) for shard in commit.shards]
        if all(usable) and not commit.index.problems and start == commit.origin.start:
            parts.append(commit.part or _part_of(commit))
        else:
            origin = _successor(commit.origin, start, usable)
            parts.append(_write_commit(store, commit, origin, survivors, skipped))
            retired = [commit.index, *(shard.file for shard, ok in zip(commit.shards, usable) if not ok)]
            kept, skipped = kept + [file.id.name for file in retired if not file.missing], []
        covered.update(dict.fromkeys(parts[-1].fields, parts[-1].rows))
    last = found.commits[-1].origin
    with parsing("metadata"):
        features = frozenset(features_of(_surviving_cells(found, survivors)))
        manifest = Manifest(last.dataset, len(survivors), last.metadata, tuple(parts), schema.specs(), features).pack()
    Manifest.unpack(manifest)
    if ledger.manifest is not None and not found.lineage.manifest:
        kept.append(keep_manifest(store, ledger.manifest))
    if kept or lost:
        keep(store, kept, lost)
    write_file(store, MANIFEST, manifest)
    return kept


def _surviving_cells(found: Survey, survivors: set[str]) -> Iterator[dict[str, np.ndarray]]:
    for run in (run for commit in found.commits for shard in commit.shards for run in shard.runs):
        rows = [row for row, key in enumerate(run.rows.keys()) if key in survivors]
        yield {f"{name}/cells": cells[rows] for name, cells in run.rows.cells.items()}


def _is_usable(shard: Shard, survivors: set[str]) -> bool:
    return not shard.problems and all(survivors.issuperset(run.rows.keys()) for run in shard.runs)


def _part_of(commit: Checked) -> Part:
    origin, size = commit.origin, sum(shard.file.size for shard in commit.shards)
    fields = tuple(_fields(commit))
    return Part(origin.commit, origin.start, commit.rows, fields, len(commit.shards), size, commit.index.size)


def _successor(old: Origin, start: int, usable: list[bool]) -> Origin:
    """It has one more shard, without samples, so that its index is never the only file to describe it."""
    commit, created = secrets.token_hex(8), max(time.time_ns(), old.created + 1)
    holders = *(old.shard(number).commit if ok else commit for number, ok in enumerate(usable)), commit
    return replace(old, commit=commit, created=created, start=start, holders=holders)


def _write_commit(store: Store, old: Checked, origin: Origin, survivors: set[str], lost: list[dict[str, Any]]) -> Part:
    schema, summaries = Schema.parse(origin.schema), []
    mark(store, origin, _REPAIR)
    for number, shard in enumerate(old.shards):
        if origin.holders[number] != origin.commit:
            summaries.append(shard.summary())
            continue
        with ShardWriter(store, origin, schema.layout(), number) as writer:
            for record in (record for run in shard.runs for record in _records(run, survivors)):
                writer.add(record)
            summaries.append(writer.finish(shard.notes))
    with ShardWriter(store, origin, schema.layout(), len(summaries)) as writer:
        summaries.append(writer.finish(Notes.total([_homeless_notes(old), Notes(lost)])))
    return write_index(store, origin, schema, summaries)


def _homeless_notes(commit: Checked) -> Notes:
    """What the index has of notes whose shard has lost its end."""
    if not commit.directory:
        return Notes()
    total, present = commit.directory.notes, Notes.total(shard.notes for shard in commit.shards)
    seen = set(map(repr, present.skipped))
    counts = Counter(total.counts) - Counter(present.counts)
    return Notes([note for note in total.skipped if repr(note) not in seen], dict(counts))


def _records(run: Run, survivors: set[str]) -> Iterator[dict[str, Stored]]:
    rows, file = [row for row, key in enumerate(run.rows.keys()) if key in survivors], run.file
    values: dict[str, list[Stored]] = {}
    for name, column in run.rows.cells.items():
        cells = list(map(Cell._make, column[rows].tolist()))
        spans = [cell.offset for cell in cells if cell.size], [cell.size for cell in cells if cell.size]
        payloads = iter(file.store.read_ranges(file.id.name, *spans) if spans[0] else ())
        values[name] = [Stored(cell, next(payloads) if cell.size else b"") for cell in cells]
        if changed := [value.cell for value in values[name] if crc(value.payload) != value.cell.crc]:
            raise mismatch(changed[0].offset).at(file=file.path)
    for place, row in enumerate(rows):
        record = {name: stored[place] for name, stored in values.items()}
        yield record | {
            name: record.get(name, Stored())._replace(items=items[row]) for name, items in run.rows.items.items()
        }
