"""COCO's panoptic PNG files as a mask of classes and a mask of segment ids."""

import numpy as np

from shardrec import InputError, Mask
from shardrec.conversion import File, Picture, located

from ..common.images import segment_ids
from .categories import Categories
from .document import identifier
from .objects import ImageAnnotations

_VOID = 0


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
