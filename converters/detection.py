"""What the converters of object annotations share."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from shardrec_converters.naming import is_split

from shardrec import InputError


def split_folder(folder: str) -> str | None:
    """The innermost part of a path that is named like a split."""
    return next((part for part in reversed(folder.split("/")) if is_split(part)), None)


def path_parts(path: str) -> list[str]:
    """The names in a path from any system, without its drive or its steps upwards."""
    return [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..") and not part.endswith(":")]


def sample_keys(paths: Sequence[str]) -> list[str]:
    """Each image's path without its suffix, or with it where nothing else tells two apart."""
    names = ["/".join(path_parts(path)) for path in paths]
    stems = [re.sub(r"(?<=[^/])\.\w+$", "", name) for name in names]
    counts = Counter(stem for stem, _ in set(zip(stems, names)))
    return [stem if counts[stem] == 1 else name for stem, name in zip(stems, names)]


def number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise InputError(f"{text!r:.40} is not a number.")
