"""Cityscapes, from its folders or straight from its zips.

Give leftImg8bit and gtFine or gtCoarse. `mask` holds train ids, `label_ids` the ids that the evaluation server
wants, and `instances` the instance ids. The test split has images only.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shardrec import Image, InputError, Mask
from shardrec.conversion import File, Item, Listing, Picture, Source, Split, option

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
_TRAIN_IDS = bytes(_IDS.index(id) if id in _IDS else 255 for id in range(256))
_FILE = re.compile(r"(?P<key>.+_\d+_\d+)_(?P<kind>leftImg8bit|gt(?:Fine|Coarse)_(?:labelIds|instanceIds))\.png")
_SPLITS = "train", "val", "test", "train_extra"


@dataclass(frozen=True)
class Options:
    labels: str | None = option(None, "By default fine, and coarse for a split that has no other.", ("fine", "coarse"))


def recognises(source: Source) -> bool:
    return any(_FILE.fullmatch(file.base) for file in source.files)


def describe(source: Source, options: Options) -> Listing:
    found: dict[str, dict[str, dict[str, File]]] = defaultdict(lambda: defaultdict(dict))  # By split, kind and key.
    for file in source.files:
        if match := _FILE.fullmatch(file.base):
            split = next((name for name in reversed(file.folder.split("/")) if name in _SPLITS), "train")
            # A folder often lies beside the zip it came from, or a copy of itself.
            if (twin := found[split][match["kind"]].setdefault(match["key"], file)).size != file.size:
                raise InputError(
                    f"{twin} is another file for the same frame.", file=file, hint="Give only one of them."
                )
    if not any(kinds["leftImg8bit"] for kinds in found.values()):
        hint = "Give the leftImg8bit and gtFine folders or zips, or a folder that holds both."
        raise InputError("there are no *_leftImg8bit.png images here.", file=source.label, hint=hint)
    listing = Listing({})
    for name in filter(found.__contains__, _SPLITS):
        if not found[name]["leftImg8bit"]:
            listing.messages.append(f"{name} has labels but no images, so it was not converted.")
        else:
            listing.splits[name] = _split(name, found[name], options)
    return listing


def _split(name: str, files: dict[str, dict[str, File]], options: Options) -> Split:
    images = sorted(files["leftImg8bit"].items())
    if name == "test":  # Its label files are placeholders.
        return Split({"image": Image(3)}, [Item(key, {"image": image}) for key, image in images])
    coarse = options.labels == "coarse" or (
        not options.labels and files["gtCoarse_labelIds"] and not files["gtFine_labelIds"]
    )
    kind = "gtCoarse" if coarse else "gtFine"
    labels, instances = files[f"{kind}_labelIds"], files[f"{kind}_instanceIds"]
    if not labels:  # One error for the whole split, and none if another is chosen.
        cause, hint = f"there are no *_{kind}_labelIds.png files for {name}.", f"Give {kind} as another SOURCE."
        return Split({"image": Image(3)}, error=InputError(cause, file=str(images[0][1]).rpartition("/")[0], hint=hint))
    schema = {
        "image": Image(3),
        "mask": Mask(_NAMES, ignore=255, ids=_IDS, colors=_COLORS),
        "label_ids": Mask(ignore=0),
    }
    split = Split(schema | ({"instances": Mask(ignore=0, dtype="uint16")} if instances else {}))
    for key, image in images:
        item = Item(key, {"image": image}, file=image)
        if key not in labels or (instances and key not in instances):
            missing = "instanceIds" if key in labels else "labelIds"
            item.error = InputError(f"its mask {key}_{kind}_{missing}.png is missing.")
        else:
            item.values |= {"instances": instances[key]} if instances else {}
            item.load = partial(_masks, labels[key])
        split.items.append(item)
    for key in sorted(labels.keys() - files["leftImg8bit"].keys()):
        split.items.append(
            Item(key, file=labels[key], error=InputError(f"its image {key}_leftImg8bit.png is missing."))
        )
    return split


def _masks(file: File) -> dict[str, Any]:
    labels = Picture.open(file, ids=True)
    ids = labels.pixels
    if ids.dtype != np.uint8 or (ids.max() > 33 and ((ids > 33) & (ids < 255)).any()):
        raise InputError("this is not a file of Cityscapes label ids, which run from 0 to 33.", file=file)
    train_ids = np.frombuffer(ids.tobytes().translate(_TRAIN_IDS), np.uint8).reshape(ids.shape)
    return {"mask": labels.with_pixels(train_ids), "label_ids": labels}
