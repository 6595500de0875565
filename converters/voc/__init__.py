"""Pascal VOC: the development kit, or XML files as labelling tools export them.

Boxes become 0-based, and keep `difficult` and `truncated`. `mask` holds class ids and `instances` object numbers.
Where there are lists for both detection and segmentation, the latter become segmentation_train and segmentation_val.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from shardrec import Array, Boxes, InputError, Json, Labels, Mask
from shardrec.conversion import File, Item, Listing, Source, Split, option

from ..common.images import image_field
from ..common.naming import class_order, keys_of
from ..common.splits import overlap, split_folder
from .annotation import FLAGS, Annotation, is_annotation, read_annotation
from .layout import Sample, Samples, image_sets, is_mask

_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog",
    "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip
# The kit's colour map deals the bits of an id out to red, green and blue, brightest first.
_PALETTE = [[sum((id >> 3 * i + c & 1) << 7 - i for i in range(3)) for c in range(3)] for id in range(256)]
_OFFICIAL_STEM = re.compile(r"20(0[7-9]|1[0-2])_\d{6}")
_LABELMAP_ROW = re.compile(r"^([^#:\n][^:\n]*):(\d{1,3}),(\d{1,3}),(\d{1,3}):", re.MULTILINE)
_FILES = {"xml": "XML file", "mask": "SegmentationClass mask", "instances": "SegmentationObject mask"}
_NEEDED = {"main": "xml", "segmentation": "mask"}
_ZERO = "boxes that start at 0"


@dataclass(frozen=True)
class Options:
    task: str | None = option(None, "Only the splits in this folder of ImageSets.", ("main", "segmentation"))
    zero_based: bool = option(False, "The XML counts pixels from 0, not from 1 as VOC does.")


@dataclass(frozen=True)
class _Part:
    """The samples of one split, and the annotation files that it uses: by role, whether each sample must have one."""

    samples: list[Sample]
    roles: dict[str, bool]


def recognises(source: Source) -> bool:
    xml = [file for file in source.files if file.suffix == ".xml"]
    return any(map(is_annotation, xml[:: len(xml) // 16 + 1])) or any(map(is_mask, source.files))


def describe(source: Source, options: Options) -> Listing:
    samples, listing = Samples(source), Listing({})
    if all(sample.files.keys() == {"image"} for sample in samples.all) and not image_sets(source):
        raise InputError("there are no VOC XML files or SegmentationClass masks here.", file=source.label)
    images = [sample.files["image"] for sample in samples.all if "image" in sample.files]
    if not images:
        raise InputError("there are no images here.", file=source.label, hint="Give their folder as another SOURCE.")
    parts = _listed_parts(source, samples, options.task, listing.messages) or _folder_parts(samples.all)
    used = {sample for part in parts.values() for sample in part.samples}
    if unused := [sample.origin for sample in samples.all if sample not in used and "image" in sample.files]:
        listing.messages.append(f"{len(unused):,} images, such as {unused[0].inner}, are in no split: not converted.")
    annotations = _read_all(parts)
    fields = {"image": {"image": image_field(images)}, **_fields(source, annotations, images)}
    for name, part in parts.items():
        listing.splits[name] = _split(part, fields, annotations, options)
    if any(split.oddities[_ZERO] for split in listing.splits.values()):
        listing.messages.append("Some boxes start at 0, so the XML looks 0-based. If it is, give --zero-based.")
    return listing


def _listed_parts(source: Source, samples: Samples, task: str | None, messages: list[str]) -> dict[str, _Part]:
    present = _roles(samples.all)
    # Exports often hold lists for a task whose annotations they lack.
    everything = image_sets(source)
    everything = {place: lists for place, lists in everything.items() if _NEEDED[place[1]] in present} or everything
    sets = {place: lists for place, lists in everything.items() if task in (None, place[1])}
    if task and not sets:
        raise InputError(
            f"there are no lists in ImageSets/{task.title()}, or no annotations for them.", file=source.label
        )
    parts = {}
    for (kit, own), lists in sets.items():
        prefix = f"{kit}_" if len({kit for kit, _ in sets}) > 1 else ""
        prefix += "segmentation_" if own == "segmentation" and (kit, "main") in sets else ""
        members = {name: samples.listed(file) for name, file in lists.items()}
        apart = (members.get(name, ()) for name in ("train", "val", "test"))
        messages += overlap([sample.origin.name for sample in group if sample.files] for group in apart)
        both = {sample for name in ("train", "val") for sample in members.get(name, ())}
        if {"train", "val", "trainval"} <= members.keys() and all(
            s in both or not s.files for s in members["trainval"]
        ):
            del members["trainval"]
        for name, group in members.items():
            if any("image" in sample.files for sample in group):
                masks = own == "segmentation" or (kit, "segmentation") not in everything
                needed = _NEEDED[own] if _NEEDED[own] in present or not present else present[0]
                parts[prefix + name] = _listed_part(name, group, needed, masks)
            else:
                messages.append(f"{lists[name].inner} names no image that is here, so it was not converted.")
    if sets and not parts:
        raise InputError("\n".join(["no list in ImageSets can be converted.", *messages]), file=source.label)
    return parts


def _listed_part(name: str, samples: list[Sample], needed: str, masks: bool) -> _Part:
    if "aug" in name:
        samples = [
            replace(each, files=each.files | {"mask": each.files["augmented"]}) if "augmented" in each.files else each
            for each in samples
        ]
    # From 2008 on, the test labels are withheld, and the few XML files there belong to other tasks.
    if name == "test" and 2 * sum(needed in sample.files for sample in samples) < len(samples):
        return _Part(samples, {})
    return _Part(samples, {role: role == needed for role in _roles(samples) if masks or role == "xml"} | {needed: True})


def _folder_parts(samples: list[Sample]) -> dict[str, _Part]:
    annotated = {sample.origin.folder for sample in samples if sample.files.keys() != {"image"}}
    groups = defaultdict(list)
    for sample in samples:
        names = [split_folder(file.folder) for file in reversed(sample.files.values())]
        if sample.origin.folder in annotated or any(names):
            groups[next(filter(None, names), "train")].append(sample)
    return {name: _Part(group, dict.fromkeys(_roles(group), False)) for name, group in groups.items()}


def _roles(samples: list[Sample]) -> list[str]:
    return [role for role in _FILES if any(role in sample.files for sample in samples)]


def _read_all(parts: dict[str, _Part]) -> dict[File, Annotation]:
    annotations = {}
    for sample in (sample for part in parts.values() if "xml" in part.roles for sample in part.samples):
        if (file := sample.files.get("xml")) and file not in annotations:
            try:
                annotations[file] = read_annotation(file)
            except InputError as error:
                sample.error = error.with_traceback(None)
    return annotations


def _fields(source: Source, annotations: dict[File, Annotation], images: list[File]) -> dict[str, dict[str, Any]]:
    """The fields that each kind of annotation file gives, with one class table for all splits."""
    objects = [each for annotation in annotations.values() for each in annotation.objects]
    names = class_order(each.name for each in objects)
    official = any("The VOC20" in str(annotation.rest.get("source")) for annotation in annotations.values())
    official = (official or any(_OFFICIAL_STEM.fullmatch(image.stem) for image in images)) and set(names) <= {*_CLASSES}
    if table := _labelmap(source):
        mask = Mask(list(table), ignore=255, colors=list(table.values()))
    elif official:
        mask = Mask(("background", *_CLASSES), ignore=255, colors=_PALETTE[:21])
    else:
        mask = Mask(ignore=255, colors=_PALETTE)
    xml: dict[str, Any] = {"boxes": Boxes()}
    xml["labels"] = Labels(_CLASSES, ids=range(1, 21), colors=_PALETTE[1:21]) if official else Labels(names)
    flags = FLAGS if any("occluded" in each.flags for each in objects) else FLAGS[:2]
    xml |= {flag: Array("bool", of="boxes") for flag in flags} | {"attributes": Json(), "image_info": Json()}
    return {"xml": xml, "mask": {"mask": mask}, "instances": {"instances": Mask(ignore=255, colors=_PALETTE)}}


def _labelmap(source: Source) -> dict[str, list[int]]:
    """The names and colours of mask classes, where an export lists them."""
    file = next((file for file in source.files if file.base == "labelmap.txt"), None)
    return {name: list(map(int, color)) for name, *color in _LABELMAP_ROW.findall(file.text() if file else "")}


def _split(part: _Part, fields: dict[str, Any], annotations: dict[File, Annotation], options: Options) -> Split:
    schema = dict(fields["image"])
    split = Split(schema)
    for role, needed in part.roles.items():
        lacking = 0 if needed else sum(role not in each.files for each in part.samples if "image" in each.files)
        split.oddities[f"images with no {_FILES[role]}, kept as not annotated"] = lacking
        schema |= {name: replace(field, optional=lacking > 0) for name, field in fields[role].items()}
    images = [sample.files["image"] for sample in part.samples if "image" in sample.files]
    keys = dict(zip(images, keys_of(images)))
    for sample in part.samples:
        files = {role: file for role, file in sample.files.items() if role == "image" or role in part.roles}
        xml = files.pop("xml", None)
        item = Item(keys.get(sample.origin, sample.stem), dict(files), file=xml or sample.origin, line=sample.line)
        item.error = sample.error or _missing(sample, part)
        if xml and not item.error:
            item.declared = annotations[xml].size
            item.values |= _values(annotations[xml], schema, options.zero_based)
            if not options.zero_based:
                split.oddities[_ZERO] += sum(0 in each.box[:2] for each in annotations[xml].objects)
        split.items.append(item)
    return split


def _missing(sample: Sample, part: _Part) -> InputError | None:
    if "image" not in sample.files:
        return InputError(f"its image, {sample.stem}.*, is missing.")
    lacking = [_FILES[role] for role, needed in part.roles.items() if needed and role not in sample.files]
    return InputError(f"its {lacking[0]} is missing.") if lacking else None


def _values(annotation: Annotation, schema: dict[str, Any], zero_based: bool) -> dict[str, Any]:
    def start(value: float) -> float:
        return value if zero_based else 0 if 0 <= value < 1 else value - 1

    objects = annotation.objects
    return {
        "boxes": [[start(each.box[0]), start(each.box[1]), *each.box[2:]] for each in objects],
        "labels": [each.name for each in objects],
        **{flag: [each.flags.get(flag, False) for each in objects] for flag in FLAGS if flag in schema},
        "attributes": [each.rest for each in objects],
        "image_info": annotation.rest,
    }
