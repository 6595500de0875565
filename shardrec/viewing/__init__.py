"""Pictures, cards and reports of datasets. docs/viewing.md describes them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image as Pillow

from shardrec import draws
from shardrec.dataset import Dataset, view_of
from shardrec.errors import UsageError
from shardrec.fields import Schema
from shardrec.viewing import scenes, sheet
from shardrec.viewing.pages import card, report
from shardrec.viewing.painter import Style

__all__ = ["card", "report", "show", "show_samples"]

COUNT, WIDTH = 12, 1200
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
    return sheet.compose(found, width, Style(**style))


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
        where = np.sort(draws.permutation(len(ds), seed, 0, 14, 0, min(count, len(ds))))
    chosen = ds[where if isinstance(where, slice) or np.ndim(where) else [where]]
    if not len(chosen):
        raise UsageError("there are no samples to draw.", file=ds.path)
    _check(len(chosen), width)
    cells = sheet.arrange(view_of(chosen).sizes(), width)
    chosen = chosen.select(*scenes.drawn_fields(ds.schema, fields))
    return sheet.compose(scenes.from_dataset(chosen, max(max(cell.picture) for cell in cells)), width, Style(**style))


def _check(count: int, width: int) -> None:
    if not 1 <= count <= _MOST_SAMPLES:
        raise UsageError(f"a sheet holds from 1 to {_MOST_SAMPLES:,} samples, not {count:,}.")
    if width not in _WIDTHS:
        raise UsageError(f"a sheet is from {_WIDTHS[0]} to {_WIDTHS[-1]:,} pixels wide, not {width}.")
