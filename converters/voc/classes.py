"""The fields of a Pascal VOC source, with the development kit's classes, a labelmap.txt's, or the user's."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from shardrec import Array, Boxes, Field, InputError, Json, Labels, Mask
from shardrec.conversion import File, Source

from ..common.masks import Colour, MaskContents, MaskOptions, MaskRules
from ..common.names import class_name, class_order
from ..common.text import filled_lines
from .annotation import FLAGS, Annotation

_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog",
    "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip
_VOID = 255
_OFFICIAL_STEM = re.compile(r"20(0[7-9]|1[0-2])_\d{6}")
_LABELMAP_LINE = re.compile(r"([^:]+):\s*(?:(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})\s*)?(?::.*)?")


def _kit_colour(id: int) -> Colour:
    """The kit deals the bits of an id out to red, green and blue in turn, from each one's highest bit down."""
    return tuple(sum((id >> (3 * turn + channel) & 1) << (7 - turn) for turn in range(3)) for channel in range(3))


_PALETTE = [_kit_colour(id) for id in range(256)]
INSTANCES = Mask(ignore=_VOID, colors=_PALETTE)


def is_official(annotations: Collection[Annotation], images: Sequence[File]) -> bool:
    """Whether the files are the development kit's, and have no other classes than its twenty."""
    says_so = any("The VOC20" in str(annotation.rest.get("source")) for annotation in annotations)
    named_so = any(_OFFICIAL_STEM.fullmatch(image.stem) for image in images)
    return (says_so or named_so) and all(each["labels"] in _CLASSES for file in annotations for each in file.objects)


def xml_fields(annotations: Collection[Annotation], official: bool) -> dict[str, Field]:
    objects = [each for annotation in annotations for each in annotation.objects]
    kit_labels = Labels(_CLASSES, ids=range(1, 21), colors=_PALETTE[1:21])
    labels = kit_labels if official else Labels(class_order(each["labels"] for each in objects))
    flags = [flag for flag in FLAGS if flag != "occluded" or any(flag in each for each in objects)]
    fields = {"boxes": Boxes(), "labels": labels} | dict.fromkeys(flags, Array("bool", of="boxes"))
    return fields | {"attributes": Json(of="boxes"), "image_info": Json()}


def mask_rules(source: Source, masks: Sequence[File], official: bool, options: MaskOptions) -> MaskRules:
    """How the SegmentationClass files become ids. The user's options come first, then labelmap.txt, then the kit."""
    rules = MaskRules.given(options)
    rules = replace(rules, ignore=_VOID if rules.ignore is None else rules.ignore)
    changes_values = rules.remap or rules.threshold
    if not (rules.colors or changes_values) and (table := _labelmap(source)):
        rules = replace(rules, names=rules.names or list(table), colors=list(table.values()))
    if rules.colors or changes_values:
        return rules.fitted(masks)[0]

    contents = MaskContents(masks)
    if contents.levels == {0, _VOID} and options.ignore is None and not official:
        hint = "If 255 is the foreground, give --remap 255=1. If it marks pixels without a label, give --ignore 255."
        raise InputError("the masks hold only 0 and 255, and VOC ignores 255.", file=masks[0].folder, hint=hint)
    names = rules.names or (("background", *_CLASSES) if official else None)
    colours = _PALETTE[: len(names or _PALETTE)] if len(names or ()) <= len(_PALETTE) else None
    return replace(rules, names=names, colors=colours, by_colour=False).typed(contents.dtypes)


def _labelmap(source: Source) -> dict[str, Colour]:
    """The colour of each class in CVAT's labelmap.txt, whose lines are name:colour:parts:actions."""
    file = next((file for file in source.files if file.base == "labelmap.txt"), None)
    lines = [(line, text) for line, text in filled_lines(file) if not text.startswith("#")] if file else []
    if not any(":" in text for _, text in lines):
        return {}
    table: dict[str, Colour] = {}
    for line, text in lines:
        if not (match := _LABELMAP_LINE.fullmatch(text)):
            raise InputError(f"expected name:R,G,B::, not {text!r:.60}.", file=file, line=line)
        name = class_name(match[1])
        colour = tuple(map(int, match.group(2, 3, 4))) if match[2] else _kit_colour(len(table))
        if name in table or colour in table.values() or max(colour) > 255:
            raise InputError(f"{name!r} needs a name and a colour of its own.", file=file, line=line)
        table[name] = colour
    return table
