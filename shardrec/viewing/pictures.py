"""The two `show` functions, which draw a batch or some samples of a dataset as one picture."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from PIL import Image as Pillow

from shardrec import draws
from shardrec.dataset import Dataset
from shardrec.errors import UsageError, whole
from shardrec.fields import Schema
from shardrec.viewing import scenes, sheet
from shardrec.viewing.painter import Style

COUNT, WIDTH = 12, 1200
_STREAM = 14  # This keeps the draws apart from those of a loader with the same seed.
_OF_A_BATCH, _MOST_SAMPLES, _WIDTHS = 64, 1000, range(200, 8001)


def show(
    thing: Any,
    *,
    schema: Mapping[str, Any] | None = None,
    count: int | None = None,
    fields: Sequence[str] | None = None,
    width: int = WIDTH,
    **style: Any,
) -> Pillow.Image:
    """Draw up to `count` samples of a batch as they are, after its transforms; or a sample, or a dataset.

    `schema` gives names and colours to values that do not carry it. `style` is `opacity`, `names` and `bands`.
    """
    if isinstance(thing, Dataset):
        return show_samples(thing, count=COUNT if count is None else count, fields=fields, width=width, **style)
    count = _OF_A_BATCH if count is None else count
    _check(count, width)
    found = scenes.from_values(thing, Schema(schema or getattr(thing, "schema", None) or {}), fields, count)
    if not found:
        raise UsageError("there are no samples to draw.")
    rows = sheet.arrange(np.array([scene.size for scene in found]), width)
    return sheet.compose(found, rows, width, Style(**style))


def show_samples(
    ds: Dataset,
    where: Any = None,
    *,
    count: int = COUNT,
    seed: int = 0,
    fields: Sequence[str] | None = None,
    width: int = WIDTH,
    **style: Any,
) -> Pillow.Image:
    """Draw the samples that `where` picks, as in `ds[where]`, or else `count` random ones."""
    if where is None:
        _check(count, width)
        where = np.sort(draws.permutation(len(ds), whole("seed", seed), 0, _STREAM, 0, min(count, len(ds))))
    chosen = ds[where if isinstance(where, slice) or np.ndim(where) else [where]]
    if not len(chosen):
        raise UsageError("there are no samples to draw.", file=ds.path)
    _check(len(chosen), width)
    chosen = chosen.select(*scenes.drawn_fields(ds.schema, fields))
    rows = sheet.arrange(scenes.scene_sizes(chosen), width)
    with closing(scenes.from_dataset(chosen, int(np.concatenate(rows).max()))) as found:
        return sheet.compose(found, rows, width, Style(**style))


def _check(count: int, width: int) -> None:
    if not 1 <= whole("count", count) <= _MOST_SAMPLES:
        raise UsageError(f"a sheet holds from 1 to {_MOST_SAMPLES:,} samples, not {count:,}.")
    if whole("width", width) not in _WIDTHS:
        raise UsageError(f"a sheet is from {_WIDTHS[0]} to {_WIDTHS[-1]:,} pixels wide, not {width}.")
