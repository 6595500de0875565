"""Keys as relative paths that are safe and distinct on every system."""

import re
import unicodedata
from collections.abc import Iterable

from shardrec.imagefiles import floats, sniff

_SUFFIXES = {"jpeg": ".jpg", "jpeg2000": ".jp2", "tiff": ".tif"}
_IMAGES = "jpe?g|png|webp|avif|jp2|j2k|tiff?|bmp|gif|ppm"
_OURS = re.compile(rf"\.(?=({_IMAGES}|flo|bin|npy|msgpack|jsonl?)$)", re.IGNORECASE)
_IMAGE_SUFFIX = re.compile(rf"(?<=[^/])\.({_IMAGES})$", re.IGNORECASE)
_UNSAFE = re.compile(r'[<>:"\\|?*]|^[. ]|[. ]$|~(?=\d)|^$')  # On Windows, A~1 may be another name's short form.
_DEVICE = re.compile(r"^(?=(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$))", re.IGNORECASE)
_LONGEST = 160  # A key is cut to this many bytes, to leave room within the systems' limits.


def stems(keys: Iterable[str]) -> list[str]:
    """A path without a suffix for each key. No two are the same to a disk that ignores case or accents' form."""
    paths, uses = [], dict[str, int]()
    for key in keys:
        short = _IMAGE_SUFFIX.sub("", key).encode()[-_LONGEST:].decode(errors="ignore")
        stem = path = "/".join(map(_safe, short.lstrip("/").split("/")))
        while _folded(path) in uses:
            uses[_folded(stem)] += 1
            path = f"{stem}_{uses[_folded(stem)]}"
        uses[_folded(path)] = 1
        paths.append(path)
    return paths


def _safe(part: str) -> str:
    shown = "".join(character if character.isprintable() else "_" for character in part)
    # A folder must not be named like one of the files.
    return _DEVICE.sub("_", _OURS.sub("_", _UNSAFE.sub("_", shown)))


def _folded(path: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", path).upper().casefold())


def suffix_of(image: bytes) -> str:
    format = "flo" if image.startswith(floats.FLO_TAG) else str(sniff(image))
    return _SUFFIXES.get(format, f".{format}")
