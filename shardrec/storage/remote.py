"""A folder behind an fsspec URL."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, TypeVar

import fsspec

from shardrec.errors import MissingExtraError, MissingFileError, UsageError, require
from shardrec.storage import network
from shardrec.storage.base import LOCK, Entry, Store
from shardrec.storage.driver import IN_FLIGHT, Driver
from shardrec.storage.lease import Lease
from shardrec.storage.ranges import LONGEST_READ, read_joined
from shardrec.storage.urls import public

T = TypeVar("T")

_BYTES_IN_FLIGHT = 64 << 20


def open_remote(url: str, options: Mapping[str, Any]) -> "RemoteStore":
    shown = public(url)
    scheme = url.partition("://")[0].lower()
    if "?" in url and not scheme.endswith(("http", "https")) and "::" not in url:
        raise UsageError("only an HTTP URL can have a query.", file=shown, hint="Use storage_options.")
    kind = _driver_for(scheme)
    origin, folder = kind.split(url)
    return RemoteStore(shown, kind, origin, folder, dict(options))


def _driver_for(scheme: str) -> type[Driver]:
    purpose = f"Using {scheme}:// URLs"
    if scheme in ("http", "https"):
        require("aiohttp", "http", purpose)
        from shardrec.storage.web import HttpDriver

        return HttpDriver
    if scheme in ("s3", "s3a"):
        require("s3fs", "s3", purpose)
        from shardrec.storage.s3 import S3Driver

        return S3Driver
    if scheme in ("gs", "gcs"):
        require("gcsfs", "gcs", purpose)
    try:
        for protocol in scheme.split("::"):
            fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        raise MissingExtraError(f"{purpose} needs a driver: {error}") from None
    except ValueError:
        raise UsageError(f"fsspec has no driver for {scheme}:// URLs.") from None
    return Driver


class RemoteStore(Store):
    """A store holds no connection. Each process makes one for an origin, and all its stores share that."""

    gap = 256 << 10
    read_size = LONGEST_READ

    def __init__(self, url: str, kind: type[Driver], origin: str, folder: str, options: dict[str, Any]) -> None:
        self.url = url
        self._kind, self._origin, self._folder, self._options = kind, origin, folder, options
        self._key = (kind, origin, repr(options))
        self._lease: Lease | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStore, (self.url, self._kind, self._origin, self._folder, self._options)

    def __repr__(self) -> str:
        return f"RemoteStore({self.url!r})"

    def parallel_reads(self, value_bytes: float) -> int:
        return max(2, min(IN_FLIGHT, int(_BYTES_IN_FLIGHT // max(value_bytes, 1))))

    def child(self, name: str) -> Store:
        return RemoteStore(self.path(name), self._kind, self._origin, self._locate(name), self._options)

    def read(self, name: str, offset: int, size: int) -> bytes:
        return network.run(self._read(name, int(offset), int(size)))

    def read_ranges(self, name: str, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        return read_joined(lambda *runs: network.run(self._read_all(name, *runs)), offsets, sizes, self.gap)

    def read_file(self, name: str) -> bytes:
        return self._request(self._driver().whole, name, size=None)

    def size(self, name: str) -> int:
        return self._request(self._driver().size, name)

    def names(self) -> list[str]:
        with suppress(MissingFileError):
            return sorted(set(self._request(self._driver().names, "", size=None)) - {LOCK})
        return []

    def walk(self) -> dict[str, Entry]:
        files = self._request(self._driver().walk, "", size=None)
        return {name: entry for name, entry in files.items() if LOCK not in name.split("/")[:-1]}

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        yield from self._driver().upload(self._locate(name), self.path(name), self._confirm)

    def delete(self, name: str) -> None:
        self._confirm()
        with suppress(MissingFileError):
            self._request(self._driver().delete, name)

    @contextmanager
    def lock(self) -> Iterator[object]:
        def release(name: str) -> None:
            self._driver().tidy(lambda: self._driver().delete(self._locate(f"{LOCK}/{name}")))

        with Lease(self.child(LOCK), self.url, release) as lease:
            self._lease = lease
            try:
                yield lease
            finally:
                self._lease = None

    def _confirm(self) -> None:
        if self._lease:
            self._lease.confirm()

    def _locate(self, name: str) -> str:
        return f"{self._folder}/{name}".strip("/")

    def _driver(self) -> Driver:
        return network.shared(self._key, lambda: self._kind(self._origin, self._options))

    def _request(self, method: Callable[[str], Awaitable[T]], name: str, size: int | None = 0) -> T:
        return network.run(self._driver().retrying(lambda: method(self._locate(name)), self.path(name), size))

    async def _read(self, name: str, offset: int, size: int) -> bytes:
        driver, path, end = self._driver(), self._locate(name), offset + size
        pieces: list[bytes] = []
        # A server may send less than was asked for, and say so.
        while offset < end:
            request = partial(driver.fetch, path, offset, end - offset)
            data, total = await driver.retrying(request, self.path(name), end - offset)
            if not data or (total is not None and total < end):
                raise self.cut_short(name, end)
            pieces.append(data)
            offset += len(data)
        return b"".join(pieces)

    async def _read_all(self, name: str, offsets: list[int], sizes: list[int]) -> list[bytes]:
        results, waiting = [b""] * len(offsets), iter(enumerate(zip(offsets, sizes)))

        async def work() -> None:
            for number, (offset, size) in waiting:
                results[number] = await self._read(name, offset, size)

        workers = [asyncio.ensure_future(work()) for _ in range(min(len(offsets), IN_FLIGHT))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return results
