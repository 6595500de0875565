"""A dataset as HTML: the card that a notebook shows, and the report. Neither needs a script or a network."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from shardrec.dataset import Dataset, view_of
from shardrec.dataset.classes import class_fields
from shardrec.fields import Boxes, Mask
from shardrec.storage import Location
from shardrec.viewing import charts, summary
from shardrec.viewing.colors import class_color, class_name, css
from shardrec.viewing.gallery import gallery
from shardrec.viewing.markup import Markup, tag

_CARD_VALUES, _REPORT_VALUES = 6e7, 1.5e9  # How many pixel values may be decoded for thumbnails.
_CLASSES_OPEN, _MOST_CLASSES = 25, 2000
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = Markup("""
:root { color-scheme: light dark; --rule: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1110px; margin: 0 auto; padding: 16px 16px 48px }
h1, h2, h3, p, li, summary { overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 12px 0 4px }
h2 { font-size: 20px; margin: 36px 0 4px; padding-top: 14px; border-top: 1px solid var(--rule) }
h3 { font-size: 16px; margin: 24px 0 6px }
p { margin: 4px 0 }
summary { cursor: pointer }
.finding { border-left: 3px solid #e8a020; background: #e8a02018; padding: 5px 12px; margin: 6px 0 }
.finding ul { margin: 4px 0; padding-left: 20px; font-size: 13px; max-height: 20em; overflow-y: auto }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(360px, 100%), 1fr)); gap: 12px 24px }
.chart { margin: 16px 0 0; max-width: 460px }
.chart figcaption { font-weight: 600; overflow-wrap: anywhere }
.classes { width: 100%; table-layout: fixed; border-collapse: collapse; font-size: 13px }
.classes :is(th, td) { padding: 2px 0 2px 8px; text-align: right; font-variant-numeric: tabular-nums; width: 4.8em }
.classes :is(th, td):first-child { padding: 2px 0; text-align: left; width: 24%; overflow-wrap: anywhere }
.classes :is(th, td):nth-child(2) { width: auto }
.classes th { border-bottom: 1px solid var(--rule); vertical-align: bottom }
.classes svg { display: block; stroke: #8888; stroke-width: .5 }
""")


def card(ds: Dataset) -> str:
    """The schema, counts, sizes and a few thumbnails."""
    return tag(
        "div",
        tag("div", tag("b", ds.path), " ", summary.headline(ds), style="overflow-wrap:anywhere"),
        _fields(ds),
        gallery(ds, 6, 110, _CARD_VALUES, brief=True),
        class_="tex2jax_ignore mathjax_ignore",  # Without these, a notebook typesets names that hold dollar signs.
        style="font:13px/1.5 system-ui,sans-serif;border:1px solid #8884;border-radius:6px;padding:10px 12px",
    )


def report(source: Location | Dataset | Mapping[str, Dataset], count: int = 12) -> str:
    """A whole page about a dataset, a folder of splits or datasets by name, with `count` thumbnails of each."""
    from shardrec.viewing.findings import find  # It loads the conversion package, which a card does not need.

    splits = {"": source} if isinstance(source, Dataset) else source
    if not isinstance(splits, Mapping):
        splits = summary.open_splits(splits)
    title = splits[""].path if "" in splits else ", ".join(splits)
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", f"Dataset report: {title}"),
        tag("style", _STYLE),
    ]
    body = [
        tag("h1", "Dataset report"),
        (tag("p", tag("b", ds.path), " ", summary.headline(ds)) for ds in splits.values()),
        tag("h2", "Findings"),
        find(splits) or tag("p", "No identical images, absent classes, empty boxes or masks, or lost samples."),
        (_split(name, ds, count, _REPORT_VALUES / len(splits)) for name, ds in splits.items()),
    ]
    return "<!doctype html>\n" + tag("html", tag("head", head), tag("body", body), lang="en")


def _fields(ds: Dataset) -> Markup:
    def row(kind: str, texts: Iterable[str]) -> Markup:
        style = "text-align:left;vertical-align:top;padding:2px 16px 2px 0;border-bottom:1px solid #8883"
        return tag("tr", (tag(kind, text, style=style) for text in texts))

    rows = [row("th", summary.COLUMNS), *(row("td", texts) for texts in summary.rows(ds))]
    table = tag("table", rows, style="border-collapse:collapse;font-size:13px;margin:6px 0;table-layout:auto")
    return tag("div", table, style="overflow-x:auto")


def _split(name: str, ds: Dataset, count: int, budget: float) -> Markup:
    return tag(
        "section",
        tag("h2", name or "Samples"),
        _fields(ds),
        gallery(ds, count, 180, budget),
        tag("div", _charts(ds), class_="charts"),
        (_balance(ds, field) for field in class_fields(ds.schema)),
    )


def _charts(ds: Dataset) -> Iterator[Markup]:
    sizes = view_of(ds).sizes()
    heights, widths = sizes[sizes[:, 0] > 0].T
    if len(heights):
        yield charts.sizes(heights, widths)
        yield charts.ratios("Aspect ratios", widths / heights, "width / height", "samples")
    for name, field in ds.schema.items():
        if isinstance(field, Boxes) and len((column := ds.column(name)).items):
            yield charts.amounts(f"Number of {name}", column.counts[column.counts >= 0], "in one sample", "samples")
            if (areas := _areas(column.items)).any():
                sides = np.sqrt(areas[areas > 0])
                yield charts.ratios(f"Sizes of {name}", sides, "square root of area, pixels", "boxes")


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:].astype(np.float64) - boxes[:, :2]).prod(axis=1)


def _balance(ds: Dataset, name: str) -> list[Markup]:
    """Classes from the commonest to the rarest, by pixels for a mask and by objects and their area for boxes."""
    field, counts = ds.schema[name], ds.class_counts(name)
    labels = np.union1d(counts.labels, np.arange(len(field.names or ())))
    places = labels.searchsorted(counts.labels)
    totals = np.bincount(places, counts.amounts, len(labels))
    if not totals.any():
        return []
    unit = "pixels" if isinstance(field, Mask) else "objects" if field.of else "labels"
    columns = {unit: list(map(_share, totals / totals.sum()))}
    if field.of in ds.schema:
        columns[unit] = [f"{total:,.0f}" for total in totals]
        objects, boxes = ds.column(name), ds.column(field.of)
        areas = _areas(boxes.take(objects.counts >= 0).items)
        areas = np.bincount(labels.searchsorted(objects.items), areas, len(labels))
        columns["box pixels"] = list(map(_share, areas / (areas.sum() or 1)))
    columns["samples"] = [f"{holders:,}" for holders in np.bincount(places, minlength=len(labels))]

    def table(order: Sequence[int]) -> Markup:
        rows = [tag("tr", (tag("th", heading) for heading in ("class", "", *columns)))]
        for i in order:
            bar = charts.bar(totals[i] / totals.max(), css(class_color(field, int(labels[i]))))
            cells = class_name(field, int(labels[i])), bar, *(column[i] for column in columns.values())
            rows.append(tag("tr", (tag("td", cell) for cell in cells)))
        return tag("table", rows, class_="classes")

    order = np.argsort(-totals, kind="stable").tolist()
    parts = [tag("h3", f"Classes in {name}"), table(order[:_CLASSES_OPEN])]
    if rest := order[_CLASSES_OPEN:]:
        shown = f", of which the rarest {_MOST_CLASSES:,} are listed" if len(rest) > _MOST_CLASSES else ""
        parts.append(tag("details", tag("summary", f"{len(rest):,} more{shown}"), table(rest[-_MOST_CLASSES:])))
    return parts


def _share(share: float) -> str:
    if share < 1e-4:
        return "<0.01%" if share else "0"
    return f"{share:.2%}" if share < 0.1 else f"{share:.1%}"
