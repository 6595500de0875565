"""Pascal VOC: the development kit, or XML files as labelling tools export them.

Boxes become 0-based, and keep `difficult` and `truncated`. `mask` holds class ids and `instances` object numbers.
Where there are lists for both detection and segmentation, the latter become segmentation_train and segmentation_val.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shardrec import Array, Boxes, Field, InputError, Json
from shardrec.conversion import File, Item, Listing, Picture, Source, Split, located, option

from ..common.boxes import ROTATED
from ..common.images import image_field
from ..common.masks import MaskOptions, MaskRules
from ..common.naming import keys_of
from .annotation import FLAGS, Annotation, is_annotation, read_annotation
from .classes import INSTANCES, is_official, mask_rules, object_labels
from .layout import VocSample, VocSamples, is_mask
from .splits import VocSplit, find_splits

_FILE_OF_ROLE = {"xml": "XML file", "mask": "SegmentationClass mask", "instances": "SegmentationObject mask"}
_STARTS_AT_ZERO = "boxes that start at 0"


@dataclass(frozen=True)
class Options(MaskOptions):
    task: str | None = option(None, "Only the splits in this folder of ImageSets.", ("main", "segmentation"))
    zero_based: bool = option(False, "The XML counts pixels from 0, not from 1 as VOC does.")


def recognises(source: Source) -> bool:
    xml = [file for file in source.files if file.suffix == ".xml"]
    return any(map(is_annotation, xml[:: len(xml) // 16 + 1])) or any(map(is_mask, source.files))


def describe(source: Source, options: Options) -> Listing:
    samples, listing = VocSamples(source), Listing({})
    splits = find_splits(source, samples, options.task, listing.messages)
    images = _files(samples.all, "image")
    used = {sample.origin for split in splits.values() for sample in split.samples}
    if unused := [image for image in images if image not in used]:
        listing.messages.append(f"{len(unused):,} images, such as {unused[0].inner}, are in no split: not converted.")

    annotations = _read_all(_using(splits.values(), "xml"))
    official = is_official(list(annotations.values()), images)
    masks = _files(_using(splits.values(), "mask"), "mask")
    with located(file=source.label):
        rules = mask_rules(source, masks, official, options) if masks else MaskRules()
    fields: dict[str, dict[str, Field]] = {
        "image": {"image": image_field(images)},
        "xml": _xml_fields(list(annotations.values()), official),
        "mask": {"mask": rules.field()},
        "instances": {"instances": INSTANCES},
    }
    for name, found in splits.items():
        split = listing.splits[name] = _empty_split(found, fields)
        own_images = _files(found.samples, "image")
        keys = dict(zip(own_images, keys_of(own_images)))
        for sample in found.samples:
            item = _item(keys.get(sample.origin, sample.stem), sample, found, rules)
            if "xml" in found.roles and "xml" in sample.files and not item.error:
                _add_objects(split, item, annotations[sample.files["xml"]], options.zero_based)
            split.items.append(item)
    if any(split.oddities[_STARTS_AT_ZERO] for split in listing.splits.values()):
        listing.messages.append("Some boxes start at 0, so the XML looks 0-based. If it is, give --zero-based.")
    return listing


def _using(splits: Collection[VocSplit], role: str) -> list[VocSample]:
    """The samples of those splits that use one kind of annotation file."""
    return [sample for split in splits if role in split.roles for sample in split.samples]


def _files(samples: Iterable[VocSample], role: str) -> list[File]:
    return [sample.files[role] for sample in samples if role in sample.files]


def _read_all(samples: Iterable[VocSample]) -> dict[File, Annotation]:
    """The contents of the XML files. A sample whose file cannot be read is given the error."""
    annotations = {}
    for sample in samples:
        if (file := sample.files.get("xml")) and file not in annotations:
            try:
                annotations[file] = read_annotation(file)
            except InputError as error:
                sample.error = error.with_traceback(None)
    return annotations


def _xml_fields(annotations: list[Annotation], official: bool) -> dict[str, Field]:
    occluded = any("occluded" in each.flags for annotation in annotations for each in annotation.objects)
    return {
        "boxes": Boxes(),
        "labels": object_labels(annotations, official),
        **{flag: Array("bool", of="boxes") for flag in FLAGS if occluded or flag != "occluded"},
        "attributes": Json(of="boxes"),
        "image_info": Json(),
    }


def _empty_split(found: VocSplit, fields: dict[str, dict[str, Field]]) -> Split:
    """A split with the fields of each kind of file that it uses. They are optional if some images lack that file."""
    schema = dict(fields["image"])
    split = Split(schema)
    for role in found.roles:
        lacking = sum("image" in each.files and role not in each.files for each in found.samples)
        if optional := lacking > 0 and role != found.required:
            split.oddities[f"images with no {_FILE_OF_ROLE[role]}, kept as not annotated"] = lacking
        schema |= {name: replace(field, optional=optional) for name, field in fields[role].items()}
    return split


def _item(key: str, sample: VocSample, split: VocSplit, rules: MaskRules) -> Item:
    files = {role: file for role, file in sample.files.items() if role in ("image", *split.roles)}
    xml, mask = files.pop("xml", None), files.pop("mask", None)
    item = Item(key, dict(files), file=xml or sample.origin, line=sample.line, error=sample.error)
    if mask:
        item.load, item.size = partial(_read_mask, rules, mask), mask.size
    if "image" not in files:
        item.error = item.error or InputError(f"its image, {sample.stem}.*, is missing.")
    elif split.required and split.required not in sample.files:
        item.error = item.error or InputError(f"its {_FILE_OF_ROLE[split.required]} is missing.")
    return item


def _read_mask(rules: MaskRules, file: File) -> dict[str, Picture]:
    return {"mask": rules.read(file)}


def _add_objects(split: Split, item: Item, annotation: Annotation, zero_based: bool) -> None:
    objects = annotation.objects
    values: dict[str, Any] = {
        "boxes": [each.corners(zero_based) for each in objects],
        "labels": [each.name for each in objects],
        **{flag: [each.flags.get(flag, False) for each in objects] for flag in FLAGS if flag in split.schema},
        "attributes": [each.rest for each in objects],
        "image_info": annotation.rest,
    }
    item.values, item.declared = item.values | values, annotation.size
    split.oddities[ROTATED] += sum(each.degrees != 0 for each in objects)
    if not zero_based:
        split.oddities[_STARTS_AT_ZERO] += sum(0 in each.box[:2] and not each.continuous for each in objects)
