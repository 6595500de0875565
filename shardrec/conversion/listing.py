"""What a converter says about its source. docs/converters.md shows how to write one."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from shardrec.conversion.sources.files import File
from shardrec.errors import InputError
from shardrec.writer.encoder import Sizes


@dataclass(slots=True)
class Item:
    """One sample, described without reading its pixels. It must be picklable, callables included.

    An image or a mask may be a `File`, a `Picture` or anything that `Writer` takes, and so may `Bytes` be a `File`.
    """

    key: str
    values: dict[str, Any] = field(default_factory=dict)
    load: Callable[[], Mapping[str, Any]] | None = None  # Gives more values, and is called on a worker.
    annotate: Callable[[Sizes], Mapping[str, Any]] | None = None  # Gives the values that need the image's size.
    declared: tuple[int, int] | None = None  # The (height, width) that its annotations claim.
    file: File | str | None = None  # Where it is described, for errors that name no other file.
    line: int | None = None
    size: int = 0  # Bytes that `load` reads, to balance shards.
    error: InputError | None = None  # Why it is known to be broken. A `LayoutError` is never skipped.

    @property
    def weight(self) -> int:
        """The bytes of source files that converting this sample reads."""
        return self.size + sum(value.size for value in self.values.values() if isinstance(value, File))


@dataclass
class Split:
    schema: Mapping[str, Any]
    items: list[Item] = field(default_factory=list)
    oddities: Counter[str] = field(default_factory=Counter)  # Counted in the closing report, by description.
    metadata: dict[str, Any] = field(default_factory=dict)  # JSON about the whole, kept as `ds.metadata`.
    error: InputError | None = None  # Why none of it can be converted. Raised only if the split is chosen.


@dataclass
class Listing:
    splits: dict[str, Split]
    messages: list[str] = field(default_factory=list)  # Printed with the closing report.
    exif: str | None = None  # "apply" or "ignore", if the format says which way up annotations are drawn.
    doubt: str | None = None  # The driver stops with this message if another converter recognises the source.
    tolerated: Collection[str] = ()  # Converters that do not stop a listing with a doubt, and are only mentioned.
