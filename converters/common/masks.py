"""The rules that turn mask files into ids: colour tables, palettes, new values, thresholds and the ignored value.

A converter that offers the user's options calls `MaskRules.given(options).fitted(masks)`. One whose format states the
rules builds `MaskRules` itself. Either then declares `rules.field()` and stores `rules.read(file)`.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardrec import InputError, Mask, UsageError
from shardrec.conversion import File, Picture, located, option

from .images import sampled
from .lists import is_comment, list_lines
from .names import file_at, given_names
from .reporting import some

Colour = tuple[int, ...]

_DTYPES = "uint8", "uint16", "int16", "int32"
_MOST_TRIED, _MOST_BYTES, _MOST_COLOURS = 64, 64 << 20, 1 << 16
_COLOUR = re.compile(r"#(?P<hex>[0-9a-fA-F]{6})\b|(?<![\w.+])(?P<rgb>\d{1,3}(?:[,;\s]+\d{1,3}){2})(?![\w.])")
_CHANNEL = re.compile(r"\b(?:r|g|b|red|green|blue)\b")
_ID_AND_NAME = re.compile(r"(?P<id>\d{1,9})[\s,;:=']+(?P<name>.+)")
_PUNCTUATION = " \t,;:|\"'()[]"
_THRESHOLD_HINT = "If the masks have only two tones, give --threshold 128."


@dataclass(frozen=True)
class MaskOptions:
    """The options that say what the values in masks mean. In Python, they also take dicts and lists."""

    remap: tuple[str, ...] | Mapping[int, int] = option(
        (), "OLD=NEW, such as 255=1. May be repeated. Other values stay."
    )
    threshold: int | None = option(None, "For masks of two tones: this value and above become 1, and the rest 0.")
    ignore: int | None = option(None, "The value, after --remap, of pixels without a label.")
    names: str | Collection[str] | None = option(
        None, "Class names from id 0, with commas between, or a file with one on each line."
    )
    colors: tuple[str, ...] | Collection[Any] = option(
        (), "R,G,B or #RRGGBB of each class from id 0, or a file with one on each line."
    )
    mask_dtype: str | None = option(None, "By default, that of the files.", _DTYPES)


class MaskContents:
    """What a sample of some masks holds. They are what `Picture.open` takes. Without `ids`, palettes give colours."""

    def __init__(self, masks: Sequence[Any], ids: bool = True) -> None:
        self.levels: set[int] = set()  # The values in masks that are grey or hold indices.
        self.colours: set[Colour] = set()  # The colours in all other masks.
        self.dtypes: set[str] = set()
        bytes_read = 0
        for pixels in sampled(masks, lambda mask: Picture.open(mask, ids=ids).pixels, _MOST_TRIED):
            values = pixels.reshape(-1, pixels.shape[2])[_run_starts(pixels)]
            if _is_grey(values):
                self.levels.update(np.unique(values[:, 0]).tolist())
            else:
                self.colours.update(map(tuple, np.unique(values[:_MOST_COLOURS, :3], axis=0).tolist()))
            self.dtypes.add(pixels.dtype.name)
            bytes_read += pixels.nbytes
            if bytes_read > _MOST_BYTES:
                break


@dataclass(frozen=True)
class MaskRules:
    """How one field's masks become ids. With `colors`, a pixel's id is the place of its colour in that table."""

    names: Sequence[str] | None = None
    colors: Sequence[Colour] | None = None
    ignore: int | None = None
    remap: Mapping[int, int] = field(default_factory=dict)
    threshold: int | None = None
    dtype: str | None = None
    by_colour: bool = True  # False where the files hold ids, so that `colors` only says how to draw them.

    @classmethod
    def given(cls, options: MaskOptions) -> "MaskRules":
        remap, (colours, colour_names) = _parse_remap(options.remap), _parse_colours(options.colors)
        if colours and (remap or options.threshold is not None):
            other = "--remap" if remap else "--threshold"
            raise UsageError(f"{other} and --colors cannot be combined: a colour's id is its place in --colors.")
        if options.threshold is not None and options.threshold < 1:
            raise UsageError("--threshold must be at least 1.")
        names = given_names(options.names) or colour_names
        return cls(names, colours or None, options.ignore, remap, options.threshold, options.mask_dtype)

    def fitted(self, masks: Sequence[Any], more_values: Collection[int] = ()) -> tuple["MaskRules", MaskContents]:
        """These rules with a type that suits the masks, and what the masks hold. Raises if the rules cannot serve."""
        as_ids = self.threshold is None and not self.colors
        found = MaskContents(masks, as_ids)
        if as_ids and len(found.colours) > 1 and len(found.levels) <= 1:
            advice = "List them in the order of their ids with --colors, such as --colors '0,0,0 255,0,0'."
            cause = f"the masks hold colours, not ids: {some(sorted(found.colours), 40)}."
            raise InputError(f"{cause}\n{advice} {_THRESHOLD_HINT}")
        brightest = max([*found.levels, *map(max, found.colours)], default=0)
        if self.threshold and 0 < brightest < self.threshold:
            raise InputError(f"no value in the masks reaches --threshold {self.threshold}. The highest is {brightest}.")
        # The palettes of a set of ids may have nothing to do with the table, though they share black or white with it.
        hues = {colour for colour in found.colours if min(colour) < max(colour)}
        unrelated = bool(hues) and hues.isdisjoint(map(tuple, self.colors or ()))
        by_colour = not unrelated and not self._are_ids([*found.colours, *((level,) * 3 for level in found.levels)])
        typed = self.typed((), ()) if self.threshold else self.typed(found.dtypes, more_values)
        return replace(typed, by_colour=by_colour), found

    def typed(self, file_dtypes: Collection[str], more_values: Collection[int] = ()) -> "MaskRules":
        """These rules with the user's type, or else the narrowest that holds the files' types and all known values."""
        values = [*more_values, *self.remap.values(), self.ignore or 0, len(self.names or self.colors or [0]) - 1]
        for dtype in _DTYPES:
            holds_values = np.iinfo(dtype).min <= min(values) and max(values) <= np.iinfo(dtype).max
            if holds_values and all(np.can_cast(own, dtype) for own in file_dtypes):
                break
        return replace(self, dtype=self.dtype or dtype)

    def field(self) -> Mask:
        return Mask(self.names, ignore=self.ignore, dtype=self.dtype or "uint8", colors=self.colors)

    def messages(self, found: MaskContents) -> list[str]:
        """What a report should say about masks that hold `found`."""
        if self.threshold is not None:
            return []
        messages = []
        # The report itself lists the stored values of uint8 masks without names.
        if self.dtype != "uint8" or self.names or self.remap or self.colors:
            values = some([*sorted(found.levels), *sorted(found.colours)], 40)
            messages.append(f"Values found in up to {_MOST_TRIED} of the mask files: {values}.")
        if 255 in found.levels and self.ignore is None and 255 not in self.remap and not self.colors:
            advice = "Give --ignore 255 if it is void, or --threshold 128 if the masks are black and white."
            messages.append(f"255 is stored as a class. {advice}")
        return messages

    def read(self, mask: Any) -> Picture:
        """The value to store for a mask, which is anything that `Picture.open` takes.

        A mask in colour is returned as it is, for the `Mask` field to look up. Grey and palette files are looked up
        here, because that field judges each file alone and takes one that does not match the table for ids.
        """
        try:
            picture = Picture.open(mask, ids=self.threshold is None)
        except InputError as error:
            error.hint = f"{error.hint} {_THRESHOLD_HINT}" if _is_lossy(mask) else error.hint
            raise
        with located(file=picture.file):
            if self.threshold is not None:
                picture = _thresholded(picture, self.threshold)
            elif self.colors and self.by_colour and _is_grey(picture.pixels):
                return remapped(picture, self._ids_by_colour(picture, Picture.open(mask), self.colors))
        return remapped(picture, self.remap) if self.remap else picture

    def load(self, file: File) -> dict[str, Picture]:
        """This serves as an item's `load`."""
        return {"mask": self.read(file)}

    def _ids_by_colour(self, stored: Picture, shown: Picture, table: Sequence[Colour]) -> dict[int, int]:
        """The id for each grey level or palette index in a file, from the colour in which the file shows it."""
        starts = _run_starts(stored.pixels)
        values, first = np.unique(stored.pixels[:, :, 0].ravel()[starts], return_index=True)
        examples = shown.pixels.reshape(-1, shown.pixels.shape[2])[starts[first]]
        rgb = examples[:, :3] if examples.shape[1] >= 3 else examples[:, [0, 0, 0]]
        colours: dict[int, Colour] = dict(zip(values.tolist(), map(tuple, rgb.tolist())))
        if self._are_ids(colours.values()):
            return {value: colour[0] for value, colour in colours.items()}
        ids = {tuple(colour): id for id, colour in enumerate(table)}
        for value, colour in colours.items():
            if colour not in ids and value != self.ignore:
                raise InputError(f"the mask's colour {colour} is not in the class table.")
        return {value: ids.get(colour, value) for value, colour in colours.items()}

    def _are_ids(self, colours: Collection[Colour]) -> bool:
        """Whether these are grey levels that make sense as ids, and not as colours of the table."""
        table = set(map(tuple, self.colors or ()))
        labelled = [colour for colour in colours if colour in table or colour != (self.ignore,) * 3]
        return not table.issuperset(labelled) and all(min(each) == max(each) < len(table) for each in labelled)


def remapped(picture: Picture, remap: Mapping[int, int]) -> Picture:
    """A mask with some values replaced, all at once. One that holds colours or transparency is returned as it is."""
    if not _is_grey(picture.pixels) or _is_partly_transparent(picture.pixels):
        return picture
    ids = picture.pixels[:, :, 0]
    if ids.dtype == np.uint8 and all(0 <= new < 256 for new in remap.values()):
        # bytes.translate is several times faster than indexing a NumPy table.
        table = bytes(remap.get(id, id) for id in range(256))
        return picture.with_pixels(np.frombuffer(ids.tobytes().translate(table), np.uint8).reshape(ids.shape))
    result = ids.astype(np.int64)
    for old, new in remap.items():
        result[ids == old] = new
    return picture.with_pixels(result)


def _read_colours(file: File) -> tuple[list[Colour], list[str] | None]:
    """The colours in a file that has one on each line, and their names if every line has one too."""
    colours: list[Colour] = []
    names, channels = [], "rgb"
    for line, text in list_lines(file):
        text = text.replace('"', "")
        match = _COLOUR.search(text)
        is_heading = not colours and len(re.findall(r"\b\d{1,3}\b", text)) < 2
        if not match and (is_heading or is_comment(text)):
            named = "".join(word[0] for word in _CHANNEL.findall(text.lower().replace("bgr", "b g r")))
            channels = named if sorted(named) == sorted("rgb") else channels
            continue
        if not match or re.match(r"[,;\s]+\d+\b", text[match.end() :]):
            raise InputError(f"expected one colour and its name, not {text!r}.", file=file, line=line)
        colour = _colour(match)
        colours.append(colour if match["hex"] else tuple(colour[channels.index(channel)] for channel in "rgb"))
        before, after = text[: match.start()].strip(_PUNCTUATION), text[match.end() :].strip(_PUNCTUATION)
        names.append(f"{before} {after}".strip() if before.isdigit() else before or after)
    if not colours:
        raise InputError("there is no colour here. Write each as R,G,B or #RRGGBB.", file=file)
    numbered = [match for name in names if (match := _ID_AND_NAME.fullmatch(name))]
    if len(numbered) == len(names):
        if [int(match["id"]) for match in numbered] != list(range(len(names))):
            raise InputError("the classes are numbered, but not from 0 in the order of their lines.", file=file)
        names = [match["name"] for match in numbered]
    return colours, names if all(names) else None


def _thresholded(picture: Picture, threshold: int) -> Picture:
    pixels = picture.pixels
    if _is_partly_transparent(pixels):
        raise InputError("the mask is partly transparent, so its two tones are not certain.")
    brightness = pixels[:, :, :3].max(axis=2) if pixels.shape[2] >= 3 else pixels[:, :, 0]
    if not picture.lossy and threshold > 1 and brightness.max() == 1:
        raise InputError(f"the mask holds only 0 and 1, so --threshold {threshold} would leave it empty.")
    return replace(picture.with_pixels((brightness >= threshold).astype(np.uint8)), lossy=False)


def _run_starts(pixels: np.ndarray) -> np.ndarray:
    """The flat position of each pixel that differs from the one before. Masks have few, so these are quick to sort."""
    flat = pixels.reshape(-1, pixels.shape[2])
    return np.flatnonzero(np.append(True, (flat[1:] != flat[:-1]).any(axis=1)))


def _is_grey(pixels: np.ndarray) -> bool:
    return pixels.shape[-1] < 3 or bool((pixels[..., 1:3] == pixels[..., :1]).all())


def _is_partly_transparent(pixels: np.ndarray) -> bool:
    return pixels.shape[2] in (2, 4) and bool(np.ptp(pixels[:, :, -1]))


def _is_lossy(mask: Any) -> bool:
    try:
        return Picture.open(mask).lossy
    except InputError:
        return False


def _parse_remap(given: Iterable[str] | Mapping[int, int]) -> dict[int, int]:
    if isinstance(given, Mapping):
        given = [f"{old}={new}" for old, new in given.items()]
    remap: dict[int, int] = {}
    for entry in " ".join(given).replace(",", " ").split():
        if not (match := re.fullmatch(r"(-?\d{1,10})[=:](-?\d{1,10})", entry)):
            raise UsageError(f"--remap takes OLD=NEW, such as 255=1, not {entry!r}.")
        old, new = int(match[1]), int(match[2])
        if remap.setdefault(old, new) != new:
            raise UsageError(f"--remap gives {old} two new values.")
    return remap


def _parse_colours(entries: Collection[str | Colour]) -> tuple[list[Colour], list[str] | None]:
    if len(entries) == 1 and (file := file_at(str(*entries))):
        colours, names = _read_colours(file)
    else:
        text = " ".join(entry if isinstance(entry, str) else ",".join(map(str, entry)) for entry in entries)
        if rest := _COLOUR.sub("", text).strip(_PUNCTUATION):
            raise UsageError(f"--colors takes R,G,B or #RRGGBB for each class, or a file of them, not {rest!r}.")
        colours, names = list(map(_colour, _COLOUR.finditer(text))), None
    if len(set(colours)) < len(colours):
        raise UsageError("--colors has one colour for two classes.")
    return colours, names


def _colour(match: re.Match[str]) -> Colour:
    return tuple(bytes.fromhex(match["hex"]) if match["hex"] else map(int, re.findall(r"\d+", match["rgb"])))
