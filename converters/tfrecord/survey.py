"""One pass over every record, to learn which features there are. It keeps no pixels."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec import InputError
from shardrec.conversion import File, tfrecord, unzipped

from ..common.images import sampled
from .features import Read, stated_shape

KEY_FEATURES = "key", "image/filename", "filename", "file_name", "image/source_id", "id"
OBJECT_LABEL = "image/object/class/label"
# Each feature that holds the id of a class, and the feature that holds its name.
TEXT_OF_LABEL = {
    OBJECT_LABEL: "image/object/class/text",
    "image/class/label": "image/class/text",
    **{name: f"{name}_text" for name in ("label", "image/label", "class", "class_id", "target")},
}
LONGEST_NAME = 1024  # A string of more bytes than this is not taken for the name of a class.
_LONGEST_KEY, _MOST_FEATURES = 4096, 1000
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")


@dataclass(frozen=True, slots=True)
class ExampleRecord:
    """Where one record lies."""

    file: File
    number: int
    offset: int
    size: int

    def __str__(self) -> str:
        return f"{self.file}, record {self.number} at byte {self.offset:,}"

    def features(self) -> tfrecord.Features:
        return tfrecord.parse(tfrecord.unframe(self.file.read_range(self.offset, self.size)))


class FeatureSummary:
    """What all the records together show of one feature. A row is a record's number in the survey."""

    def __init__(self) -> None:
        self.rows, self.counts = array("q"), array("q")  # The rows that have the feature, and how many values each has.
        self.blank = array("q")  # The rows where it is one empty string.
        self.negative = array("q")  # The rows where it holds an integer below 0.
        self.kinds: set[str] = set()  # Any of "bytes", "int64" and "float32".
        self.low = self.high = 0  # The range of its integers, or of the lengths of its strings.
        self.is_text = True  # Whether all its strings are printable UTF-8.
        self.has_16_bit_png = False

    @property
    def kind(self) -> str | None:
        """The type of its values, or None if it has none or several."""
        return min(self.kinds) if len(self.kinds) == 1 else None

    def add(self, row: int, values: Any) -> None:
        self.rows.append(row)
        self.counts.append(len(values))
        if isinstance(values, list) and values:
            self.kinds.add("bytes")
            self.high = max(self.high, *map(len, values))
            self.is_text = self.is_text and all(map(_is_text, values))
            self.has_16_bit_png |= values[0].startswith(b"\x89PNG") and values[0][24:25] == b"\x10"
            if values == [b""]:
                self.blank.append(row)
        elif len(values) and values.dtype == np.int64:
            self.kinds.add("int64")
            # Most features hold one number, for which NumPy's reductions are slow.
            low, high = (values.item(),) * 2 if len(values) == 1 else (int(values.min()), int(values.max()))
            self.low, self.high = min(self.low, low), max(self.high, high)
            if low < 0:
                self.negative.append(row)
        elif len(values):
            self.kinds.add("float32")


def _is_text(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return not _CONTROL.search(data)


class RecordSurvey:
    def __init__(self) -> None:
        self.records: list[ExampleRecord] = []
        self.splits: list[str] = []  # The split of each record.
        self.declared: list[tuple[int, int] | None] = []  # The height and width that each record states.
        self.features: dict[str, FeatureSummary] = defaultdict(FeatureSummary)
        self.keys: dict[str, list[bytes]] = defaultdict(list)  # The values of each of `KEY_FEATURES`.
        # For each feature of `TEXT_OF_LABEL`, the pairs of id and name that occur. Either may be None.
        self.classes: dict[str, set[tuple[int | None, str | None]]] = defaultdict(set)

    def read(self, file: File, split: str) -> Iterator[tuple[ExampleRecord, InputError]]:
        """Add a file's records, and yield those that cannot be read."""
        number = offset = 0
        try:
            file = file if tfrecord.is_header(file.read_range(0, tfrecord.HEADER)) else unzipped(file)
            with file.open() as stream:
                for data in tfrecord.records(stream, file.size):
                    record = ExampleRecord(file, number, offset, len(data))
                    number, offset = number + 1, offset + len(data)
                    try:
                        self._add(record, split, tfrecord.parse(tfrecord.unframe(data)))
                    except InputError as error:
                        yield record, InputError(error.cause)
        except InputError as error:
            yield ExampleRecord(file, number, offset, 0), InputError(error.cause, hint="Download or copy it again.")

    def _add(self, record: ExampleRecord, split: str, features: tfrecord.Features) -> None:
        if len(self.features) + len(features.keys() - self.features.keys()) > _MOST_FEATURES:
            raise InputError(f"the records have more than {_MOST_FEATURES:,} different features.")
        for name, values in features.items():
            self.features[name].add(len(self.records), values)
            is_string = isinstance(values, list) and len(values) == 1
            if is_string and name in KEY_FEATURES and 0 < len(values[0]) <= _LONGEST_KEY:
                self.keys[name].append(values[0])
        for name, text in TEXT_OF_LABEL.items():
            # An image has one class. A longer feature of such a name holds something else, such as a mask's pixels.
            if (name in features or text in features) and (name == OBJECT_LABEL or len(features.get(name, ())) < 2):
                self.classes[name].update(classes_in(features, name))
        height, width, _ = stated_shape(features, "image")
        self.declared.append((height, width) if height and width else None)
        self.records.append(record)
        self.splits.append(split)

    def counts(self, name: str) -> np.ndarray:
        """How many values of a feature each record has, or -1 where it lacks the feature."""
        counts = np.full(len(self.records), -1)
        if name in self.features:
            counts[self.features[name].rows] = self.features[name].counts
        return counts

    def filled(self, name: str) -> np.ndarray:
        """Whether each record has a value of a feature that is not empty."""
        filled = self.counts(name) > 0
        filled[self.features[name].blank] = False
        return filled

    def holding(self, name: str) -> list[ExampleRecord]:
        """The records in which a feature is filled."""
        return [self.records[row] for row in np.flatnonzero(self.filled(name)).tolist()]

    def sampled(self, name: str, read: Read, most: int = 12) -> list[Any]:
        """What `read` gives for a few of the records in which a feature is filled."""
        return list(sampled(self.holding(name), lambda record: read(record.features()), most))


def classes_in(features: tfrecord.Features, name: str) -> list[tuple[int | None, str | None]]:
    """The id and the name of each class that a record gives in a feature of `TEXT_OF_LABEL` and in its partner."""
    ids, texts = features.get(name, []), features.get(TEXT_OF_LABEL[name], [])
    if isinstance(ids, np.ndarray) and ids.dtype == np.int64 and len(ids):
        named = isinstance(texts, list) and len(texts) == len(ids)
        return list(zip(ids.tolist(), map(_class_name, texts) if named else [None] * len(ids)))
    texts = ids if len(ids) else texts  # The label's own feature may hold names.
    return [(None, _class_name(text)) for text in texts] if isinstance(texts, list) else []


def _class_name(text: bytes) -> str | None:
    return text.decode(errors="backslashreplace") if 0 < len(text) <= LONGEST_NAME else None
