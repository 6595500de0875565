"""Holding samples out by their keys, so that none changes sides when the dataset changes."""

import math
from dataclasses import replace

import numpy as np

from shardrec import draws
from shardrec.dataset.view import View
from shardrec.errors import UsageError

_SPLIT_STREAM = 15
_TOO_UNLIKELY = 1e-7


def split(view: View, fraction: float, seed: int) -> tuple[View, View]:
    """The rest, and the samples whose key draws a number below `fraction`."""
    if np.ndim(fraction) or not 0 <= fraction <= 1:
        raise UsageError(f"the fraction must be one number from 0 to 1, not {fraction}.")
    hashes = view.catalog.key_hashes()[view.selection.indexer]
    # One side of a split holds only low or only high numbers, so splitting it again needs new ones.
    held_out = draws.uniform(seed, view.splits, _SPLIT_STREAM, hashes) < fraction
    if _is_lopsided(held_out, fraction) and _is_lopsided(held_out[np.unique(hashes, return_index=True)[1]], fraction):
        cause = (
            f"{held_out.sum():,} of {len(view):,} samples would be held out, so they came from a split with {seed=}."
        )
        raise UsageError(cause, file=view.path, hint="Give another seed.")
    deeper = replace(view, splits=view.splits + 1)
    return deeper.take(~held_out), deeper.take(held_out)


def _is_lopsided(held_out: np.ndarray, fraction: float) -> bool:
    """Whether chance cannot explain how far the share held out is from `fraction`, by Chernoff's bound."""
    if not len(held_out):
        return False
    share = float(held_out.mean())
    sides = (share, fraction), (1 - share, 1 - fraction)
    divergence = sum(found * math.log(found / expected) for found, expected in sides if found)
    return math.exp(-len(held_out) * divergence) < _TOO_UNLIKELY
