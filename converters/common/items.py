"""Marking an item as broken while a source is being listed."""

from collections.abc import Iterator
from contextlib import contextmanager

from shardrec import InputError
from shardrec.conversion import Item


@contextmanager
def blaming(item: Item) -> Iterator[None]:
    """Catch an `InputError` and keep it as the item's error, unless the item has one already."""
    try:
        yield
    except InputError as error:
        # A traceback would keep its frames, and so the whole annotation file, in memory.
        item.error = item.error or error.with_traceback(None)
