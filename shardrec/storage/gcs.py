"""Google Cloud Storage, through gcsfs."""

import asyncio
import re
from typing import Any
from urllib.parse import unquote

import aiohttp

# `gcsfs.GCSFileSystem` is a subclass that opens gRPC channels, which abort or hang in a forked process.
from gcsfs.core import GCSFileSystem

from shardrec.storage import retry
from shardrec.storage.driver import BucketDriver
from shardrec.storage.failures import BadReplyError, Failure, StatusError
from shardrec.storage.replies import check_range
from shardrec.storage.web import OriginGuard, Send, route_of, timeout

_LEFT_TO_GCSFS = (404, 499)  # The second confirms that an upload was cancelled.


class GcsDriver(BucketDriver):
    def connect(self) -> tuple[Any, str]:
        settings = self.settings()
        session = dict(settings.pop("session_kwargs", None) or {})
        # A shortcut would not know what the user's session options ask for.
        outermost = session.get("middlewares", ()) if session else [self._learn_route]
        session["middlewares"] = (*outermost, _repeat_parts, _check, OriginGuard(None))
        settings.setdefault("requests_timeout", session.get("timeout") or timeout())
        return GCSFileSystem(**settings, session_kwargs=session), self.origin.partition("://")[2]

    def prepare(self, fs: Any) -> None:
        # gcsfs would do this on the loop, which stalls all requests, and keep trying refused credentials.
        fs.credentials.maybe_refresh()

    async def _learn_route(self, request: aiohttp.ClientRequest, send: Send) -> aiohttp.ClientResponse:
        reply = await send(request)
        download = re.fullmatch(r"/download/storage/v1/b/[^/]+/o/(.+)", request.url.raw_path)
        needs_certificate = ".mtls." in str(request.url.host)
        if download and reply.status == 206 and not request.proxy and not needs_certificate:
            self.shortcuts.learn(unquote(download[1]), route_of(reply))
        return reply


async def _check(request: aiohttp.ClientRequest, send: Send) -> aiohttp.ClientResponse:
    """Checks ranges, and raises each failure as an error that gcsfs does not know. Its retries have no switch."""
    reply = await send(request)
    try:
        if reply.status >= 400 and reply.status not in _LEFT_TO_GCSFS:
            message = re.search(r'"message": *"(.*?)"', await reply.text(errors="replace"))
            raise StatusError(reply.status, reply.headers, message[1] if message else "")
        if "Range" in request.headers and reply.status < 300:
            check_range(request.headers["Range"], reply.status, reply.headers)
        await reply.read()
    except BaseException as error:
        reply.close()
        if isinstance(error, aiohttp.ClientError):
            raise BadReplyError(str(error)) from error
        raise
    return reply


async def _repeat_parts(request: aiohttp.ClientRequest, send: Send) -> aiohttp.ClientResponse:
    """Repeats a part that failed, since a file of many parts might never get through in one go."""
    for attempt in range(1, retry.PART_ATTEMPTS if "Content-Range" in request.headers else 1):
        try:
            return await send(request)
        except Exception as error:
            if not (failure := Failure(error)).may_pass or failure.stated_wait:
                raise
        await asyncio.sleep(retry.PAUSE * 2**attempt)
    return await send(request)
