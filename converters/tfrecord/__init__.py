"""TFRecord files of tf.train.Example, plain or compressed. TensorFlow is not needed.

Knows the records of the Object Detection API, DeepLab, TFDS and `shardrec export`. In any others, images are found
by their content, as files or as bare pixels beside a height and a width. Every other feature is kept.
"""

import re
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from shardrec import InputError
from shardrec.conversion import File, Item, Listing, Source, located, option, tfrecord

from ..common.images import is_image
from ..common.records import mask_messages, missing_shards, shards_joined_train
from ..common.splits import split_of_shard
from ..common.text import only_one
from .classes import add_label, find_label_map
from .exported import add_exported
from .objects import add_detections
from .pixels import PictureFinder, PixelOptions
from .rules import FieldRules
from .survey import KEY_FEATURES, ExampleRecord, RecordSurvey
from .tfds import BOX_FORMATS, add_tfds, tfds_features

# A checkpoint's files are numbered too, as in x.data-00000-of-00001.
_RECORD_FILE = re.compile(
    r"(\.(tfrecords?|records?|tfrec|tfr)|(?<!\.data)-\d+-of-\d+)(\.(gz|gzip|zlib|zz|z))?$", re.IGNORECASE
)
_TFDS_FILE = re.compile(r"[^-]+-(?P<split>.+)\.tfrecord-\d+-of-\d+")
_NEVER_RECORDS = {".csv", ".json", ".pbtxt", ".py", ".txt", ".xml"}
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


@dataclass(frozen=True)
class Options(PixelOptions):
    label_map: str | None = option(None, "The .pbtxt file that names the classes. By default, one in the source.")
    pixel_boxes: bool = option(False, "The boxes hold pixels, not fractions.")
    box_format: str | None = option(None, "How TFDS boxes are written, in place of features.json's word.", BOX_FORMATS)


def recognises(source: Source) -> bool:
    return any(
        _holds_records(root.given) if root.given else any(_RECORD_FILE.search(file.base) for file in root.files)
        for root in source.roots
    )


def describe(source: Source, options: Options) -> Listing:
    files, survey = _record_files(source), RecordSurvey()
    broken: dict[str, list[Item]] = defaultdict(list)
    for path, item in missing_shards(map(str, files)).items():
        broken[_split_name(path)].append(item)
    for file in files:
        split = _split_name(file.name)
        broken[split] += [Item(_place(at), file=str(at), error=error) for at, error in survey.read(file, split)]
    if not survey.records:
        for item in (item for items in broken.values() for item in items):
            if item.error:
                raise item.error.at(file=item.file)
        raise InputError("there are no records here.", file=source.label)

    rules = FieldRules(survey)
    keys = _keys(rules)
    with located(file=source.label):
        _find_fields(rules, source, files, options)
    # TensorFlow's decoders pay no heed to EXIF.
    listing = Listing({}, rules.messages, exif="ignore")
    for name, items in broken.items():
        listing.splits[name] = rules.split(np.flatnonzero(np.array(survey.splits) == name), keys)
        listing.splits[name].items += items
    listing.messages += shards_joined_train(listing.splits, (file.name for file in files), _split_name)
    return listing


def _record_files(source: Source) -> list[File]:
    found = {}
    for root in source.roots:
        for file in [root.given] if root.given else sorted(root.files, key=lambda file: file.name):
            if _RECORD_FILE.search(file.base) or _holds_records(file):
                found[file.name] = file
            elif root.given and file.suffix not in (".pbtxt", ".json"):
                raise InputError("this is not a TFRecord file.", file=file)
    return list(found.values())


def _holds_records(file: File) -> bool:
    if is_image(file) or file.suffix in _NEVER_RECORDS or "tfevents" in file.base:
        return False
    start = file.read_range(0, 1024)
    with suppress(zlib.error):
        return tfrecord.is_header(start) or tfrecord.is_header(zlib.decompressobj(_GZIP_OR_ZLIB).decompress(start, 64))
    return False


def _split_name(path: str) -> str:
    match = _TFDS_FILE.fullmatch(path.rpartition("/")[2])
    return match["split"] if match else split_of_shard(path)


def _place(record: ExampleRecord) -> str:
    return f"{record.file.name.partition('/')[2]}/{record.number}"


def _keys(rules: FieldRules) -> list[str]:
    """Each record's key: a feature that differs for all the records of a split, or else its file and its number."""
    survey = rules.survey

    def distinct(keys: list[str] | list[bytes]) -> bool:
        return len(set(zip(survey.splits, keys))) == len(survey.records)

    for name in KEY_FEATURES:
        if distinct(survey.keys[name]) and survey.features[name].is_text:
            if name == "key":
                rules.used.add(name)
            return [key.decode() for key in survey.keys[name]]
    places = list(map(_place, survey.records))
    return places if distinct(places) else [f"{record.file.name}/{record.number}" for record in survey.records]


def _find_fields(rules: FieldRules, source: Source, files: list[File], options: Options) -> None:
    """Add a rule for each field. Each step takes the features that it knows, and the last takes all that are left."""
    schema_file = _beside(source, files, "schema.json") if "key" in rules.survey.features else None
    if not (schema_file and add_exported(rules, schema_file)):
        features_file = _beside(source, [file for file in files if _TFDS_FILE.fullmatch(file.base)], "features.json")
        declared = tfds_features(source, features_file) if features_file else {}
        label_map = find_label_map(rules, source, options.label_map)
        add_detections(rules, label_map, relative=not options.pixel_boxes)
        PictureFinder(rules, options, declared).add_all()
        add_tfds(rules, declared, options.box_format, options.pixel_boxes)
        add_label(rules, {} if "labels" in rules.by_field else label_map)
        # The first image of a schema gives each sample its size.
        rules.by_field = dict(sorted(rules.by_field.items(), key=lambda named: named[0] != "image"))
        rules.messages += mask_messages({name: rule.field for name, rule in rules.by_field.items()})
    rules.add_rest()


def _beside(source: Source, files: list[File], name: str) -> File | None:
    """The file of this name in the folders of `files`."""
    found = [file for folder in sorted({file.folder for file in files}) if (file := source.get(f"{folder}/{name}"))]
    return only_one(found, "describes another dataset") if found else None
