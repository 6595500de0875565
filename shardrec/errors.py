"""Every error that shardrec raises. Each says where, what, and what to do."""

import importlib
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Self


def printable(text: object) -> str:
    """Spell out control characters, so that a key or a file name cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


class ShardrecError(Exception):
    """The base of all shardrec errors. `file`, `line`, `key` and `field` are None where they do not apply."""

    def __init__(
        self,
        cause: str,
        *,
        file: object = None,
        line: int | None = None,
        key: str | None = None,
        field: str | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(cause)
        self.cause, self.hint = cause, hint
        self.file = None if file is None else str(file)
        self.line, self.key, self.field = line, key, field

    def at(self, **place: object) -> Self:
        """Fill in the parts of the place that the raising code did not know."""
        for name, value in place.items():
            if getattr(self, name) is None and value is not None:
                setattr(self, name, str(value) if name == "file" else value)
        return self

    def __str__(self) -> str:
        parts = {"{}": self.file, "line {}": self.line, "sample '{}'": self.key, "field '{}'": self.field}
        place = ", ".join(form.format(printable(value)) for form, value in parts.items() if value is not None)
        lines = self.cause.split("\n") + (self.hint.split("\n") if self.hint else [])
        return (f"{place}: " if place else "") + "\n".join(map(printable, lines))


class UsageError(ShardrecError, ValueError):
    """A call or an option that cannot work."""


class InputError(ShardrecError, ValueError):
    """A sample or a source file that is broken, ambiguous, or does not fit the schema."""


class LayoutError(InputError):
    """The input is ambiguous, or may have been misread, so the sample itself need not be broken.

    It stops a conversion even under `--on-error skip`.
    """


class DamageError(ShardrecError):
    """A dataset's bytes are not the ones that were written."""


class DecodeError(ShardrecError):
    """This machine's libraries cannot decode a file. That says nothing against the file, so it is never damage."""


class StorageError(ShardrecError):
    """A file could not be read or written."""


class MissingFileError(StorageError):
    """A file or a folder is not there."""


class NotFoundError(ShardrecError, KeyError, IndexError):
    """A dataset has no such key, position or field."""


class MapError(ShardrecError):
    """The function given as `map=` raised. Its exception is the `__cause__`."""


class MissingExtraError(ShardrecError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def located(**place: object) -> Iterator[None]:
    """Add `file`, `line`, `key` or `field` to any shardrec error raised inside."""
    try:
        yield
    except ShardrecError as error:
        error.at(**place)
        raise


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{purpose} needs {error.name}: install shardrec with its '{extra}' extra.") from None


def whole(name: str, value: Any, least: int | None = None) -> int:
    """An option that must be a whole number, as a Python int."""
    try:
        if not isinstance(value, bool) and (least is None or operator.index(value) >= least):
            return operator.index(value)
    except TypeError:
        pass
    raise UsageError(f"{name} must be a whole number{'' if least is None else f' from {least}'}, not {value!r}.")
