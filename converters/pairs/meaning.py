"""What the values in a set of masks mean: their type, their class table, and how they are renumbered."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardrec import InputError, Mask, UsageError
from shardrec.conversion import File, Picture, Source

from ..common.text import filled_lines, some

DTYPES = "uint8", "uint16", "int16", "int32"
_MOST_TRIED, _MOST_BYTES = 64, 64 << 20
_COLOUR = re.compile(r"#([0-9a-fA-F]{6})\b|\b(\d{1,3})[,;\s]+(\d{1,3})[,;\s]+(\d{1,3})\b")
_AROUND_NAME = " \t,;:\"'()[]"


@dataclass(frozen=True)
class Survey:
    """What a spread of the masks holds."""

    tried: int
    ids: list[int]
    colours: list[tuple[int, ...]]
    dtypes: set[str]

    @classmethod
    def of(cls, masks: Sequence[File]) -> "Survey":
        tried, read, dtypes = 0, 0, set()
        ids: set[int] = set()
        colours: set[tuple[int, ...]] = set()
        for file in masks[:: -(-len(masks) // _MOST_TRIED) or 1]:
            with suppress(InputError):  # The driver reports it.
                pixels = Picture.open(file, ids=True).pixels
                flat = pixels.reshape(-1, pixels.shape[2])
                changes = flat[np.append(True, (flat[1:] != flat[:-1]).any(axis=1))]
                if _is_grey(changes):
                    ids.update(np.unique(changes[:, 0]).tolist())
                else:
                    colours.update(map(tuple, np.unique(changes[: 1 << 16, :3], axis=0).tolist()))
                dtypes.add(pixels.dtype.name)
                tried, read = tried + 1, read + pixels.nbytes
            if read > _MOST_BYTES:
                break
        return cls(tried, sorted(ids), sorted(colours), dtypes)

    def message(self, total: int) -> str:
        where = "the mask files" if self.tried == total else f"{self.tried} of the {total:,} mask files"
        return f"Values found in {where}: {some([*self.ids, *self.colours], 40)}."

    def dtype(self, needed: Sequence[int]) -> str:
        """The narrowest type that holds those of the files, and these values."""
        for dtype in DTYPES:
            limits = np.iinfo(dtype)
            if all(np.can_cast(own, dtype) for own in self.dtypes) and all(
                limits.min <= n <= limits.max for n in needed
            ):
                return dtype
        return "int32"


@dataclass(frozen=True)
class Meaning:
    """The user's account of the values."""

    remap: dict[int, int]
    ignore: int | None
    names: list[str] | None
    colors: list[tuple[int, ...]] | None

    @classmethod
    def parse(cls, remap: Any, ignore: int | None, names: Any, colors: Any) -> "Meaning":
        """From the command line's text, or from Python's dicts and lists."""
        changes, (table, beside) = _remap(remap), _colours(colors)
        if changes and table:
            raise UsageError("--remap and --colors cannot be combined: a colour's id is its place in --colors.")
        if table and all(len(set(colour)) == 1 for colour in table):  # Files of one channel show these as levels.
            changes = {colour[0]: id for id, colour in enumerate(table)}
        return cls(changes, ignore, _names(names) or beside, table or None)

    def field(self, survey: Survey, dtype: str | None) -> Mask:
        if len(survey.colours) > 1 and not self.colors and len(survey.ids) <= 1:
            advice = "List them in the order of their ids with --colors, such as --colors '0,0,0 255,0,0'."
            raise InputError(f"the masks hold colours, not ids: {some(survey.colours, 40)}.\n{advice}")
        needed = [*self.remap.values(), self.ignore or 0, len(self.names or self.colors or [0]) - 1]
        return Mask(self.names, ignore=self.ignore, dtype=dtype or survey.dtype(needed), colors=self.colors)


def remapped(file: File, remap: Mapping[int, int]) -> dict[str, Picture]:
    picture = Picture.open(file, ids=True)
    pixels = picture.pixels
    if not _is_grey(pixels) or (pixels.shape[2] in (2, 4) and np.ptp(pixels[:, :, -1])):
        return {"mask": picture}  # The driver looks its colours up, or refuses it.
    ids = pixels[:, :, 0]
    if ids.dtype == np.uint8 and all(0 <= new < 256 for new in remap.values()):
        table = bytes(remap.get(id, id) for id in range(256))
        return {"mask": picture.with_pixels(np.frombuffer(ids.tobytes().translate(table), np.uint8).reshape(ids.shape))}
    result = ids.astype(np.int64)
    for old, new in remap.items():
        result[ids == old] = new
    return {"mask": picture.with_pixels(result)}


def _is_grey(pixels: np.ndarray) -> bool:
    return pixels.shape[-1] < 3 or bool((pixels[..., 1:3] == pixels[..., :1]).all())


def _remap(given: Any) -> dict[int, int]:
    if isinstance(given, Mapping):
        given = [f"{old}={new}" for old, new in given.items()]
    remap: dict[int, int] = {}
    for entry in (given if isinstance(given, str) else ",".join(given)).replace(",", " ").split():
        if not (match := re.fullmatch(r"(-?\d{1,10})[=:](-?\d{1,10})", entry)):
            raise UsageError(f"--remap takes OLD=NEW, such as 255=1, not {entry!r}.")
        if remap.setdefault(int(match[1]), int(match[2])) != int(match[2]):
            raise UsageError(f"--remap gives {match[1]} two new values.")
    return remap


def _lines(given: Any) -> list[str] | None:
    """The lines that are not blank, if this is the path of a file."""
    path = str(given)
    if not (os.path.isfile(path) or path.lower().endswith((".txt", ".csv", ".names"))):
        return None
    lines = [line for file in Source([path]).given() for _, line in filled_lines(file)]
    if not lines:
        raise InputError("the file is empty.", file=path)
    return lines


def _names(given: Any) -> list[str] | None:
    if isinstance(given, str | os.PathLike):
        given = _lines(given) or [name.strip() for name in str(given).split(",")]
    return list(given) if given else None


def _colours(given: Any) -> tuple[list[tuple[int, ...]], list[str] | None]:
    """The colours, and their names where a file has one beside each."""
    entries: list[Any] = [given] if isinstance(given, str | os.PathLike) else list(given)
    names = []
    if len(entries) == 1 and (lines := _lines(entries[0])):
        start = next((number for number, line in enumerate(lines) if _COLOUR.search(line)), 0)  # Below any heading.
        matches = []
        for line in filter(lambda line: line.strip(_AROUND_NAME), lines[start:]):
            match = _COLOUR.search(line)
            if not match or re.match(r"[,;\s]+\d+\b", line[match.end() :]):
                raise InputError(f"expected one colour and its name, not {line!r}.", file=entries[0])
            matches.append(match)
            names.append(_COLOUR.sub("", line).strip(_AROUND_NAME))
    else:
        text = " ".join(entry if isinstance(entry, str) else ",".join(map(str, entry)) for entry in entries)
        if rest := _COLOUR.sub("", text).strip(_AROUND_NAME):
            raise UsageError(f"--colors takes R,G,B or #RRGGBB for each class, or a file of them, not {rest!r}.")
        matches = list(_COLOUR.finditer(text))
    colours = [tuple(bytes.fromhex(m[1])) if m[1] else tuple(map(int, m.group(2, 3, 4))) for m in matches]
    if len(set(colours)) < len(colours):
        raise UsageError("--colors has one colour for two classes.")
    return colours, names if names and all(names) else None
