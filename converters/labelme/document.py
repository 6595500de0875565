"""One labelme JSON file, checked and without its embedded image."""

import base64
import json
import math
import pickle
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from shardrec import InputError
from shardrec.conversion import File, Picture, located

from ..common.names import class_name
from ..common.reporting import expecting, some
from ..common.text import head

Shape = dict[str, Any]

_OWN_KEY = re.compile(rb'"shapes"\s*:\s*\[|"imageData"\s*:')
_HEAD_BYTES = 1 << 16
_KEYS = "version", "flags", "shapes", "imagePath", "imageData", "imageHeight", "imageWidth"
# How many points each type of shape may have. `rotation`, and rectangles of four points, come from X-AnyLabeling.
_POINT_COUNTS = {
    **dict.fromkeys(["polygon", "linestrip", "points"], ()),
    **dict.fromkeys(["circle", "line", "mask"], (2,)),
    **dict.fromkeys(["oriented_rectangle", "rotation"], (4,)),
    "rectangle": (2, 4),
    "point": (1,),
}


@dataclass(slots=True)
class Document:
    file: File
    version: tuple[int, ...] = ()  # Of the labelme that wrote it.
    image_path: str = ""
    embeds_image: bool = False
    size: tuple[int, int] | None = None
    flags: dict[str, bool] = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)
    packed_shapes: bytes = b""  # As Python objects, points would take eight times the memory.
    rest: dict[str, Any] = field(default_factory=dict)
    oddities: Counter[str] = field(default_factory=Counter)

    def shapes(self) -> list[Shape]:
        return pickle.loads(self.packed_shapes)

    def embedded_bytes(self) -> bytes:
        with expecting("base64 in `imageData`", self.file):
            return base64.b64decode(_parse(self.file)["imageData"])

    def embedded_image(self) -> Picture:
        with located(file=self.file, field="image"):
            picture = Picture.open(self.embedded_bytes())
        # labelme turns an image upright before it embeds it, and shows embedded pixels as they are.
        was_shown_turned = self.size == picture.size != picture.pixels.shape[:2]
        return picture if was_shown_turned else replace(picture, orientation=1)


def is_labelme(file: File) -> bool:
    return _OWN_KEY.search(head(file, _HEAD_BYTES)) is not None


def read_document(file: File) -> Document:
    with located(file=file), expecting("a labelme file", file):
        return _document(file, _parse(file))


def _parse(file: File) -> dict[str, Any]:
    try:
        top = json.loads(file.text())
    except json.JSONDecodeError as error:
        raise InputError(f"this is not valid JSON: {error.msg}.", file=file, line=error.lineno) from None
    if not isinstance(top, dict) or not isinstance(top.get("shapes"), list):
        raise InputError("this is not a labelme file: it has no list of `shapes`.", file=file)
    return top


def _document(file: File, top: dict[str, Any]) -> Document:
    document = Document(file, image_path=str(top.get("imagePath") or ""), embeds_image=bool(top.get("imageData")))
    document.version = tuple(map(int, re.findall(r"\d+", str(top.get("version")))))
    document.rest = {key: value for key, value in top.items() if key not in _KEYS}
    if all(size := (top.get("imageHeight"), top.get("imageWidth"))):
        if not all(map(_is_number, size)):
            raise InputError(f"imageHeight and imageWidth must be numbers, not {size!r:.60}.")
        document.size = round(top["imageHeight"]), round(top["imageWidth"])
    flags = top.get("flags") or {}
    if not isinstance(flags, dict) or any(value not in (True, False) for value in flags.values()):
        raise InputError(f"each of `flags` must be true or false, and they are {flags!r:.60}.")
    document.flags = {class_name(name): value for name, value in flags.items()}
    for number, shape in enumerate(top["shapes"], 1):
        if fault := _fault(shape):
            raise InputError(f"shape {number} {fault}.")
        shape["label"], shape["shape_type"] = class_name(shape["label"]), _type_of(shape)
        document.labels.add(shape["label"])
        if shape["shape_type"] == "polygon" and len(shape["points"]) < 3:
            document.oddities["polygons of under three points, drawn as thin lines"] += 1
    document.packed_shapes = pickle.dumps(top["shapes"])
    return document


def _type_of(shape: Shape) -> str:
    return shape.get("shape_type") or "polygon"  # Early versions had no other.


def _fault(shape: Any) -> str | None:
    """What is wrong with a shape, if anything is."""
    if not isinstance(shape, dict) or not isinstance(shape.get("label"), str) or not shape["label"].strip():
        return "needs text as its `label`"
    kind, points = _type_of(shape), shape.get("points")
    if kind not in _POINT_COUNTS:
        return f"has the type {kind!r:.40}, which is none of {some(_POINT_COUNTS, 12)}"
    if not isinstance(points, list) or not points or not all(map(_is_point, points)):
        return f"needs a list of [x, y] as its `points`, not {points!r:.60}"
    if _POINT_COUNTS[kind] and len(points) not in _POINT_COUNTS[kind]:
        return f"has {len(points)} points, and a {kind} has {_POINT_COUNTS[kind][0]}"
    if shape.get("group_id") is not None and not _is_number(shape["group_id"]):
        return f"needs a number or null as its `group_id`, not {shape['group_id']!r:.40}"
    if kind == "mask" and not isinstance(shape.get("mask"), str):
        return "needs a PNG in base64 as its `mask`"
    return None


def _is_point(point: Any) -> bool:
    return type(point) is list and len(point) == 2 and _is_number(point[0]) and _is_number(point[1])


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < math.inf
