"""Which columns hold images and which masks, and the fields that they become."""

from collections.abc import Sequence
from dataclasses import replace

from shardrec import InputError, UsageError
from shardrec.conversion import File, LayoutError, Picture, sniff

from ..common.images import image_field, sampled
from ..common.masks import MaskContents
from ..common.records import PictureOptions, mask_messages
from .columns import Column
from .fields import Target

_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}  # By the `mode` that an Image feature may declare.
_MOST_TRIED = 8

Examples = dict[Column, list[bytes | File]]


def may_be_picture(column: Column, options: PictureOptions) -> bool:
    if column.name in (*options.image, *options.mask):
        if column.sides or not (column.is_file or column.is_binary or column.is_text):
            raise UsageError(f"the column {column.name} does not hold one file or path in each row.")
        return True
    is_other = column.declared.get("_type", "Value") not in ("Value", "Image")
    return not column.sides and not is_other and (column.is_file or column.is_binary)


def is_picture(column: Column, examples: Sequence[bytes | File], options: PictureOptions) -> bool:
    """Whether it is, given that it may be."""
    if column.declared.get("_type") == "Image" or column.name in (*options.image, *options.mask):
        return True
    return any(sampled(examples, lambda example: sniff(_bytes(example)), _MOST_TRIED))


def picture_targets(
    examples: Examples, options: PictureOptions, class_names: list[str] | None, messages: list[str]
) -> list[Target]:
    """The images, with the main one first, and then the masks. `class_names` are those of id2label.json."""
    columns = {column.name: column for column in examples}
    looks = {name: _look(examples[column]) for name, column in columns.items()}
    photographs = [name for name in columns if name == "image" or looks[name] != "ids"]
    images, masks, main = options.roles(columns, photographs)
    images.sort(key=lambda name: name != "image")
    targets = []
    for name in images:
        column = columns[name]
        field = image_field(examples[column], _CHANNELS.get(column.declared.get("mode", "")), _bytes)
        targets.append(Target(column, "image" if name == images[0] else None, field))
    for name, rules in masks.items():
        if looks[name] == "colours" and not (name in options.mask or rules.colors or rules.threshold):
            hint = f"Give --mask {name} with --colors or --threshold, or else --image {name}."
            raise LayoutError(f"{name} is named like a mask, but its files are in colour or lossy.", hint=hint)
        keeps_values = not (rules.remap or rules.colors or rules.threshold)
        if name == main and class_names and keeps_values and not rules.names:
            rules = replace(rules, names=class_names)
        rules, found = rules.fitted(examples[columns[name]])
        strays = found.levels - {*range(len(rules.names or ())), rules.ignore}
        if rules.names and keeps_values and strays:
            cause = f"{name} holds {max(strays)}, and the ids of its classes end at {len(rules.names) - 1}."
            hint = f"If that means unlabelled, give --ignore {max(strays)}. If not, give --names."
            raise InputError(cause, hint=hint)
        targets.append(Target(columns[name], "mask" if name == main else None, rules.field(), rules.read))
    messages += mask_messages({target.wanted or target.column.name: target.field for target in targets})
    return targets


def _look(examples: Sequence[bytes | File]) -> str | None:
    """`ids` if all files are lossless, and grey or with a palette. Otherwise `colours`, or None without any."""
    found = list(sampled(examples, Picture.open, _MOST_TRIED))
    if not found:
        return None
    is_lossy = any(picture.lossy for picture in found)
    return "colours" if is_lossy or MaskContents(examples[:_MOST_TRIED]).colours else "ids"


def _bytes(example: bytes | File) -> bytes:
    return example.read() if isinstance(example, File) else example
