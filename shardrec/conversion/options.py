"""The options of a conversion. Each is declared once, for Python and for the command line."""

import dataclasses
import os
import types
import typing
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.errors import UsageError, whole
from shardrec.fields.raster import CODEC_CHOICES
from shardrec.writer.encoder import EXIF
from shardrec.writer.shard import SHARD_BYTES

_TYPE_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "text", tuple: "a list of texts"}


def option(default: Any, help: str, choices: tuple[str, ...] | None = None) -> Any:
    """A field of a converter's `Options`. Its type is bool, int, str or tuple[str, ...].

    In a union, the command line gives the first type, and Python callers may give the others too.
    """
    return dataclasses.field(default=default, metadata={"help": help, "choices": choices})


@dataclass(frozen=True)
class Settings:
    """The options that every converter has. Those that `option` does not declare are for Python only."""

    splits: tuple[str, ...] = option((), "Only this split. May be repeated.")
    codec: str = option(
        "auto", "auto is fast to read; keep stores files as they are; raw is uncompressed.", CODEC_CHOICES
    )
    exif: str = option("auto", "Whether to turn images upright. auto stops where annotations leave it unclear.", EXIF)
    channels: int | None = option(None, "Read every image with this many channels.")
    max_side: int | None = option(None, "Shrink larger images, with their annotations. JPEG is encoded again.")
    on_error: str = option("fail", "skip leaves broken samples out, and exits with 3.", ("fail", "skip"))
    dry_run: bool = option(False, "List the source and try a few samples. Write nothing.")
    overwrite: bool = option(False, "Replace the conversion in OUT, once the new one is whole.")
    shard_bytes: int = option(SHARD_BYTES, "Source bytes per shard.")
    threads: int | None = option(None, "By default, all cores.")
    executor: str | object = option(None, "Convert on the Dask cluster at this address.")
    progress: bool | None = None  # By default, a terminal shows a bar.
    storage_options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name in "channels", "max_side", "shard_bytes", "threads":
            if (value := getattr(self, name)) is not None:
                whole(name, value, least=1)


def parse_options(given: Mapping[str, Any], own_type: type) -> tuple[Settings, Any]:
    """The common options and the converter's own, once their names, types and choices have been checked."""
    names = [field.name for kind in (own_type, Settings) for field in dataclasses.fields(kind)]
    if unknown := given.keys() - names:
        raise UsageError(f"there is no option {min(unknown)!r}. There are: {', '.join(names)}.")
    return _built(Settings, given), _built(own_type, given)


def allowed_types(options_type: type) -> dict[str, list[type]]:
    """The types that each option's annotation lists, without their parameters."""
    found = {}
    for name, hint in typing.get_type_hints(options_type).items():
        is_union = typing.get_origin(hint) in (types.UnionType, typing.Union)
        found[name] = [typing.get_origin(each) or each for each in (typing.get_args(hint) if is_union else [hint])]
    return found


def _built(options_type: type, given: Mapping[str, Any]) -> Any:
    allowed, values = allowed_types(options_type), {}
    for field in dataclasses.fields(options_type):
        if field.name in given and given[field.name] is not field.default:
            value = values[field.name] = _typed(field.name, given[field.name], allowed[field.name])
            choices = field.metadata.get("choices")
            for choice in value if isinstance(value, tuple) else [value]:
                if choices and choice is not None and choice not in choices:
                    raise UsageError(f"{field.name} must be one of {', '.join(choices)}, not {choice!r}.")
    return options_type(**values)


def _typed(name: str, value: Any, allowed: list[type]) -> Any:
    """The value as the command line would give it, or else as it is if it has another of the allowed types."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike) and (str in allowed or tuple in allowed):
        value = os.fspath(value)
    if tuple in allowed:
        texts = [value] if isinstance(value, str) else [] if value is None else value
        if isinstance(texts, list | tuple | Set) and all(isinstance(text, str | os.PathLike) for text in texts):
            return tuple(map(os.fspath, texts))
    for kind in allowed:
        is_exact = type(value) is kind or (kind is float and type(value) is int)
        if kind is Any or (kind is not tuple and (is_exact if kind in (int, float) else isinstance(value, kind))):
            return value
    raise UsageError(f"{name} must be {_TYPE_NAMES.get(allowed[0], f'a {allowed[0].__name__}')}, not {value!r}.")
