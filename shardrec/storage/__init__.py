"""Folders of files, on a disk or behind a URL."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from shardrec.storage.base import Entry, Store
from shardrec.storage.local import LocalStore

__all__ = ["Entry", "Location", "Store", "open_store"]

Location: TypeAlias = str | os.PathLike[str] | Store


def open_store(location: Location, storage_options: Mapping[str, Any] | None = None) -> Store:
    """The folder at a path or an fsspec URL. Nothing is read yet."""
    if isinstance(location, Store):
        return location
    return LocalStore(os.fspath(location))
