"""What a conversion did."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardrec.fields import Schema
from shardrec.format.shard import Notes


@dataclass(frozen=True)
class SplitReport:
    path: str
    status: str  # "written", "resumed", "already done", or "listed" in a dry run.
    samples: int
    bytes: int  # The size of the shards or, in a dry run, of the source files.
    schema: Schema
    notes: Notes
    mask_values: Sequence[int] = ()  # The values in the field `mask`, if it has no class names.


@dataclass(frozen=True)
class Report:
    splits: dict[str, SplitReport]
    messages: list[str]
    seconds: float

    @property
    def skipped(self) -> list[dict[str, Any]]:
        return [note for split in self.splits.values() for note in split.notes.skipped]
