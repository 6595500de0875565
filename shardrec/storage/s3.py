"""S3, through the botocore client that s3fs sets up from the user's options."""

import asyncio
import io
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, cast
from urllib.parse import unquote
from urllib.request import getproxies

from botocore.exceptions import ClientError
from s3fs import S3FileSystem
from s3fs.errors import translate_boto_error
from yarl import URL

from shardrec.errors import MissingFileError
from shardrec.storage import network, retry
from shardrec.storage.base import Entry
from shardrec.storage.driver import IN_FLIGHT, Driver, RangeReply
from shardrec.storage.web import HttpClient, check_length, check_range, range_header

PART = 8 << 20
_PARTS_IN_FLIGHT = 3
_LINK_SECONDS = 300  # Under the ten minutes that botocore leaves on temporary credentials before it renews them.
# Any other option may change how a request has to be sent, which a signed link would not know.
_PLAIN_OPTIONS = {"anon", "client_kwargs", "endpoint_url", "key", "profile", "region_name", "secret", "token"}


class S3Driver(Driver):
    """Ranges are read through signed links where that works: botocore takes three times the CPU for a request."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        user, _, self._bucket = url.partition("://")[2].rpartition("@")
        login = dict(zip(("key", "secret"), map(unquote, user.split(":", 1)))) if user else {}
        config = {
            "signature_version": "s3v4",
            "max_pool_connections": IN_FLIGHT,
            "retries": {"total_max_attempts": 1},
            "connect_timeout": retry.TIMEOUT,
            "read_timeout": retry.TIMEOUT,
            **options.get("config_kwargs", {}),
        }
        fixed = {"config_kwargs": config, "asynchronous": True, "skip_instance_cache": True}
        self._fs = S3FileSystem(**{**login, **options, **fixed})
        self._s3: Any = None
        self._connecting_s3 = asyncio.Lock()
        self._defaults = dict(options.get("s3_additional_kwargs") or {})  # Each goes with the requests that take it.
        if options.get("requester_pays"):
            self._defaults["RequestPayer"] = "requester"
        plain = {*options, *options.get("client_kwargs", ())} <= _PLAIN_OPTIONS
        self._use_links = plain and not getproxies().keys() & {"http", "https"}
        self._links: dict[str, URL] = {}
        self._links_made = time.time()
        self._http = network.shared((HttpClient, "{}"), lambda: HttpClient({}))

    @classmethod
    def split(cls, url: str) -> tuple[str, str]:
        bucket, _, path = url.partition("://")[2].partition("/")
        return f"s3://{bucket}", path.strip("/")

    async def call(self, method: str, **arguments: Any) -> Any:
        s3 = await self._connect()
        accepted = s3.meta.service_model.operation_model(s3.meta.method_to_api_mapping[method]).input_shape.members
        defaults = {name: value for name, value in self._defaults.items() if name in accepted}
        try:
            return await getattr(s3, method)(**defaults | arguments, Bucket=self._bucket)
        except ClientError as error:
            raise translate_boto_error(error) from error

    async def fetch(self, path: str, offset: int, size: int) -> RangeReply:
        if not self._use_links:
            return await self._get_range(path, offset, size)
        try:
            return await self._http.fetch(await self._link(path), offset, size, allow_redirects=False)
        except Exception as error:
            if retry.is_transient(error) or retry.status_of(error) == 404:
                raise
        # botocore can follow a bucket to its region, use a private certificate, and say why access is denied.
        piece = await self._get_range(path, offset, size)
        self._use_links = False
        return piece

    async def whole(self, path: str) -> bytes:
        reply = await self.call("get_object", Key=path)
        async with reply["Body"]:
            return await reply["Body"].read()

    async def size(self, path: str) -> int:
        data, total = await self.fetch(path, 0, 1)
        if data and total is None:
            return (await self.call("head_object", Key=path))["ContentLength"]
        return total or 0

    async def names(self, path: str) -> list[str]:
        return [name.rstrip("/") for name in await self._list(path, Delimiter="/") if name.rstrip("/")]

    async def walk(self, path: str) -> dict[str, Entry]:
        # Consoles mark a folder with an empty object whose name ends in a slash.
        listing = await self._list(path)
        return {name: Entry(item["Size"], item["ETag"]) for name, item in listing.items() if name[-1:] not in "/"}

    async def delete(self, path: str) -> None:
        await self.call("delete_object", Key=path)

    def upload(self, path: str, file: str, confirm: Callable[[], None]) -> Iterator[BinaryIO]:
        upload = _Upload(self, path, file)
        try:
            yield cast(BinaryIO, upload)
            upload.finish(confirm)
        except BaseException:
            upload.abort()
            raise

    async def _link(self, path: str) -> URL:
        if not 0 <= time.time() - self._links_made < _LINK_SECONDS:
            self._links, self._links_made = {}, time.time()
        if (link := self._links.get(path)) is None:
            s3, target = await self._connect(), {"Bucket": self._bucket, "Key": path}
            signed = await s3.generate_presigned_url("get_object", target, ExpiresIn=3 * _LINK_SECONDS)
            link = self._links[path] = URL(signed, encoded=True)
        return link

    async def _get_range(self, path: str, offset: int, size: int) -> RangeReply:
        try:
            reply = await self.call("get_object", Key=path, Range=range_header(offset, size))
        except OSError as error:
            if retry.status_of(error) == 416:
                return RangeReply(b"", None)
            raise
        async with reply["Body"]:
            count, total = check_range(reply.get("ContentRange"), reply.get("ContentLength"), offset, size)
            return RangeReply(check_length(await reply["Body"].read(), count), total)

    async def _list(self, path: str, **arguments: str) -> dict[str, Any]:
        prefix, found = f"{path}/" if path else "", {}
        while True:
            page = await self.call("list_objects_v2", Prefix=prefix, **arguments)
            for item in page.get("Contents", []) + page.get("CommonPrefixes", []):
                found[(item.get("Key") or item["Prefix"]).removeprefix(prefix)] = item
            if not page.get("IsTruncated"):
                return found
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    async def _connect(self) -> Any:
        async with self._connecting_s3:
            if self._s3 is None:
                await self._fs.set_session()
                self._s3 = await self._fs.get_s3(self._bucket)
                network.at_exit(self._s3.close)
        return self._s3


class _Upload(io.RawIOBase):
    """Sends parts while the next ones are written. A file smaller than a part is one request."""

    def __init__(self, driver: S3Driver, path: str, file: str) -> None:
        self._driver, self._path, self._file = driver, path, file
        self._pending, self._position = bytearray(), 0
        self._parts: list[network.LoopTask[Any]] = []
        self._id: str | None = None
        self._process = os.getpid()
        self._mark = {"upload": secrets.token_hex(8)}

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        view = memoryview(data)
        rest = view.cast("B") if view.nbytes else memoryview(b"")
        while rest:
            room = PART - len(self._pending)
            self._pending += rest[:room]
            rest = rest[room:]
            if len(self._pending) == PART:
                self._send_part()
        self._position += view.nbytes
        return view.nbytes

    def finish(self, confirm: Callable[[], None]) -> None:
        if self._id is None:
            confirm()
            self._start("put_object", len(self._pending), Body=bytes(self._pending)).result()
            return
        if self._pending:
            self._send_part()
        parts = [{"PartNumber": n, "ETag": part.result()["ETag"]} for n, part in enumerate(self._parts, 1)]
        confirm()
        try:
            self._start("complete_multipart_upload", None, UploadId=self._id, MultipartUpload={"Parts": parts}).result()
        except MissingFileError:
            # An earlier attempt may have completed the upload and lost its reply. The object then has our mark.
            metadata = self._start("head_object", 0).result()["Metadata"]
            if self._mark["upload"] not in metadata.values():
                raise

    def abort(self) -> None:
        if os.getpid() != self._process:
            return  # The upload is the parent's.
        for part in self._parts:
            part.cancel()
        if self._id is not None:
            self._driver.tidy(lambda: self._driver.call("abort_multipart_upload", Key=self._path, UploadId=self._id))

    def _send_part(self) -> None:
        if self._id is None:
            metadata = {**self._driver.options.get("s3_additional_kwargs", {}).get("Metadata", {}), **self._mark}
            self._id = self._start("create_multipart_upload", 0, Metadata=metadata).result()["UploadId"]
        if len(self._parts) >= _PARTS_IN_FLIGHT:
            self._parts[-_PARTS_IN_FLIGHT].result()
        body, self._pending = bytes(self._pending), bytearray()
        number = len(self._parts) + 1
        self._parts.append(self._start("upload_part", len(body), UploadId=self._id, PartNumber=number, Body=body))

    def _start(self, method: str, size: int | None, **arguments: Any) -> network.LoopTask[Any]:
        def request() -> Any:
            return self._driver.call(method, Key=self._path, **arguments)

        return network.LoopTask(self._driver.retrying(request, self._file, size))
