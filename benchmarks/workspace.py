"""Where inputs come from, and where those prepared from them are kept."""

import multiprocessing
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Workspace:
    """shardrec's datasets are all under `root/shardrec`, and any folder under `root` can be deleted."""

    data: Path
    root: Path
    quick: bool = False

    def size(self, real: int, quick: int) -> int:
        return quick if self.quick else real

    def prepared(self, name: str, write: Callable[..., object], *arguments: Any) -> Path:
        """The folder that `write(folder, *arguments)` filled, in this run or an earlier one."""
        path = self.root / name
        if not path.exists():
            with self.scratch() as folder:
                folder.mkdir(parents=True)
                if self.quick:
                    write(folder, *arguments)
                else:  # In another process, so that it adds nothing to this one's peak memory.
                    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                        pool.submit(write, folder, *arguments).result()
                os.sync()  # Or the disk would be busy during the rounds.
                path.parent.mkdir(parents=True, exist_ok=True)
                folder.rename(path)
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A path on the same disk that does not exist yet, and is removed afterwards."""
        path = self.root / "scratch" / os.urandom(8).hex()
        try:
            yield path
        finally:
            remove(path)


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def files(folder: Path, pattern: str = "*") -> list[Path]:
    """At any depth, through links. A file stands for itself."""
    if folder.is_file():
        return [folder]
    found = (Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names)
    return sorted(path for path in found if path.match(pattern))


def stored_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in files(folder))


def warm(folder: Path) -> Path:
    """Bring the files into the page cache."""
    buffer = bytearray(1 << 20)
    for path in files(folder):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return folder


def evict(folder: Path) -> None:
    """Drop the files from the page cache. A disk's or a hypervisor's own cache is out of reach."""
    for path in files(folder):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
