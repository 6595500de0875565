"""A contact sheet: pictures in rows at their true aspect ratios, with captions and one legend."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw

from shardrec.viewing.lettering import LINE, Lettering
from shardrec.viewing.painter import LegendEntry, Panel, Style, paint, stripes
from shardrec.viewing.scenes import Scene

_PAPER, _INK, _FAINT, _RULE = (255, 255, 255), (28, 32, 38), (98, 106, 118), (222, 225, 230)
_GAP, _SWATCH = 10, 12
_LEAST_HEIGHT, _TINY_SHOWN_AT = 110, 224
_ASPECTS = 0.45, 6  # A more extreme image gets a slot of this width / height, to leave room for its caption.
_SHEET_SHAPE = 0.6  # The height over the width that a sheet aims for.
_MOST_ENTRIES = 80


class Slot(NamedTuple):
    """The place of one picture on a sheet."""

    row: int
    left: int
    foot: int  # Where the picture ends, not counting the captions above it.
    width: int
    picture: tuple[int, int]  # (height, width), inside the slot.


def arrange(sizes: Any, width: int) -> list[Slot]:
    """A slot for each size, in rows that fill `width` unless pictures would get too tall or needlessly large."""
    sizes = np.maximum(sizes, 1)
    aspects = (sizes[:, 1] / sizes[:, 0]).clip(*_ASPECTS)
    room = width - 2 * _GAP
    enlarged_to = _TINY_SHOWN_AT if len(sizes) < 5 else _LEAST_HEIGHT
    tallest = min(_SHEET_SHAPE * width, max(sizes[:, 0].max(), enlarged_to))
    ideal_height = room * np.sqrt(_SHEET_SHAPE / aspects.sum())
    rows = _rows(aspects, room, min(max(ideal_height, _LEAST_HEIGHT), tallest))
    heights = [min((room - _GAP * (len(row) - 1)) / aspects[row].sum(), tallest) for row in rows]
    if np.ptp(aspects) == 0:
        heights = [heights[0]] * len(rows)
    slots, foot = [], 0
    for number, (row, exact) in enumerate(zip(rows, heights)):
        height = max(int(exact), 1)
        ends = np.rint(np.cumsum([0, *aspects[row]]) * exact).astype(int).tolist()
        pictures = [
            (height, max(wide, 1)) if size[1] / size[0] == aspect else fitted(size, height, wide)
            for size, aspect, wide in zip(sizes[row].tolist(), aspects[row], np.diff(ends).tolist())
        ]
        foot += _GAP + max(pictures)[0]
        for place, (picture, start, end) in enumerate(zip(pictures, ends, ends[1:])):
            slots.append(Slot(number, start + _GAP * (place + 1), foot, end - start, picture))
    return slots


def fitted(size: Sequence[int], height: int, width: int) -> tuple[int, int]:
    """The largest size of the same shape within these bounds."""
    own_height, own_width = max(size[0], 1), max(size[1], 1)
    scale = min(height / own_height, width / own_width)
    return max(round(own_height * scale), 1), max(round(own_width * scale), 1)


def _rows(aspects: np.ndarray, room: int, height: float) -> list[np.ndarray]:
    """The pictures' numbers, in rows of about equal length. Pictures of one shape make a grid."""
    lengths = aspects * height + _GAP
    count = int(np.clip(round(lengths.sum() / room), 1, len(aspects)))
    if np.ptp(aspects) == 0:
        numbers = np.arange(len(aspects)) // math.ceil(len(aspects) / count)
    else:
        numbers = ((np.cumsum(lengths) - lengths / 2) * count / lengths.sum()).astype(int)
    return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]


def compose(scenes: Iterable[Scene], slots: Sequence[Slot], width: int, style: Style) -> Pillow.Image:
    """A sheet at most `width` pixels wide, with each scene in its slot. No scene is kept once it is painted."""
    panels = [paint(scene, slot.picture, style) for scene, slot in zip(scenes, slots)]
    caption = 4 + LINE * max(len(panel.caption) for panel in panels)
    bottom = slots[-1].foot + (slots[-1].row + 1) * caption + _GAP
    width = min(max(*(slot.left + slot.width + _GAP for slot in slots), 320), width)
    places = _flow(legend(panels), width, bottom)
    sheet = Pillow.new("RGB", (width, places[-1][1] + LINE + _GAP if places else bottom), _PAPER)
    pen = ImageDraw.Draw(sheet)
    for panel, slot in zip(panels, slots):
        foot, (high, wide) = slot.foot + slot.row * caption, slot.picture
        pen.rectangle(
            (slot.left - 1, foot - high - 1, slot.left + wide, foot), outline=_RULE
        )  # This sets a white image off.
        sheet.paste(panel.picture, (slot.left, foot - high))
        room = slot.width if len(slots) > 1 else width - 2 * _GAP
        for number, text in enumerate(panel.caption):
            color = _INK if number < len(panel.caption) - 1 else _FAINT
            Lettering.fit(text, room).draw(pen, slot.left, foot + 3 + number * LINE, color)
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
