"""What a conversion did."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardrec.errors import InputError
from shardrec.fields import Schema
from shardrec.format.shard import Notes


@dataclass(frozen=True)
class SplitReport:
    path: str
    status: str  # "written", "resumed", "already done", or "listed" in a dry run.
    samples: int
    bytes: int  # Of the shards; in a dry run, of the source files.
    schema: Schema
    notes: Notes
    mask_values: Sequence[int] = ()  # Of a `mask` without class names, since nothing else says what it holds.


@dataclass(frozen=True)
class Report:
    splits: dict[str, SplitReport]
    messages: list[str]
    seconds: float

    @property
    def skipped(self) -> list[dict[str, Any]]:
        return [note for split in self.splits.values() for note in split.notes.skipped]


def describe_skipped(note: dict[str, Any]) -> str:
    """One line: where, and why."""
    return str(_error(note, None)).replace("\n", " ")


def _error(note: dict[str, Any], hint: str | None) -> InputError:
    return InputError(note["cause"], hint=hint, **{part: note[part] for part in ("file", "line", "key", "field")})


def failure(skipped: Sequence[dict[str, Any]]) -> InputError:
    """One error that names every broken sample."""
    hints = [*dict.fromkeys(note["hint"] for note in skipped if note["hint"])][:3]
    hint = "\n".join([*hints, "To leave broken samples out, run again with --on-error skip."])
    if len(skipped) == 1:
        return _error(skipped[0], hint)
    return InputError(
        "\n  ".join([f"{len(skipped):,} samples are broken:", *map(describe_skipped, skipped)]), hint=hint
    )
