"""The one driver behind every converter: checks, parallelism, progress, resume and publishing."""

import dataclasses
import hashlib
import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardrec import dataset
from shardrec.conversion import failures, registry
from shardrec.conversion.execution import run_here, run_on
from shardrec.conversion.failures import LayoutError, Note, as_note
from shardrec.conversion.listing import Listing, Split
from shardrec.conversion.report import Report, SplitReport
from shardrec.conversion.source import Source
from shardrec.conversion.tasks import Task, blame, encode, runs
from shardrec.cpus import cores
from shardrec.errors import InputError, ShardrecError, UsageError
from shardrec.fields import Field, Image, Mask, Raster, Schema
from shardrec.format.manifest import MANIFEST
from shardrec.format.shard import Notes, Summary
from shardrec.storage import Store, open_store
from shardrec.writer.commit import Commit
from shardrec.writer.encoder import Encoder
from shardrec.writer.shard import SHARD_BYTES

_SHARD_ITEMS = 1 << 16
_TRIED_IN_DRY_RUN = 16
_ENOUGH_FAILURES = 100


@dataclass(frozen=True)
class Settings:
    """The options that every converter has. docs/converters.md describes them."""

    splits: Sequence[str] = ()
    codec: str = "auto"
    channels: int | None = None
    exif: str = "auto"
    max_side: int | None = None
    shard_bytes: int = SHARD_BYTES
    on_error: str = "fail"
    dry_run: bool = False
    overwrite: bool = False
    threads: int | None = None
    executor: Any = None
    progress: bool | None = None  # None shows a bar on a terminal.
    storage_options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        Image(self.channels, codec=self.codec), Encoder(Schema({}), self.exif, None, self.max_side)
        if self.on_error not in ("fail", "skip"):
            raise UsageError(f"on_error must be 'fail' or 'skip', not {self.on_error!r}.")

    def adjust(self, field: Field) -> Field:
        if isinstance(field, Image) and self.channels:
            field = replace(field, channels=self.channels)
        return replace(field, codec=self.codec) if isinstance(field, Raster) else field


def convert(kind: str, source: Any, out: str | os.PathLike[str], **options: Any) -> Report:
    """Write each split of `source` (a path, a URL or a list of them) as the dataset `out/<split>`.

    `options` are those of `Settings` and of the converter. No split is published until all are written,
    and the same call carries on after an interruption.
    """
    started, module = time.monotonic(), registry.converter(kind)
    settings, own = _divide(options, module.Options)
    locations = [source] if isinstance(source, str | os.PathLike) else list(source)
    files = Source(locations, settings.storage_options, exclude=os.fspath(out))
    listing = _describe(kind, module, files, own)
    store = open_store(out, settings.storage_options)
    shaping = kind, own, settings.codec, settings.exif, settings.max_side, settings.shard_bytes, files.signature()
    jobs = {
        name: _Job(name, store.child(name), split, listing.exif, settings, kind, (name, *shaping))
        for name, split in _chosen(listing, settings.splits).items()
    }
    items = [item for job in jobs.values() for item in job.split.items]
    if misread := [as_note(blame(item.error, item)) for item in items if isinstance(item.error, LayoutError)]:
        raise failures.misread(misread)
    if settings.dry_run:
        reports = {name: job.preview() for name, job in jobs.items()}
        tried = {name: len(job.split.items) for name, job in jobs.items()}
        _check({name: report.notes.skipped for name, report in reports.items()}, tried, settings)
    else:
        _write([job for job in jobs.values() if not job.is_done()], settings, _threads(files, settings))
        reports = {name: job.report() for name, job in jobs.items()}
    restarted = [name for name, job in jobs.items() if job.commit and job.commit.restarted]
    messages = [
        f"The source or the options changed since {name} was interrupted: it started again." for name in restarted
    ]
    return Report(reports, listing.messages + messages, time.monotonic() - started)


def _divide(options: dict[str, Any], own_type: Any) -> tuple[Settings, Any]:
    common, own = ([field.name for field in dataclasses.fields(kind)] for kind in (Settings, own_type))
    if unknown := options.keys() - {*common, *own}:
        raise UsageError(f"there is no option {min(unknown)!r}. There are: {', '.join(own + common)}.")
    given, particular = ({name: options[name] for name in names if name in options} for names in (common, own))
    return Settings(**given), own_type(**particular)


def _describe(kind: str, module: Any, source: Source, options: Any) -> Listing:
    try:
        listing = module.describe(source, options)
        if not any(split.items or split.error for split in listing.splits.values()):
            raise InputError(f"found no {kind} samples here.", file=source.label)
        if listing.doubt and (rivals := [other for other in registry.recognising(source) if other != kind]):
            if set(rivals) - set(listing.tolerated):
                raise LayoutError(listing.doubt, file=source.label, hint=f"Try: {registry.commands(rivals)}")
            listing.messages.append(f"To read the other files instead, use: {registry.commands(rivals)}")
    except InputError as error:
        if "shardrec convert" not in (error.hint or "") and (advice := registry.advice(kind, source)):
            error.hint = f"{error.hint}\n{advice}" if error.hint else advice
        raise
    return listing


def _chosen(listing: Listing, wanted: Sequence[str]) -> dict[str, Split]:
    splits = {name: split for name, split in listing.splits.items() if split.items or split.error}
    wanted = [wanted] if isinstance(wanted, str) else wanted or list(splits)
    for name in wanted:
        if name not in splits:
            raise UsageError(f"the source has no split {name!r}. It has: {', '.join(splits)}.")
        if error := splits[name].error:
            error.hint = f"{error.hint or ''} To leave {name} out, choose the others with --split.".lstrip()
            raise error
        if not name.strip(".") or any(character in name for character in "/\\:") or not name.isprintable():
            raise InputError(f"the split name {name!r} cannot be a folder's name.")
    return {name: splits[name] for name in wanted}


def _threads(source: Source, settings: Settings) -> int:
    waits = any("://" in root.label for root in source.roots)
    return settings.threads or max(cores(), 8 if waits else 1)


def _check(notes: dict[str, list[Note]], tried: dict[str, int], settings: Settings) -> None:
    if any(notes.values()) and settings.on_error == "fail":
        raise failures.broken(notes, tried)


def _write(jobs: list["_Job"], settings: Settings, threads: int) -> None:
    from tqdm import tqdm

    _check({job.name: job.known_failures() for job in jobs}, {job.name: len(job.split.items) for job in jobs}, settings)
    with ExitStack() as stack:
        owners = {id(task): (task, job) for job in jobs for task in job.begin(stack)}
        tasks, total = [task for task, _ in owners.values()], sum(len(job.split.items) for job in jobs)
        done = total - sum(len(task.items) for task in tasks)
        hidden = None if settings.progress is None and jobs else not (settings.progress and jobs)
        bar = stack.enter_context(tqdm(total=total, initial=done, unit=" samples", disable=hidden, leave=False))
        running = (
            run_on(settings.executor, tasks, bar.update) if settings.executor else run_here(tasks, threads, bar.update)
        )
        failed = 0
        for task, summary in stack.enter_context(closing(running)):
            owners[id(task)][1].shards[task.number] = summary
            failed += len(summary.notes.skipped)
            if failed >= _ENOUGH_FAILURES and settings.on_error == "fail":
                break
        notes = {job.name: [note for shard in job.summaries() for note in shard.notes.skipped] for job in jobs}
        tried = {job.name: len(notes[job.name]) + sum(shard.rows for shard in job.summaries()) for job in jobs}
        _check(notes, tried, settings)
        commits = [(job.commit, job.commit.prepare(job.summaries())) for job in jobs if job.commit]
        for commit, manifest in commits:
            commit.publish(manifest)


class _Job:
    """One split on its way to one dataset."""

    def __init__(
        self, name: str, store: Store, split: Split, exif: str | None, settings: Settings, kind: str, identity: object
    ) -> None:
        schema = Schema({name: settings.adjust(field) for name, field in Schema(split.schema).items()})
        schema.check_complete()
        self.name, self.store, self.split, self.settings = name, store, split, settings
        self.encoder = Encoder(schema, settings.exif, exif, settings.max_side)
        self.fingerprint = hashlib.sha256(ascii((identity, schema.specs(), len(split.items))).encode()).hexdigest()[:32]
        self.metadata = split.metadata | {"conversion": {"converter": kind, "fingerprint": self.fingerprint}}
        self.commit: Commit | None = None
        self.shards: dict[int, Summary] = {}
        self.status = "already done"
        seen: set[str] = set()
        for item in split.items:
            if item.key in seen and not item.error:
                item.error = InputError("another sample has this key.")
            seen.add(item.key)

    def known_failures(self) -> list[dict[str, Any]]:
        return [as_note(blame(item.error, item)) for item in self.split.items if item.error]

    def is_done(self) -> bool:
        if self.settings.overwrite or MANIFEST not in self.store.names():
            return False
        if dataset.open(self.store).metadata.get("conversion") != self.metadata["conversion"]:
            cause = "there is a dataset here already, made from another source or with other options."
            raise ShardrecError(cause, file=self.store.url, hint="Choose another folder, or give --overwrite.")
        return True

    def begin(self, stack: ExitStack) -> list[Task]:
        """The tasks that are left to do."""
        mode = "overwrite" if self.settings.overwrite else "create"
        self.commit = commit = Commit(self.store, self.encoder.schema, mode, self.metadata, self.fingerprint)
        stack.callback(commit.close, resumable=True)
        names, tasks = set(self.store.names()), []
        for number, items in enumerate(runs(self.split.items, self.settings.shard_bytes, _SHARD_ITEMS)):
            task = Task(
                self.store, commit.origin, number, self.encoder, items, Counter() if number else self.split.oddities
            )
            if task.file.name in names and (summary := task.finished()):
                self.shards[number] = summary
            else:
                tasks.append(task)
        self.status = "resumed" if self.shards else "written"
        return tasks

    def summaries(self) -> list[Summary]:
        return [self.shards[number] for number in sorted(self.shards)]

    def preview(self) -> SplitReport:
        """What the listing says, and whether its first few samples convert."""
        items = self.split.items
        outcomes = [encode(self.encoder, item)[0] for item in items[:_TRIED_IN_DRY_RUN] if not item.error]
        skipped = self.known_failures() + [as_note(error) for error in outcomes if isinstance(error, ShardrecError)]
        notes, size = Notes(skipped, dict(+self.split.oddities)), sum(item.weight for item in items)
        return SplitReport(self.store.url, "listed", len(items) - len(skipped), size, self.encoder.schema, notes)

    def report(self) -> SplitReport:
        ds = dataset.open(self.store)
        mask = ds.schema.get("mask")
        unnamed = isinstance(mask, Mask) and mask.names is None and mask.item_type is not None
        values = np.unique(ds.catalog.items("mask").items["id"]).tolist() if unnamed else []
        return SplitReport(self.store.url, self.status, len(ds), ds.stored_bytes, ds.schema, ds.notes, values)
