"""COCO: the official download, or JSON as labelling tools export it.

Give the annotations and the images, as folders or zips. To use only some JSON files, give those as SOURCEs. A split's
instances, keypoints, captions, panoptic and stuff files are joined into one dataset.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shardrec import Array, InputError, Json, Text
from shardrec.conversion import File, Item, Listing, Source, Split, members

from ..common.images import image_field, is_image
from ..common.naming import keys_of_paths, path_parts
from ..common.splits import split_folder, split_in
from .document import Document, Id, is_coco, read_document, unpack
from .objects import Batch, Objects, Table, panoptic_fields, panoptic_masks

_NAME = re.compile(r"(instances|person_keypoints|captions|panoptic|(?:stuff_)?image_info|stuff)_(.+)")
# Each kind of object: the roles of the files that hold it, and how its fields start unless it is the only kind.
_KINDS = {
    "things": (("instances", "keypoints"), ""),
    "panoptic": (("panoptic",), "segment_"),
    "stuff": (("stuff",), "stuff_"),
}
_ROLES = "instances", "keypoints", "panoptic", "stuff", "captions", "image_info"
_MISSING = "is missing."
_STORED = "id", "file_name", "height", "width"


@dataclass(frozen=True)
class Options:
    pass


@dataclass(frozen=True)
class _Part:
    """One split: its files by role, and an item for each image id."""

    documents: dict[str, Document]
    items: dict[Id, Item]
    pngs: Callable[[str], File | None]  # Finds a panoptic mask.

    def holding(self, kind: str) -> list[Document]:
        return [self.documents[role] for role in _KINDS[kind][0] if role in self.documents]


def recognises(source: Source) -> bool:
    largest = sorted((file for file in source.files if file.suffix == ".json"), key=lambda file: -file.size)
    return any(map(is_coco, largest[:16]))


def describe(source: Source, options: Options) -> Listing:
    listing = Listing({})
    parts = _parts(source, listing.messages)
    if not parts:
        hint = "Give the folder or zip of images as another SOURCE."
        raise InputError("none of the images in the annotation files is here.", file=source.label, hint=hint)
    entries = [entry for part in parts.values() for each in part.documents.values() for entry in each.images.values()]
    items = [item for part in parts.values() for item in part.items.values()]
    numbered = all(type(entry["id"]) is int and abs(entry["id"]) < 2**63 for entry in entries)
    image = image_field([item.values["image"] for item in items if "image" in item.values])
    listing.splits = {name: Split({"image": image}, list(part.items.values())) for name, part in parts.items()}
    kinds = [kind for kind in _KINDS if any(part.holding(kind) for part in parts.values())]
    for kind in kinds:
        _add_objects(listing, parts, kind, "" if kind == kinds[0] else _KINDS[kind][1])
    for name, part in parts.items():
        split = listing.splits[name]
        if "captions" in part.documents:
            _add_captions(split, part)
        split.schema = {**split.schema, "image_id": Array("int64") if numbered else Text()}
        split.schema |= {"file_name": Text(), "image_info": Json()}
        split.items += _orphans(part)
        split.metadata = {"coco": {role: document.about for role, document in part.documents.items()}}
    for item in () if numbered else items:
        item.values["image_id"] = str(item.values["image_id"])
    # The official images were annotated as stored. Exports say nothing either way.
    listing.exif = "ignore" if all("coco" in str(entry.get("coco_url", ""))[:40] for entry in entries) else None
    return listing


def _parts(source: Source, messages: list[str]) -> dict[str, _Part]:
    paths = {file.folder for file in source.files if is_image(file)}
    folders = {part for path in paths for part in path.split("/")}
    official = all(re.search(r"(train|val|test|unlabeled)20\d\d", path) for path in paths)
    parts = {}
    for name, files in _files_by_split(source).items():
        # Many people download only the validation images. That saves parsing gigabytes for nothing.
        absent = official and re.fullmatch(r"train20\d\d", name) and name not in folders
        documents = {} if absent else _documents(files)
        pngs = _panoptic_masks(source, documents, messages)
        items = _items(source, documents, next((f for f in (name, name.replace("-dev", "")) if f in folders), None))
        if any(item.error is None or not item.error.cause.endswith(_MISSING) for item in items.values()):
            parts[name] = _Part(documents, items, pngs)
            if "captions" in documents and not any(map(parts[name].holding, _KINDS)):
                messages.append(f"{documents['captions'].file.base} holds captions, not objects: {name} has no boxes.")
        else:
            messages.append(f"None of the images of {name} is here, so it was not converted.")
    return parts


def _files_by_split(source: Source) -> dict[str, list[File]]:
    files = source.given(".json") or [file for file in source.files if is_coco(file) or _is_suspect(file)]
    if not files:
        hint = "Give the annotations, as a JSON file, a folder or a zip, as another SOURCE."
        raise InputError("there is no COCO annotation file here.", file=source.label, hint=hint)
    matches = {file: _NAME.fullmatch(file.stem) for file in sorted(files, key=lambda file: file.name)}
    named = {match[2] for match in matches.values() if match and match[1] not in ("panoptic", "stuff")} - {"default"}
    grouped = defaultdict(list)
    for file, match in matches.items():
        own = match[2] if match and match[2] in named else split_in(file.stem)
        grouped[own or split_folder(file.folder) or "train"].append(file)
    # The training split comes first, so that the class table takes its ids.
    return dict(sorted(grouped.items(), key=lambda item: (not item[0].lower().startswith("train"), item[0])))


def _is_suspect(file: File) -> bool:
    """Whether a file that is not COCO's deserves an error: its name promises annotations, or its export failed."""
    return file.suffix == ".json" and (
        not file.size or file.stem.startswith("instances_") or file.stem.endswith(".coco")
    )


def _documents(files: Sequence[File]) -> dict[str, Document]:
    found: dict[str, Document] = {}
    for file in files:
        document = read_document(file)
        twin = found.setdefault(role := _role(document), document)
        if (twin.images.keys(), twin.annotations) != (document.images.keys(), document.annotations):
            hint = "Give the one that you want as a SOURCE, with the images as another."
            raise InputError(f"{twin.file} is another {role} file for the same split.", file=file, hint=hint)
    return {role: found[role] for role in _ROLES if role in found}


def _role(document: Document) -> str:
    stem = document.file.stem
    if document.annotations is None or ("image_info" in stem and not document.annotations):
        return "image_info"
    if "caption" in document.keys and "category_id" not in document.keys:
        if stem.startswith("instances"):
            hint = "Put the instances file in its place, or name this one captions_*.json."
            raise InputError("this file holds captions, not objects.", file=document.file, hint=hint)
        return "captions"
    if "segments_info" in document.keys:
        return "panoptic"
    return "stuff" if stem.startswith("stuff_") else "keypoints" if "keypoints" in stem else "instances"


def _panoptic_masks(
    source: Source, documents: dict[str, Document], messages: list[str]
) -> Callable[[str], File | None]:
    """They lie in a folder named like their JSON or, as downloaded, in a zip of that name."""
    if not (document := documents.get("panoptic")):
        return lambda name: None
    file = document.file
    archive = source.get(f"{file.folder}/{file.stem}.zip")
    zipped = {each.base: each for each in (archive and members(archive, f"{file.folder}/{file.stem}/")) or ()}

    def find(name: str) -> File | None:
        return source.find(f"{file.stem}/{name}", file.folder) or zipped.get(name)

    names = (str(each.get("file_name")) for packed in (document.annotations or {}).values() for each in unpack(packed))
    if not any(map(find, names)):
        if len(documents) == 1:
            hint = f"Give the folder or zip {file.stem} as another SOURCE."
            raise InputError("its PNG masks are not here.", file=file, hint=hint)
        messages.append(f"The PNG masks of {file.base} are not here, so it was not converted.")
        del documents["panoptic"]
    return find


def _items(source: Source, documents: dict[str, Document], folder: str | None) -> dict[Id, Item]:
    entries: dict[Id, tuple[File, dict[str, Any]]] = {}
    for document in documents.values():
        for id, entry in document.images.items():
            file, first = entries.setdefault(id, (document.file, entry))
            if first["file_name"] != entry["file_name"]:
                cause = f"image {id} is {entry['file_name']} here, and {first['file_name']} in {file}."
                raise InputError(cause, file=document.file, hint="Give only the JSON files that belong together.")
    items = {}
    keys = keys_of_paths([entry["file_name"] for _, entry in entries.values()])
    for key, (id, (file, entry)) in zip(keys, entries.items()):
        name = entry["file_name"]
        values = {"image_id": entry["id"], "file_name": name}
        values["image_info"] = {key: value for key, value in entry.items() if key not in _STORED}
        items[id] = item = Item(key, values, file=file)
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            size = int(entry["height"]), int(entry["width"])
            item.declared = size if min(size) > 0 else None
        try:
            # Splits often reuse file names, so a bare one is looked for in the split's own folder.
            path = f"{folder}/{name}" if folder and path_parts(name) == [name] else name
            if not (image := source.find(path, file.folder)):
                raise InputError(f"the image {name} {_MISSING}")
            values["image"] = image
        except InputError as error:
            item.error = error.with_traceback(None)
    return items


def _extend(split: Split, part: _Part, documents: Sequence[Document], fields: Mapping[str, Any]) -> list[Id]:
    """Add fields, optional unless the files cover every image, and return the ids of those that they cover."""
    covered = [id for id in part.items if any(id in document.images for document in documents)]
    optional = len(covered) < len(part.items)
    split.schema = {**split.schema, **{name: replace(field, optional=optional) for name, field in fields.items()}}
    return covered


def _add_objects(listing: Listing, parts: dict[str, _Part], kind: str, prefix: str) -> None:
    documents = [document for part in parts.values() for document in part.holding(kind)]
    table = Table(documents)
    listing.messages += [
        f"{file} numbers the categories differently: they were matched by name." for file in table.renumbered
    ]
    objects = Objects.of(documents, table, prefix, panoptic=kind == "panoptic")
    masks = panoptic_fields(table) if kind == "panoptic" else {}
    for name, part in parts.items():
        if not (own := part.holding(kind)):
            continue
        split = listing.splits[name]
        split.oddities += own[0].oddities
        if "masks" in objects.fields:
            total = sum(map(len, (own[0].annotations or {}).values()))
            split.oddities["objects without a segmentation, whose mask is empty"] += total - own[0].outlined
        for id in _extend(split, part, own, objects.schema() | masks):
            item = part.items[id]
            batches = [Batch(each.file, table.labels[each], (each.annotations or {}).get(id, [])) for each in own]
            if any(batch.annotations for batch in batches):
                item.annotate = _also(item.annotate, partial(objects.values, batches))
            else:
                item.values |= objects.values([])
            if masks:
                _add_panoptic_masks(item, batches[0], part, masks["mask"].ignore)


def _add_panoptic_masks(item: Item, batch: Batch, part: _Part, void: Any) -> None:
    try:
        names = [str(annotation.get("file_name")) for annotation in unpack(batch.annotations)]
        if len(names) != 1:
            raise InputError(f"the image has {len(names)} panoptic annotations, not one.")
        if not (png := part.pngs(names[0])):
            raise InputError(f"the panoptic mask {names[0]} is missing.")
        item.load, item.size = partial(panoptic_masks, png, batch, void), png.size
    except InputError as error:
        item.error = item.error or error.at(file=batch.file).with_traceback(None)


def _also(first: Callable[..., Any] | None, second: Callable[..., Any]) -> Callable[..., Any]:
    return partial(_both, first, second) if first else second


def _both(first: Callable[..., Any], second: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    return {**first(*arguments), **second(*arguments)}


def _add_captions(split: Split, part: _Part) -> None:
    document = part.documents["captions"]
    for id in _extend(split, part, [document], {"captions": Json()}):
        part.items[id].values["captions"] = [
            each.get("caption") for each in unpack((document.annotations or {}).get(id, []))
        ]


def _orphans(part: _Part) -> list[Item]:
    return [
        Item(f"image_id {id}", file=document.file, error=InputError("it has annotations, and is not among `images`."))
        for document in part.documents.values()
        for id in document.annotations or ()
        if id not in document.images
    ]
