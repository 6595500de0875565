"""The field that each extension of a WebDataset member becomes, and how such members are decoded."""

import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgpack
import numpy as np

from shardrec import Array, Bytes, Field, Json, Label, Text, UsageError
from shardrec.conversion import IMAGE_SUFFIXES, File, LayoutError, Picture, unzipped

from ..common.images import image_field, sampled
from ..common.masks import MaskRules
from ..common.naming import free_name
from ..common.records import PictureOptions
from ..common.reporting import expecting, some
from .samples import TarSample

_JPEG = "jpg", "jpeg", "jpe", "jfif"
_MOST_TRIED, _MOST_PICTURES = 64, 256

Reader = Callable[[File], Any]


class Member(NamedTuple):
    """What the members with one extension become."""

    name: str
    field: Field
    reader: Reader | None  # Without one, the file itself is the value.


def members_by_extension(samples: list[TarSample], options: PictureOptions, parallel_reads: int) -> dict[str, Member]:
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
    images, masks, main_mask = options.roles(groups, photographs)
    members: dict[str, Member] = {}

    def add(wanted: str, extensions: Iterable[str], field: Field, reader: Reader | None) -> None:
        name = free_name(wanted, [member.name for member in members.values()])
        members.update(dict.fromkeys(extensions, Member(name, field, reader)))

    for name in images:
        add("image" if name == images[0] else _stem(name), groups[name], image_field(pictures[name]), None)
    for name, rules in masks.items():
        rules, _ = rules.fitted(list(sampled(pictures[name], _mask_source, _MOST_TRIED)))
        add("mask" if name == main_mask else _stem(name), groups[name], rules.field(), partial(_mask, rules))
    for extension in sorted(files.keys() - members.keys()):
        name = "label" if extension == "cls" else extension.removesuffix(".gz")
        add(name, [extension], *_value(_kind(extension), files[extension], parallel_reads))
    return members


def _kind(extension: str) -> str:
    """The format of a member: `json` for `meta.json.gz`."""
    return extension.removesuffix(".gz").rpartition(".")[2]


def _stem(extension: str) -> str:
    """`seg` for `seg.png`, and `png` for `png`."""
    return extension.rpartition(".")[0] or extension


def _picture_groups(forms: set[frozenset[str]], options: PictureOptions) -> dict[str, list[str]]:
    """The extensions of each field of pictures. `forms` are the sets of extensions that samples have.

    Extensions that differ only in format, such as jpg and png, are one field unless some sample has both.
    """
    named = {*options.image, *options.mask}
    by_stem = defaultdict(list)
    for extension in sorted(named.union(*forms)):
        stem, _, suffix = extension.rpartition(".")
        if extension in named or f".{suffix}" in IMAGE_SUFFIXES:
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


def _mask_source(file: File) -> Any:
    return _decoded("npy", file) if _kind(file.base.lower()) == "npy" else file


def _mask(rules: MaskRules, file: File) -> Picture:
    return rules.read(_mask_source(file))


def _value(kind: str, files: list[File], parallel_reads: int) -> tuple[Field, Reader | None]:
    reader = partial(_decoded, kind)
    if kind == "cls" and _lowest_class(files, parallel_reads) >= 0:
        return Label(), reader
    if kind == "npy":
        forms = {(array.dtype.name, array.ndim) for array in sampled(files, reader, _MOST_TRIED)}
        if len(forms) == 1:
            dtype, rank = forms.pop()
            with suppress(UsageError):  # Array does not hold every type.
                return Array(dtype, (None,) * rank), reader
    elif kind in _DECODERS:
        return _DECODERS[kind][0], reader
    return Bytes(), None


def _lowest_class(files: list[File], threads: int) -> int:
    """Any sample may hold -1 for no label, so every member that has room for a sign is read."""

    def lowest(share: list[File]) -> int:
        return min(sampled(share, partial(_decoded, "cls"), len(share)), default=0)

    files = [file for file in files if file.size > 1]
    with ThreadPoolExecutor(threads) as pool:  # A remote source has to wait for each read.
        return min(pool.map(lowest, (files[first::threads] for first in range(threads))))


def _decoded(kind: str, file: File) -> Any:
    _, decode = _DECODERS[kind]
    with expecting(f"valid .{kind} content", file):
        return decode(unzipped(file) if file.suffix == ".gz" else file)


# JSON is always optional, because a member that holds `null` gives no value.
_DECODERS: dict[str, tuple[Field, Reader]] = {
    **dict.fromkeys(["cls", "cls2"], (Array("int64"), lambda file: int(file.text()))),
    **dict.fromkeys(["txt", "text", "transcript"], (Text(), File.text)),
    **dict.fromkeys(["json", "jsn"], (Json(optional=True), lambda file: json.loads(file.text()))),
    **dict.fromkeys(
        ["mp", "msg", "msgpack"], (Json(optional=True), lambda file: msgpack.unpackb(file.read(), strict_map_key=False))
    ),
    "npy": (Bytes(), lambda file: np.lib.format.read_array(io.BytesIO(file.read()), allow_pickle=False)),
}
