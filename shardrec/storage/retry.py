"""Which failed requests are tried again, for how long, and how the last failure is reported."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from http.client import responses
from typing import TypeVar

from shardrec.errors import MissingFileError, ShardrecError, StorageError
from shardrec.storage.urls import scrub

T = TypeVar("T")

ATTEMPTS = 8
PAUSE = 0.1  # Seconds before the second attempt. It doubles each time.
LONGEST_PAUSE = 15.0
TIMEOUT = 15.0  # Seconds of silence.
SLOWEST = 10_000  # Bytes a second. A transfer that only trickles has timed out too.

_PASSING_STATUSES = {408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524}
# Errors are known by name, because each driver has its own classes and most drivers are not installed.
_PASSING_ERRORS = {
    *("ConnectionError", "EOFError", "TimeoutError", "TransientError"),
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("HTTPClientError", "IncompleteReadError", "FlexibleChecksumError", "ResponseParserError"),  # botocore
}
_LASTING_ERRORS = {"ClientSSLError", "SSLError"}
_jitter = random.SystemRandom()  # Leaves the user's seeded generator alone.


class StatusError(Exception):
    """An HTTP reply that is not the data. `pause` is how long the server asked us to wait."""

    def __init__(self, status: int, pause: float = 0) -> None:
        super().__init__(f"the server answered {status} {responses.get(status, '')}")
        self.status, self.pause = status, pause


class TransientError(Exception):
    """A reply that is wrong, though the next may be right."""


class RangeIgnoredError(TransientError):
    """The server sent the whole file. A proxy may do so only while it fills its cache, so this is retried."""

    def __init__(self) -> None:
        super().__init__("the server ignores Range requests, so each sample would cost a whole file")


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind a driver's error."""
    for link in (error, error.__cause__):
        if isinstance(reply := getattr(link, "response", None), dict):
            # S3 reports an upload that went quiet as a 400.
            quiet = reply.get("Error", {}).get("Code") == "RequestTimeout"
            return 408 if quiet else reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
        for name in ("status", "status_code", "code"):
            if isinstance(status := getattr(link, name, None), int):
                return status
    return None


def is_transient(error: BaseException) -> bool:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return status_of(error) in _PASSING_STATUSES or bool(kinds & _PASSING_ERRORS and not kinds & _LASTING_ERRORS)


async def retrying(
    request: Callable[[], Awaitable[T]], slots: asyncio.Semaphore, file: str, url: str, size: int | None
) -> T:
    """The result of `request`, or a `StorageError` that names `file` and shows no credential of `url`.

    `size` is how many bytes it moves. Where that is unknown, only the driver's own time-outs apply.
    """
    attempt = ignored = 0
    while True:
        attempt += 1
        try:
            async with slots, asyncio.timeout(None if size is None else 2 * TIMEOUT + size / SLOWEST):
                return await request()
        except ShardrecError as error:
            error.at(file=file)
            raise
        except Exception as error:
            failure = error
        # Raising outside the handler keeps the driver's error, which may quote the URL, from being chained to ours.
        ignored += isinstance(failure, RangeIgnoredError)
        if not is_transient(failure) or attempt >= ATTEMPTS or ignored >= 3:
            raise _named(failure, attempt, url).at(file=file)
        pause = max(PAUSE * 2 ** (attempt - 1) * _jitter.uniform(0.5, 1.5), getattr(failure, "pause", 0))
        await asyncio.sleep(min(pause, LONGEST_PAUSE))


def _named(error: Exception, attempts: int, url: str) -> StorageError:
    status = status_of(error)
    cause = scrub(str(error), url).strip().rstrip(".") or type(error).__name__
    if status == 404 or isinstance(error, FileNotFoundError):
        return MissingFileError(f"{cause}." if status else "no such file.")
    if status in (401, 403) or isinstance(error, PermissionError):
        return StorageError(f"access is denied: {cause}.", hint="Check the credentials and what they allow.")
    if isinstance(error, RangeIgnoredError):
        return StorageError(f"{cause}.", hint="Use a server that supports Range, or download the folder.")
    if isinstance(error, TimeoutError) or "Timeout" in type(error).__name__:
        cause = "the request timed out"
    return StorageError(f"gave up after {attempts} attempts: {cause}." if attempts > 1 else f"{cause}.")
