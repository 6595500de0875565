"""Finding converters, ours and anyone's, and the ones that suit a source."""

from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from types import ModuleType

from shardrec.conversion.listing import Listing
from shardrec.conversion.sources.files import ANNOTATION_SUFFIXES, File
from shardrec.conversion.sources.source import Source
from shardrec.errors import InputError, LayoutError, ShardrecError, UsageError

GROUP = "shardrec.converters"


@cache
def _registered() -> EntryPoints:
    return entry_points(group=GROUP)  # This reads a file of every installed package.


def kinds() -> list[str]:
    return sorted(_registered().names)


def converter(kind: str) -> ModuleType:
    """The module with `Options`, `recognises(source)` and `describe(source, options)` that is registered as `kind`."""
    if kind not in kinds():
        raise UsageError(f"there is no converter {kind!r}. There are: {', '.join(kinds())}.")
    return _registered()[kind].load()


def describe(kind: str, source: Source, options: object) -> Listing:
    """What the converter `kind` finds in a source. If it refuses, the error names a converter that fits."""
    try:
        listing = converter(kind).describe(source, options)
        if not any(split.items or split.error for split in listing.splits.values()):
            raise InputError(f"found no {kind} samples here.", file=source.label)
    except InputError as error:
        links = [f"{link} is a link that leads nowhere." for link in source.lost_links()[:3]]
        error.hint = "\n".join(filter(None, [error.hint, *links, _advice(kind, source)])) or None
        raise
    if listing.doubt and (rivals := [other for other in _recognising(source) if other != kind]):
        if set(rivals) - set(listing.tolerated):
            raise LayoutError(listing.doubt, file=source.label, hint=f"It looks like a job for: {_commands(rivals)}")
        listing.messages.append(f"To read the other files instead, use: {_commands(rivals)}")
    return listing


def _recognising(source: Source, *, fallback: bool = False) -> list[str]:
    """The converters that recognise a source: those that read annotations, or else those that set `FALLBACK`."""
    found = []
    for kind in kinds():
        with suppress(ShardrecError, ImportError):
            module = converter(kind)
            if getattr(module, "FALLBACK", False) == fallback and module.recognises(source):
                found.append(kind)
    return found


def _commands(kinds: list[str]) -> str:
    return f"shardrec convert {' or '.join(kinds)}"


def _advice(kind: str, source: Source) -> str | None:
    """What else to try with a source that the converter `kind` has refused. Following it loses no annotations."""
    if fitting := _recognising(source):
        return None if kind in fitting else f"It looks like a job for: {_commands(fitting)}"
    fallbacks = _recognising(source, fallback=True)
    if kind in fallbacks:
        return None
    if fallbacks:
        if unread := next(filter(_may_annotate, source.files), None):
            return f"No converter recognises {unread.inner}, which may hold annotations."
        return f"For class folders, or images without annotations, use: {_commands(fallbacks)}"
    if any(file.suffix in (".zip", ".tar", ".tgz", ".gz") for file in source.files):
        return "Archives inside a folder are not opened: give each as a SOURCE."
    return None


def _may_annotate(file: File) -> bool:
    return file.suffix in ANNOTATION_SUFFIXES and not file.base.lower().startswith(("readme", "licen"))
