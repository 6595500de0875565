"""Which JSON files make up each split of a COCO source, and where their images and panoptic masks are."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from shardrec import InputError
from shardrec.conversion import File, Item, Source

from ..common.images import is_image
from ..common.naming import keys_of_paths, path_parts
from ..common.reporting import blaming
from ..common.splits import split_folder, split_in
from .document import Document, Id, is_coco, read_document
from .panoptic import panoptic_pngs

_OFFICIAL_NAME = re.compile(
    r"(?P<kind>instances|person_keypoints|captions|panoptic|(?:stuff_|lvis_v[\d.]+_)?image_info|stuff|lvis_v[\d.]+)"
    r"_(?P<split>.+)"
)
_OFFICIAL_FOLDER = re.compile(r"(train|val|test|unlabeled)20\d\d")
_ROLES = "instances", "keypoints", "panoptic", "stuff", "captions", "image_info"
_IN_OWN_FIELDS = "id", "file_name", "height", "width"


@dataclass
class CocoSplit:
    documents: dict[str, Document]  # By role, in the order of `_ROLES`.
    items: dict[Id, Item]  # By image id.

    def holding(self, roles: Sequence[str]) -> list[Document]:
        return [self.documents[role] for role in roles if role in self.documents]

    def orphans(self) -> list[Item]:
        """A broken item for each image id that has annotations but no entry."""
        cause = "it has annotations, and is not among `images`."
        return [
            Item(f"image_id {id}", file=document.file, error=InputError(cause))
            for document in self.documents.values()
            for id in document.annotations
            if id not in document.images
        ]


def find_splits(source: Source, messages: list[str]) -> dict[str, CocoSplit]:
    """The splits that have any of their images in the source."""
    paths = {file.folder for file in source.files if is_image(file)}
    folders = {part for path in paths for part in path.split("/")}
    official = all(map(_OFFICIAL_FOLDER.search, paths))
    splits = {}
    for name, files in _files_by_split(source).items():
        # Many people download only the validation images, and parsing the training files would take a minute.
        absent = official and re.fullmatch(r"train20\d\d", name) and name not in folders
        found = CocoSplit({} if absent else _documents(files), {})
        if "panoptic" in found.documents and not panoptic_pngs(source, found.documents["panoptic"].file):
            json = found.documents.pop("panoptic").file
            if not found.documents:
                hint = f"Give the folder or zip {json.stem} as another SOURCE."
                raise InputError("its PNG masks are not here.", file=json, hint=hint)
            messages.append(f"The PNG masks of {json.base} are not here, so it was not converted.")
        if _add_items(source, found, name, folders):
            splits[name] = found
        else:
            messages.append(f"None of the images of {name} is here, so it was not converted.")
    if not splits:
        hint = "Give the folder or zip of images as another SOURCE."
        raise InputError("none of the images in the annotation files is here.", file=source.label, hint=hint)
    return splits


def _files_by_split(source: Source) -> dict[str, list[File]]:
    jsons = [file for file in source.files if file.suffix == ".json"]
    files = source.given(".json") or [file for file in jsons if _promises_coco(file) or is_coco(file)]
    if not files:
        hint = "Give the annotations, as a JSON file, a folder or a zip, as another SOURCE."
        raise InputError("there is no COCO annotation file here.", file=source.label, hint=hint)
    matches = {file: _OFFICIAL_NAME.fullmatch(file.stem) for file in sorted(files, key=lambda file: file.name)}
    # The end of a name such as panoptic_examples is a split only if another kind of file has it too.
    named = {match["split"] for match in matches.values() if match and match["kind"] not in ("panoptic", "stuff")}
    named.discard("default")  # CVAT writes this where the user has made no splits.
    grouped = defaultdict(list)
    for file, match in matches.items():
        own = match["split"] if match and match["split"] in named else split_in(file.stem)
        grouped[own or split_folder(file.folder) or "train"].append(file)
    # The training split comes first, so that the class table takes its ids.
    order = sorted(grouped, key=lambda name: (not name.lower().startswith("train"), name))
    return {name: grouped[name] for name in order}


def _promises_coco(file: File) -> bool:
    """Whether a JSON file must be read whatever it holds: it is named like annotations, or its export failed."""
    return not file.size or file.stem.startswith("instances_") or file.stem.endswith(".coco")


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
    if not document.annotated or ("image_info" in stem and not document.annotations):
        return "image_info"
    if "caption" in document.keys and "category_id" not in document.keys:
        if stem.startswith("instances"):
            hint = "Put the instances file in its place, or name this one captions_*.json."
            raise InputError("this file holds captions, not objects.", file=document.file, hint=hint)
        return "captions"
    if "segments_info" in document.keys:
        return "panoptic"
    if stem.startswith("stuff_"):
        return "stuff"
    return "keypoints" if "keypoints" in stem else "instances"


def _add_items(source: Source, split: CocoSplit, split_name: str, folders: set[str]) -> bool:
    """Make an item for each image id in the split's documents, and return whether any of the images is there."""
    entries = _image_entries(split)
    keys = keys_of_paths([entry["file_name"] for _, entry in entries.values()])
    repeats, missing = Counter(keys), 0
    for key, (id, (file, entry)) in zip(keys, entries.items()):
        info = {name: value for name, value in entry.items() if name not in _IN_OWN_FIELDS}
        values = {"image_id": entry["id"], "file_name": entry["file_name"], "image_info": info}
        # COCO's tools take each entry as a sample, also where two entries name one file.
        item = split.items[id] = Item(key if repeats[key] == 1 else f"{key}#{id}", values, file=file)
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            size = int(entry["height"]), int(entry["width"])
            item.declared = size if min(size) > 0 else None
        with blaming(item):
            candidates = (source.find(path, file.folder) for path in _image_paths(entry, split_name, folders))
            if not (image := next(filter(None, candidates), None)):
                missing += 1
                raise InputError(f"the image {entry['file_name']} is missing.")
            values["image"] = image
    return missing < len(entries)


def _image_entries(split: CocoSplit) -> dict[Id, tuple[File, dict[str, Any]]]:
    """For each image id, the first file that lists it and its entry there."""
    entries: dict[Id, tuple[File, dict[str, Any]]] = {}
    for document in split.documents.values():
        for id, entry in document.images.items():
            file, first = entries.setdefault(id, (document.file, entry))
            if first["file_name"] != entry["file_name"]:
                cause = f"image {id} is {entry['file_name']} here, and {first['file_name']} in {file}."
                raise InputError(cause, file=document.file, hint="Give only the JSON files that belong together.")
    return entries


def _image_paths(entry: dict[str, Any], split_name: str, folders: set[str]) -> list[str]:
    """The paths at which an entry's image may be, the likeliest first. `folders` are the names of those with images."""
    name = entry["file_name"]
    # Splits often reuse file names, so a bare name is looked for in the split's own folder.
    own = next((folder for folder in (split_name, split_name.replace("-dev", "")) if folder in folders), None)
    paths = [f"{own}/{name}" if own and path_parts(name) == [name] else name]
    *_, folder, base = ["", "", *path_parts(str(entry.get("coco_url")))]
    if name.endswith(base) and folder in folders and _OFFICIAL_FOLDER.fullmatch(folder):
        # An LVIS split mixes images of train2017 and val2017, and only the URL says which folder holds each.
        paths.insert(1 if own else 0, f"{folder}/{base}")
    return paths
