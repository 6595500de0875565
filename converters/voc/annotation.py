"""One Pascal VOC annotation file."""

import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from shardrec import InputError
from shardrec.conversion import File, located

from ..common.text import head, number

FLAGS = "difficult", "truncated", "occluded"
_TRUTHS = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(["", "0", "false", "no", "unspecified"], False)
_DEEPEST = 24


@dataclass(frozen=True, slots=True)
class Object:
    name: str
    box: tuple[float, ...]  # xmin, ymin, xmax, ymax, as written.
    flags: dict[str, bool]  # Those that the file states.
    rest: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Annotation:
    size: tuple[int, int] | None
    objects: list[Object]
    rest: dict[str, Any]


def is_annotation(file: File) -> bool:
    start = head(file, 4096) if file.suffix == ".xml" else b""
    return b"<annotation>" in start or b"<annotation " in start


def read_annotation(file: File) -> Annotation:
    with located(file=file):
        root, lines = _parse(file.read())
        if root.tag != "annotation":
            raise InputError(f"a VOC file starts with <annotation>, not <{root.tag}>.")
        if len(root.findall("object")) != len(root.findall(".//object")):
            raise InputError("every <object> must lie directly in <annotation>.")
        objects = []
        for element in root.iterfind("object"):
            with located(line=lines[element]):
                objects.append(_object(element))
        return Annotation(_size(root), objects, _children(root, ("object", "size")))


def _parse(data: bytes) -> tuple[Element, dict[Element, int]]:
    """The tree, and the line that each element starts on."""
    parser, builder, lines, opened = expat.ParserCreate(), TreeBuilder(), {}, []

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
        hint = "Correct it, and save it as UTF-8."
        raise InputError(
            f"this is not valid XML: {expat.ErrorString(error.code)}.", line=error.lineno, hint=hint
        ) from None
    except (ValueError, LookupError) as error:
        raise InputError(f"its encoding cannot be read: {error}.", hint="Save it as UTF-8.") from None
    return builder.close(), lines


def _object(element: Element) -> Object:
    box = tuple(number(_text(element, f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax"))
    if len(element.findall("bndbox")) > 1:
        raise InputError("the object has more than one <bndbox>.")
    if box[2] < box[0] or box[3] < box[1]:
        raise InputError(f"the box {list(box)} ends before it starts.")
    flags = {}
    for flag in FLAGS:
        if (text := element.findtext(flag)) is not None:
            if text.strip().lower() not in _TRUTHS:
                raise InputError(f"<{flag}> must be 0 or 1, not {text!r:.40}.")
            flags[flag] = _TRUTHS[text.strip().lower()]
    name = unicodedata.normalize("NFC", _text(element, "name"))
    return Object(name, box, flags, _children(element, ("name", "bndbox", *FLAGS)))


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
