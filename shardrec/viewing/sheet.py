"""A contact sheet: pictures in rows at their true aspect ratios, with captions and one legend."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw

from shardrec.viewing.lettering import LINE, Lettering
from shardrec.viewing.painter import LegendEntry, Panel, Style, paint, stripes
from shardrec.viewing.scenes import Scene

_PAPER, _INK, _FAINT, _RULE = (255, 255, 255), (28, 32, 38), (98, 106, 118), (222, 225, 230)
_GAP, _SWATCH = 10, 12
_LEAST_HEIGHT, _TINY_SHOWN_AT = 110, 224
_ASPECTS = 0.45, 6  # A more extreme image gets the room of this width / height, so that its caption fits.
_SHEET_SHAPE = 0.6  # The height over the width that a sheet aims for.
_MOST_ENTRIES = 80

Row = list[tuple[int, int]]  # The (height, width) that each picture may fill.


def arrange(sizes: np.ndarray, width: int) -> list[Row]:
    """Rows of about equal length, which fill `width` unless pictures would get too tall or needlessly large."""
    heights, widths = np.maximum(sizes, 1).T
    aspects, room = (widths / heights).clip(*_ASPECTS), width - _GAP
    enlarged_to = _TINY_SHOWN_AT if len(sizes) < 5 else _LEAST_HEIGHT
    tallest = min(_SHEET_SHAPE * width, max(heights.max(), enlarged_to))
    ideal_height = min(max(room * math.sqrt(_SHEET_SHAPE / aspects.sum()), _LEAST_HEIGHT), tallest)
    lengths = aspects * ideal_height + _GAP
    count = np.clip(round(lengths.sum() / room), 1, len(sizes))
    if np.ptp(aspects) == 0:  # Pictures of one shape make a grid, whose last row is no taller than the others.
        columns = math.ceil(len(sizes) / count)
        row_of, tallest = np.arange(len(sizes)) // columns, min((room / columns - _GAP) / aspects[0], tallest)
    else:  # Each picture goes to the row in which its middle lies.
        row_of = ((np.cumsum(lengths) - lengths / 2) * count / lengths.sum()).astype(int)
    rows = []
    for own in (aspects[row_of == number] for number in np.unique(row_of)):
        height = min((room - _GAP * len(own)) / own.sum(), tallest)
        ends = np.rint(np.cumsum([0, *own]) * height)
        rows.append([(math.ceil(height), int(wide)) for wide in np.diff(ends)])
    return rows


def compose(scenes: Iterable[Scene], rows: Sequence[Row], width: int, style: Style) -> Pillow.Image:
    """A sheet at most `width` pixels wide. No scene is kept once it is painted."""
    panels = [paint(scene, *bounds, style) for scene, bounds in zip(scenes, chain(*rows))]
    captions = 4 + LINE * max(len(panel.caption) for panel in panels)
    slots, bottom = [], _GAP  # Each slot is a picture's left edge, its foot and its room across.
    for row in rows:
        lefts = accumulate((wide + _GAP for _, wide in row), initial=_GAP)
        slots += [(left, bottom + height, wide) for left, (height, wide) in zip(lefts, row)]
        bottom += row[0][0] + captions + _GAP
    width = min(max(*(left + wide + _GAP for left, _, wide in slots), 320), width)
    places = _flow(legend(panels), width, bottom)
    sheet = Pillow.new("RGB", (width, places[-1][1] + LINE + _GAP if places else bottom), _PAPER)
    pen = ImageDraw.Draw(sheet)
    for (picture, caption, _), (left, foot, wide) in zip(panels, slots):
        # The outline sets a white image off from the paper.
        pen.rectangle((left - 1, foot - picture.height - 1, left + picture.width, foot), outline=_RULE)
        sheet.paste(picture, (left, foot - picture.height))
        room = wide if len(slots) > 1 else width - 2 * _GAP
        for line, text in enumerate(caption):
            color = _INK if line < len(caption) - 1 else _FAINT
            Lettering.fit(text, room).draw(pen, left, foot + 3 + line * LINE, color)
    for left, top, entry, lettering in places:
        _swatch(sheet, left, top + (LINE - _SWATCH) // 2, entry)
        lettering.draw(pen, left + _SWATCH + 5, top, _INK)
    return sheet


def legend(panels: Iterable[Panel]) -> list[LegendEntry]:
    """The entries of all panels. A class that a mask and boxes show in one colour is listed once."""
    marked = sorted({entry for panel in panels for entry in panel.legend})
    entries = sorted({(entry.name, entry.color): entry for entry in reversed(marked)}.values())
    if len(entries) <= _MOST_ENTRIES:
        return entries
    return [*entries[:_MOST_ENTRIES], LegendEntry("", 0, f"and {len(entries) - _MOST_ENTRIES:,} more", _PAPER)]


def _flow(entries: Sequence[LegendEntry], width: int, top: int) -> list[tuple[int, int, LegendEntry, Lettering]]:
    """Where each entry starts, wrapping like words."""
    places, left = [], _GAP
    for entry in entries:
        lettering = Lettering.fit(entry.name, min(width - 2 * _GAP - _SWATCH - 5, 320))
        length = _SWATCH + 5 + lettering.width
        if left + length > width - _GAP and left > _GAP:
            left, top = _GAP, top + LINE + 2
        places.append((left, top, entry, lettering))
        left += length + 14
    return places


def _swatch(sheet: Pillow.Image, left: int, top: int, entry: LegendEntry) -> None:
    pen, square = ImageDraw.Draw(sheet), (left, top, left + _SWATCH - 1, top + _SWATCH - 1)
    if entry.mark == "stripes":
        sheet.paste(Pillow.fromarray(stripes(_SWATCH, _SWATCH)), (left, top))
    elif entry.mark == "point":
        pen.ellipse(square, entry.color, _INK)
    else:
        pen.rectangle(square, entry.color if entry.mark == "area" else None, entry.color, 3)
