"""The part of the report that lists what deserves a look before training. It is found in the index."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TypeAlias

import numpy as np

from shardrec.conversion.failures import describe_note
from shardrec.dataset import Dataset, view_of
from shardrec.dataset.classes import class_fields
from shardrec.fields import Boxes, Mask
from shardrec.viewing.markup import Markup, tag
from shardrec.viewing.units import counted

Places: TypeAlias = Sequence[tuple[str, int]]  # Samples, as their split and their position in it.

_EXAMPLES = 100
_COMPARED_BYTES = 1 << 30  # The most that is read to compare images.
_LOCAL_READ, _REMOTE_READ = 32 << 10, 8 << 20  # Each read takes time, so it counts as at least this many bytes.


def find(splits: Mapping[str, Dataset]) -> list[Markup]:
    found = list(_identical_images(splits))
    for split, ds in splits.items():
        found += [*_classes(split, ds), *_boxes(split, ds), *_conversion(split, ds)]
    return list(filter(None, found))


def _finding(split: str, text: str, count: int, examples: Iterable[str] = ()) -> Markup:
    """A line about `count` things, which unfolds to the first few of them. It is empty if there are none."""
    heading = [tag("b", f"{split}: ") if split else "", text]
    lines = [tag("li", example) for example in islice(examples, _EXAMPLES)]
    if not lines:
        return tag("div", heading, class_="finding") if count else Markup()
    if count > len(lines):
        lines.append(tag("li", f"and {count - len(lines):,} more"))
    unfolded = {"open": ""} if count < 4 else {}
    return tag("details", tag("summary", heading), tag("ul", lines), class_="finding", **unfolded)


def _samples(split: str, ds: Dataset, positions: np.ndarray, text: str) -> Markup:
    return _finding(split, f"{counted(len(positions), 'sample')} {text}", len(positions), ds[positions].keys())


def _classes(split: str, ds: Dataset) -> Iterator[Markup]:
    for name in class_fields(ds.schema):
        field, counts = ds.schema[name], ds.class_counts(name)
        if field.names:
            absent = [field.names[label] for label in np.flatnonzero(counts.totals()[: len(field.names)] == 0)]
            yield _finding(split, f"{counted(len(absent), 'class')} absent from {name}", len(absent), absent)
        if isinstance(field, Mask):
            blank = ds.shapes(name)[:, 0] > 0
            blank[counts.samples] = False
            yield _samples(split, ds, np.flatnonzero(blank), f"in which all of {name} is ignored")


def _boxes(split: str, ds: Dataset) -> Iterator[Markup]:
    for name, field in ds.schema.items():
        if isinstance(field, Boxes):
            column = ds.column(name)
            boxes, owners = column.items, column.owners()
            # Where a source counts both ends, as VOC does, an empty box is one pixel across.
            empty = (boxes[:, 2:] - boxes[:, :2] <= 1).any(axis=1)
            yield _samples(split, ds, np.unique(owners[empty]), f"with {name} that are empty or one pixel across")
            yield _samples(split, ds, np.flatnonzero(column.counts == 0), f"without any {name}")


def _conversion(split: str, ds: Dataset) -> Iterator[Markup]:
    notes = ds.notes
    text = f"{counted(len(notes.skipped), 'sample')} left out at conversion"
    yield _finding(split, text, len(notes.skipped), map(describe_note, notes.skipped))
    for text, count in notes.counts.items():
        yield _finding(split, f"Noted when written: {text}: {count:,}", count)


def _identical_images(splits: Mapping[str, Dataset]) -> Iterator[Markup]:
    """Images with equal checksums are compared byte for byte while the budget lasts, those across splits first."""
    kinds: dict[str, list[Places]] = defaultdict(list)
    budget = _COMPARED_BYTES
    for size, places in sorted(_equal_checksums(splits), key=lambda group: (not _across(group[1]), len(group[1]))):
        is_remote = view_of(splits[places[0][0]]).parallel_reads > 1
        cost = len(places) * max(size, _REMOTE_READ if is_remote else _LOCAL_READ)
        if cost > budget:
            kinds[f"images with equal checksums{_across(places)}, too many to compare byte for byte"].append(places)
            continue
        budget -= cost
        for same in _equal_bytes(splits, places):
            kinds[f"identical images{_across(same)}"].append(same)
    for kind, groups in kinds.items():
        text = f"{counted(len(groups), 'group')} of {kind} ({counted(sum(map(len, groups)), 'sample')})"
        yield _finding("", text, len(groups), (_listed(splits, places) for places in groups))


def _across(places: Places) -> str:
    return " across splits" if places[0][0] != places[-1][0] else ""


def _equal_checksums(splits: Mapping[str, Dataset]) -> list[tuple[int, Places]]:
    """Groups of samples whose images agree in checksum and stored size, each with that size."""
    marks = {}  # For each split, one number for each image: its size and then its checksum, or 0 if it is absent.
    for split, ds in splits.items():
        if ds.schema.size_field:
            cells = view_of(ds).cells(ds.schema.size_field)
            marks[split] = cells["size"].astype(np.uint64) << 32 | cells["crc"]
    values, counts = np.unique(np.concatenate([np.zeros(0, np.uint64), *marks.values()]), return_counts=True)
    repeated, groups = values[(counts > 1) & (values > 0)], defaultdict(list)
    for split, own in marks.items():
        for position in np.flatnonzero(np.isin(own, repeated)).tolist():
            groups[int(own[position])].append((split, position))
    return [(mark >> 32, places) for mark, places in groups.items()]


def _equal_bytes(splits: Mapping[str, Dataset], places: Places) -> list[Places]:
    groups = defaultdict(list)
    for split, position in places:
        ds = splits[split]
        if value := view_of(ds).stored(view_of(ds).row_of(position), ds.schema.size_field or ""):
            groups[value.cell.shape, bytes(value.read())].append((split, position))
    return [group for group in groups.values() if len(group) > 1]


def _listed(splits: Mapping[str, Dataset], places: Places) -> str:
    shown = [*places[:5], *places[5:][-1:]]  # The last is from another split, if any is.
    keys = [f"{split}{split and ': '}{splits[split].keys()[position]}" for split, position in shown]
    return " = ".join(keys) + (f" and {len(places) - len(shown):,} more" if len(places) > len(shown) else "")
