"""S3, through s3fs. Ranges are read through signed links where that works, for a third of botocore's CPU time."""

import math
import os
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import aiohttp
import fsspec
from s3fs import S3FileSystem
from yarl import URL

from shardrec.storage import retry
from shardrec.storage.driver import IN_FLIGHT, BucketDriver, RangeReply
from shardrec.storage.failures import PASSING_STATUSES, Failure
from shardrec.storage.replies import check_length, check_range, range_header
from shardrec.storage.web import HttpClient, Links

PART = 8 << 20
_MOST_PARTS = 10_000
_PARTS_IN_FLIGHT = 4
_LINK_SECONDS = 3600
_SECONDS_WITHOUT_LINKS = 300
# Any other option may change how a request has to be sent, which a signed link would not know.
_PLAIN_OPTIONS = {"anon", "client_kwargs", "endpoint_url", "key", "profile", "region_name", "secret", "token"}


class S3Driver(BucketDriver):
    def __init__(self, origin: str, options: Mapping[str, Any]) -> None:
        super().__init__(origin, options)
        self._links = Links(HttpClient(None, {}), self._sign, allow_redirects=False)
        is_plain = {*options, *options.get("client_kwargs", ())} <= _PLAIN_OPTIONS
        self._links_from = -math.inf if is_plain else math.inf  # The time from which links are used.

    def connect(self) -> tuple[Any, str]:
        user, _, bucket = self.origin.partition("://")[2].rpartition("@")
        login = dict(zip(("key", "secret"), map(unquote, user.split(":", 1)))) if user else {}
        settings: dict[str, Any] = login | self.settings()
        settings["config_kwargs"] = {
            "signature_version": "s3v4",
            "max_pool_connections": IN_FLIGHT,
            "retries": {"total_max_attempts": 1},
            "connect_timeout": retry.CONNECT_TIMEOUT,
            "read_timeout": retry.TIMEOUT,
            **(settings.get("config_kwargs") or {}),
        }
        if settings.get("requester_pays"):  # Older versions of s3fs leave it out of most requests.
            extra = settings.get("s3_additional_kwargs") or {}
            settings["s3_additional_kwargs"] = {"RequestPayer": "requester", **extra}
        fs = S3FileSystem(**settings)
        fs.retries = 1
        fs.connect().meta.events.register("needs-retry.s3.UploadPart", _pause_before_repeating)
        return fs, bucket

    async def fetch(self, path: str, offset: int, size: int) -> RangeReply:
        if time.monotonic() < self._links_from:
            return await self._get_range(path, offset, size)
        try:
            return await self._links.fetch(path, offset, size)
        except Exception as error:
            failure = Failure(error)
            if (failure.may_pass or failure.status == 404) and not isinstance(error.__cause__, aiohttp.ClientSSLError):
                raise
        # botocore can follow a bucket to its region, use a private certificate, and say why access is denied.
        reply = await self._get_range(path, offset, size)
        self._links_from = time.monotonic() + _SECONDS_WITHOUT_LINKS
        return reply

    async def whole(self, path: str) -> bytes:
        reply = await self._get(path)  # `cat_file` would first ask for the size.
        async with reply["Body"]:
            return await reply["Body"].read()

    def put(self, fs: Any, path: str, source: str, progress: fsspec.Callback) -> None:
        part = max(PART, math.ceil(os.path.getsize(source) / _MOST_PARTS))
        fs.put_file(source, path, callback=progress, chunksize=part, max_concurrency=_PARTS_IN_FLIGHT)

    async def _sign(self, path: str) -> URL:
        return URL(await self.call(lambda fs, path: fs.sign(path, _LINK_SECONDS), path), encoded=True)

    async def _get(self, path: str, **arguments: str) -> Any:
        def get(fs: Any, path: str) -> Any:
            bucket, key, _ = fs.split_path(path)
            return fs.call_s3("get_object", Bucket=bucket, Key=key, **arguments)

        return await self.call(get, path)

    async def _get_range(self, path: str, offset: int, size: int) -> RangeReply:
        asked = range_header(offset, size)
        try:
            reply = await self._get(path, Range=asked)
        except OSError as error:
            if Failure(error).status == 416:
                return RangeReply(b"", None)
            raise
        async with reply["Body"]:
            metadata = reply["ResponseMetadata"]
            count, total = check_range(asked, metadata["HTTPStatusCode"], metadata["HTTPHeaders"])
            return RangeReply(check_length(await reply["Body"].read(), count), total)


def _pause_before_repeating(attempts: int, response: Any, **details: Any) -> float | None:
    """Has botocore repeat a part that failed, since a file of many parts might never get through in one go."""
    failed = response is None or response[0].status_code in PASSING_STATUSES
    states_wait = response is not None and "retry-after" in response[0].headers
    return retry.PAUSE * 2**attempts if failed and not states_wait and attempts < retry.PART_ATTEMPTS else None
