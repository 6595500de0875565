"""Publishing a whole dataset of what is left of a damaged one."""

import secrets
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from shardrec.errors import StorageError, located
from shardrec.fields import Schema
from shardrec.format.frames import mismatch
from shardrec.format.manifest import MANIFEST, Manifest, parts_by_field
from shardrec.format.packing import crc, parsing
from shardrec.format.shard import Notes, Origin, Summary
from shardrec.format.table import Cell, Record, Stored, features_of
from shardrec.index.files import column_types, listing
from shardrec.index.stored import StoredCatalog
from shardrec.integrity.dataset_check import CommitCheck, DatasetCheck, check_dataset
from shardrec.integrity.losses import Losses, assess
from shardrec.integrity.shard_check import BlockCheck, ShardCheck
from shardrec.integrity.suspect import Problem
from shardrec.storage import Location, Store, open_store
from shardrec.writer.commit import part_of, write_index
from shardrec.writer.ledger import Ledger, keep, keep_manifest, manifest_bytes, mark, write_file
from shardrec.writer.rows import LOST_UNNAMED
from shardrec.writer.shard import ShardWriter

_REPAIR = "repair"  # The fingerprint of a repair's commits.


@dataclass(frozen=True)
class Repair:
    path: str
    status: str  # "healthy", "repaired", or "repairable" in a dry run.
    samples: int  # How many the dataset has afterwards.
    problems: list[Problem] = field(default_factory=list)  # The damage, as `verify` would report it.
    lost: list[Problem] = field(default_factory=list)  # One for each lost sample whose key is known.
    lost_unnamed: int = 0  # How many more are known to be lost.
    exact: bool = True  # False if damage also took the only record of how many samples there were.
    kept: list[str] = field(default_factory=list)  # Original files that stay in the folder, unused.
    undecoded: list[Problem] = field(default_factory=list)  # Whole values that this machine could not decode.
    lost_changes: int = 0  # How many changes of updates are lost, keys and all. Their samples are as they were before.

    @property
    def complete(self) -> bool:
        """Whether nothing was lost."""
        return self.exact and not self.lost and not self.lost_unnamed and not self.lost_changes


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
    found = check_dataset(store, deep, threads, progress)
    if not found.problems:
        return Repair(store.url, "healthy", found.samples, undecoded=found.undecoded)
    with located(file=store.url), closing(store):
        losses = assess(found, store.url)
        kept = [] if dry_run else _mend(store, before, found, losses)
    return Repair(
        path=store.url,
        status="repairable" if dry_run else "repaired",
        samples=len(losses.survivors) - losses.removed,
        problems=found.problems,
        lost=losses.lost,
        lost_unnamed=losses.unnamed,
        exact=losses.exact,
        kept=kept,
        undecoded=found.undecoded,
        lost_changes=losses.lost_changes,
    )


def _mend(store: Store, manifest_before: bytes | None, found: DatasetCheck, losses: Losses) -> list[str]:
    """Returns the names of the original files that are no longer used."""
    with store.lock():
        if (ledger := Ledger(store)).manifest != manifest_before:
            raise StorageError("the dataset changed while it was being checked.", hint="Run the repair again.")
        # This also clears the markers of published commits, whose shards the repair may borrow.
        _tidy(ledger)
        try:
            return _publish(ledger, found, losses)
        finally:
            with suppress(StorageError):
                _tidy(Ledger(store))


def _tidy(ledger: Ledger) -> None:
    """Tidy the folder, but leave other writers' unfinished commits for them to resume."""
    ledger.tidy(spare=[commit for commit, marker in ledger.unfinished.items() if marker.get("fingerprint") != _REPAIR])


def _publish(ledger: Ledger, found: DatasetCheck, losses: Losses) -> list[str]:
    store, schema, survivors = ledger.store, _schema(found), losses.survivors
    lost = [asdict(problem) | {"line": None, "hint": None} for problem in losses.lost]
    unrecorded = Notes(lost, {LOST_UNNAMED: losses.unnamed} if losses.unnamed else {})
    bringing_rows = parts_by_field([commit.origin for commit in found.commits])["key"]
    rows, features, parts = 0, frozenset[str](), []
    # No merged index is carried over. Later appends make new ones.
    kept = [*found.lineage.strays, *(file.id.name for file in found.merged if file.problems and not file.missing)]
    for number, commit in enumerate(found.commits):
        start = rows if number in bringing_rows or commit.is_update else 0
        usable = [_is_usable(shard, survivors) for shard in commit.shards]
        if all(usable) and not commit.index.problems and start == commit.origin.start:
            shards = [shard.summary() for shard in commit.shards]
            part = part_of(commit.origin, shards, commit.index.size)
        else:
            origin = _successor(commit.origin, start, usable)
            shards = _write_shards(store, commit, origin, survivors, unrecorded)
            keys = (key for block in commit.blocks for key in block.table.keys())  # noqa: SIM118
            changed_rows = np.array([survivors[key] for key in keys if key in survivors]) if commit.is_update else None
            part = write_index(store, origin, shards, changed_rows)
            unrecorded = Notes()  # The first new commit records all the losses.
            retired = [commit.index, *(shard.file for shard, ok in zip(commit.shards, usable) if not ok)]
            kept += [file.id.name for file in retired if not file.missing]
        parts.append(part)
        features |= features_of(table for shard in shards for table in shard.tables)
        rows += part.rows if number in bringing_rows else 0
    last = found.commits[-1].origin
    with parsing("metadata"):
        mended = Manifest(last.dataset, len(survivors), last.metadata, tuple(parts), schema.as_json(), features)
        Manifest.unpack(mended.pack())  # A manifest that readers would refuse must not be published.
    if any(part.is_update for part in parts):
        mended = replace(mended, schema=_optional_where_absent(StoredCatalog(store, mended, schema)).as_json())
    if ledger.manifest is not None and not found.lineage.manifest:
        kept.append(keep_manifest(store, ledger.manifest))
    if kept or lost:
        keep(store, kept, lost)
    write_file(store, MANIFEST, mended.pack())
    return kept


def _optional_where_absent(catalog: StoredCatalog) -> Schema:
    """A lost update may have held a sample's only value of a field."""
    fields, removed = dict(catalog.schema), catalog.removed()
    for name, own in catalog.schema.items():
        present = catalog.cells(name)["encoding"] > 0 if own.in_shard else catalog.items(name).counts >= 0
        if not np.delete(present, removed).all():
            fields[name] = replace(own, optional=True)
    return Schema(fields)


def _schema(found: DatasetCheck) -> Schema:
    if found.lineage.manifest:
        return Schema.parse(found.lineage.manifest.schema)
    specs: dict[str, dict[str, Any]] = {}
    for commit in found.commits:
        for dropped in commit.origin.drops or ():
            specs.pop(dropped["name"], None)
        specs |= {spec["name"]: spec for spec in commit.origin.schema if commit.is_update or spec["name"] not in specs}
    schema = Schema.parse(specs.values())
    with parsing("schema"):
        schema.check_complete()
    return schema


def _is_usable(shard: ShardCheck, survivors: Mapping[str, int]) -> bool:
    return not shard.problems and all(survivors.keys() >= set(block.table.keys()) for block in shard.blocks)


def _successor(old: Origin, start: int, usable: list[bool]) -> Origin:
    """The commit that takes the place of `old`, and borrows its usable shards.

    It has one more shard, without samples, so that its index is never the only file that describes it.
    """
    commit, created = secrets.token_hex(8), max(time.time_ns(), old.created + 1)
    owners = [old.shard(number).commit if ok else commit for number, ok in enumerate(usable)]
    return replace(old, commit=commit, created=created, start=start, holders=(*owners, commit))


def _write_shards(
    store: Store, old: CommitCheck, origin: Origin, survivors: Mapping[str, int], losses: Notes
) -> list[Summary]:
    """Write the shards that the new commit does not borrow. Returns the summaries of all its shards."""
    types, summaries = column_types(origin), []
    mark(store, origin, _REPAIR)
    for number, shard in enumerate(old.shards):
        if origin.holders[number] != origin.commit:
            summaries.append(shard.summary())
            continue
        with ShardWriter(store, origin, types, number) as writer:
            for block in shard.blocks:
                for record in _surviving_records(block, survivors):
                    writer.add(record)
            summaries.append(writer.finish(shard.notes))
    with ShardWriter(store, origin, types, len(summaries)) as writer:
        summaries.append(writer.finish(Notes.total([_notes_only_in_index(old), losses])))
    return summaries


def _notes_only_in_index(commit: CommitCheck) -> Notes:
    """A shard keeps its notes in its last frame. Where that frame is lost, the index still has them."""
    if not commit.directory:
        return Notes()
    in_index, in_shards = commit.directory.notes, Notes.total(shard.notes for shard in commit.shards)
    seen = set(map(repr, in_shards.skipped))
    counts = Counter(in_index.counts) - Counter(in_shards.counts)
    return Notes([note for note in in_index.skipped if repr(note) not in seen], dict(counts))


def _surviving_records(block: BlockCheck, survivors: Mapping[str, int]) -> Iterator[Record]:
    table = block.table
    places = [place for place, key in enumerate(table.keys()) if key in survivors]
    cells = {name: column.copy() for name, column in table.cells.items()}
    for place, problems in block.damage.items():  # In a sample that survives, these values are not in use.
        for problem in problems:
            cells[problem.field or ""][place] = Cell()
    values = {name: _read_again(block, column[places].tolist()) for name, column in cells.items()}
    for number, place in enumerate(places):
        record = {name: stored[number] for name, stored in values.items()}
        for name, items in table.items.items():
            record[name] = record.get(name, Stored())._replace(items=items[place])
        yield record


def _read_again(block: BlockCheck, entries: list[tuple[int, ...]]) -> list[Stored]:
    """The values of these cells. They are checked once more, since a failing disk may not read the same twice."""
    file, cells = block.file, list(map(Cell._make, entries))
    offsets, sizes = [cell.offset for cell in cells if cell.size], [cell.size for cell in cells if cell.size]
    payloads = iter(file.store.read_ranges(file.id.name, offsets, sizes) if sizes else ())
    values = [Stored(cell, next(payloads) if cell.size else b"") for cell in cells]
    for value in values:
        if crc(value.payload) != value.cell.crc:
            raise mismatch(value.cell.offset).at(file=file.path)
    return values
