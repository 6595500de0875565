"""Single requests to a remote folder, through any fsspec file system. HTTP and S3 have subclasses."""

import asyncio
import os
import secrets
import tempfile
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import nullcontext
from typing import Any, BinaryIO, NamedTuple, TypeVar

import fsspec

from shardrec.errors import StorageError
from shardrec.storage import network
from shardrec.storage.base import Entry
from shardrec.storage.local import temporary_file
from shardrec.storage.retry import RangeIgnoredError, TransientError, retrying

T = TypeVar("T")

IN_FLIGHT = 64
_TIDY_SECONDS = 2
_STAMPS = ("etag", "ETag", "generation", "mtime", "last_modified", "modify", "created")


class RangeReply(NamedTuple):
    """The reply to a ranged request: all of the range or its first part. It is empty only past the file's end."""

    data: bytes
    total: int | None  # The file's size, if the reply tells.


class Driver:
    """One process's connection to `url`, which paths are relative to. The caller retries all methods but `upload`."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url, self.options = url, options
        self.slots = asyncio.Semaphore(IN_FLIGHT)
        self._connecting = threading.Lock()
        self._connection: tuple[Any, str] | None = None

    @classmethod
    def split(cls, url: str) -> tuple[str, str]:
        """The part of a URL that a connection is made to, and the path below it."""
        return url, ""

    def retrying(self, request: Callable[[], Awaitable[T]], file: str, size: int | None = 0) -> Coroutine[Any, Any, T]:
        return retrying(request, self.slots, file, self.url, size)

    async def fetch(self, path: str, offset: int, size: int) -> RangeReply:
        def fetch(fs: Any, path: str) -> RangeReply:
            try:
                data = fs.cat_file(path, start=offset, end=offset + size)
            except Exception:
                # Some drivers raise for a range past the end.
                if (total := fs.size(path)) <= offset:
                    return RangeReply(b"", total)
                raise
            if len(data) > size:
                raise RangeIgnoredError
            if len(data) == size:
                return RangeReply(data, None)
            if (total := fs.size(path)) >= offset + size:
                raise TransientError(f"the reply held {len(data):,} of {size:,} bytes")
            return RangeReply(b"", total)

        return await self._call(fetch, path)

    async def whole(self, path: str) -> bytes:
        return await self._call(lambda fs, path: fs.cat_file(path), path)

    async def size(self, path: str) -> int:
        info = await self._call(lambda fs, path: fs.info(path), path)
        if info["type"] == "directory":
            raise FileNotFoundError
        return info["size"]

    async def names(self, path: str) -> list[str]:
        def names(fs: Any, path: str) -> list[str]:
            found = (name.strip("/") for name in fs.ls(path, detail=False))
            return [name.rpartition("/")[2] for name in found if name != path.strip("/")]

        return await self._call(names, path)

    async def walk(self, path: str) -> dict[str, Entry]:
        def walk(fs: Any, path: str) -> dict[str, Entry]:
            prefix = f"{path.strip('/')}/".lstrip("/")
            return {
                name.lstrip("/").removeprefix(prefix): Entry(info["size"], _stamp(info))
                for name, info in fs.find(path, detail=True).items()
                if name.lstrip("/").startswith(prefix) and not name.endswith("/")
            }

        return await self._call(walk, path)

    async def delete(self, path: str) -> None:
        await self._call(lambda fs, path: fs.rm_file(path), path)

    def upload(self, path: str, file: str, confirm: Callable[[], None]) -> Iterator[BinaryIO]:
        """The generator behind `Store.create`. `confirm` is called last before the file appears, and may raise."""
        temporary = f"{path}.{secrets.token_hex(4)}.tmp"

        def send(fs: Any, target: str) -> None:
            # The asynchronous drivers are object stores, where making a folder would make a bucket.
            if not fs.async_impl:
                fs.makedirs(target.rpartition("/")[0], exist_ok=True)
            fs.put_file(spool_path, target)

        def publish(fs: Any, source: str) -> None:
            target = source.rsplit(".", 2)[0]
            # The reply to an earlier attempt may have been lost.
            if fs.exists(source) or fs.size(target) != size:
                fs.mv(source, target)

        # The data goes to a local file first, because a driver's open file cannot carry on after a failure.
        try:
            descriptor, spool_path = tempfile.mkstemp(prefix="shardrec-")
            os.close(descriptor)
            with temporary_file(spool_path) as spool:
                yield spool
                size = spool.tell()
                spool.close()
                try:
                    network.run(self.retrying(lambda: self._call(send, temporary), file, size))
                    confirm()
                    network.run(self.retrying(lambda: self._call(publish, temporary), file, size))
                except BaseException:
                    self.tidy(lambda: self.delete(temporary))
                    raise
        except OSError as error:
            raise StorageError(f"{error.strerror or error}.", file=file) from None

    def tidy(self, request: Callable[[], Awaitable[object]]) -> None:
        """Make one short attempt at cleaning up after a failure, without hiding or delaying that failure."""

        async def attempt() -> None:
            await asyncio.wait_for(request(), _TIDY_SECONDS)

        network.LoopTask(attempt()).ends_within(_TIDY_SECONDS)

    async def _call(self, function: Callable[[Any, str], T], path: str) -> T:
        def call() -> T:
            with self._connecting:
                self._connection = self._connection or fsspec.url_to_fs(self.url, **self.options)
            fs, root = self._connection
            # A blocking driver, such as FTP's, has one connection and cannot serve two threads.
            with nullcontext() if fs.async_impl else self._connecting:
                fs.invalidate_cache()
                return function(fs, f"{root.rstrip('/')}/{path}" if path and root else path or root)

        return await network.on_thread(call)


def _stamp(info: Mapping[str, Any]) -> str:
    return next((str(info[name]) for name in _STAMPS if info.get(name)), "")
