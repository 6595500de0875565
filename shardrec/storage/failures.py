"""What a driver's error means: whether it may pass, how long to wait, and how to report it."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http.client import responses
from typing import Any

from shardrec.errors import MissingFileError, StorageError

PASSING_STATUSES = {408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524}
# Errors are known by name, because each driver has its own classes and most drivers are not installed.
_PASSING_ERRORS = {
    *("BadReplyError", "ConnectionError", "EOFError", "TimeoutError", "gaierror"),
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("HTTPClientError", "IncompleteReadError", "FlexibleChecksumError", "ResponseParserError"),  # botocore
    *("ServiceRequestError", "ServiceResponseError"),  # Azure
    "TransportError",  # httpx and google-auth
}


class StatusError(Exception):
    """An HTTP reply that is not the data."""

    def __init__(self, status: int, headers: Mapping[str, str], detail: str = "") -> None:
        super().__init__(f"the server answered {status} {responses.get(status, '')}{detail and ': '}{detail}")
        self.status, self.headers = status, headers


class BadReplyError(Exception):
    """A reply that is wrong or broken off, though the next may be right."""


class RangeIgnoredError(BadReplyError):
    """The server sent the whole file. A proxy may do so only while it fills its cache, so this is retried."""

    def __init__(self) -> None:
        super().__init__("the server ignores Range requests, so each sample would cost a whole file")


class Failure:
    """A failed attempt. `status` and `headers` are those of the HTTP reply behind the error, if there was one."""

    def __init__(self, error: BaseException) -> None:
        self.error = error
        reply = _reply(error) or _reply(error.__cause__)
        self.status = reply[0] if reply else None
        self.headers = reply[1] if reply else {}
        self.kinds = {kind.__name__ for each in (error, error.__cause__) for kind in type(each).__mro__}

    @property
    def may_pass(self) -> bool:
        return self.status in PASSING_STATUSES or (self.status is None and bool(self.kinds & _PASSING_ERRORS))

    @property
    def stated_wait(self) -> float:
        """The seconds that the server asked us to wait, or 0."""
        headers = {name.lower(): value for name, value in self.headers.items()}
        after = headers.get("retry-after", "").strip()
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", after):
            return float(after)
        if until := parsedate_tz(after):
            now = parsedate_tz(headers.get("date", ""))  # The server's clock may differ from ours.
            with suppress(ValueError, OverflowError):
                return max(0, mktime_tz(until) - (mktime_tz(now) if now else time.time()))
        # The Hub sends `RateLimit: "api";r=0;t=55` when no requests remain for 55 seconds.
        limit = re.search(r"\br=0\s*;\s*t=([0-9]+)", headers.get("ratelimit", ""))
        return float(limit[1]) if limit else 0

    @property
    def text(self) -> str:
        """The cause in one line, which may still quote credentials."""
        if any("Timeout" in kind for kind in self.kinds):
            return "the request timed out"
        return str(self.error).strip().partition("\n")[0].rstrip(".") or type(self.error).__name__

    def as_error(self, cause: str, attempts: int) -> StorageError:
        if self.status == 404 or isinstance(self.error, FileNotFoundError):
            return MissingFileError(f"{cause}." if self.status else "no such file.")
        if self.status in (401, 403) or isinstance(self.error, PermissionError):
            return StorageError(f"access is denied: {cause}.", hint="Check the credentials and what they allow.")
        if isinstance(self.error, RangeIgnoredError):
            return StorageError(f"{cause}.", hint="Use a server that supports Range, or download the folder.")
        return StorageError(f"gave up after {attempts} attempts: {cause}." if attempts > 1 else f"{cause}.")


def _reply(error: BaseException | None) -> tuple[int, Mapping[str, str]] | None:
    reply: Any = getattr(error, "response", None)
    if isinstance(reply, dict) and (metadata := reply.get("ResponseMetadata")):  # botocore
        # S3 answers 400 to an upload that went quiet, and 404 to one whose last reply was lost.
        broken_off = reply.get("Error", {}).get("Code") in ("RequestTimeout", "NoSuchUpload")
        return 408 if broken_off else metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders", {})
    if type(error).__name__ == "HttpError" and (code := getattr(error, "code", None)):  # gcsfs
        return code, {}
    for holder in (reply, error):
        for name in ("status", "status_code"):
            if isinstance(status := getattr(holder, name, None), int) and status >= 300:
                return status, getattr(holder, "headers", None) or {}
    return None
