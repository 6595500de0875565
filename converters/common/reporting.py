"""Turning what is wrong or odd in a source into errors and messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from shardrec import InputError
from shardrec.conversion import File, Item


def some(names: Iterable[object], most: int = 8) -> str:
    """The first few names with commas between, and a count of the rest, for a message."""
    names = list(names)
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@contextmanager
def blaming(item: Item) -> Iterator[None]:
    """Catch an `InputError` and keep it as the item's error, unless the item has one already."""
    try:
        yield
    except InputError as error:
        # A traceback would keep its frames, and so the whole annotation file, in memory.
        item.error = item.error or error.with_traceback(None)


@contextmanager
def expecting(what: str, file: File | None = None) -> Iterator[None]:
    """Turn the errors that data of the wrong structure causes into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, EOFError, MemoryError, RecursionError) as error:
        raise InputError(f"this is not {what}: {error}.", file=file) from None
