"""Thumbnails for a page. Styles are inline, since notebooks drop style sheets."""

import base64
import io
from contextlib import closing

import numpy as np

from shardrec.dataset import Dataset
from shardrec.fields import InstanceMasks, Raster
from shardrec.viewing import scenes, sheet
from shardrec.viewing.colors import css
from shardrec.viewing.markup import Markup, tag
from shardrec.viewing.painter import LegendEntry, Panel, Style, paint

_WIDEST = 2.2  # A thumbnail's width is at most this many times the row's height.
_LEAST_WIDTH = 96  # A narrower figure would have no room for its caption.
_SWATCHES = {
    "area": "background:{}",
    "box": "border:3px solid {}",
    "point": "background:{};border-radius:50%",
    "stripes": "background:repeating-linear-gradient(135deg,{} 0 3px,#fff 3px 4.5px)",
}


def gallery(ds: Dataset, count: int, height: int, budget: float, *, brief: bool = False) -> list[Markup]:
    """Thumbnails of up to `count` evenly spaced samples, and their legend.

    The largest samples are left out if decoding all would give more than `budget` values.
    With `brief`, names and per-object masks are left out.
    """
    if not len(ds) or ds.schema.size_field is None:
        return []
    names = [name for name in scenes.drawn_fields(ds.schema) if not (brief and type(ds.schema[name]) is InstanceMasks)]
    ds = ds.select(*names)[np.unique(np.linspace(0, len(ds) - 1, count).astype(np.int64))]
    costs = sum(ds.shapes(name).prod(axis=1) for name in names if isinstance(ds.schema[name], Raster))
    cheapest_first = np.argsort(costs)
    affordable = np.cumsum(np.take(costs, cheapest_first)) <= budget
    ds = ds[np.sort(cheapest_first[affordable])]
    if not len(ds):
        return [tag("p", "The images are too large for thumbnails here. Draw one with ds.show(0) or shardrec show.")]
    width = round(_WIDEST * height)
    if scenes.scene_sizes(ds)[:, 0].max() < height / 2:
        height //= 2
    with closing(scenes.from_dataset(ds, width)) as found:
        panels = [paint(scene, height, width, Style(names=not brief)) for scene in found]
    row = "display:flex;flex-wrap:wrap;font-size:12px;line-height:1.4;margin:8px 0;"
    return [
        tag("div", map(_figure, panels), style=row + "gap:10px 8px;align-items:flex-start"),
        tag("div", map(_entry, sheet.legend(panels)), style=row + "gap:2px 12px"),
    ]


def _figure(panel: Panel) -> Markup:
    file = io.BytesIO()
    panel.picture.save(file, "JPEG", quality=85, subsampling=0)  # Thin coloured lines need all the colour samples.
    source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    look = "display:block;max-width:100%;margin:0 0 2px;outline:1px solid #8884"
    return tag(
        "div",
        tag("img", src=source, alt=panel.caption[0], style=look),
        (tag("div", line) for line in panel.caption[:-1]),
        tag("div", panel.caption[-1], style="opacity:.7"),
        style=f"width:{max(panel.picture.width, _LEAST_WIDTH)}px;max-width:100%;overflow-wrap:anywhere",
    )


def _entry(entry: LegendEntry) -> Markup:
    look = _SWATCHES.get(entry.mark, "").format(css(entry.color))
    square = f"display:inline-block;box-sizing:border-box;width:11px;height:11px;margin-right:4px;{look}"
    return tag("span", tag("span", style=square), entry.name, style="overflow-wrap:anywhere")
