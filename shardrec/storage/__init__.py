"""Folders of files, on a disk or behind a URL."""

import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from shardrec.errors import UsageError
from shardrec.storage.base import DANGLING, Entry, Store
from shardrec.storage.cache import Cache, CachedStore
from shardrec.storage.local import LocalStore
from shardrec.storage.urls import is_web, split_name

__all__ = ["DANGLING", "Cache", "Entry", "Location", "Store", "open_parent", "open_store"]

Location: TypeAlias = str | os.PathLike[str] | Store


def open_store(
    location: Location, storage_options: Mapping[str, Any] | None = None, cache: Cache | None = None
) -> Store:
    """The folder at a path or an fsspec URL. Nothing is read yet."""
    store = location if isinstance(location, Store) else _locate(os.fspath(location), storage_options or {})
    if cache is None:
        return store
    if not isinstance(cache, Cache):
        raise UsageError("cache must be a shardrec.Cache(folder, max_bytes).")
    return CachedStore(store, cache.folder, cache.max_bytes)


def open_parent(url: str, storage_options: Mapping[str, Any] | None = None) -> tuple[Store, str]:
    """The folder that holds what a URL names, and its name there."""
    if is_web(url):
        from shardrec.storage.remote import open_web_parent

        return open_web_parent(url, storage_options or {})
    folder, name = split_name(url)
    return open_store(folder, storage_options), name


def _locate(location: str, options: Mapping[str, Any]) -> Store:
    if location.startswith("file://"):
        from urllib.request import url2pathname

        return LocalStore(url2pathname(location.removeprefix("file://").removeprefix("localhost")))
    if re.match(r"(\w+::)*[A-Za-z][\w+.-]+://", location):
        from shardrec.storage.remote import open_remote

        return open_remote(location, options)
    if re.match(r"(s3|gs|abfss?|az|hf|https?):[/\\]", location):
        raise UsageError("a URL needs two slashes after its scheme.", hint="Pass it as a string: a Path drops one.")
    return LocalStore(location)
