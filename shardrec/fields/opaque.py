"""Text, bytes and metadata: values that a batch holds in a list."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.errors import InputError
from shardrec.fields.base import Field, Size
from shardrec.format.packing import pack, parsing, unpack
from shardrec.format.table import Stored
from shardrec.limits import MAX_NESTING
from shardrec.pixels.window import Window


@dataclass(frozen=True, repr=False)
class Bytes(Field):
    """Bytes, as written."""

    def check(self, value: Any, frame: Size | None) -> bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise InputError(f"expected bytes, not {type(value).__name__}.")
        return bytes(value)

    def encode(self, checked: bytes) -> Stored:
        return Stored.of(checked)

    def decode(self, stored: Any, window: Window | None) -> Any:
        return bytes(stored.read())

    def blank(self, shape: tuple[int, ...], fill: Any) -> Any:
        return b""


@dataclass(frozen=True, repr=False)
class Text(Bytes):
    """A string."""

    def check(self, value: Any, frame: Size | None) -> bytes:
        return utf8(value)

    def decode(self, stored: Any, window: Window | None) -> str:
        data = stored.read()
        with parsing("text"):
            return str(data, "utf-8")

    def blank(self, shape: tuple[int, ...], fill: Any) -> str:
        return ""


@dataclass(frozen=True, repr=False)
class Json(Bytes):
    """Dicts, lists, strings, bytes, numbers, booleans and None. Tuples and arrays come back as lists."""

    def check(self, value: Any, frame: Size | None) -> bytes:
        try:
            return pack(plain(value))
        except (TypeError, OverflowError, UnicodeError) as error:
            raise InputError(f"the value is not JSON-like: {error}.") from None

    def decode(self, stored: Any, window: Window | None) -> Any:
        return unpack(stored.read())

    def blank(self, shape: tuple[int, ...], fill: Any) -> None:
        return None


def utf8(text: object) -> bytes:
    if not isinstance(text, str):
        raise InputError(f"expected a string, not {type(text).__name__}.")
    try:
        return text.encode()
    except UnicodeError:
        raise InputError(f"{text!r:.60} is not valid Unicode.") from None


def plain(value: Any, depth: int = 0) -> Any:
    """Metadata in Python's own types."""
    if depth > MAX_NESTING:
        raise InputError(f"metadata is nested deeper than the limit of {MAX_NESTING} levels.")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {plain(key, depth + 1): plain(entry, depth + 1) for key, entry in value.items()}
    return [plain(entry, depth + 1) for entry in value] if isinstance(value, list | tuple) else value
