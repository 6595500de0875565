"""Single attempts at a request, through any fsspec file system. The schemes that need more have subclasses."""

import asyncio
import secrets
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple, TypeVar

import fsspec

from shardrec.storage import network
from shardrec.storage.base import Entry
from shardrec.storage.direct import Route, Shortcuts
from shardrec.storage.failures import Failure, RangeIgnoredError
from shardrec.storage.replies import check_length
from shardrec.threads import check_stop

T = TypeVar("T")

IN_FLIGHT = 64
_STAMPS = ("etag", "ETag", "generation", "blob_id", "xet_hash", "mtime", "last_modified", "modify", "created")


class RangeReply(NamedTuple):
    """The reply to a ranged request: all of the range or its first part. It is empty only past the file's end."""

    data: bytes
    total: int | None  # The file's size, if the reply tells.
    route: Route | None = None


class Driver:
    """One process's file system for `origin`, which paths are relative to."""

    def __init__(self, origin: str, options: Mapping[str, Any]) -> None:
        self.origin, self.options = origin, options
        self.slots = asyncio.Semaphore(IN_FLIGHT)
        self.shortcuts = Shortcuts()
        self._lock = threading.Lock()
        self._connection: tuple[Any, str] | None = None

    @classmethod
    def split(cls, url: str) -> tuple[str, str]:
        """A URL's origin, and the path below it."""
        return url, ""

    @classmethod
    def join(cls, folder: str, name: str) -> str:
        return f"{folder}/{name}".strip("/")

    def connect(self) -> tuple[Any, str]:
        """The file system, and the origin's path in it."""
        return fsspec.url_to_fs(self.origin, **self.options)

    def prepare(self, fs: Any) -> None:
        """Runs before each call of the file system."""
        fs.invalidate_cache()

    def forget(self, path: str) -> None:
        """Drop what is remembered about a file."""
        self.shortcuts.forget(path)

    async def fetch(self, path: str, offset: int, size: int) -> RangeReply:
        def fetch(fs: Any, path: str) -> RangeReply:
            try:
                data = fs.cat_file(path, start=offset, end=offset + size)
            except Exception as error:
                # Drivers have many errors for a range past the end.
                failure = Failure(error)
                if failure.may_pass or failure.status not in (None, 416) or fs.size(path) > offset:
                    raise
                return RangeReply(b"", None)
            if len(data) > size:
                raise RangeIgnoredError
            if len(data) < size and fs.size(path) < offset + size:
                return RangeReply(b"", None)
            return RangeReply(check_length(data, size), None)

        return await self.call(fetch, path)

    async def whole(self, path: str) -> bytes:
        return await self.call(lambda fs, path: fs.cat_file(path), path)

    async def entry(self, path: str) -> Entry:
        info = await self.call(lambda fs, path: fs.info(path), path)
        if info["type"] == "directory":
            raise FileNotFoundError
        return _entry(info)

    async def names(self, path: str) -> list[str]:
        def names(fs: Any, path: str) -> list[str]:
            found = (name.strip("/") for name in fs.ls(path, detail=False))
            return [name.rpartition("/")[2] for name in found if name != path.strip("/")]

        return await self.call(names, path)

    async def walk(self, path: str) -> dict[str, Entry]:
        def walk(fs: Any, path: str) -> dict[str, Entry]:
            prefix = f"{path.strip('/')}/".lstrip("/")
            # Consoles mark a folder with an empty object whose name ends in a slash.
            return {
                name.lstrip("/").removeprefix(prefix): _entry(info)
                for name, info in fs.find(path, detail=True).items()
                if name.lstrip("/").startswith(prefix) and not name.endswith("/")
            }

        return await self.call(walk, path)

    async def delete(self, path: str) -> None:
        await self.call(lambda fs, path: fs.rm_file(path), path)

    async def upload(self, path: str, source: str) -> None:
        def stop_if_abandoned(*progress: object, **more: object) -> None:
            if abandoned.is_set():
                raise CancelledError

        abandoned, progress = threading.Event(), fsspec.Callback(hooks={"stop": stop_if_abandoned})
        try:
            await self.call(lambda fs, path: self.put(fs, path, source, progress), path)
        finally:
            abandoned.set()

    def put(self, fs: Any, path: str, source: str, progress: fsspec.Callback) -> None:
        """Upload a local file so that it appears whole or not at all."""
        if fs.async_impl:  # The asynchronous drivers are those of object stores, where an upload does just that.
            return fs.put_file(source, path, callback=progress)
        temporary = f"{path}.{secrets.token_hex(4)}.tmp"
        try:
            fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            fs.put_file(source, temporary)
            check_stop()
            fs.mv(temporary, path)
        except Exception:
            with suppress(Exception):
                fs.rm_file(temporary)
            raise

    async def call(self, function: Callable[[Any, str], T], path: str) -> T:
        """`function(file system, the path in it)`, on a thread."""

        def call() -> T:
            with self._lock:
                if self._connection is None:
                    self._connection = self.connect()
                    network.current().file_systems.append(self._connection[0])
            fs, root = self._connection
            # A blocking driver, such as FTP's, has one connection and cannot serve two threads.
            with nullcontext() if fs.async_impl else self._lock:
                check_stop()
                self.prepare(fs)
                return function(fs, f"{root.rstrip('/')}/{path}" if path and root else path or root)

        return await network.on_thread(call)


class BucketDriver(Driver):
    """A driver whose origin is the bucket, so that all folders in it share a file system."""

    @classmethod
    def split(cls, url: str) -> tuple[str, str]:
        scheme, _, rest = url.partition("://")
        bucket, _, path = rest.partition("/")
        return f"{scheme.lower()}://{bucket}", path.strip("/")

    def settings(self) -> dict[str, Any]:
        """The user's options, for a file system of our own that runs on our loop and remembers no listing."""
        fixed = {"asynchronous": False, "skip_instance_cache": True, "use_listings_cache": False}
        return {**self.options, **fixed, "loop": network.current().loop}


def _entry(info: Mapping[str, Any]) -> Entry:
    return Entry(info["size"], next((str(info[name]) for name in _STAMPS if info.get(name)), ""))
