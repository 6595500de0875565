"""One Pascal VOC annotation file."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from shardrec import InputError
from shardrec.conversion import File, located

from ..common.boxes import ROTATED, corners_of, rotated_bounds
from ..common.names import class_name
from ..common.text import head, number

FLAGS = "difficult", "truncated", "occluded"
STARTS_AT_ZERO = "boxes that start at 0"

_TRUTHS = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(["", "0", "false", "no", "unspecified"], False)
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]{0,99}?encoding\s*=\s*["']([\w.-]+)["']""")
# Windows writes the larger character set under the smaller one's name.
_SUPERSETS = {"gb2312": "gbk", "shift_jis": "cp932", "euc-kr": "cp949", "big5": "cp950"}
_DEEPEST = 24


@dataclass(slots=True)
class Annotation:
    size: tuple[int, int] | None = None  # The (height, width) that the file claims.
    objects: list[dict[str, Any]] = field(default_factory=list)  # By field. A flag is there if the file states it.
    rest: dict[str, Any] = field(default_factory=dict)  # The file's other elements.
    oddities: list[str] = field(default_factory=list)
    error: InputError | None = None


def is_annotation(file: File) -> bool:
    return file.suffix == ".xml" and re.search(rb"<annotation[\s/>]", head(file, 4096)) is not None


def read_annotation(file: File, zero_based: bool) -> Annotation:
    """What a file says, or only its `error` if it cannot be read."""
    try:
        root, lines = _parse(_decoded(file.read()))
        if root.tag != "annotation":
            raise InputError(f"a VOC file starts with <annotation>, not <{root.tag}>.")
        if len(root.findall("object")) != len(root.findall(".//object")):
            raise InputError("every <object> must lie directly in <annotation>.")
        annotation = Annotation(_size(root), rest=_children(root, ("object", "size")))
        for element in root.iterfind("object"):
            with located(line=lines[element]):
                annotation.objects.append(_object(element, _box(element, zero_based, annotation.oddities)))
        return annotation
    except InputError as error:
        return Annotation(error=error.at(file=file).with_traceback(None))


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


def _box(element: Element, zero_based: bool, oddities: list[str]) -> tuple[float, ...]:
    """An object's upright box, counted from 0. VOC counts from 1, but a start of 0 stays 0."""
    if len(element.findall("bndbox")) > 1:
        raise InputError("the object has more than one <bndbox>.")
    if element.find("bndbox") is None and element.find("robndbox") is not None:
        # roLabelImg counts from 0, and writes a turned box as its centre, its size and an angle in radians.
        *box, angle = (number(_text(element, f"robndbox/{tag}")) for tag in ("cx", "cy", "w", "h", "angle"))
        corners, degrees = corners_of(box, "cxcywh"), math.degrees(angle)
    else:
        box = [number(_text(element, f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")]
        corners, degrees = corners_of(box, "xyxy"), _cvat_rotation(element)
        if not zero_based:
            starts = [0 if 0 <= start < 1 else start - 1 for start in box[:2]]
            corners = *starts, *box[2:]
            oddities += [STARTS_AT_ZERO] if 0 in box[:2] else []
    if not degrees:
        return corners
    oddities.append(ROTATED)
    return rotated_bounds(corners, degrees)


def _object(element: Element, box: tuple[float, ...]) -> dict[str, Any]:
    texts = {flag: text.strip() for flag in FLAGS if (text := element.findtext(flag)) is not None}
    flags = {flag: _truth(flag, text) for flag, text in texts.items()}
    # A flag that holds a degree, such as KITTI's <occluded>2</occluded>, is also kept as it is written.
    plain = [flag for flag, text in texts.items() if text.lower() in _TRUTHS]
    rest = _children(element, ("name", "bndbox", *plain))
    return {"boxes": box, "labels": class_name(_text(element, "name")), "attributes": rest, **flags}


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
