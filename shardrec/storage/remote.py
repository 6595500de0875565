"""A folder behind an fsspec URL."""

import asyncio
import importlib
import os
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, BinaryIO, TypeVar

import fsspec

from shardrec.errors import MissingExtraError, MissingFileError, StorageError, UsageError, require
from shardrec.storage import network, retry, urls
from shardrec.storage.base import LOCK, Entry, Store
from shardrec.storage.driver import IN_FLIGHT, Driver, RangeReply
from shardrec.storage.failures import Failure
from shardrec.storage.lease import Lease
from shardrec.storage.local import temporary_file
from shardrec.storage.ranges import LONGEST_READ, read_joined

T = TypeVar("T")

_BYTES_IN_FLIGHT = 64 << 20
_RELEASE_SECONDS = 2
# The schemes that have a driver of their own: its module and class, the package it needs, and the extra with that.
_DRIVERS = {
    ("http", "https"): ("web", "HttpDriver", "aiohttp", "http"),
    ("s3", "s3a"): ("s3", "S3Driver", "s3fs", "s3"),
    ("gs", "gcs"): ("gcs", "GcsDriver", "gcsfs", "gcs"),
    ("abfs", "abfss", "az"): ("azure", "AzureDriver", "adlfs", "azure"),
    ("hf",): ("hub", "HubDriver", "huggingface_hub", "hf"),
}
_retriers: dict[object, retry.Retrier] = {}  # Unlike drivers, these pass to a forked child.


def open_remote(url: str, options: Mapping[str, Any]) -> "RemoteStore":
    shown = urls.public(url)
    scheme = url.partition("://")[0].lower()
    if "?" in url and not scheme.endswith(("http", "https")) and "::" not in url:
        raise UsageError("only an HTTP URL can have a query.", file=shown, hint="Use storage_options.")
    kind = _driver_for(scheme)
    return RemoteStore(shown, kind, *kind.split(url), dict(options))


def open_web_parent(url: str, options: Mapping[str, Any]) -> tuple["RemoteStore", str]:
    folder, name = urls.split_name(url)
    store = open_remote(folder, options)
    store.spellings[name] = store.kind.split(url)[1]
    return store, name


def _driver_for(scheme: str) -> type[Driver]:
    purpose = f"Using {scheme}:// URLs"
    for schemes, (module, name, package, extra) in _DRIVERS.items():
        if scheme in schemes:
            require(package, extra, purpose)
            require("aiohttp", extra, purpose)
            return getattr(importlib.import_module(f"shardrec.storage.{module}"), name)
    try:
        for protocol in scheme.split("::"):
            fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        raise MissingExtraError(f"{purpose} needs a driver: {error}") from None
    except ValueError:
        raise UsageError(f"fsspec has no driver for {scheme}:// URLs.") from None
    return Driver


@dataclass(eq=False, repr=False)
class RemoteStore(Store):
    """A store holds no connection. Each process makes one driver for an origin, and all its stores share that."""

    url: str
    kind: type[Driver]
    origin: str
    folder: str
    options: dict[str, Any]
    # The paths of files that the user named in a URL, whose signature may depend on how they were escaped.
    spellings: dict[str, str] = field(default_factory=dict)
    has_answered: bool = False  # Whether the origin had answered the process that pickled this store.

    gap = 256 << 10
    read_size = LONGEST_READ

    def __post_init__(self) -> None:
        self._key = (self.kind, self.origin, repr(self.options))
        self._retrier = _retriers.setdefault(self._key, retry.Retrier())
        self._retrier.has_answered |= self.has_answered
        self._confirm: Callable[[], None] | None = None  # Raises unless this store may still be written to.

    def __reduce__(self) -> tuple[Any, ...]:
        place = (self.url, self.kind, self.origin, self.folder, self.options, self.spellings)
        return RemoteStore, (*place, self._retrier.has_answered)

    def __repr__(self) -> str:
        return f"RemoteStore({self.url!r})"

    def parallel_reads(self, value_bytes: float) -> int:
        return max(2, min(IN_FLIGHT, int(_BYTES_IN_FLIGHT // max(value_bytes, 1))))

    def child(self, name: str) -> "RemoteStore":
        return replace(self, url=self.path(name), folder=self.locate(name), spellings={})

    def locate(self, name: str) -> str:
        """A file's path, as the driver takes it."""
        return self.spellings.get(name) or self.kind.join(self.folder, name)

    def read(self, name: str, offset: int, size: int) -> bytes:
        offset, size, failed = int(offset), int(size), None
        driver, first_part = network.current().drivers.get(self._key), b""
        if driver and size and not self._retrier.wait_left:
            try:
                first_part = driver.shortcuts.read(self.locate(name), offset, size) or b""
            except CancelledError:
                raise
            except Exception as error:
                driver.shortcuts.forget(self.locate(name))
                failed = error if Failure(error).may_pass else None
        if len(first_part) == size:
            return first_part
        return first_part + network.run(self._read(name, offset + len(first_part), size - len(first_part), failed))

    def read_ranges(self, name: str, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        def read_all(offsets: list[int], sizes: list[int]) -> list[bytes]:
            if len(offsets) == 1:
                return [self.read(name, offsets[0], sizes[0])]
            return network.run(self._read_all(name, offsets, sizes))

        return read_joined(read_all, offsets, sizes, self.gap)

    def forget(self, name: str) -> None:
        if driver := network.current().drivers.get(self._key):
            driver.forget(self.locate(name))

    def read_file(self, name: str) -> bytes:
        return self._request(self.kind.whole, name)

    def size(self, name: str) -> int:
        return self.entry(name).size

    def entry(self, name: str) -> Entry:
        return self._request(self.kind.entry, name)

    def names(self) -> list[str]:
        with suppress(MissingFileError):
            return sorted(set(self._request(self.kind.names, "")) - {LOCK})
        return []

    def walk(self) -> dict[str, Entry]:
        files = self._request(self.kind.walk, "")
        return {name: entry for name, entry in files.items() if LOCK not in name.split("/")[:-1]}

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        # The data goes to a local file first, because a driver's open file cannot carry on after a failure.
        try:
            descriptor, spool_path = tempfile.mkstemp(prefix="shardrec-")
            os.close(descriptor)
            with temporary_file(spool_path) as spool:
                yield spool
                spool.close()
                self._change(partial(self.kind.upload, source=spool_path), name)
        except OSError as error:
            raise StorageError(f"{error.strerror or error}.", file=self.path(name)) from None

    def delete(self, name: str) -> None:
        with suppress(MissingFileError):
            self._change(self.kind.delete, name)

    @contextmanager
    def lock(self) -> Iterator[object]:
        async def remove(name: str) -> None:
            await asyncio.wait_for(self._driver().delete(claims.locate(name)), _RELEASE_SECONDS)

        def release(name: str) -> None:
            """One short attempt, which must not hide or delay a failure. It is made even after `check_stop`."""
            with suppress(Exception):
                asyncio.run_coroutine_threadsafe(remove(name), network.current().loop).result(_RELEASE_SECONDS)

        claims = self.child(LOCK)
        with Lease(claims, self.url, release) as lease:
            self._confirm, claims._confirm = lease.confirm, lease.confirm_claim
            try:
                yield lease
            finally:
                self._confirm = None

    def _driver(self) -> Driver:
        """This is called on the loop only, so no two are made."""
        drivers = network.current().drivers
        if self._key not in drivers:
            drivers[self._key] = self.kind(self.origin, self.options)
        return drivers[self._key]

    async def _retrying(self, attempt: Callable[[Any, str], Awaitable[T]], name: str, **how: Any) -> T:
        path = self.locate(name)
        scrub = partial(urls.scrub, url=f"{self.origin}/{path}", options=self.options)
        return await self._retrier.retrying(lambda: attempt(self._driver(), path), self.path(name), scrub, **how)

    def _request(self, attempt: Callable[[Any, str], Awaitable[T]], name: str) -> T:
        # A writer that tidies up after Ctrl-C must not sit out the outage that the user gave up on.
        return network.run(self._retrying(attempt, name, once=isinstance(sys.exception(), KeyboardInterrupt)))

    def _change(self, change: Callable[[Any, str], Awaitable[None]], name: str) -> None:
        async def attempt(driver: Driver, path: str) -> None:
            if self._confirm:  # Another writer may have taken over since the last attempt.
                await network.on_thread(self._confirm, name="lease")
            await change(driver, path)
            driver.forget(path)

        def refuse() -> None:
            raise StorageError("an interrupted change may still take effect, so no other is made.")

        try:
            self._request(attempt, name)
        except KeyboardInterrupt:
            # Tidying up could otherwise delete the shards of a manifest that is about to arrive.
            self._confirm = self._confirm and refuse
            raise

    async def _read(self, name: str, offset: int, size: int, failed: Exception | None = None) -> bytes:
        async def attempt(driver: Driver, path: str) -> RangeReply:
            async with driver.slots, asyncio.timeout(retry.time_for(size)):
                reply = await driver.fetch(path, offset, end - offset)
            if reply.route:
                driver.shortcuts.learn(path, reply.route)
            return reply

        end, pieces = offset + size, list[bytes]()
        # A server may send less than was asked for, and say so.
        while offset < end:
            data, total, _ = await self._retrying(attempt, name, failed=None if pieces else failed)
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
