"""Azure's blob storage, through adlfs."""

import os
from typing import Any

import fsspec
from azure.storage.blob.aio import BlobServiceClient, LinearRetry

from shardrec.storage import retry
from shardrec.storage.driver import BucketDriver
from shardrec.storage.failures import BadReplyError
from shardrec.storage.replies import check_range, range_ends

_ONE_REQUEST = 64 << 20  # The client uploads a larger file in parts.


class AzureDriver(BucketDriver):
    def connect(self) -> tuple[Any, str]:
        fs, container = fsspec.url_to_fs(self.origin, **self.settings())
        # adlfs has no options for its client, which by default retries for a minute and trusts any range.
        given = fs.service_client
        fs.service_client = BlobServiceClient(
            given.url,
            given.credential,
            retry_policy=LinearRetry(backoff=1, random_jitter_range=1, retry_total=0),
            connection_timeout=retry.CONNECT_TIMEOUT,
            read_timeout=retry.TIMEOUT,
            raw_response_hook=_check,
        )
        fs.service_client.location_mode = given.location_mode
        return fs, container

    def put(self, fs: Any, path: str, source: str, progress: fsspec.Callback) -> None:
        # A part that fails is repeated, since a file of many parts might never get through in one go.
        repeats = retry.PART_ATTEMPTS - 1 if os.path.getsize(source) > _ONE_REQUEST else 0
        fs.put_file(source, path, callback=progress, retry_total=repeats, max_concurrency=4)


def _check(exchange: Any) -> None:
    asked, reply = exchange.http_request.headers.get("x-ms-range"), exchange.http_response
    if asked and reply.status_code in (200, 206):
        try:
            count, total = check_range(asked, reply.status_code, reply.headers)
            first, last = range_ends(asked)
            if first + count not in (last + 1, total):  # The client would not ask for the rest.
                raise BadReplyError("the server sent a part of the range")
        except Exception:
            reply.internal_response.close()
            raise
