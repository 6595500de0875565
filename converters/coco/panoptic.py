"""COCO's panoptic PNG files as a mask of classes and a mask of segment ids."""

import numpy as np

from shardrec import InputError, Mask
from shardrec.conversion import File, Picture, Source, located, members

from ..common.images import is_image, segment_ids
from ..common.naming import path_parts
from .categories import Categories
from .document import identifier, unpack
from .objects import ImageAnnotations

_VOID = 0


def panoptic_pngs(source: Source, json: File) -> dict[str, File]:
    """The masks by their paths in the folder that is named like their JSON or, as downloaded, in such a zip."""
    folder = f"/{json.stem}/"
    archive = source.get(f"{json.folder}/{json.stem}.zip")
    files = [*((archive and members(archive, folder)) or ()), *source.files]
    # Where several such folders hold one name, that beside the JSON comes last and so prevails.
    pngs = [file for file in files if folder in f"/{file.name}" and is_image(file)]
    pngs.sort(key=lambda file: file.name.startswith(json.folder + folder))
    return {f"/{file.name}".rpartition(folder)[2]: file for file in pngs}


def panoptic_png(pngs: dict[str, File], annotations: ImageAnnotations) -> File:
    if len(annotations.packed) != 1:
        raise InputError(f"the image has {len(annotations.packed)} panoptic annotations, not one.")
    name = str(unpack(annotations.packed)[0].get("file_name"))
    if png := pngs.get("/".join(path_parts(name))):
        return png
    raise InputError(f"the panoptic mask {name} is missing.")


def panoptic_fields(categories: Categories) -> dict[str, Mask]:
    dtype = "uint8" if len(categories.ids) < 256 else "uint16"
    classes = Mask(**categories.table(), ignore=np.iinfo(dtype).max, dtype=dtype)
    return {"mask": classes, "instances": Mask(ignore=_VOID, dtype="int32")}


def panoptic_masks(png: File, annotations: ImageAnnotations, classes: Mask) -> dict[str, Picture]:
    picture = Picture.open(png)
    ids = segment_ids(picture)
    with located(file=annotations.file):
        label_of = {identifier(segment.get("id")): annotations.label(segment) for segment in annotations.objects()}
    present = np.unique(ids)
    if strays := [id for id in present.tolist() if id != _VOID and id not in label_of]:
        raise InputError(f"it holds segments {strays[:8]}, which `segments_info` does not list.", file=png)
    labels = np.array([classes.ignore if id == _VOID else label_of[id] for id in present.tolist()], classes.dtype)
    return {"mask": picture.with_pixels(labels[np.searchsorted(present, ids)]), "instances": picture.with_pixels(ids)}
