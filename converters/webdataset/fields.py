"""The field that each extension of a WebDataset member becomes, and how such members are decoded."""

import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import msgpack
import numpy as np

from shardrec import Array, Bytes, Field, InputError, Json, Label, Text, UsageError
from shardrec.conversion import File, LayoutError, unzipped

from ..common.images import SUFFIXES, image_field
from ..common.masks import MaskOptions, MaskRules
from ..common.naming import free_name
from ..common.records import PictureOptions
from ..common.text import some
from .samples import TarSample

_JPEG = "jpg", "jpeg", "jpe", "jfif"
_MOST_TRIED, _MOST_PICTURES = 32, 256

Reader = Callable[[File], Any]


@dataclass(frozen=True)
class Options(MaskOptions, PictureOptions):
    """The options for masks describe the first one. Only `ignore` applies to them all."""


class Member(NamedTuple):
    """What the members with one extension become."""

    name: str
    field: Field
    reader: Reader | None  # Without one, the file itself is the value.


def members_by_extension(samples: list[TarSample], options: Options) -> dict[str, Member]:
    """Several extensions, such as jpg and png, may share a field."""
    files: dict[str, list[File]] = defaultdict(list)
    for sample in samples:
        for extension, file in sample.files.items():
            files[extension].append(file)
    options.check_names(files)
    groups = _picture_groups({frozenset(sample.files) for sample in samples}, options)
    pictures = {name: [file for extension in group for file in files[extension]] for name, group in groups.items()}
    _refuse_dotted_keys(pictures, len(samples))
    photographs = [name for name, group in groups.items() if any(_kind(each) in _JPEG for each in group)]
    images, masks = options.roles(list(groups), photographs)
    if not masks and (options.remap or options.threshold or options.names or options.colors):
        raise UsageError("the options for masks were given, and no member is a mask.", hint="Name it with --mask.")
    members: dict[str, Member] = {}

    def add(wanted: str, extensions: Iterable[str], field: Field, reader: Reader | None) -> None:
        name = free_name(wanted, [member.name for member in members.values()])
        members.update(dict.fromkeys(extensions, Member(name, field, reader)))

    for name in images:
        add("image" if name == images[0] else _stem(name), groups[name], image_field(pictures[name]), None)
    for name in masks:
        is_main = name == masks[0] and (len(masks) == 1 or bool(options.mask))
        rules = MaskRules.given(options) if name == masks[0] else MaskRules(ignore=options.ignore)
        add("mask" if is_main else _stem(name), groups[name], *_mask(name, pictures[name], rules))
    for extension in sorted(files.keys() - members.keys()):
        name = "label" if extension == "cls" else extension.removesuffix(".gz")
        add(name, [extension], *_value(_kind(extension), files[extension]))
    return members


def _kind(extension: str) -> str:
    """The format of a member: `json` for `meta.json.gz`."""
    return extension.removesuffix(".gz").rpartition(".")[2]


def _stem(extension: str) -> str:
    """`seg` for `seg.png`, and `png` for `png`."""
    return extension.rpartition(".")[0] or extension


def _picture_groups(forms: set[frozenset[str]], options: Options) -> dict[str, list[str]]:
    """The extensions of each field of pictures. `forms` are the sets of extensions that samples have.

    Extensions that differ only in format, such as jpg and png, are one field unless some sample has both.
    """
    named = {*options.image, *options.mask}
    by_stem = defaultdict(list)
    for extension in sorted(named.union(*forms)):
        stem, _, suffix = extension.rpartition(".")
        if extension in named or f".{suffix}" in SUFFIXES:
            by_stem[stem].append(extension)
    groups: dict[str, list[str]] = {}
    for group in by_stem.values():
        given = [extension for extension in group if extension in named]
        if len(given) > 1 or any(len(form.intersection(group)) > 1 for form in forms):
            groups |= {extension: [extension] for extension in group}
        else:
            groups[(given or group)[0]] = group
    return groups


def _refuse_dotted_keys(pictures: dict[str, list[File]], samples: int) -> None:
    """Raise for names such as photo.001.jpg, where the rule for keys would make a field of every picture."""
    lone = [files[0].base for files in pictures.values() if len(files) == 1]
    if len(lone) > _MOST_PICTURES or (samples > 1 and len(lone) > 2):
        cause = f"a member's key ends at its first dot, so each of {some(lone, 3)} would be a field of its own."
        raise LayoutError(cause, hint="Rename the members so that their keys have no dots.")


def _mask(extension: str, files: list[File], rules: MaskRules) -> tuple[Field, Reader]:
    is_array = _kind(extension) == "npy"
    rules, _ = rules.fitted(_tried(files, partial(_decoded, "npy")) if is_array else files)
    return rules.field(), partial(_array_mask, rules) if is_array else rules.read


def _array_mask(rules: MaskRules, file: File) -> Any:
    return rules.read(_decoded("npy", file))


def _value(kind: str, files: list[File]) -> tuple[Field, Reader | None]:
    if kind not in _DECODERS:
        return Bytes(), None
    field, reader = _DECODERS[kind][0], partial(_decoded, kind)
    if kind == "cls" and min(_tried(files, reader), default=0) >= 0:  # Sets without labels hold -1.
        return Label(), reader
    if kind != "npy":
        return field, reader
    forms = set(_tried(files, _array_form))
    if len(forms) == 1:
        dtype, rank = forms.pop()
        with suppress(UsageError):  # Array does not hold every type.
            return Array(dtype, (None,) * rank), reader
    return Bytes(), None


def _array_form(file: File) -> tuple[str, int]:
    array = _decoded("npy", file)
    return array.dtype.name, array.ndim


def _tried(files: list[File], read: Reader) -> list[Any]:
    """The values of some files from all over the list. Broken ones are left for the conversion to report."""
    values = []
    for file in files[:: max(len(files) // _MOST_TRIED, 1)]:
        with suppress(InputError):
            values.append(read(file))
    return values


def _decoded(kind: str, file: File) -> Any:
    _, decode = _DECODERS[kind]
    try:
        return decode(unzipped(file) if file.suffix == ".gz" else file)
    except InputError:
        raise
    except (ValueError, TypeError, EOFError, MemoryError, RecursionError) as error:
        raise InputError(f"this is not valid .{kind} content: {error}.", file=file) from None


def _unpacked(file: File) -> Any:
    return msgpack.unpackb(file.read(), strict_map_key=False)


_DECODERS: dict[str, tuple[Field, Reader]] = {
    **dict.fromkeys(["cls", "cls2"], (Array("int64"), lambda file: int(file.text()))),
    **dict.fromkeys(["txt", "text", "transcript"], (Text(), File.text)),
    **dict.fromkeys(["json", "jsn"], (Json(), lambda file: json.loads(file.text()))),
    **dict.fromkeys(["mp", "msg", "msgpack"], (Json(), _unpacked)),
    "npy": (Bytes(), lambda file: np.lib.format.read_array(io.BytesIO(file.read()), allow_pickle=False)),
}
