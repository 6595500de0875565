"""labelme: a JSON file for each image, with its shapes and flags.

Shapes become `boxes`, `labels`, a mask for each object and the class `mask`, drawn as labelme draws them. Shapes with
the same label and group_id are one object.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from shardrec import Field, Json, Label, Labels
from shardrec.conversion import Item, Listing, Source, Split, option

from ..common.images import image_field, sampled
from ..common.names import class_name, class_order, given_names, read_names
from ..common.naming import fields_in_use, keys_of
from ..common.reporting import some
from ..common.splits import joined_train
from ..common.text import head, only_one
from .document import Document, is_labelme
from .layout import LabelmeSample, annotated_samples, by_split, unannotated_samples
from .objects import IGNORE, NO_OBJECTS, Objects


@dataclass(frozen=True)
class Options:
    names: str | Collection[str] | None = option(
        None, "The classes in order, with commas between, or a file such as labels.txt. By default, sorted."
    )
    unannotated: str = option(
        "keep", "What becomes of an image without JSON. keep gives it no annotations.", ("keep", "background", "skip")
    )
    image_files: bool = option(False, "Take the image files, and not the copies that the JSON embeds.")
    boxes_only: bool = option(False, "Store no masks.")


def recognises(source: Source) -> bool:
    return any(sampled([file for file in source.files if file.suffix == ".json"], is_labelme, 16))


def describe(source: Source, options: Options) -> Listing:
    listing = Listing({}, exif="apply")
    samples = annotated_samples(source, options.image_files)
    documents = [sample.document for sample in samples if sample.document]
    if options.unannotated != "skip" and not source.given(".json"):
        samples += unannotated_samples(source, samples, listing.messages)

    names = _class_names(source, documents, options)
    has_shapes = bool(names) or any(document.labels for document in documents)
    flags = _flag_fields(documents, has_shapes)
    objects = Objects(names, not options.boxes_only) if has_shapes or not flags else None
    image = image_field([sample for sample in samples if not sample.error], read=LabelmeSample.image_bytes)
    fields = {"image": image, **(objects.fields if objects else {}), **flags, "image_info": Json()}

    splits = by_split(samples)
    for name, members in splits.items():
        split = listing.splits[name] = Split({})
        counts: Counter[str] = Counter()
        for key, sample in zip(keys_of([sample.file for sample in members]), members):
            split.items.append(item := _item(key, sample, flags))
            split.oddities.update(sample.document.oddities if sample.document else ["images without JSON"])
            if objects and (sample.document or options.unannotated == "background"):
                objects.attach(item, sample.document)
            if not item.error:
                counts.update({"image", *item.values, *(objects.fields if objects and item.annotate else ())})
        split.schema = fields_in_use(fields, counts, counts["image"])
    listing.messages += [f"Classes ({len(names):,}): {some(names)}."] if names else []
    listing.messages += joined_train({name: [sample.file for sample in members] for name, members in splits.items()})
    return listing


def _class_names(source: Source, documents: list[Document], options: Options) -> list[str]:
    """The classes of objects: the user's, or those of labelme's own list, or else those that are in use."""
    lists = [file for file in source.files if file.base == "labels.txt" and IGNORE.encode() in head(file, 64)]
    if options.names:
        names = list(map(class_name, given_names(options.names)))
    elif lists:
        names = read_names(only_one(lists, "lists other classes"))
    else:
        names = class_order(label for document in documents for label in document.labels)
    return [name for name in names if name not in NO_OBJECTS]


def _flag_fields(documents: list[Document], has_shapes: bool) -> dict[str, Field]:
    """A project without shapes, whose images have at most one flag set, is for classification."""
    names = list(dict.fromkeys(name for document in documents for name in document.flags))
    if not has_shapes and all(sum(document.flags.values()) <= 1 for document in documents):
        classes = [name for name in names if name != IGNORE]
        return {"label": Label(classes)} if classes else {}
    return {"flags": Labels(names, of=None)} if names else {}


def _item(key: str, sample: LabelmeSample, flags: Collection[str]) -> Item:
    item = Item(key, {"image": sample.image} if sample.image else {}, file=sample.file, error=sample.error)
    if document := sample.document:
        item.declared = document.size
        if not sample.image:
            item.load, item.size = partial(_load, document), document.file.size
        if document.rest:
            item.values["image_info"] = document.rest
        raised = [name for name, is_set in document.flags.items() if is_set]
        if "flags" in flags:
            item.values["flags"] = raised
        elif raised and raised != [IGNORE]:
            item.values["label"] = raised[0]
    return item


def _load(document: Document) -> dict[str, Any]:
    return {"image": document.embedded_image()}
