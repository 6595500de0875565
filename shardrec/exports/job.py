"""What every export does: work on all cores, in a hidden folder that is renamed once it is whole."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from tqdm import tqdm

from shardrec.dataset import Dataset, view_of
from shardrec.dataset.tasks import Piece, divide
from shardrec.errors import ShardrecError, StorageError, UsageError, located, whole
from shardrec.threads import ahead

T = TypeVar("T")


@dataclass(frozen=True)
class Export:
    path: str
    samples: int
    bytes: int
    messages: list[str]  # What the format could not hold.


@contextmanager
def staged(out: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder beside `out` that becomes it when the block ends, or is removed."""
    if re.match(r"\w[\w+.-]+://", os.fspath(out)):
        raise UsageError("exports are written to a local folder, not to a URL.", hint="Copy the folder afterwards.")
    target = Path(os.path.abspath(os.path.expanduser(out)))
    if os.path.lexists(target):
        raise ShardrecError("this exists already.", file=out, hint="Choose a new folder.")
    folder = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.partial")
    try:
        folder.mkdir(parents=True)
        yield folder
        folder.rename(target)
    except OSError as error:
        raise StorageError(f"{error.strerror or error}.", file=out) from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class ExportJob(ExitStack):
    """One dataset on its way into one folder. Leaving it stops its threads."""

    def __init__(self, ds: Dataset, folder: Path, threads: int | None, progress: bool | None) -> None:
        super().__init__()
        self.ds, self.folder, self.progress = ds, folder, progress
        self.file_sizes: list[int] = []
        self.threads = view_of(ds).threads() if threads is None else whole("threads", threads, least=1)
        # Pixels are asked for as files or outlines, so that they need not be decoded.
        self._plain = ds.select(*(name for name, field in ds.schema.items() if field.height_axis is None))

    def name(self, given: str | None) -> str:
        """What the files are named after: by default, the dataset's folder."""
        if given is not None and not (isinstance(given, str) and re.fullmatch(r"\w[\w.-]{0,99}", given)):
            raise UsageError(f"the name {given!r} must be made of letters, digits, '_', '-' and '.'.")
        own = re.split(r"[/\\]", self.ds.path)[-1]
        return given or (own if re.fullmatch(r"\w[\w-]{0,49}", own) else "data")

    def each(self, work: Callable[[int, dict[str, Any]], T]) -> Iterator[T]:
        """Call `work(position, sample)` on threads, and give its results in order. The sample lacks its pixels."""

        def run(piece: Piece) -> list[T]:
            results = []
            for position, sample in zip(piece.places, self._plain.__getitems__(piece.places)):
                with located(key=sample["key"]):
                    results.append(work(position, sample))
            return results

        view = view_of(self.ds)
        rows = np.fromiter(map(view.row_of, range(len(view))), np.int64)
        pieces = divide(view.reader.costs(rows), view.parallel_reads > 1) if len(view) else []
        hidden = None if self.progress is None else not self.progress
        bar = self.enter_context(tqdm(total=len(self.ds), unit=" samples", disable=hidden, leave=False))
        for results in self.enter_context(closing(ahead(run, pieces, self.threads, size_of=lambda piece: piece.bytes))):
            yield from results
            bar.update(len(results))

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            self.file_sizes.append(file.tell())

    def save(self, name: str, data: bytes) -> str:
        with self.create(name) as file:
            file.write(data)
        return name

    def save_schema(self) -> None:
        self.save("schema.json", json.dumps({"shardrec_fields": self.ds.schema.as_json()}, indent=1).encode())


def as_json(value: Any) -> bytes | None:
    """Strict JSON that reads back as this value, or None: JSON has no bytes, no NaN and only strings as keys."""
    try:
        text = json.dumps(value, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError):
        return None
    return text.encode() if json.loads(text) == value else None
