"""The fields that columns other than pictures become, and how their values are converted."""

import datetime
import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from shardrec import Areas, Array, Boxes, Bytes, Field, InputError, InstanceMasks, Json, Label, Labels, Text, UsageError
from shardrec.conversion import LayoutError

from ..common.boxes import are_fractions, corners_of, format_message
from ..common.names import class_name, class_order
from ..common.reporting import expecting
from .columns import Column
from .survey import Facts

_COORDINATES = re.compile(r"box|keypoint|landmark|polygon|segmentation", re.IGNORECASE)


class Target(NamedTuple):
    """What a column becomes."""

    column: Column
    wanted: str | None  # The field's name, if that is not to be the column's.
    field: Field
    convert: Callable[[Any], Any] | None = None


def boxes_among(columns: Sequence[Column], box_format: str | None) -> Column | None:
    """The column of boxes. One that has a single box in each row counts only if their format is given."""
    named = [column for column in columns if column.is_named_like_boxes and column.sides[-1:] in [(None,), (4,)]]
    boxes = next((column for column in named if len(column.sides) == 2), None)
    if boxes and not box_format:
        hint = "Give --box-format xywh (COCO's), xyxy (Pascal VOC's) or cxcywh (YOLO's), or else --skip-column."
        raise LayoutError(f"nothing says what the four numbers of {boxes.name} are.", hint=hint)
    if box_format and not (boxes := boxes or next((column for column in named if len(column.sides) == 1), None)):
        raise UsageError("--box-format needs a column of numbers that is named like bbox.")
    return boxes


def object_targets(
    boxes: Column, beside: Sequence[Column], facts: Mapping[Column, Facts], box_format: str, messages: list[str]
) -> tuple[list[Target], bool]:
    """The boxes and what each object has besides, and whether the boxes are in fractions of the image."""
    fractions = are_fractions(facts[boxes].largest, facts[boxes].all_whole)
    messages.append(format_message([boxes.name], box_format, fractions))
    targets = [Target(boxes, "boxes", Boxes(), partial(_corners, box_format, len(boxes.sides) == 1))]
    if len(boxes.sides) == 1:
        return targets, fractions
    # Members of one struct belong together, so a row in which they differ is broken. Other lists may be anything.
    in_struct = len(boxes.path) > 1
    members = [each for each in beside if each is not boxes and (in_struct or not facts[each].differs_from_boxes)]
    # Of several columns of classes, the first that has their names is the main one.
    of_classes = [column for column in members if column.holds_labels]
    labels = min(of_classes, key=lambda column: (not column.class_names, not column.is_text), default=None)
    for column in members:
        name, is_whole = column.path[-1], not facts[column].has_gaps
        if name == "area" and column.dtype and len(column.sides) == 1 and is_whole and not fractions:
            targets.append(Target(column, "area", Areas()))
        elif name == "segmentation" and _are_outlines(column) and is_whole and not fractions:
            targets.append(Target(column, "masks", InstanceMasks(), _outlines))
        else:
            wanted = "labels" if column is labels else {"id": "object_ids"}.get(name, name)
            targets.append(_target(column, wanted, facts[column], "boxes", messages))
    return targets, fractions


def other_targets(columns: Sequence[Column], facts: Mapping[Column, Facts], messages: list[str]) -> list[Target]:
    single = [column for column in columns if column.holds_labels and not column.sides]
    label = single[0] if len(single) == 1 else None
    return [_target(column, "label" if column is label else None, facts[column], None, messages) for column in columns]


def _target(column: Column, wanted: str | None, facts: Facts, of: str | None, messages: list[str]) -> Target:
    sides = column.sides[1:] if of else column.sides
    if column.holds_labels and not facts.has_gaps and not facts.fits_no_classes:
        names = class_order(map(class_name, facts.texts)) if column.is_text else column.class_names
        field = Labels(names, of=of) if column.sides else Label(names)
        return Target(column, wanted, field, _class_names if column.is_text else None)
    if column.holds_labels:
        messages.append(f"Not all of {column.name} fits a class table, so it is kept as plain values.")
    elif column.sides and column.dtype and _COORDINATES.search(column.path[-1]):
        messages.append(f"{column.name} is kept as plain numbers, which do not follow a crop, a resize or a flip.")
    elif column.sides and column.is_file:
        messages.append(f"{column.name} has a list of files in each row, and is kept as their bytes and paths.")
    if column.is_opaque or (column.sides and (facts.has_gaps or not column.dtype)):
        is_json = column.is_text and column.declared.get("_type") == "Json" and not column.sides
        return Target(column, wanted, Json(of, optional=not of), _parsed if is_json else _plain)
    if column.dtype:
        return Target(column, wanted, Array(column.dtype, sides, of))
    return Target(column, wanted, Bytes() if column.is_binary else Text(), _plain)


def _corners(box_format: str, is_single: bool, boxes: list[Any]) -> list[tuple[float, ...]]:
    boxes = [boxes] if is_single and boxes else boxes
    for box in boxes:
        if box is None or len(box) != 4 or None in box:
            raise InputError(f"the box {box!s:.80} is not four numbers.")
    try:
        return [corners_of(box, box_format) for box in boxes]
    except InputError as error:
        error.hint = f"Check that --box-format {box_format} is right."
        raise


def _are_outlines(column: Column) -> bool:
    """Whether each object has COCO's polygons or its RLE."""
    members = {column.type.field(number).name for number in range(column.type.num_fields)}
    return len(column.sides) == 3 if column.dtype else len(column.sides) == 1 and members == {"counts", "size"}


def _outlines(objects: list[Any]) -> list[Any]:
    """Rings of under three points cover nothing, and are dropped."""
    return [each if isinstance(each, dict) else [ring for ring in each if len(ring) >= 6] for each in objects]


def _class_names(value: str | list[str]) -> str | list[str]:
    return class_name(value) if isinstance(value, str) else list(map(class_name, value))


def _parsed(text: str) -> Any:
    with expecting("valid JSON"):
        return json.loads(text)


def _plain(value: Any) -> Any:
    """The value with dates, times and decimals as text."""
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value if value is None or isinstance(value, str | bytes | int | float) else str(value)
