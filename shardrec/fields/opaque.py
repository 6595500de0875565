"""Text, bytes and metadata: values that a batch holds in a list."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec.errors import DamageError, InputError
from shardrec.fields.base import Field
from shardrec.format.packing import pack, parsing, unpack
from shardrec.format.table import Stored
from shardrec.format.values import StoredValue
from shardrec.limits import MAX_NESTING
from shardrec.pixels.window import Size


@dataclass(frozen=True, repr=False)
class Bytes(Field):
    """Bytes, as written."""

    def check(self, value: Any, size: Size | None) -> bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise InputError(f"expected bytes, not {type(value).__name__}.")
        return bytes(value)

    def encode(self, checked: bytes) -> Stored:
        return Stored.of(checked)

    def decode(self, stored: StoredValue) -> Any:
        return bytes(stored.read())

    def blank(self, shape: tuple[int, ...], fill: Any) -> Any:
        return b""


@dataclass(frozen=True, repr=False)
class Text(Bytes):
    """A string."""

    def check(self, value: Any, size: Size | None) -> bytes:
        return utf8(value)

    def decode(self, stored: StoredValue) -> str:
        data = stored.read()
        with parsing("text"):
            return str(data, "utf-8")

    def blank(self, shape: tuple[int, ...], fill: Any) -> str:
        return ""


@dataclass(frozen=True, repr=False)
class Json(Bytes):
    """Dicts, lists, strings, bytes, numbers, booleans and None. Tuples and arrays come back as lists.

    With `of`, a value is a list with one entry for each object of the named field.
    """

    of: str | None = None

    def options(self) -> dict[str, Any]:
        # Without `of`, the field is stored as every version reads it.
        return super().options() if self.of else {"optional": self.optional}

    def check(self, value: Any, size: Size | None) -> Any:
        value = plain(value)
        if self.per_object and not isinstance(value, list):
            raise InputError(f"expected a list with an entry for each object, not {type(value).__name__}.")
        try:
            pack(value)
        except (TypeError, OverflowError, UnicodeError) as error:
            raise InputError(f"the value is not JSON-like: {error}.") from None
        return value

    def encode(self, checked: Any) -> Stored:
        return Stored.of(pack(checked))

    def decode(self, stored: StoredValue) -> Any:
        value = unpack(stored.read())
        if self.per_object and not isinstance(value, list):
            raise DamageError("a value for each object is not a list.")
        return value

    def blank(self, shape: tuple[int, ...], fill: Any) -> Any:
        return [] if self.per_object else None


def utf8(text: object) -> bytes:
    if not isinstance(text, str):
        raise InputError(f"expected a string, not {type(text).__name__}.")
    try:
        return text.encode()
    except UnicodeError:
        raise InputError(f"{text!r:.60} is not valid Unicode.") from None


def plain(value: Any, depth: int = 0) -> Any:
    """Metadata in Python's own types."""
    if type(value) in (int, float, str):
        return value
    if depth > MAX_NESTING:
        raise InputError(f"metadata is nested deeper than the limit of {MAX_NESTING} levels.")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Mapping):
        return {plain(key, depth + 1): plain(entry, depth + 1) for key, entry in value.items()}
    return [plain(entry, depth + 1) for entry in value] if isinstance(value, list | tuple) else value
