"""One pass over every record, to learn which features there are. It keeps no pixels."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from shardrec import Field, InputError
from shardrec.conversion import File, tfrecord, unzipped

from ..common.naming import free_name

KEYS = "key", "image/filename", "filename", "file_name", "image/source_id", "id"
# tfrecord.Features that hold a class's number, each with the one that holds its name.
CLASSES = {
    "image/object/class/label": "image/object/class/text",
    "image/class/label": "image/class/text",
    **{name: f"{name}_text" for name in ("label", "image/label", "class", "class_id", "target")},
}
SHORT = 1024  # Bytes. Longer values are no names.
_MOST_FEATURES = 1000
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_SIDES = "height|h|rows|n_?rows|num_rows", "width|w|cols|columns|n_?cols|num_cols", "(?:n|num|nb)?_?channels?|depth|c|d"


@dataclass(frozen=True, slots=True)
class Record:
    file: File
    number: int
    offset: int
    size: int

    def __str__(self) -> str:
        return f"{self.file}, record {self.number} at byte {self.offset:,}"

    def features(self) -> tfrecord.Features:
        return tfrecord.parse(tfrecord.unframe(self.file.read_range(self.offset, self.size)))


class Column:
    """What all records together say of one feature."""

    def __init__(self) -> None:
        self.rows, self.counts = array("q"), array("q")  # The records that have it, and how many values each has.
        self.blank = array("q")  # Those where it is one empty string.
        self.negative = array("q")  # Those where it holds an integer below 0.
        self.kinds: set[str] = set()  # Of "bytes", "int64" and "float32".
        self.low = self.high = 0  # The range of its integers, or of the lengths of its strings.
        self.is_text, self.is_deep = True, False

    @property
    def kind(self) -> str | None:
        return min(self.kinds) if len(self.kinds) == 1 else None

    def add(self, row: int, values: Any) -> None:
        self.rows.append(row)
        self.counts.append(len(values))
        if isinstance(values, list) and values:
            self.kinds.add("bytes")
            self.high = max(self.high, *map(len, values))
            self.is_text = self.is_text and all(map(_is_text, values))
            self.is_deep |= values[0].startswith(b"\x89PNG") and values[0][24:25] == b"\x10"
            if values == [b""]:
                self.blank.append(row)
        elif len(values):
            self.kinds.add("int64" if values.dtype == np.int64 else "float32")
            if values.dtype == np.int64:
                low, high = (values.item(),) * 2 if len(values) == 1 else (int(values.min()), int(values.max()))
                self.low, self.high = min(self.low, low), max(self.high, high)
                if low < 0:
                    self.negative.append(row)


def _is_text(data: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        return not _CONTROL.search(data) and data.decode() is not None
    return False


class Survey:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self.columns: dict[str, Column] = defaultdict(Column)
        self.declared: list[tuple[int, int] | None] = []
        self.keys: dict[str, list[bytes]] = defaultdict(list)
        self.classes: dict[str, set[tuple[Any, bytes | None]]] = defaultdict(set)  # The (id, name) pairs seen.

    def read(self, file: File) -> Iterator[tuple[Record, InputError]]:
        """Add a file's records, and yield those that cannot be read."""
        number = offset = 0
        try:
            file = file if tfrecord.is_header(file.read_range(0, tfrecord.HEADER)) else unzipped(file)
            with file.open() as stream:
                for data in tfrecord.records(stream, file.size):
                    record = Record(file, number, offset, len(data))
                    number, offset = number + 1, offset + len(data)
                    try:
                        self._add(record, tfrecord.parse(tfrecord.unframe(data)))
                    except InputError as error:
                        yield record, InputError(error.cause)
        except InputError as error:
            yield Record(file, number, offset, 0), InputError(error.cause, hint="Download or copy it again.")

    def _add(self, record: Record, features: tfrecord.Features) -> None:
        if len(self.columns) + len(features.keys() - self.columns.keys()) > _MOST_FEATURES:
            raise InputError(f"the records have more than {_MOST_FEATURES:,} different features.")
        for name, values in features.items():
            self.columns[name].add(len(self.records), values)
            if name in KEYS and isinstance(values, list) and len(values) == 1 and 0 < len(values[0]) <= 4 * SHORT:
                self.keys[name].append(values[0])
        for name, text in CLASSES.items():
            if name in features or text in features:
                ids, texts = features.get(name, []), features.get(text, [])
                if isinstance(ids, np.ndarray) and ids.dtype == np.int64 and 0 < len(ids) <= 16 * SHORT:
                    named = isinstance(texts, list) and len(texts) == len(ids)
                    self.classes[name].update(zip(ids.tolist(), texts if named else [None] * len(ids)))
                elif isinstance(words := ids if len(ids) else texts, list):
                    self.classes[name].update((None, word) for word in words if len(word) <= SHORT)
        height, width, _ = stated_shape(features, "image")
        self.declared.append((height, width) if height and width else None)
        self.records.append(record)

    def counts(self, name: str) -> np.ndarray:
        """How many values of a feature each record has; -1 where it is absent."""
        counts = np.full(len(self.records), -1)
        if name in self.columns:
            counts[self.columns[name].rows] = self.columns[name].counts
        return counts

    def filled(self, name: str) -> np.ndarray:
        """Which records have a value that is not empty."""
        filled = self.counts(name) > 0
        filled[self.columns[name].blank] = False
        return filled

    def spread(self, name: str, count: int) -> list[Record]:
        """Some of the records that have a feature, from first to last."""
        rows = np.flatnonzero(self.filled(name))
        return [self.records[row] for row in rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]]


def stated_shape(features: tfrecord.Features, name: str) -> list[int | None]:
    """The height, width and channels that a record states for a feature, under any of the usual names."""
    sides: list[int | None] = [None] * 3
    for feature, axis in _size_features(tuple(features), name):
        if len(values := sizes_in(features[feature])) in ((2, 3) if axis is None else (1,)):
            sides[axis or 0 : (axis or 0) + len(values)] = values
    return sides


def sizes_in(values: Any) -> list[int]:
    """A feature as up to three sizes, whether it holds integers, floats or digits; else nothing."""
    if len(values) > 3:
        return []
    numbers = (
        [int(v) if len(v) < 10 and v.isdigit() else 0 for v in values] if isinstance(values, list) else values.tolist()
    )
    return list(map(int, numbers)) if all(0 < number < 2**31 and number % 1 == 0 for number in numbers) else []


@lru_cache(256)
def _size_features(names: tuple[str, ...], owner: str) -> list[tuple[str, int | None]]:
    """Each with its axis, or None for a whole shape. Those named after `owner` come last, and so prevail."""
    own = re.escape(re.sub(r"[/_.](raw|encoded|bytes|data|pixels)$", "", owner))
    return [
        (name, axis)
        for prefix in (r"((image|img|im)[/_.-]?)?", rf"({own}|{re.escape(owner)})[/_.-]?")
        for axis, ending in [(None, "shape|size|dims?"), *enumerate(_SIDES)]
        for name in names
        if re.fullmatch(f"{prefix}({ending})", name, re.IGNORECASE)
    ]


@dataclass(frozen=True)
class Rule:
    """How one field is made of a record's features."""

    field: Field
    read: Callable[[tfrecord.Features], Any]
    rows: np.ndarray  # Which records give it a value.
    relative: bool = False  # Whether `read` gives boxes as fractions of the image.
    required: bool = False


@dataclass
class Plan:
    """The fields found so far, and the features that they account for."""

    survey: Survey
    rules: dict[str, Rule] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    messages: list[str] = field(default_factory=list)
    exported: bool = False  # Whether the fields are those of a dataset that was exported.

    def add(self, name: str, rule: Rule, *features: str) -> None:
        self.rules[free_name(re.sub("^image/(object/)?|/encoded$", "", name), self.rules)] = rule
        self.used.update(features)

    def left(self) -> list[str]:
        return sorted(self.survey.columns.keys() - self.used)
