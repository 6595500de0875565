"""Checking a dataset, or each split in a folder, and reporting what is wrong."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardrec.errors import DamageError, MissingFileError
from shardrec.index.files import has_dataset_files, listing, splits
from shardrec.integrity.dataset_check import check_dataset
from shardrec.integrity.suspect import Problem
from shardrec.storage import Location, open_store


@dataclass(frozen=True)
class Verification:
    datasets: list[str]
    samples: int
    bytes: int
    seconds: float
    problems: list[Problem]  # Damage: a failed checksum or an impossible structure.
    undecoded: list[Problem]  # Values with good checksums that this machine could not decode.

    @property
    def ok(self) -> bool:
        return not self.problems and not self.undecoded

    def __bool__(self) -> bool:
        return self.ok


def verify(
    path: Location,
    deep: bool = False,
    *,
    threads: int | None = None,
    progress: bool | None = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Verification:
    """Check every checksum of a dataset, or of each split in a folder. With `deep`, also decode every value.

    Damage is reported in the result, not raised. `progress=None` shows a bar on a terminal.
    """
    started, root = time.monotonic(), open_store(path, storage_options)
    names = [] if has_dataset_files(listing(root)) else splits(root, published=False)
    stores = [root.child(name) for name in names] or [root]
    samples, size, problems, undecoded = 0, 0, [], []
    for store in stores:
        try:
            found = check_dataset(store, deep, threads, progress)
        except (DamageError, MissingFileError) as error:
            if store is root and isinstance(error, MissingFileError):
                raise
            problems.append(Problem(error.file or store.url, error.cause))
        else:
            samples += found.samples
            size += found.bytes
            problems += found.problems
            undecoded += found.undecoded
    return Verification([store.url for store in stores], samples, size, time.monotonic() - started, problems, undecoded)
