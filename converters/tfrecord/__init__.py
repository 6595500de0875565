"""TFRecord files of tf.train.Example, plain or compressed. TensorFlow is not needed.

Knows the records of the Object Detection API, DeepLab, TFDS and `shardrec export`. In any others, images are found
by their content, as files or as bare pixels beside a height and a width. Every other feature is kept.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardrec import InputError, UsageError
from shardrec.conversion import File, Item, Listing, Sizes, Source, Split, located, option, tfrecord

from ..common.images import is_image
from ..common.records import mask_messages, missing_shards
from ..common.splits import split_of_shard
from .described import add_exported, add_tfds, tfds_features
from .pixels import Pictures, PixelOptions
from .survey import KEYS, Plan, Record, Survey
from .values import OBJECT_LABEL, add_detections, add_label, add_rest

# A checkpoint's files are numbered too, as x.data-00000-of-00001.
_NAMED = re.compile(
    r"(\.(tfrecords?|records?|tfrec|tfr)|(?<!\.data)-\d+-of-\d+)(\.(gz|gzip|zlib|zz|z))?$", re.IGNORECASE
)
_TFDS = re.compile(r"[^-]+-(?P<split>.+)\.tfrecord-\d+-of-\d+")
_OTHER = {".csv", ".json", ".pbtxt", ".py", ".txt", ".xml"}


@dataclass(frozen=True)
class Options(PixelOptions):
    label_map: str | None = option(None, "The .pbtxt file that names the classes. By default, one in the source.")
    pixel_boxes: bool = option(False, "The image/object/bbox features hold pixels, not fractions.")


def recognises(source: Source) -> bool:
    return any(
        _holds_records(root.given) if root.given else any(_NAMED.search(file.base) for file in root.files)
        for root in source.roots
    )


def describe(source: Source, options: Options) -> Listing:
    files, survey = _record_files(source), Survey()
    broken: dict[str, list[Item]] = defaultdict(list)
    for path, item in missing_shards(map(str, files)).items():
        broken[_split_name(path)].append(item)
    splits: list[str] = []  # Of each record.
    for file in files:
        split = _split_name(file.name)
        broken[split] += [Item(_position(at), file=str(at), error=error) for at, error in survey.read(file)]
        splits += [split] * (len(survey.records) - len(splits))
    if not survey.records:
        first = next((item for items in broken.values() for item in items), None)
        raise (
            first.error.at(file=first.file)
            if first and first.error
            else InputError("there are no records here.", file=source.label)
        )
    plan, of_record = Plan(survey), np.array(splits)
    keys = _keys(plan, splits)
    with located(file=source.label):
        _find_fields(plan, source, files, of_record, options)
    # TensorFlow's decoders pay no heed to EXIF.
    listing = Listing({}, plan.messages, exif="ignore")
    for name, items in broken.items():
        listing.splits[name] = _split(plan, np.flatnonzero(of_record == name), keys)
        listing.splits[name].items += items
    return listing


def _record_files(source: Source) -> list[File]:
    found = {}
    for root in source.roots:
        for file in [root.given] if root.given else sorted(root.files, key=lambda file: file.name):
            if _NAMED.search(file.base) or _holds_records(file):
                found[file.name] = file
            elif root.given and file.suffix not in (".pbtxt", ".json"):
                raise InputError("this is not a TFRecord file.", file=file)
    return list(found.values())


def _holds_records(file: File) -> bool:
    if is_image(file) or file.suffix in _OTHER or "tfevents" in file.base:
        return False
    start = file.read_range(0, 1024)
    with suppress(zlib.error):
        return tfrecord.is_header(start) or tfrecord.is_header(zlib.decompressobj(47).decompress(start, 64))
    return False


def _split_name(path: str) -> str:
    match = _TFDS.fullmatch(path.rpartition("/")[2])
    return match["split"] if match else split_of_shard(path)


def _position(record: Record) -> str:
    return f"{record.file.name.partition('/')[2]}/{record.number}"


def _keys(plan: Plan, splits: list[str]) -> list[str]:
    """A feature that names every record of a split differently, or else file names and positions."""
    survey = plan.survey
    for name in KEYS:
        if len({*zip(splits, survey.keys[name])}) == len(splits) and survey.columns[name].is_text:
            plan.used |= {name} & {"key"}
            return [key.decode() for key in survey.keys[name]]
    keys = list(map(_position, survey.records))
    return keys if len({*zip(splits, keys)}) == len(keys) else [f"{r.file.name}/{r.number}" for r in survey.records]


def _find_fields(plan: Plan, source: Source, files: list[File], splits: np.ndarray, options: Options) -> None:
    columns = plan.survey.columns
    described = "key" in columns and _beside(source, files, "schema.json")
    plan.exported = bool(described and add_exported(plan, described))
    if not plan.exported:
        described = _beside(source, [file for file in files if _TFDS.fullmatch(file.base)], "features.json")
        leaves = tfds_features(source, described) if described else {}
        label_map = _label_map(plan, source, options)
        add_detections(plan, splits, label_map, relative=not options.pixel_boxes)
        Pictures(plan, options, {name: leaf.dtype for name, leaf in leaves.items() if leaf.kind == "Image"}).add()
        add_tfds(plan, leaves)
        add_label(plan, {} if "labels" in plan.rules else label_map)
        plan.rules = dict(sorted(plan.rules.items(), key=lambda pair: pair[0] != "image"))
        plan.messages += mask_messages({name: rule.field for name, rule in plan.rules.items()})
    add_rest(plan)


def _beside(source: Source, files: list[File], name: str) -> File | None:
    found = [file for folder in sorted({file.folder for file in files}) if (file := source.get(f"{folder}/{name}"))]
    if len({file.read() for file in found}) > 1:
        raise InputError(f"{found[0]} and {found[-1]} describe different datasets.", hint="Convert one at a time.")
    return found[0] if found else None


def _label_map(plan: Plan, source: Source, options: Options) -> dict[int, str]:
    given = source.given(".pbtxt")
    if options.label_map:
        given = Source([options.label_map]).given()
        if not given:
            raise UsageError("--label-map takes a .pbtxt file.")
    seen, maps = plan.survey.classes[OBJECT_LABEL], {}
    for file in given or (source.files if seen else []):
        if given or (file.suffix == ".pbtxt" and file.size < 16 << 20):
            with located(file=file):
                table = tfrecord.label_map(text) if re.search(r"(?m)^\s*item\b", text := file.text()) else {}
            if given and not table:
                raise InputError("this label map has no items.", file=file)
            # A map that merely lies nearby may belong to other records.
            if table and (given or all(not t or id is None or table.get(id, "").encode() == t for id, t in seen)):
                maps[str(file)] = table
    if any(table != next(iter(maps.values())) for table in maps.values()):
        raise InputError(f"there are several label maps: {', '.join(maps)}.", hint="Choose one with --label-map.")
    plan.messages += [f"Class names are from {path}." for path in list(maps)[:1]]
    return next(iter(maps.values()), {})


def _split(plan: Plan, rows: np.ndarray, keys: list[str]) -> Split:
    """The fields that these records have: optional where only some do."""
    rules = {name: rule for name, rule in plan.rules.items() if rule.required or rule.rows[rows].any() or not len(rows)}
    schema = {
        name: rule.field if rule.required or rule.rows[rows].all() else replace(rule.field, optional=True)
        for name, rule in rules.items()
    }
    reading = _Reading(
        {name: rule.read for name, rule in rules.items()},
        [name for name, rule in rules.items() if rule.relative],
        [name for name, field in schema.items() if field.of and not plan.exported],
    )
    split = Split(schema)
    for row in rows.tolist():
        record = plan.survey.records[row]
        sample = _Sample(record, reading)
        annotate = sample.annotate if reading.relative else None
        split.items.append(
            Item(keys[row], {}, sample.load, annotate, plan.survey.declared[row], str(record), size=record.size)
        )
    return split


@dataclass(frozen=True)
class _Reading:
    readers: Mapping[str, Callable[[tfrecord.Features], Any]]
    relative: list[str]
    of_boxes: list[str]  # These have no rows, rather than no value, where there are no boxes.


class _Sample:
    """Reads a record once, and holds its fractional boxes until the image's size is settled."""

    __slots__ = "fractions", "reading", "record"

    def __init__(self, record: Record, reading: _Reading) -> None:
        self.record, self.reading = record, reading
        self.fractions: dict[str, np.ndarray] = {}

    def load(self) -> dict[str, Any]:
        features, values = self.record.features(), {}
        for name, read in self.reading.readers.items():
            with located(field=name):
                values[name] = read(features)
        if (boxes := values.get("boxes")) is not None and self.reading.of_boxes and not len(boxes):
            values |= {name: [] for name in self.reading.of_boxes if values[name] is None}
        self.fractions = {name: values.pop(name) for name in self.reading.relative if values[name] is not None}
        return values

    def annotate(self, sizes: Sizes) -> dict[str, np.ndarray]:
        fractions, self.fractions = self.fractions, {}
        return {name: _in_pixels(boxes, sizes.source) for name, boxes in fractions.items()}


def _in_pixels(fractions: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A fraction that is a whole pixel, as nearly as float32 can say, becomes that pixel."""
    scale = np.tile(size[::-1], 2).astype(np.float64)
    whole = np.rint(fractions * scale)
    return np.where((whole / scale).astype(np.float32) == fractions, whole, fractions * scale)
