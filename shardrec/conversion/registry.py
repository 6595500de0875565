"""Finding converters, ours and anyone's, through the entry-point group `shardrec.converters`."""

from contextlib import suppress
from importlib.metadata import entry_points
from typing import Any

from shardrec.conversion.source import Source
from shardrec.errors import ShardrecError, UsageError

GROUP = "shardrec.converters"


def kinds() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def converter(kind: str) -> Any:
    """A module with `Options`, `recognises(source)` and `describe(source, options)`."""
    if kind not in kinds():
        raise UsageError(f"there is no converter {kind!r}. There are: {', '.join(kinds())}.")
    return entry_points(group=GROUP)[kind].load()


def fitting(source: Source) -> list[str]:
    """The converters that recognise a source."""
    found = []
    for kind in kinds():
        with suppress(ShardrecError, ImportError):
            if converter(kind).recognises(source):
                found.append(kind)
    # Any images at all suit `folder`, so it is the answer only where there is no other.
    return [kind for kind in found if kind != "folder"] or found
