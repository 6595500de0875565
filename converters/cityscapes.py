"""Cityscapes, from its folders or straight from its zips.

Give leftImg8bit and gtFine or gtCoarse. `mask` holds train ids, `label_ids` the ids that the evaluation server
wants, and `instances` the instance ids. The splits test and demoVideo have images only.
"""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np

from shardrec import Image, InputError, Mask
from shardrec.conversion import File, Item, LayoutError, Listing, Picture, Source, Split, option

from .common.masks import remapped
from .common.splits import joined_train, split_folder

# The classes that are trained and evaluated, in the order of their train ids: label id, name, colour.
_CLASSES = [
    (7, "road", (128, 64, 128)),
    (8, "sidewalk", (244, 35, 232)),
    (11, "building", (70, 70, 70)),
    (12, "wall", (102, 102, 156)),
    (13, "fence", (190, 153, 153)),
    (17, "pole", (153, 153, 153)),
    (19, "traffic light", (250, 170, 30)),
    (20, "traffic sign", (220, 220, 0)),
    (21, "vegetation", (107, 142, 35)),
    (22, "terrain", (152, 251, 152)),
    (23, "sky", (70, 130, 180)),
    (24, "person", (220, 20, 60)),
    (25, "rider", (255, 0, 0)),
    (26, "car", (0, 0, 142)),
    (27, "truck", (0, 0, 70)),
    (28, "bus", (0, 60, 100)),
    (31, "train", (0, 80, 100)),
    (32, "motorcycle", (0, 0, 230)),
    (33, "bicycle", (119, 11, 32)),
]
_IDS, _NAMES, _COLORS = zip(*_CLASSES)
_VOID, _LAST_LABEL_ID = 255, 33
_TRAIN_IDS = {id: _IDS.index(id) if id in _IDS else _VOID for id in range(_LAST_LABEL_ID + 1)}
_FILE = re.compile(r"(?P<key>.+_\d+_\d+)_(?P<kind>leftImg8bit|gt(?:Fine|Coarse)_(?:labelIds|instanceIds))\.png")
_OFFICIAL_SPLITS = "train", "val", "test", "train_extra", "demoVideo"
_UNLABELLED_SPLITS = "test", "demoVideo"  # The label files of `test` are placeholders.

Frames = dict[str, dict[str, File]]  # The files of one split, by kind and key.


@dataclass(frozen=True)
class Options:
    labels: str | None = option(None, "By default fine, and coarse for a split that has no other.", ("fine", "coarse"))


def recognises(source: Source) -> bool:
    return any(_FILE.fullmatch(file.base) for file in source.files)


def describe(source: Source, options: Options) -> Listing:
    found: dict[str, Frames] = {name: defaultdict(dict) for name in _OFFICIAL_SPLITS}
    for file in source.files:
        if match := _FILE.fullmatch(file.base):
            frames = found.setdefault(_split_name(file), defaultdict(dict))
            twin = frames[match["kind"]].setdefault(match["key"], file)
            # A folder often lies beside the zip that it came from, so a copy of the same size is passed over.
            if twin.size != file.size:
                raise InputError(f"{twin} is another file for the same frame.", file=file, hint="Give only one.")
    listing = Listing({}, joined_train({name: frames["leftImg8bit"].values() for name, frames in found.items()}))
    for name, frames in found.items():
        if frames["leftImg8bit"]:
            listing.splits[name] = _split(name, frames, options.labels)
        elif any(frames.values()):
            listing.messages.append(f"{name} has labels but no images, so it was not converted.")
    if not listing.splits:
        hint = "Give the leftImg8bit and gtFine folders or zips, or a folder that holds both."
        raise InputError("there are no *_leftImg8bit.png images here.", file=source.label, hint=hint)
    return listing


def _split_name(file: File) -> str:
    return "demoVideo" if "/demoVideo/" in f"/{file.name}" else split_folder(file.folder.lower()) or "train"


def _split(name: str, frames: Frames, quality: str | None) -> Split:
    images = dict(sorted(frames["leftImg8bit"].items()))
    if name in _UNLABELLED_SPLITS:
        return Split({"image": Image(3)}, [Item(key, {"image": image}) for key, image in images.items()])
    only_coarse = frames["gtCoarse_labelIds"] and not frames["gtFine_labelIds"]
    kind = "gtCoarse" if quality == "coarse" or (only_coarse and not quality) else "gtFine"
    labels, instances = frames[f"{kind}_labelIds"], frames[f"{kind}_instanceIds"]
    if not labels:
        cause = f"there are no *_{kind}_labelIds.png files for {name}."
        folder = os.path.dirname(str(next(iter(images.values()))))
        return Split({"image": Image(3)}, error=InputError(cause, file=folder, hint=f"Give {kind} as another SOURCE."))

    schema = {
        "image": Image(3),
        "mask": Mask(_NAMES, ignore=_VOID, ids=_IDS, colors=_COLORS),
        "label_ids": Mask(ignore=0),
    }
    split = Split(schema | ({"instances": Mask(ignore=0, dtype="uint16")} if instances else {}))
    for key, image in images.items():
        if key in labels and (key in instances or not instances):
            values = {"image": image, "instances": instances[key]} if instances else {"image": image}
            split.items.append(Item(key, values, partial(_masks, labels[key]), file=image))
        elif key not in labels and "leftImg8bit_sequence" in image.folder:  # One frame in 30 has labels.
            split.oddities["frames of sequences without labels, not converted"] += 1
        else:
            missing = f"{key}_{kind}_{'instanceIds' if key in labels else 'labelIds'}.png"
            split.items.append(Item(key, file=image, error=InputError(f"its mask {missing} is missing.")))
    for key in sorted(labels.keys() - images.keys()):
        error = InputError(f"its image {key}_leftImg8bit.png is missing.")
        split.items.append(Item(key, file=labels[key], error=error))
    return split


def _masks(file: File) -> dict[str, Picture]:
    labels = Picture.open(file, ids=True)
    ids = labels.pixels
    if ids.dtype != np.uint8 or ids.max() > _LAST_LABEL_ID:
        highest = ids[ids != _VOID].max(initial=0)
        if ids.dtype != np.uint8 or highest > _LAST_LABEL_ID:
            raise InputError("this is not a file of Cityscapes label ids, which run from 0 to 33.", file=file)
        if 0 < highest < len(_CLASSES) and (ids == 0).any():
            cause = "this file seems to hold train ids (0 to 18, and 255), and not label ids."
            raise LayoutError(cause, file=file, hint="Use the original files, or: shardrec convert pairs --ignore 255")
    return {"mask": remapped(labels, _TRAIN_IDS), "label_ids": labels}
