"""Changing the ids of a mask."""

import numpy as np

from shardrec.pixels.compiled import U, compiled

_CHUNK = 64


@compiled
def relabel(ids: np.ndarray, table: np.ndarray, old_ignore: int, new_ignore: int) -> None:
    """In a 1-D array, replace each id that `table` has an entry for, and otherwise `old_ignore`."""
    for start in range(0, len(ids), _CHUNK):
        chunk = ids[start : start + _CHUNK]
        first, differences = chunk[0], 0
        for i in range(len(chunk)):
            differences |= chunk[U(i)] != first
        # Most chunks of a mask are all one id, and testing for that takes a few vector instructions.
        for i in range(len(chunk) if differences else 1):
            id = chunk[U(i)]
            chunk[U(i)] = table[U(id)] if 0 <= id < len(table) else new_ignore if id == old_ignore else id
        if not differences and chunk[0] != first:
            chunk[:] = chunk[0]
