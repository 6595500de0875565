"""COCO and LVIS: the official download, or JSON as labelling tools export it.

Give the annotations and the images, as folders or zips. To use only some JSON files, give those as SOURCEs. A split's
instances, keypoints, captions, panoptic and stuff files are joined into one dataset.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from shardrec import Array, Field, Json, Text
from shardrec.conversion import Listing, Sizes, Source, Split, located

from ..common.images import image_field, images_of
from ..common.keypoints import KeypointOptions, flip_message
from ..common.reporting import blaming
from ..common.splits import joined_train, overlap, split_of_list
from .categories import Categories
from .document import Document, Id, is_coco, unpack
from .layout import CocoSplit, find_splits
from .objects import ImageAnnotations, ObjectFields
from .panoptic import panoptic_fields, panoptic_masks, panoptic_png, panoptic_pngs

# For each kind of object: the roles of the files that hold it, and the prefix of its fields if it is not the first.
_KINDS = [(("instances", "keypoints"), ""), (("panoptic",), "segment_"), (("stuff",), "stuff_")]


Options = KeypointOptions


def recognises(source: Source) -> bool:
    largest = sorted((file for file in source.files if file.suffix == ".json"), key=lambda file: -file.size)
    return any(map(is_coco, largest[:16]))


def describe(source: Source, options: Options) -> Listing:
    listing = Listing({})
    found = find_splits(source, listing.messages)
    items = [item for each in found.values() for item in each.items.values()]
    listing.splits = {name: Split({}, list(each.items.values())) for name, each in found.items()}
    images = {name: images_of(split) for name, split in listing.splits.items()}
    listing.messages += overlap([images[name] for name in found if found[name].documents.keys() != {"image_info"}])
    if "train" in found and not any(split_of_list(each.file) for each in found["train"].documents.values()):
        listing.messages += joined_train(images)

    kinds = [(roles, prefix) for roles, prefix in _KINDS if any(each.holding(roles) for each in found.values())]
    for number, (roles, prefix) in enumerate(kinds):
        _add_objects(source, listing, found, roles, prefix if number else "", options)

    ids = [item.values["image_id"] for item in items]
    numbered = all(type(id) is int and abs(id) < 2**63 for id in ids)
    for item, id in zip(items, ids):
        item.values["image_id"] = id if numbered else str(id)
    image = image_field(images_of(*listing.splits.values()))
    about_image = {"image_id": Array("int64") if numbered else Text(), "file_name": Text(), "image_info": Json()}
    for name, each in found.items():
        split = listing.splits[name]
        if captions := each.documents.get("captions"):
            for id in _extend(split, each, [captions], {"captions": Json()}):
                texts = [entry.get("caption") for entry in unpack(captions.annotations.get(id, []))]
                each.items[id].values["captions"] = texts
            if "boxes" not in split.schema:
                listing.messages.append(f"{captions.file.base} holds captions, not objects: {name} has no boxes.")
        split.schema = {"image": image, **split.schema, **about_image}
        split.items += each.orphans()
        split.metadata = {"coco": {role: document.about for role, document in each.documents.items()}}

    # The official images were annotated as they are stored. An export does not say which way up its images were shown.
    urls = (str(item.values["image_info"].get("coco_url")) for item in items)
    listing.exif = "ignore" if all("coco" in url[:40] for url in urls) else None
    return listing


def _extend(split: Split, found: CocoSplit, documents: Sequence[Document], fields: Mapping[str, Field]) -> list[Id]:
    """Add fields to a split, and return the ids of the images that have them: those that the documents list."""
    covered = [id for id in found.items if any(id in document.images for document in documents)]
    optional = len(covered) < len(found.items)
    split.schema = {**split.schema, **{name: replace(field, optional=optional) for name, field in fields.items()}}
    return covered


def _add_objects(
    source: Source, listing: Listing, splits: dict[str, CocoSplit], roles: Sequence[str], prefix: str, options: Options
) -> None:
    """Give every split the fields and the values of one kind of object."""
    everywhere = [document for found in splits.values() for document in found.holding(roles)]
    categories, panoptic = Categories(everywhere), "panoptic" in roles
    objects = ObjectFields.of(everywhere, categories, prefix, panoptic=panoptic, scores=options.keypoint_scores)
    masks = panoptic_fields(categories) if panoptic else {}
    listing.messages += categories.messages
    if "keypoints" in objects.fields:
        listing.messages.append(flip_message(objects.fields["keypoints"]))

    for name, found in splits.items():
        if not (documents := found.holding(roles)):
            continue
        split, main = listing.splits[name], documents[0]
        pngs = panoptic_pngs(source, main.file) if panoptic else {}
        split.oddities += main.oddities
        if "masks" in objects.fields:
            total = sum(map(len, main.annotations.values()))
            split.oddities["objects without a segmentation, whose mask is empty"] += total - main.outlined
        for id in _extend(split, found, documents, objects.schema() | masks):
            item = found.items[id]
            by_file = [
                ImageAnnotations(each.file, categories.labels[each], each.annotations.get(id, [])) for each in documents
            ]
            if any(each.packed for each in by_file):
                item.annotate = partial(_annotate, item.annotate, objects, by_file)
            else:
                item.values |= objects.values([])
            if panoptic:
                with blaming(item), located(file=main.file):
                    png = panoptic_png(pngs, by_file[0])
                    item.load, item.size = partial(panoptic_masks, png, by_file[0], masks["mask"]), png.size


def _annotate(
    earlier: Callable[[Sizes], Mapping[str, Any]] | None,
    objects: ObjectFields,
    by_file: list[ImageAnnotations],
    sizes: Sizes,
) -> dict[str, Any]:
    """The values of one kind of object, together with those of the kinds that were added earlier."""
    return {**(earlier(sizes) if earlier else {}), **objects.values(by_file)}
