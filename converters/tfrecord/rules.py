"""The rules that make fields out of features, and how a sample is read with them."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardrec import Field, InputError
from shardrec.conversion import File, Item, Sizes, Split, located, tfrecord

from ..common.naming import free_name
from .survey import ExampleRecord, RecordSurvey

Read = Callable[[tfrecord.Features], Any]


@dataclass(frozen=True)
class FieldRule:
    """How one field is made from a record's features."""

    field: Field
    read: Read  # It returns None where the record has no value. It must be picklable.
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

    def split(self, rows: np.ndarray, keys: list[str]) -> Split:
        """The split of these records. It has the fields that any of them has, as optional ones where some lack them."""
        schema = {}
        for name, rule in self.by_field.items():
            if rule.required or rule.rows[rows].all():
                schema[name] = rule.field
            elif rule.rows[rows].any():
                schema[name] = replace(rule.field, optional=True)
        reads = {name: self.by_field[name].read for name in schema}
        relative = [name for name in schema if self.by_field[name].relative]
        split = Split(schema)
        for row in rows.tolist():
            record = self.survey.records[row]
            sample = _RecordSample(record, reads, relative)
            annotate = sample.annotate if relative else None
            declared = self.survey.declared[row]
            split.items.append(Item(keys[row], {}, sample.load, annotate, declared, str(record), size=record.size))
        return split


@dataclass(slots=True)
class _RecordSample:
    """Reads a record once, and holds its fractions back until the image's size is known."""

    record: ExampleRecord
    reads: Mapping[str, Read]
    relative: list[str]
    fractions: dict[str, np.ndarray] | None = None

    def load(self) -> dict[str, Any]:
        features, values = self.record.features(), {}
        for name, read in self.reads.items():
            with located(field=name):
                values[name] = read(features)
        self.fractions = {name: values.pop(name) for name in self.relative if values[name] is not None}
        return values

    def annotate(self, sizes: Sizes) -> dict[str, np.ndarray]:
        fractions, self.fractions = self.fractions or {}, None
        return {name: _in_pixels(np.asarray(value), sizes.source) for name, value in fractions.items()}


def _in_pixels(fractions: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Boxes or keypoints in pixels. The float32 that is nearest to a whole pixel becomes that pixel."""
    if not len(fractions):
        return fractions
    height, width = size
    scale = np.array([width, height, width, height] if fractions.shape[-1] == 4 else [width, height, 1], np.float64)
    whole = np.rint(fractions * scale)
    return np.where((whole / scale).astype(np.float32) == fractions, whole, fractions * scale)


def numbers(name: str, features: tfrecord.Features) -> np.ndarray:
    values = features.get(name, [])
    if isinstance(values, list) and values:
        raise InputError(f"{name!r} holds strings, not numbers.")
    return np.asarray(values)


def plain(name: str, is_text: bool, features: tfrecord.Features) -> list[Any]:
    """A feature's values in Python's own types."""
    values = features.get(name, [])
    if not isinstance(values, list):
        return values.tolist()
    return [value.decode() for value in values] if is_text else values


def one_string(name: str, features: tfrecord.Features) -> bytes:
    if not isinstance(features[name], list) or len(features[name]) != 1:
        raise InputError(f"{name!r} does not hold one string of bytes.")
    return features[name][0]


def tensor(name: str, features: tfrecord.Features) -> np.ndarray:
    if (array := tfrecord.tensor(one_string(name, features))) is None:
        raise InputError(f"{name!r} is not a serialised tensor, as it is in other records.")
    return array


def first(read: Read, features: tfrecord.Features) -> Any:
    return next(iter(read(features)), None)


def if_present(name: str, read: Read, features: tfrecord.Features) -> Any:
    return read(features) if name in features else None


def if_filled(name: str, read: Read, features: tfrecord.Features) -> Any:
    """What `read` gives, or None where the feature is absent, has no values or is one empty string."""
    values = features.get(name, [])
    is_blank = isinstance(values, list) and values == [b""]
    return read(features) if len(values) and not is_blank else None


@contextmanager
def expecting(what: str, file: File | None = None) -> Iterator[None]:
    """Turn the errors that data of the wrong structure causes into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"this is not {what}: {error}.", file=file) from None
