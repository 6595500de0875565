"""Changing the ids of a mask."""

import numpy as np

from shardrec.pixels.compiled import U, compiled, inlined, signed


@compiled
def relabel(ids: np.ndarray, table: np.ndarray, old_ignore: int, new_ignore: int) -> None:
    """In a 1-D array, replace each id that `table` has an entry for, and otherwise `old_ignore`."""
    per_word = 8 // ids.itemsize
    whole = len(ids) - len(ids) % per_word
    words, before, after = ids[:whole].view(np.uint64), U(0), U(0)
    for i in range(len(words)):
        # In a mask, most runs of eight bytes are the same as the run before.
        if i == 0 or words[U(i)] != before:
            before = words[U(i)]
            for at in range(i * per_word, (i + 1) * per_word):
                ids[U(at)] = _new(ids[U(at)], table, old_ignore, new_ignore)
            after = words[U(i)]
        words[U(i)] = after
    for i in range(whole, len(ids)):
        ids[i] = _new(ids[i], table, old_ignore, new_ignore)


@inlined
def _new(id: int, table: np.ndarray, old_ignore: int, new_ignore: int) -> int:
    return table[U(id)] if 0 <= id < len(table) else new_ignore if id == old_ignore else signed(id)
