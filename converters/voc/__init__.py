"""Pascal VOC: the development kit, or XML files as labelling tools export them.

Boxes become 0-based, and keep `difficult` and `truncated`. `mask` holds class ids and `instances` object numbers.
Where there are lists for both detection and segmentation, the latter become segmentation_train and segmentation_val.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from shardrec import Field, InputError
from shardrec.conversion import File, Item, Listing, Source, Split, located, option

from ..common.images import image_field, sampled
from ..common.masks import MaskOptions, MaskRules
from ..common.naming import name_items
from .annotation import FLAGS, STARTS_AT_ZERO, Annotation, is_annotation, read_annotation
from .classes import INSTANCES, is_official, mask_rules, xml_fields
from .layout import VocSample, VocSamples, is_mask
from .splits import VocSplit, find_splits

_FILE_OF_ROLE = {"xml": "XML file", "mask": "SegmentationClass mask", "instances": "SegmentationObject mask"}


@dataclass(frozen=True)
class Options(MaskOptions):
    task: str | None = option(None, "Only the splits in this folder of ImageSets.", ("main", "segmentation"))
    zero_based: bool = option(False, "The XML counts pixels from 0, not from 1 as VOC does.")


def recognises(source: Source) -> bool:
    xml = [file for file in source.files if file.suffix == ".xml"]
    return any(sampled(xml, is_annotation, 16)) or any(map(is_mask, source.files))


def describe(source: Source, options: Options) -> Listing:
    samples, listing = VocSamples(source), Listing({})
    splits = find_splits(source, samples, options.task, listing.messages)
    images = [sample.files["image"] for sample in samples.all if "image" in sample.files]
    used = set(_used_files(splits.values(), "image"))
    if unused := [image for image in images if image not in used]:
        listing.messages.append(f"{len(unused):,} images, such as {unused[0].inner}, are in no split: not converted.")

    annotations = {file: read_annotation(file, options.zero_based) for file in _used_files(splits.values(), "xml")}
    official = is_official(annotations.values(), images)
    masks = _used_files(splits.values(), "mask")
    with located(file=source.label):
        rules = mask_rules(source, masks, official, options) if masks else MaskRules()
    fields: dict[str, dict[str, Field]] = {
        "image": {"image": image_field(images)},
        "xml": xml_fields(annotations.values(), official),
        "mask": {"mask": rules.field()},
        "instances": {"instances": INSTANCES},
    }
    for name, found in splits.items():
        split = listing.splits[name] = _empty_split(found, fields)
        for sample in found.samples:
            split.items.append(item := _item(sample, found, rules))
            if "xml" in found.roles and "xml" in sample.files and not item.error:
                _add_objects(split, item, annotations[sample.files["xml"]])
        name_items(split.items)
    if any(split.oddities[STARTS_AT_ZERO] for split in listing.splits.values()):
        listing.messages.append("Some boxes start at 0, so the XML looks 0-based. If it is, give --zero-based.")
    return listing


def _used_files(splits: Iterable[VocSplit], role: str) -> list[File]:
    """The files of one kind that these splits convert, each once."""
    samples = [sample for split in splits if role in ("image", *split.roles) for sample in split.samples]
    return list(dict.fromkeys(sample.files[role] for sample in samples if role in sample.files))


def _empty_split(found: VocSplit, fields: dict[str, dict[str, Field]]) -> Split:
    """A split with the fields of each kind of file that it uses. They are optional if some images lack that file."""
    schema, oddities = dict(fields["image"]), Counter[str]()
    for role in found.roles:
        lacking = sum("image" in each.files and role not in each.files for each in found.samples)
        if optional := lacking > 0 and role != found.required:
            oddities[f"images with no {_FILE_OF_ROLE[role]}, kept as not annotated"] = lacking
        schema |= {name: replace(field, optional=optional) for name, field in fields[role].items()}
    return Split(schema, oddities=oddities)


def _item(sample: VocSample, split: VocSplit, rules: MaskRules) -> Item:
    files = {role: file for role, file in sample.files.items() if role in ("image", *split.roles)}
    xml, mask = files.pop("xml", None), files.pop("mask", None)
    item = Item(sample.stem, dict(files), file=xml or sample.origin, error=sample.error)
    if mask:
        item.load, item.size = partial(rules.load, mask), mask.size
    if "image" not in files:
        item.error = item.error or InputError(f"its image, {sample.stem}.*, is missing.")
    elif split.required and split.required not in sample.files:
        item.error = item.error or InputError(f"its {_FILE_OF_ROLE[split.required]} is missing.")
    return item


def _add_objects(split: Split, item: Item, annotation: Annotation) -> None:
    item.declared, item.error = annotation.size, annotation.error
    item.values["image_info"] = annotation.rest
    for name in split.schema.keys() & {"boxes", "labels", "attributes", *FLAGS}:
        item.values[name] = [each.get(name, False) for each in annotation.objects]
    split.oddities.update(annotation.oddities)
