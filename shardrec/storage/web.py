"""Reading over HTTP, with the session of fsspec's HTTP file system. Its own reads take any reply on trust."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any, NoReturn
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

import aiohttp
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from shardrec.errors import StorageError
from shardrec.storage import network, retry
from shardrec.storage.base import Entry
from shardrec.storage.direct import Route
from shardrec.storage.driver import Driver, RangeReply
from shardrec.storage.failures import BadReplyError, Failure, StatusError
from shardrec.storage.replies import check_length, check_range, range_header

Send = Callable[[aiohttp.ClientRequest], Awaitable[aiohttp.ClientResponse]]

_AS_TYPED = "%/?:@!$&'()*+,;=[]"  # A signature covers the URL as it is written.
_HARMLESS_HEADERS = {"accept", "accept-encoding", "cache-control", "host", "range", "user-agent"}
_BUFFER = 1 << 20  # aiohttp pauses and resumes the socket each time its buffer fills.
_MOST_LINKS = 50_000


def timeout() -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(sock_connect=retry.CONNECT_TIMEOUT, sock_read=retry.TIMEOUT)


class OriginGuard:
    """An aiohttp middleware, which sees each request of a redirect. Only the origin `home` is sent credentials."""

    def __init__(self, home: str | None) -> None:
        self._home = home and _origin(URL(home))
        self.proxy_for = cache(_proxy_for)  # aiohttp's `trust_env` would cost two changes of thread for each request.

    async def __call__(self, request: aiohttp.ClientRequest, send: Send) -> aiohttp.ClientResponse:
        origin = _origin(request.url)
        if self._home and origin != self._home:
            for name in {name.lower() for name in request.headers} - _HARMLESS_HEADERS:
                del request.headers[name]
        request.proxy = request.proxy or self.proxy_for(*origin)
        try:
            return await send(request)
        except aiohttp.ClientError as error:
            # aiohttp and gcsfs would repeat the request if they saw an error that they know.
            raise BadReplyError(str(error)) from error


def route_of(reply: aiohttp.ClientResponse) -> Route:
    return Route(_origin(reply.url), reply.url.raw_path_qs, dict(reply.request_info.headers))


def _origin(url: URL) -> tuple[str, str, int]:
    return url.scheme, url.raw_host or "", url.port or 0


def _proxy_for(scheme: str, host: str, port: int) -> URL | None:
    proxy = getproxies().get(scheme)
    if not proxy or proxy_bypass(f"{host}:{port}"):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


class HttpClient:
    """Requests with the options that fsspec's HTTP file system takes."""

    def __init__(self, home: str | None, options: Mapping[str, Any]) -> None:
        fixed = {"asynchronous": False, "skip_instance_cache": True, "loop": network.current().loop}
        self._fs = HTTPFileSystem(**{**options, **fixed})
        network.current().file_systems.append(self._fs)
        self._options = dict(self._fs.kwargs)
        self.headers = {**self._options.pop("headers", {}), "Accept-Encoding": "identity"}
        self._guard = OriginGuard(home)
        self._options["middlewares"] = (*self._fs.client_kwargs.get("middlewares", ()), self._guard)
        self._is_plain = options.keys() <= {"headers"}  # A shortcut would not know what other options ask for.

    async def send(self, method: str, url: URL, headers: Mapping[str, str], **options: Any) -> aiohttp.ClientResponse:
        session = await self._fs.set_session()
        options = {"timeout": timeout(), "read_bufsize": _BUFFER, **self._options, **options}
        reply = await session.request(method, url, headers={**self.headers, **headers}, **options)
        if reply.status >= 400 and reply.status != 416:
            reply.release()
            raise StatusError(reply.status, reply.headers)
        return reply

    async def fetch(self, url: URL, offset: int, size: int, **options: Any) -> RangeReply:
        asked = range_header(offset, size)
        async with await self.send("GET", url, {"Range": asked}, **options) as reply:
            if reply.status == 416:
                return RangeReply(b"", None)
            count, total = check_range(asked, reply.status, reply.headers)
            is_direct = self._is_plain and not reply.history and not self._guard.proxy_for(*_origin(reply.url))
            return RangeReply(check_length(await reply.read(), count), total, route_of(reply) if is_direct else None)

    async def whole(self, url: URL) -> bytes:
        async with await self.send("GET", url, {"Cache-Control": "no-cache"}) as reply:
            if reply.status == 206:
                raise BadReplyError("the server sent a part of the file")
            if reply.status != 200:
                raise StatusError(reply.status, reply.headers)
            return await reply.read()

    async def entry(self, url: URL) -> Entry:
        # A URL that is signed for GET does not allow HEAD.
        async with await self.send("GET", url, {"Range": "bytes=0-0"}) as reply:
            size = 0 if reply.status == 416 else reply.content_length
            if reply.status not in (200, 416):
                size = check_range("bytes=0-0", reply.status, reply.headers)[1]
                await reply.read()  # Reading the body lets the connection be used again.
        if size is None:
            raise StorageError("the server does not tell the file's size.")
        return Entry(size, reply.headers.get("ETag") or reply.headers.get("Last-Modified", ""))


class Links:
    """Reads files through signed links. `sign` makes a file's link, which is kept until it is refused."""

    def __init__(self, client: HttpClient, sign: Callable[[str], Awaitable[URL]], **options: Any) -> None:
        self._client, self._sign, self._options = client, sign, options
        self._links: dict[str, asyncio.Future[URL]] = {}

    def forget(self, path: str) -> None:
        self._links.pop(path, None)

    async def fetch(self, path: str, offset: int, size: int) -> RangeReply:
        if (link := self._links.get(path)) and link.done() and not link.exception():
            try:
                return await self._client.fetch(link.result(), offset, size, **self._options)
            except StatusError as error:
                if Failure(error).may_pass:
                    raise
        # Another read may have asked for a new link meanwhile.
        if path not in self._links or (self._links[path] is link and link.done()):
            if len(self._links) >= _MOST_LINKS:
                self._links.clear()
            self._links[path] = asyncio.ensure_future(self._sign(path))
        # Reads that start together share one link, so cancelling one of them must not cancel the signing.
        return await self._client.fetch(await asyncio.shield(self._links[path]), offset, size, **self._options)


class HttpDriver(Driver):
    """A path is written as in a URL, with the query that goes with each request."""

    def __init__(self, origin: str, options: Mapping[str, Any]) -> None:
        super().__init__(origin, options)
        self._client = HttpClient(origin, options)

    @classmethod
    def split(cls, url: str) -> tuple[str, str]:
        _, origin, path = re.split(r"^(\w+://[^/?]*)", url.partition("#")[0])
        return origin, quote(path, _AS_TYPED)

    @classmethod
    def join(cls, folder: str, name: str) -> str:
        path, mark, query = folder.partition("?")
        return f"{path.rstrip('/')}/{quote(name)}{mark}{query}" if name else folder

    async def fetch(self, path: str, offset: int, size: int) -> RangeReply:
        return await self._client.fetch(URL(self.origin + path, encoded=True), offset, size)

    async def whole(self, path: str) -> bytes:
        return await self._client.whole(URL(self.origin + path, encoded=True))

    async def entry(self, path: str) -> Entry:
        return await self._client.entry(URL(self.origin + path, encoded=True))

    async def call(self, function: Callable[[Any, str], object], path: str) -> NoReturn:
        raise StorageError("HTTP is for reading files only: a folder cannot be listed or written to.")
