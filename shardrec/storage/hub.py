"""The Hugging Face Hub. Files are read through links, since its file system makes API calls for each read."""

from collections.abc import Mapping
from typing import Any

import fsspec
from huggingface_hub import HfFileSystem, constants, hf_hub_url
from huggingface_hub.utils import build_hf_headers
from yarl import URL

from shardrec.storage.base import Entry
from shardrec.storage.driver import BucketDriver, RangeReply
from shardrec.storage.web import HttpClient, Links


class HubDriver(BucketDriver):
    def __init__(self, origin: str, options: Mapping[str, Any]) -> None:
        super().__init__(origin, options)
        self._endpoint = options.get("endpoint") or constants.ENDPOINT
        self._client = HttpClient(self._endpoint, {})
        self._links = Links(self._client, self._sign)

    def connect(self) -> tuple[Any, str]:
        return HfFileSystem(**{**self.options, "skip_instance_cache": True}), self.origin.partition("://")[2]

    def prepare(self, fs: Any) -> None:
        fs.dircache.clear()  # `invalidate_cache` would also forget which repositories exist.

    def forget(self, path: str) -> None:
        super().forget(path)
        self._links.forget(path)

    async def fetch(self, path: str, offset: int, size: int) -> RangeReply:
        return await self._links.fetch(path, offset, size)

    async def whole(self, path: str) -> bytes:
        return await self._client.whole(await self.call(self._locate, path))

    async def entry(self, path: str) -> Entry:
        return await self._client.entry(await self.call(self._locate, path))

    def put(self, fs: Any, path: str, source: str, progress: fsspec.Callback) -> None:
        fs.put_file(source, path)

    def _locate(self, fs: Any, path: str) -> URL:
        # The user may log in after a first attempt has failed, so neither the token nor the failure is kept.
        self._client.headers = {**build_hf_headers(token=fs.token), "Accept-Encoding": "identity"}
        try:
            found = fs.resolve_path(path)
        except FileNotFoundError:
            fs.invalidate_cache()
            raise
        if not hasattr(found, "repo_id"):  # It is in a bucket.
            return URL(fs.url(path), encoded=True)
        if not found.path_in_repo:
            raise FileNotFoundError  # A repository is a folder.
        place = {"repo_type": found.repo_type, "revision": found.revision, "endpoint": self._endpoint}
        return URL(hf_hub_url(found.repo_id, found.path_in_repo, **place), encoded=True)

    async def _sign(self, path: str) -> URL:
        """Where the Hub redirects to for a file. Requests to that address do not count against its limits."""
        url = await self.call(self._locate, path)
        async with await self._client.send("HEAD", url, {}, allow_redirects=False) as reply:
            return url.join(URL(reply.headers.get("Location", ""), encoded=True))
