"""Reading a shard or an index that may be cut, changed or missing."""

from collections.abc import Iterator
from dataclasses import dataclass

from shardrec.errors import DamageError, MissingFileError, ShardrecError
from shardrec.format.frames import MARKER, PREAMBLE, FileId, Frame, read_frame
from shardrec.storage import Store


@dataclass(frozen=True)
class Problem:
    """What is wrong with a file or, with `key`, with one sample in it."""

    file: str
    cause: str
    key: str | None = None
    field: str | None = None

    def __str__(self) -> str:
        return str(ShardrecError(self.cause, file=self.file, key=self.key, field=self.field))


class Suspect:
    """A file about which nothing is assumed. Damage to its structure is collected in `problems`."""

    def __init__(self, store: Store, id: FileId) -> None:
        self.store, self.id, self.path = store, id, store.path(id.name)
        self.problems: list[Problem] = []
        try:
            self.size, self.missing = store.size(id.name), False
        except MissingFileError:
            self.size, self.missing = 0, True
            self.problems.append(Problem(self.path, "the file is missing."))
        if self.size and self.read(0, min(PREAMBLE.size, self.size)) != id.preamble[: self.size]:
            self.report("the file's first bytes are damaged, or it is another file under this name.")

    def report(self, cause: str) -> None:
        """Note a problem, unless the file is missing or this was just reported."""
        if not self.missing and (problem := Problem(self.path, cause)) not in self.problems[-4:]:
            self.problems.append(problem)

    def cut(self) -> DamageError:
        """The error for bytes that lie past the file's end."""
        return DamageError("the file is missing." if self.missing else f"the file is cut short at byte {self.size:,}.")

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise self.cut()
        return self.store.read(self.id.name, offset, size) if size else b""

    def frame(self, offset: int = PREAMBLE.size) -> Frame:
        return read_frame(self.id, self.read, offset, self.size)

    def frames(self) -> Iterator[Frame]:
        """Every frame whose head and metadata are whole. After damage, the next frame is found by its marker."""
        offset: int | None = PREAMBLE.size
        last_payload = 0
        while offset is not None:
            try:
                frame = self.frame(offset)
            except DamageError as error:
                self.report(error.cause)
                # Bytes may have been dropped from the frame before, so the search starts inside that frame.
                offset = self._find_frame(last_payload)
                continue
            yield frame
            if frame.meta.get("kind") == "end":
                if frame.end != self.size:
                    self.report(f"the file goes on after its end, at byte {frame.end:,}.")
                return
            last_payload, offset = frame.payload, frame.end

    def _find_frame(self, start: int) -> int | None:
        """The offset of the first whole frame from `start` on."""
        step = self.store.read_size
        for base in range(start, self.size, step):
            data, at = self.read(base, min(step + len(MARKER) - 1, self.size - base)), -1
            while (at := data.find(MARKER, at + 1)) >= 0:
                try:
                    self.frame(base + at)
                except DamageError:
                    continue
                return base + at
        return None
