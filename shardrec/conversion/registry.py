"""Finding converters, ours and anyone's, and the ones that suit a source."""

import re
from contextlib import suppress
from importlib.metadata import entry_points
from types import ModuleType

from shardrec.conversion.source import Source
from shardrec.errors import ShardrecError, UsageError

GROUP = "shardrec.converters"

_ANNOTATION = re.compile(
    r"(?!readme|licen[cs]e).*\.((geo|nd)?jsonl?|xml|txt|[ct]sv|ya?ml|mat|np[yz]|pkl|parquet|xlsx?|h5)", re.IGNORECASE
)


def kinds() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def converter(kind: str) -> ModuleType:
    """The module with `Options`, `recognises(source)` and `describe(source, options)` that is registered as `kind`."""
    if kind not in kinds():
        raise UsageError(f"there is no converter {kind!r}. There are: {', '.join(kinds())}.")
    return entry_points(group=GROUP)[kind].load()


def recognising(source: Source, *, fallback: bool = False) -> list[str]:
    """The converters that recognise a source: those that read annotations, or else those that set `FALLBACK`."""
    found = []
    for kind in kinds():
        with suppress(ShardrecError, ImportError):
            module = converter(kind)
            if getattr(module, "FALLBACK", False) == fallback and module.recognises(source):
                found.append(kind)
    return found


def commands(kinds: list[str]) -> str:
    return f"shardrec convert {' or '.join(kinds)}"


def advice(kind: str, source: Source) -> str | None:
    """What else to try with a source that the converter `kind` has refused. Following it loses no annotations."""
    if fitting := recognising(source):
        return None if kind in fitting else f"It looks like a job for: {commands(fitting)}"
    fallbacks = recognising(source, fallback=True)
    if kind in fallbacks:
        return None
    if fallbacks:
        if unread := next((file for file in source.files if _ANNOTATION.fullmatch(file.base)), None):
            return f"No converter recognises {unread.inner}, which may hold annotations."
        return f"For class folders, or images without annotations, use: {commands(fallbacks)}"
    if any(file.suffix in (".zip", ".tar", ".tgz", ".gz") for file in source.files):
        return "Archives inside a folder are not opened: give each as a SOURCE."
    return None
