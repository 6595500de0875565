"""Reading over HTTP. fsspec's own ranged read takes any reply on trust, so this one checks it."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO
from urllib.parse import quote

import aiohttp
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from shardrec.errors import StorageError
from shardrec.storage import network, retry
from shardrec.storage.base import Entry
from shardrec.storage.driver import Driver, RangeReply
from shardrec.storage.retry import RangeIgnoredError, StatusError, TransientError

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")
_BUFFER = 1 << 20  # aiohttp pauses and resumes the socket each time its buffer fills.
_AS_TYPED = "%/?:@!$&'()*+,;=[]"  # A signature covers the URL as it is written.


def range_header(offset: int, size: int) -> str:
    return f"bytes={offset}-{offset + size - 1}"


def check_range(content_range: str | None, length: int | None, offset: int, size: int) -> tuple[int, int | None]:
    """How many of the wanted bytes a reply holds, and the file's size. A reply with any other bytes is refused."""
    if content_range is None:
        if length is None or (length and offset) or length > size:
            raise RangeIgnoredError
        return length, length
    match = _CONTENT_RANGE.fullmatch(content_range)
    count = int(match[2]) + 1 - offset if match and int(match[1]) == offset else 0
    if not match or not 0 < count <= size or length not in (None, count):
        raise TransientError("the server sent a different range from the one asked for")
    return count, None if match[3] == "*" else int(match[3])


def check_length(data: bytes, count: int) -> bytes:
    if len(data) != count:
        raise TransientError(f"the reply held {len(data):,} of {count:,} bytes")
    return data


class HttpClient:
    """GET requests, with the options that fsspec's HTTP file system takes."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._fs = HTTPFileSystem(**{**options, "asynchronous": True, "skip_instance_cache": True})
        self._options = dict(self._fs.kwargs)
        self._headers = {**self._options.pop("headers", {}), "Accept-Encoding": "identity"}
        self._session: aiohttp.ClientSession | None = None

    async def get(self, url: URL, headers: Mapping[str, str], **options: Any) -> aiohttp.ClientResponse:
        if self._session is None:
            self._session = await self._fs.set_session()
            network.at_exit(self._session.close)
        timeout = aiohttp.ClientTimeout(sock_connect=retry.TIMEOUT, sock_read=retry.TIMEOUT)
        options = {"timeout": timeout, "read_bufsize": _BUFFER, **self._options, **options}
        reply = await self._session.get(url, headers={**self._headers, **headers}, **options)
        if reply.status in (200, 206) or (reply.status == 416 and "Range" in headers):
            return reply
        reply.release()
        pause = reply.headers.get("Retry-After", "")
        raise StatusError(reply.status, int(pause) if pause.isdecimal() else 0)

    async def fetch(self, url: URL, offset: int, size: int, **options: Any) -> RangeReply:
        async with await self.get(url, {"Range": range_header(offset, size)}, **options) as reply:
            if reply.status == 416:
                return RangeReply(b"", None)
            if reply.headers.get("Content-Encoding", "identity") not in ("identity", "", "aws-chunked"):
                raise StorageError("the server compresses this file, so its ranges are not the file's.")
            content_range = reply.headers.get("Content-Range", "" if reply.status == 206 else None)
            count, total = check_range(content_range, reply.content_length, offset, size)
            return RangeReply(check_length(await reply.read(), count), total)


class HttpDriver(Driver):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self._client = network.shared((HttpClient, repr(options)), lambda: HttpClient(options))
        folder, mark, query = url.partition("#")[0].partition("?")
        self._folder, self._query = quote(folder.rstrip("/"), _AS_TYPED), mark + quote(query, _AS_TYPED)

    async def fetch(self, path: str, offset: int, size: int) -> RangeReply:
        return await self._client.fetch(self._locate(path), offset, size)

    async def whole(self, path: str) -> bytes:
        async with await self._client.get(self._locate(path), {"Cache-Control": "no-cache"}) as reply:
            if reply.status != 200:
                raise TransientError("the server sent a part of the file")
            return await reply.read()

    async def size(self, path: str) -> int:
        # A URL that is signed for GET does not allow HEAD.
        async with await self._client.get(self._locate(path), {"Range": range_header(0, 1)}) as reply:
            if reply.status == 416:
                return 0
            total = reply.content_length
            if reply.status == 206:
                total = check_range(reply.headers.get("Content-Range", ""), total, 0, 1)[1]
                await reply.read()  # Reading the body lets the connection be used again.
        if total is None:
            raise StorageError("the server does not tell the file's size.")
        return total

    async def names(self, path: str) -> list[str]:
        raise StorageError("a folder cannot be listed over HTTP.")

    async def walk(self, path: str) -> dict[str, Entry]:
        raise StorageError("a folder cannot be listed over HTTP.")

    async def delete(self, path: str) -> None:
        raise StorageError("HTTP is for reading only.")

    def upload(self, path: str, file: str, confirm: Callable[[], None]) -> Iterator[BinaryIO]:
        raise StorageError("HTTP is for reading only.", file=file)

    def _locate(self, path: str) -> URL:
        return URL(f"{self._folder}/{quote(path)}{self._query}" if path else self._folder + self._query, encoded=True)
