"""Samples that do not convert: how they are recorded, listed, and advised on."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from shardrec.errors import InputError, LayoutError, ShardrecError

Note = dict[str, Any]  # One broken sample, as `ds.notes.skipped` has it.

_CAUSES_SHOWN, _SAMPLES_SHOWN, _HINTS_SHOWN = 10, 4, 3
# Quoted text, and words that hold a digit or look like a path, differ between failures of one cause.
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\S*(?:[\d/\\_]|\.\w)\S*""")


def as_note(error: ShardrecError) -> Note:
    note = {part: getattr(error, part) for part in ("file", "line", "key", "field", "cause", "hint")}
    for part, value in note.items():
        if isinstance(value, str):  # A file's name need not be valid Unicode, and a stored note must be.
            note[part] = value.encode(errors="backslashreplace").decode()
    return note


def describe_note(note: Note) -> str:
    """One line with a broken sample's place and cause."""
    return str(_as_error(note, InputError, None)).replace("\n", " ")


def grouped_lines(notes: Sequence[Note]) -> list[str]:
    """A few lines for each of the commonest causes, each with a sample's place, and counts of the rest."""
    by_cause = defaultdict(list)
    for note in notes:
        by_cause[note["field"], _PARTICULARS.sub("", note["cause"][:300])].append(note)
    groups = sorted(by_cause.values(), key=len, reverse=True)
    lines: list[str] = []
    for group in groups[:_CAUSES_SHOWN]:
        lines += map(describe_note, group[:_SAMPLES_SHOWN])
        if len(group) > _SAMPLES_SHOWN:
            lines.append(f"and {len(group) - _SAMPLES_SHOWN:,} more with this cause.")
    if rest := sum(map(len, groups[_CAUSES_SHOWN:])):
        lines.append(f"and {rest:,} more with other causes.")
    return lines


def misread(notes: Sequence[Note]) -> InputError:
    """One error for all the samples that have a `LayoutError`."""
    return _summary(LayoutError, notes, "cannot be read as they are laid out", [])


def broken(notes: Mapping[str, Sequence[Note]], tried: Mapping[str, int]) -> InputError:
    """One error for the broken samples of each split, of which `tried` samples were looked at."""
    all_notes = [note for split_notes in notes.values() for note in split_notes]
    if failing := [name for name in notes if 2 * len(notes[name]) > tried[name]]:
        advice = [f"Most samples of {' and '.join(failing)} fail, so check that the source is whole and of this kind."]
    elif any("--" in (note["hint"] or "") for note in all_notes):
        advice = []  # The hint names an option that makes the sample convert, so it should not be left out.
    else:
        advice = ["To leave broken samples out, run again with --on-error skip."]
    return _summary(InputError, all_notes, "are broken", advice)


def _summary(kind: type[InputError], notes: Sequence[Note], verdict: str, advice: list[str]) -> InputError:
    hints = list(dict.fromkeys(note["hint"] for note in notes if note["hint"]))
    hint = "\n".join(hints[:_HINTS_SHOWN] + advice) or None
    if len(notes) == 1:
        return _as_error(notes[0], kind, hint)
    return kind("\n  ".join([f"{len(notes):,} samples {verdict}:", *grouped_lines(notes)]), hint=hint)


def _as_error(note: Note, kind: type[InputError], hint: str | None) -> InputError:
    return kind(note["cause"], file=note["file"], line=note["line"], key=note["key"], field=note["field"], hint=hint)
