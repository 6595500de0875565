"""Small SVG charts that take their colour from the page and need no script."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from shardrec.viewing.markup import Markup, tag

Ticks: TypeAlias = Sequence[tuple[float, str]]  # The share of the axis, and the text.

_WIDTH, _HEIGHT = 340, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 320, 22, 180
_ACCENT = "#3d7be0"
_GRID = 40  # Each axis is cut into this many steps, and the sizes in one square become one dot.


def sizes(heights: np.ndarray, widths: np.ndarray) -> Markup:
    """A dot for each group of like sizes. Its area grows with their number."""
    (y_end, y_ticks), (x_end, x_ticks) = _linear(heights.max()), _linear(widths.max())
    squares = heights * _GRID // y_end * (_GRID + 1) + widths * _GRID // x_end
    _, groups, counts = np.unique(squares, return_inverse=True, return_counts=True)
    means = (np.bincount(groups, side) / counts for side in (heights, widths))
    growth = float(np.clip(30 / math.sqrt(len(counts)), 1, 6))  # Many large dots would merge.
    dots = []
    for count, height, width in sorted(zip(counts, *means), reverse=True):
        shape = {"cx": _x(width / x_end), "cy": _y(height / y_end), "r": 2 + growth * math.sqrt(count / counts.max())}
        dots.append(
            tag("circle", tag("title", f"{count:,} at about {height:.0f}x{width:.0f}"), fill_opacity=0.55, **shape)
        )
    return _chart("Sizes", dots, ("width", x_ticks), ("height", y_ticks))


def ratios(title: str, values: np.ndarray, across: str, up: str) -> Markup:
    """A histogram of positive values, on a scale of doublings."""
    powers = np.log2(values)
    low, high = math.ceil(powers.min()) - 1, math.floor(powers.max()) + 1
    per_doubling = max(36 // (high - low), 1)
    # Bars are centred on the ticks, since round values such as 1 are the commonest.
    counts = np.bincount(np.rint((powers - low) * per_doubling).astype(int), minlength=(high - low) * per_doubling + 1)
    ticks = {
        (power - low) * per_doubling: _power_of_two(power) for power in range(low, high + 1, (high - low + 5) // 6)
    }
    names = [f"about {2 ** (low + bar / per_doubling):.3g}" for bar in range(len(counts))]
    return _histogram(title, counts, names, ticks, across, up)


def amounts(title: str, values: np.ndarray, across: str, up: str) -> Markup:
    """A histogram of whole numbers from 0."""
    end, marks = _linear(values.max())
    step = math.ceil(end / 50)
    counts = np.bincount(values // step, minlength=end // step + 1)
    ticks = {round(share * end) // step: text for share, text in marks}
    names = [f"{start}" if step == 1 else f"{start} to {start + step - 1}" for start in range(0, end + 1, step)]
    return _histogram(title, counts, names, ticks, across, up)


def bar(share: float, color: str) -> Markup:
    """A bar for a table. Any share above 0 is wide enough to be seen."""
    filled = tag("rect", width=f"{max(100 * share, 1.0) if share else 0:.1f}%", height=12, rx=2, fill=color)
    return tag("svg", filled, width="100%", height=12, aria_hidden="true")


def _histogram(title: str, counts: np.ndarray, names: list[str], ticks: dict[int, str], across: str, up: str) -> Markup:
    """`names` describes each bar, and `ticks` has the text to write under some of them."""
    end, y_ticks = _linear(counts.max())
    bars = []
    for place in np.flatnonzero(counts).tolist():
        height = max(_BOTTOM - _y(counts[place] / end), 1.5)
        shape = {"y": _BOTTOM - height, "width": 0.86 * (_RIGHT - _LEFT) / len(counts), "height": height}
        hint = tag("title", f"{names[place]}: {counts[place]:,}")
        bars.append(tag("rect", hint, x=_x((place + 0.07) / len(counts)), **shape))
    x_ticks = [((place + 0.5) / len(counts), text) for place, text in ticks.items()]
    return _chart(title, bars, (across, x_ticks), (up, y_ticks))


def _chart(title: str, marks: Sequence[Markup], x: tuple[str, Ticks], y: tuple[str, Ticks]) -> Markup:
    lines = [tag("line", x1=_LEFT, x2=_RIGHT, y1=_y(share), y2=_y(share)) for share, _ in y[1]]
    lines += [tag("line", x1=_x(share), x2=_x(share), y1=_BOTTOM, y2=_BOTTOM + 4) for share, _ in x[1]]
    texts = [
        *(tag("text", text, x=_LEFT - 6, y=_y(share) + 4, text_anchor="end") for share, text in y[1]),
        *(tag("text", text, x=_x(share), y=_BOTTOM + 17, text_anchor="middle") for share, text in x[1]),
        tag("text", x[0], x=_x(0.5), y=_HEIGHT - 5, text_anchor="middle"),
        tag("text", y[0], x=4, y=11),
    ]
    drawing = tag(
        "svg",
        tag("g", lines, stroke="currentColor", stroke_opacity=0.2),
        tag("g", marks, fill=_ACCENT),
        tag("g", texts, fill="currentColor", fill_opacity=0.75, font_size=11),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=title,
    )
    return tag("figure", tag("figcaption", title), drawing, class_="chart")


def _linear(most: int) -> tuple[int, Ticks]:
    """A round end for an axis from 0, and its ticks."""
    step = next(m * 10**power for power in range(20) for m in (1, 2, 5) if 5 * m * 10**power >= most)
    end = max(math.ceil(most / step), 1) * step
    return end, [(value / end, _short(value)) for value in range(0, end + 1, step)]


def _power_of_two(power: int) -> str:
    return _short(2**power) if power >= 0 else f"1/{_short(2**-power)}"


def _short(value: int) -> str:
    return f"{value / 1e6:.3g}M" if value >= 1e6 else f"{value / 1e3:.3g}k" if value >= 1e4 else str(value)


def _x(share: float) -> float:
    return _LEFT + share * (_RIGHT - _LEFT)


def _y(share: float) -> float:
    return _BOTTOM - share * (_BOTTOM - _TOP)
