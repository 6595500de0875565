"""One Pascal VOC annotation file."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from shardrec import InputError
from shardrec.conversion import File, located

from ..common.boxes import rotated_bounds
from ..common.names import class_name
from ..common.text import head, number

FLAGS = "difficult", "truncated", "occluded"

_TRUTHS = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(["", "0", "false", "no", "unspecified"], False)
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]{0,99}?encoding\s*=\s*["']([\w.-]+)["']""")
# Windows writes the larger character set under the smaller one's name.
_SUPERSETS = {"gb2312": "gbk", "shift_jis": "cp932", "euc-kr": "cp949", "big5": "cp950"}
_DEEPEST = 24


@dataclass(frozen=True, slots=True)
class VocObject:
    name: str
    box: tuple[float, ...]  # xmin, ymin, xmax and ymax, as they are written.
    degrees: float  # How far the box is turned about its centre.
    continuous: bool  # Whether the box counts from 0 whatever the other boxes do.
    flags: dict[str, bool]  # The flags that the file states.
    rest: dict[str, Any]  # The object's other elements.

    def corners(self, zero_based: bool) -> list[float]:
        """The upright box, counted from 0. VOC counts from 1, but a start of 0 stays 0."""
        starts = self.box[:2]
        if not (zero_based or self.continuous):
            starts = tuple(0 if 0 <= start < 1 else start - 1 for start in starts)
        corners = [*starts, *self.box[2:]]
        return rotated_bounds(corners, self.degrees) if self.degrees else corners


@dataclass(frozen=True, slots=True)
class Annotation:
    size: tuple[int, int] | None  # The (height, width) that the file claims.
    objects: list[VocObject]
    rest: dict[str, Any]  # The file's other elements.


def is_annotation(file: File) -> bool:
    return file.suffix == ".xml" and re.search(rb"<annotation[\s/>]", head(file, 4096)) is not None


def read_annotation(file: File) -> Annotation:
    with located(file=file):
        root, lines = _parse(_decoded(file.read()))
        if root.tag != "annotation":
            raise InputError(f"a VOC file starts with <annotation>, not <{root.tag}>.")
        if len(root.findall("object")) != len(root.findall(".//object")):
            raise InputError("every <object> must lie directly in <annotation>.")
        objects = []
        for element in root.iterfind("object"):
            with located(line=lines[element]):
                objects.append(_object(element))
        return Annotation(_size(root), objects, _children(root, ("object", "size")))


def _decoded(data: bytes) -> str | bytes:
    """The text in the encoding that it declares. Expat could do this itself only for encodings of single bytes."""
    if not (declared := _DECLARED_ENCODING.match(data)):
        return data
    encoding = declared[1].decode().lower()
    try:
        return data.decode(_SUPERSETS.get(encoding, encoding))
    except (ValueError, LookupError):
        raise InputError(f"it cannot be read as {encoding}, which it declares.", hint="Save it as UTF-8.") from None


def _parse(data: str | bytes) -> tuple[Element, dict[Element, int]]:
    """The tree, and the line that each element starts on."""
    parser, builder = expat.ParserCreate(), TreeBuilder()
    lines: dict[Element, int] = {}
    opened: list[str] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        opened.append(tag)
        if len(opened) > _DEEPEST:
            raise InputError(f"elements are nested more than {_DEEPEST} deep.", line=parser.CurrentLineNumber)
        lines[builder.start(tag, attributes)] = parser.CurrentLineNumber

    def refuse(*_: object) -> None:
        raise InputError("XML that declares entities or attribute lists is refused.", line=parser.CurrentLineNumber)

    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: builder.end(opened.pop())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.AttlistDeclHandler = refuse
    try:
        parser.Parse(data, True)
    except InputError:
        raise
    except expat.ExpatError as error:
        cause = f"this is not valid XML: {expat.ErrorString(error.code)}."
        raise InputError(cause, line=error.lineno, hint="Correct it, and save it as UTF-8.") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"its encoding cannot be read: {error}.", hint="Save it as UTF-8.") from None
    return builder.close(), lines


def _object(element: Element) -> VocObject:
    if len(element.findall("bndbox")) > 1:
        raise InputError("the object has more than one <bndbox>.")
    # roLabelImg writes a turned box as its centre, its size and an angle in radians.
    continuous = element.find("bndbox") is None and element.find("robndbox") is not None
    if continuous:
        x, y, width, height, angle = _numbers(element, "robndbox", "cx cy w h angle")
        box, degrees = (x - width / 2, y - height / 2, x + width / 2, y + height / 2), math.degrees(angle)
    else:
        left, top, right, bottom = _numbers(element, "bndbox", "xmin ymin xmax ymax")
        box, degrees = (left, top, right, bottom), _cvat_rotation(element)
    if box[2] < box[0] or box[3] < box[1]:
        raise InputError(f"the box {list(box)} ends before it starts.")

    texts = {flag: text.strip() for flag in FLAGS if (text := element.findtext(flag)) is not None}
    flags = {flag: _truth(flag, text) for flag, text in texts.items()}
    # A flag that holds a degree, such as KITTI's <occluded>2</occluded>, is also kept as it is written.
    plain = [flag for flag, text in texts.items() if text.lower() in _TRUTHS]
    name = class_name(_text(element, "name"))
    return VocObject(name, box, degrees, continuous, flags, _children(element, ("name", "bndbox", *plain)))


def _cvat_rotation(element: Element) -> float:
    with suppress(InputError):  # A value that is no number is an attribute of the user's own.
        for attribute in element.iterfind("attributes/attribute"):
            if attribute.findtext("name", "").strip() == "rotation":
                return number(attribute.findtext("value", ""))
    return 0


def _truth(flag: str, text: str) -> bool:
    try:
        return _TRUTHS[text.lower()] if text.lower() in _TRUTHS else number(text) > 0
    except InputError:
        raise InputError(f"<{flag}> must be 0 or 1, not {text!r:.40}.") from None


def _numbers(element: Element, parent: str, tags: str) -> list[float]:
    return [number(_text(element, f"{parent}/{tag}")) for tag in tags.split()]


def _text(element: Element, path: str) -> str:
    if text := " ".join(element.findtext(path, "").split()):
        return text
    raise InputError(f"the object has no <{path}>.")


def _size(root: Element) -> tuple[int, int] | None:
    with suppress(InputError):
        height, width = (int(number(root.findtext(f"size/{side}", ""))) for side in ("height", "width"))
        return (height, width) if height > 0 and width > 0 else None
    return None


def _children(element: Element, without: tuple[str, ...] = ()) -> dict[str, Any]:
    """An element's attributes and children as metadata. A tag that repeats gives a list."""
    found: dict[str, list[Any]] = {name: [value] for name, value in element.items()}
    for child in element:
        if child.tag not in without:
            found.setdefault(child.tag, []).append(_children(child) if len(child) else (child.text or "").strip())
    return {tag: values if len(values) > 1 else values[0] for tag, values in found.items()}
