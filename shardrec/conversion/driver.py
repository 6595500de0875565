"""The steps of a conversion, from listing the source to publishing its splits. They serve every converter."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

from tqdm import tqdm

from shardrec.conversion import failures, output, registry
from shardrec.conversion.execution import run_here, run_on
from shardrec.conversion.failures import Note
from shardrec.conversion.listing import Item, Listing, Split
from shardrec.conversion.options import Settings, parse_options
from shardrec.conversion.report import Report, SplitReport
from shardrec.conversion.sources.files import File
from shardrec.conversion.sources.source import Source
from shardrec.conversion.splits import TRIED_IN_DRY_RUN, SplitJob
from shardrec.cpus import cores
from shardrec.errors import InputError, LayoutError, UsageError
from shardrec.storage import open_store

_ENOUGH_FAILURES = 100  # A conversion that is going to fail writes no further shards after finding this many.

Location = str | os.PathLike[str]


def convert(kind: str, source: Location | Sequence[Location], out: Location, **options: Any) -> Report:
    """Write each split of `source` (a path, a URL or a list of them) as the dataset `out/<split>`.

    `options` are those of `Settings` and of the converter. No split is published until all are written,
    and the same call carries on after an interruption.
    """
    started = time.monotonic()
    settings, own = parse_options(options, registry.converter(kind).Options)
    locations = [source] if isinstance(source, str | os.PathLike) else list(source)
    files = Source(locations, settings.storage_options, exclude=os.fspath(out))
    listing = registry.describe(kind, files, own)
    chosen = _choose_splits(listing, settings.splits)
    _add_lost_links(files.lost_links(), listing, chosen)

    store = open_store(out, settings.storage_options)
    identity = own, settings.codec, settings.exif, settings.max_side, settings.shard_bytes, files.signature()
    jobs = [SplitJob(name, split, store, settings, listing.exif, kind, identity) for name, split in chosen.items()]
    if misread := [note for job in jobs for note in job.listed_failures(LayoutError)]:
        raise failures.misread(misread)
    unfinished = jobs if settings.dry_run else [job for job in jobs if not job.is_done()]
    listed = {job.name: job.listed_failures() for job in unfinished}
    _check(listed, {job.name: len(job.split.items) for job in unfinished}, settings)

    stale = output.other_splits(store, chosen) if unfinished else {}
    if settings.splits or not settings.overwrite:
        for name in list(stale):
            output.check_belongs(stale.pop(name), listing.splits.get(name), chosen)

    messages = list(listing.messages)
    if settings.dry_run:
        reports = _dry_run(jobs, listed, settings)
        messages += [f"{ds.path} would be removed: the source has no such split." for ds in stale.values()]
        return Report(reports, messages, time.monotonic() - started)

    with ExitStack() as stack:
        _write_shards(unfinished, settings, settings.threads or max(cores(), files.parallel_reads), stack)
        manifests = [job.commit.prepare(job.summaries()) for job in unfinished]
        # Stale splits go first, so that none is ever seen beside a new one.
        for name, ds in stale.items():
            output.remove(store.child(name))
            messages.append(f"{ds.path} was removed: the source has no such split.")
        for job, manifest in zip(unfinished, manifests):
            job.commit.publish(manifest)
    for job in unfinished:
        if job.commit.restarted:
            messages.append(f"The source or the options changed since {job.name} was interrupted: it started again.")
    return Report({job.name: job.report() for job in jobs}, messages, time.monotonic() - started)


def _choose_splits(listing: Listing, wanted: Sequence[str]) -> dict[str, Split]:
    splits = {name: split for name, split in listing.splits.items() if split.items or split.error}
    wanted = wanted or list(splits)
    for name in wanted:
        if name not in splits:
            raise UsageError(f"the source has no split {name!r}. It has: {', '.join(splits)}.")
        if error := splits[name].error:
            error.hint = f"{error.hint or ''} To leave {name} out, choose the others with --split.".lstrip()
            raise error
        if not name.strip(".") or any(character in name for character in "/\\:") or not name.isprintable():
            raise InputError(f"the split name {name!r} cannot be a folder's name.")
    return {name: splits[name] for name in wanted}


def _add_lost_links(links: list[File], listing: Listing, chosen: dict[str, Split]) -> None:
    """Make each link a broken sample of the split that its path names, or else of the first one."""
    for link in links:
        named = [part for part in link.name.split("/") if part in listing.splits]
        if split := chosen.get(named[-1] if named else next(iter(chosen))):
            split.items.append(Item(link.inner, error=link.dangling_error()))


def _check(notes: Mapping[str, list[Note]], tried: Mapping[str, int], settings: Settings) -> None:
    """Stop for broken samples, unless they are to be skipped and some others remain."""
    broken = sum(map(len, notes.values()))
    if broken and (settings.on_error == "fail" or broken == sum(tried.values())):
        raise failures.broken(notes, tried)


def _dry_run(jobs: list[SplitJob], listed: Mapping[str, list[Note]], settings: Settings) -> dict[str, SplitReport]:
    found = {job.name: job.trial_failures() for job in jobs}
    if settings.on_error == "fail":
        _check(found, {job.name: min(len(job.split.items), TRIED_IN_DRY_RUN) for job in jobs}, settings)
    return {job.name: job.preview(listed[job.name] + found[job.name]) for job in jobs}


def _write_shards(jobs: list[SplitJob], settings: Settings, threads: int, stack: ExitStack) -> None:
    """Write every shard that is missing. The folders stay locked until `stack` closes."""
    if not jobs:
        return
    tasks = [task for job in jobs for task in job.begin(stack)]
    job_of_commit = {job.commit.origin.commit: job for job in jobs}
    total = sum(len(job.split.items) for job in jobs)
    done = total - sum(len(task.items) for task in tasks)
    hidden = None if settings.progress is None else not settings.progress
    with tqdm(total=total, initial=done, unit=" samples", disable=hidden, leave=False) as bar:
        if settings.executor:
            results = run_on(settings.executor, tasks, bar.update)
        else:
            results = run_here(tasks, threads, bar.update)
        failed = 0
        with closing(results):
            for task, summary in results:
                job_of_commit[task.origin.commit].shards[task.number] = summary
                failed += len(summary.notes.skipped)
                if failed >= _ENOUGH_FAILURES and settings.on_error == "fail":
                    break
    notes = {job.name: [note for shard in job.summaries() for note in shard.notes.skipped] for job in jobs}
    tried = {job.name: len(notes[job.name]) + sum(shard.rows for shard in job.summaries()) for job in jobs}
    _check(notes, tried, settings)
