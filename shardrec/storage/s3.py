"""S3, through s3fs's client."""

import io
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, cast
from urllib.parse import unquote
from urllib.request import getproxies

from s3fs import S3FileSystem
from yarl import URL

from shardrec.errors import MissingFileError
from shardrec.storage import network, retry
from shardrec.storage.base import Entry
from shardrec.storage.driver import IN_FLIGHT, Driver, Piece
from shardrec.storage.web import Client, check_length, check_range, range_header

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
        self._fs.retries = 1
        network.at_exit(self._close)
        plain = {*options, *options.get("client_kwargs", ())} <= _PLAIN_OPTIONS
        self._use_links = plain and not getproxies().keys() & {"http", "https"}
        self._links: dict[str, URL] = {}
        self._links_made = time.time()
        self._client = network.shared((Client, "{}"), lambda: Client({}))

    @classmethod
    def split(cls, url: str) -> tuple[str, str]:
        bucket, _, path = url.partition("://")[2].partition("/")
        return f"s3://{bucket}", path.strip("/")

    async def call(self, method: str, **arguments: Any) -> Any:
        return await self._fs._call_s3(method, Bucket=self._bucket, **arguments)

    async def fetch(self, path: str, offset: int, size: int) -> Piece:
        if not self._use_links:
            return await self._get_range(path, offset, size)
        try:
            return await self._client.fetch(await self._link(path), offset, size, allow_redirects=False)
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
            signed = await self._fs._url(f"{self._bucket}/{path}", expires=3 * _LINK_SECONDS)
            link = self._links[path] = URL(signed, encoded=True)
        return link

    async def _get_range(self, path: str, offset: int, size: int) -> Piece:
        try:
            reply = await self.call("get_object", Key=path, Range=range_header(offset, size))
        except OSError as error:
            if retry.status_of(error) == 416:
                return Piece(b"", None)
            raise
        async with reply["Body"]:
            count, total = check_range(reply.get("ContentRange"), reply.get("ContentLength"), offset, size)
            return Piece(check_length(await reply["Body"].read(), count), total)

    async def _list(self, path: str, **arguments: str) -> dict[str, Any]:
        prefix, found = f"{path}/" if path else "", {}
        while True:
            page = await self.call("list_objects_v2", Prefix=prefix, **arguments)
            for item in page.get("Contents", []) + page.get("CommonPrefixes", []):
                found[(item.get("Key") or item["Prefix"]).removeprefix(prefix)] = item
            if not page.get("IsTruncated"):
                return found
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    async def _close(self) -> None:
        if self._fs._s3 is not None:
            await self._fs._s3creator.__aexit__(None, None, None)


class _Upload(io.RawIOBase):
    """Sends parts while the next ones are written. A file smaller than a part is one request."""

    def __init__(self, driver: S3Driver, path: str, file: str) -> None:
        self._driver, self._path, self._file = driver, path, file
        self._pending, self._position = bytearray(), 0
        self._parts: list[network.Job[Any]] = []
        self._id: str | None = None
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
            # The upload is gone, which is as it should be if only the reply to an earlier attempt was lost.
            metadata = self._start("head_object", 0).result()["Metadata"]
            if self._mark["upload"] not in metadata.values():
                raise

    def abort(self) -> None:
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

    def _start(self, method: str, size: int | None, **arguments: Any) -> network.Job[Any]:
        def request() -> Any:
            return self._driver.call(method, Key=self._path, **arguments)

        return network.Job(self._driver.retrying(request, self._file, size))
