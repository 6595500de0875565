"""One split on its way to one dataset."""

import hashlib
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from shardrec import dataset
from shardrec.conversion.failures import Note, as_note
from shardrec.conversion.listing import Split
from shardrec.conversion.options import Settings
from shardrec.conversion.report import SplitReport
from shardrec.conversion.tasks import ShardTask, blame, encode_item, runs
from shardrec.dataset import view_of
from shardrec.errors import InputError, ShardrecError
from shardrec.fields import Field, Image, Mask, Raster, Schema
from shardrec.format.manifest import MANIFEST
from shardrec.format.shard import Notes, Summary
from shardrec.storage import Store
from shardrec.writer.commit import Commit
from shardrec.writer.encoder import Encoder

TRIED_IN_DRY_RUN = 16
_MOST_ITEMS_IN_SHARD = 1 << 16


class SplitJob:
    """Plans a split's shards and collects their summaries.

    `identity` is everything besides the split that shapes the result. An interrupted conversion is carried on only
    if it had the same.
    """

    commit: Commit  # It exists once `begin` has been called.

    def __init__(
        self,
        name: str,
        split: Split,
        out: Store,
        settings: Settings,
        convention: str | None,
        kind: str,
        identity: tuple,
    ) -> None:
        schema = Schema({key: _adjusted(field, settings) for key, field in Schema(split.schema).items()})
        schema.check_complete()
        self.name, self.split, self.store, self.settings = name, split, out.child(name), settings
        self.encoder = Encoder(schema, settings.exif, convention, settings.max_side)
        described = ascii(((name, kind, *identity), schema.as_json(), len(split.items)))
        self.fingerprint = hashlib.sha256(described.encode()).hexdigest()[:32]
        provenance = {"converter": kind, "split": name, "fingerprint": self.fingerprint}
        self.metadata = split.metadata | {"conversion": provenance}
        self.shards: dict[int, Summary] = {}
        self.status = "already done"
        seen: set[str] = set()
        for item in split.items:
            if item.key in seen and not item.error:
                item.error = InputError("another sample has this key.")
            seen.add(item.key)

    def listed_failures(self, kind: type[InputError] = InputError) -> list[Note]:
        """The errors of this kind that are known before any file is decoded."""
        return [as_note(blame(item.error, item)) for item in self.split.items if isinstance(item.error, kind)]

    def trial_failures(self) -> list[Note]:
        """The errors that converting the first few samples brings to light."""
        items = [item for item in self.split.items[:TRIED_IN_DRY_RUN] if not item.error]
        results = [encode_item(self.encoder, item)[0] for item in items]
        return [as_note(result) for result in results if isinstance(result, ShardrecError)]

    def is_done(self) -> bool:
        """Whether this very conversion has been published. Another dataset in its place is an error."""
        if self.settings.overwrite or MANIFEST not in self.store.names():
            return False
        provenance = dataset.open(self.store).metadata.get("conversion")
        if not isinstance(provenance, dict) or provenance.get("fingerprint") != self.fingerprint:
            cause = "there is a dataset here already, made from another source or with other options."
            raise ShardrecError(cause, file=self.store.url, hint="Choose another folder, or give --overwrite.")
        return True

    def begin(self, stack: ExitStack) -> list[ShardTask]:
        """Lock the folder until `stack` closes, and return a task for each shard that is not there yet."""
        mode = "overwrite" if self.settings.overwrite else "create"
        self.commit = Commit(self.store, self.encoder.schema, mode, self.metadata, self.fingerprint)
        stack.callback(self.commit.close, resumable=True)
        names, tasks = set(self.store.names()), []
        for number, run in enumerate(runs(self.split.items, self.settings.shard_bytes, _MOST_ITEMS_IN_SHARD)):
            oddities = self.split.oddities if number == 0 else Counter()
            task = ShardTask(self.store, self.commit.origin, number, self.encoder, run.items, oddities)
            if task.file.name in names and (summary := task.finished()):
                self.shards[number] = summary
            else:
                tasks.append(task)
        self.status = "resumed" if self.shards else "written"
        return tasks

    def summaries(self) -> list[Summary]:
        return [self.shards[number] for number in sorted(self.shards)]

    def preview(self, failures: list[Note]) -> SplitReport:
        """The report of a dry run."""
        items, notes = self.split.items, Notes(failures, dict(+self.split.oddities))
        size = sum(item.weight for item in items)
        return SplitReport(self.store.url, "listed", len(items) - len(failures), size, self.encoder.schema, notes)

    def report(self) -> SplitReport:
        """The report of the published dataset."""
        ds = dataset.open(self.store)
        mask = ds.schema.get("mask")
        unnamed = isinstance(mask, Mask) and mask.names is None and mask.item_type is not None
        values = np.unique(view_of(ds).items("mask").items["id"]).tolist() if unnamed else []
        return SplitReport(self.store.url, self.status, len(ds), ds.stored_bytes, ds.schema, ds.notes, values)


def _adjusted(field: Field, settings: Settings) -> Field:
    if isinstance(field, Image) and settings.channels:
        field = replace(field, channels=settings.channels)
    return replace(field, codec=settings.codec) if isinstance(field, Raster) else field
