"""The rules that make fields out of features, and how a sample is read with them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from shardrec import Array, Bytes, Field, Json, Text
from shardrec.conversion import Item, Sizes, Split, located, tfrecord

from ..common.naming import fields_in_use, free_name
from .features import Read, first, numbers, plain, tensor
from .survey import LONGEST_NAME, ExampleRecord, RecordSurvey


@dataclass(frozen=True)
class FieldRule:
    """How one field is made from a record's features."""

    field: Field
    read: Read  # It is called for the records that have a value. It must be picklable.
    rows: np.ndarray  # Whether each record of the survey has a value.
    relative: bool = False  # Whether `read` gives boxes or keypoints as fractions of the image.
    required: bool = False  # Whether a record without a value is broken.


@dataclass
class FieldRules:
    """The rules that have been found so far, and the features that they use."""

    survey: RecordSurvey
    by_field: dict[str, FieldRule] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    messages: list[str] = field(default_factory=list)

    def add(self, name: str, rule: FieldRule, *features: str) -> str:
        """Add the rule that uses these features, and return the name that its field gets."""
        name = free_name(re.sub("^image/(object/)?|/encoded$", "", name), self.by_field)
        self.by_field[name] = rule
        self.used.update(features)
        return name

    def unused(self) -> list[str]:
        return sorted(self.survey.features.keys() - self.used)

    def add_rest(self) -> None:
        """Add each feature that no other rule uses, as the plainest field that holds all its values."""
        for name in self.unused():
            self.add(name, self._plain_rule(name), name)

    def _plain_rule(self, name: str) -> FieldRule:
        summary, counts = self.survey.features[name], self.survey.counts(name)
        numeric, most = summary.kind in ("int64", "float32"), int(counts.max())
        read: Read = partial(numbers, name) if numeric else partial(plain, name, summary.is_text)
        if most != 1 or not summary.kind:
            length = most if len(set(summary.counts)) == 1 else None
            return FieldRule(Array(summary.kind, (length,)) if numeric else Json(), read, counts >= 0)
        if numeric or summary.is_text:
            return FieldRule(Array(summary.kind) if numeric else Text(), partial(first, read), counts > 0)
        arrays = self.survey.sampled(name, lambda features: tfrecord.tensor(features[name][0]), 4)
        forms = {None if array is None else (array.dtype.name, array.ndim) for array in arrays}
        if len(forms) == 1 and (form := forms.pop()):
            dtype, rank = form
            return FieldRule(Array(dtype, (None,) * rank), partial(tensor, name), self.survey.filled(name))
        if summary.high > LONGEST_NAME:
            self.messages.append(f"{name!r} is kept as bytes. If it holds pixels, give --shape {name}=HEIGHT,WIDTH.")
        return FieldRule(Bytes(), partial(first, read), counts > 0)

    def split(self, rows: np.ndarray, keys: list[str]) -> Split:
        """The split of these records."""
        counts = {name: int(rule.rows[rows].sum()) for name, rule in self.by_field.items()}
        required = {name: len(rows) for name, rule in self.by_field.items() if rule.required}
        fields = {name: rule.field for name, rule in self.by_field.items()}
        split = Split(fields_in_use(fields, counts | required, len(rows)))
        reads = {name: self.by_field[name].read for name in split.schema}
        relative = [name for name in reads if self.by_field[name].relative]
        patchy = [name for name in reads if counts[name] < len(rows)]
        for row in rows.tolist():
            record, declared = self.survey.records[row], self.survey.declared[row]
            absent = tuple(name for name in patchy if not self.by_field[name].rows[row])
            sample = _RecordSample(record, reads, relative, absent)
            annotate = sample.annotate if relative else None
            split.items.append(Item(keys[row], {}, sample.load, annotate, declared, str(record), size=record.size))
        return split


@dataclass(slots=True)
class _RecordSample:
    """Reads a record once, and holds its fractions back until the image's size is known."""

    record: ExampleRecord
    reads: Mapping[str, Read]
    relative: list[str]
    absent: tuple[str, ...]  # The fields for which this record has no value.
    fractions: dict[str, np.ndarray] | None = None

    def load(self) -> dict[str, Any]:
        features = self.record.features()
        values: dict[str, Any] = {}
        for name, read in self.reads.items():
            with located(field=name):
                values[name] = None if name in self.absent else read(features)
        self.fractions = {name: values.pop(name) for name in self.relative if values[name] is not None}
        return values

    def annotate(self, sizes: Sizes) -> dict[str, np.ndarray]:
        fractions, self.fractions = self.fractions or {}, None
        return {name: _in_pixels(value, sizes.source) for name, value in fractions.items()}


def _in_pixels(fractions: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Boxes or keypoints in pixels. The float32 that is nearest to a whole pixel becomes that pixel."""
    height, width = size
    scale = np.array([width, height, width, height] if fractions.shape[-1] == 4 else [width, height, 1], np.float64)
    whole = np.rint(fractions * scale)
    return np.where((whole / scale).astype(np.float32) == fractions, whole, fractions * scale)
