"""Mocks of the parts of Google's, Azure's and the Hugging Face Hub's REST APIs that their fsspec drivers use.

Each keeps its objects as files under `root`, and has `options` and `folder` as `S3Server` does.
"""

import base64
import itertools
import json
import re
import shutil
from pathlib import Path
from urllib.parse import quote
from xml.sax.saxutils import escape

from servers import HttpServer
from serving import Server, etag, file_reply

_PAGE = 2  # Entries in one page of a listing.
_DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
_MISSING = 404, {}, b""


def _json(value, status=200, **headers):
    return status, {"content-type": "application/json", **headers}, json.dumps(value).encode()


class _Mock(Server):
    _numbers = itertools.count()
    bucket = "bucket"

    def __init__(self, root):
        super().__init__()
        self.root, self.uploads = Path(root), {}
        (self.root / self.bucket).mkdir(parents=True, exist_ok=True)

    def folder(self, source=None):
        """The URL of a new folder, holding a copy of the folder `source` if one is given."""
        name = f"{self.bucket}/folder-{next(self._numbers)}"
        if source:
            shutil.copytree(source, self.root / name)
        return f"{self.scheme}://{name}"

    def store(self, path, data):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def listing(self, bucket, prefix, delimiter):
        """The keys that start with `prefix`, in order. With a delimiter, a folder ends in it and hides its keys."""
        root = self.root / bucket
        above = root / prefix.rpartition("/")[0]
        keys = [path.relative_to(root).as_posix() for path in above.rglob("*") if path.is_file()]
        rests = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
        return sorted({prefix + ("".join(rest.partition("/")[:2]) if delimiter else rest) for rest in rests})

    def page(self, keys, after):
        """The keys of one page, and the token of the next."""
        keys = [key for key in keys if key > after]
        return keys[:_PAGE], keys[_PAGE - 1] if len(keys) > _PAGE else ""


class GcsServer(_Mock):
    """The JSON API of Google Cloud Storage."""

    scheme = "gs"

    @property
    def options(self):
        return {"endpoint_url": self.url, "token": "anon", "project": "dummy"}

    def reply(self, request):
        kind, bucket, lists, key = re.fullmatch(r"(/\w+)?/storage/v1/b/([^/]+)(/o)?/?(.*)", request.path).groups()
        path, arguments = self.root / bucket / key, request.arguments
        if not (self.root / bucket).is_dir() or (key and not path.is_file()):
            return _MISSING
        if kind == "/download":
            return file_reply(request, path)
        if kind == "/upload":
            return self._upload(request, bucket)
        if request.method == "DELETE":
            path.unlink()
            return 204, {}, b""
        if key or not lists:
            return _json(self._object(bucket, key) if key else {"kind": "storage#bucket", "name": bucket})
        keys = self.listing(bucket, arguments.get("prefix", ""), arguments.get("delimiter"))
        keys, token = self.page(keys, arguments.get("pageToken", ""))
        items = [self._object(bucket, key) for key in keys if not key.endswith("/")]
        page = {"kind": "storage#objects", "items": items, "prefixes": [key for key in keys if key.endswith("/")]}
        return _json(page | ({"nextPageToken": token} if token else {}))

    def _object(self, bucket, key):
        path = self.root / bucket / key
        sizes = {"size": str(path.stat().st_size), "etag": etag(path)}
        return {"kind": "storage#object", "bucket": bucket, "name": key, **sizes}

    def _upload(self, request, bucket):
        if request.arguments["uploadType"] == "multipart":
            boundary = request.body.partition(b"\n")[0]
            metadata, data = (part.partition(b"\n\n")[2][:-1] for part in request.body.split(boundary)[1:3])
            key = json.loads(metadata)["name"]
        elif "upload_id" not in request.arguments:
            self.uploads[upload := str(next(self._numbers))] = json.loads(request.body)["name"], bytearray()
            return 200, {"location": f"{self.url}{request.path}?uploadType=resumable&upload_id={upload}"}, b""
        elif request.method == "DELETE":
            del self.uploads[request.arguments["upload_id"]]
            return 499, {}, b""
        else:
            key, data = self.uploads[request.arguments["upload_id"]]
            first, last, total = map(int, re.findall(r"\d+", request.headers["content-range"]))
            data[first:] = request.body
            if last + 1 < total:
                return 308, {"range": f"bytes=0-{last}"}, b""
        self.store(self.root / bucket / key, data)
        return _json(self._object(bucket, key))


class AzureServer(_Mock):
    """The Blob service, for block blobs."""

    scheme = "abfs"

    @property
    def options(self):
        key = base64.b64encode(b"dummy-key").decode()
        return {"connection_string": f"AccountName=account;AccountKey={key};BlobEndpoint={self.url}/account"}

    def reply(self, request):
        container, _, key = request.path.removeprefix("/account/").partition("/")
        path, action = self.root / container / key, request.arguments.get("comp")
        if not (self.root / container).is_dir():
            return 404, {"x-ms-error-code": "ContainerNotFound"}, b""
        if not key:
            return self._list(container, request.arguments) if action == "list" else (200, {}, b"")
        if request.method == "PUT":
            if action == "block":
                self.uploads[path, request.arguments["blockid"]] = request.body
            elif action == "blocklist":
                blocks = re.findall(r"<Latest>(.*?)</Latest>", request.body.decode())
                self.store(path, b"".join(self.uploads.pop((path, block)) for block in blocks))
            else:
                self.store(path, request.body)
            return 201, {}, b""
        if not path.is_file():
            return 404, {"x-ms-error-code": "BlobNotFound"}, b""
        if request.method == "DELETE":
            path.unlink()
            return 202, {}, b""
        return file_reply(request, path, {"etag": etag(path), "last-modified": _DATE, "x-ms-blob-type": "BlockBlob"})

    def _list(self, container, arguments):
        def entry(key):
            if key.endswith("/"):
                return f"<BlobPrefix><Name>{escape(key)}</Name></BlobPrefix>"
            path = self.root / container / key
            properties = f"<Etag>{etag(path)}</Etag><Content-Length>{path.stat().st_size}</Content-Length>"
            properties += f"<Last-Modified>{_DATE}</Last-Modified><BlobType>BlockBlob</BlobType>"
            return f"<Blob><Name>{escape(key)}</Name><Properties>{properties}</Properties></Blob>"

        prefix, delimiter = arguments.get("prefix", ""), arguments.get("delimiter", "")
        keys, token = self.page(self.listing(container, prefix, delimiter), arguments.get("marker", ""))
        body = (
            f'<?xml version="1.0" encoding="utf-8"?>'
            f'<EnumerationResults ServiceEndpoint="{self.url}/account" ContainerName="{container}">'
            f"<Prefix>{escape(prefix)}</Prefix><Delimiter>{delimiter}</Delimiter>"
            f"<Blobs>{''.join(map(entry, keys))}</Blobs><NextMarker>{escape(token)}</NextMarker></EnumerationResults>"
        )
        return 200, {"content-type": "application/xml"}, body.encode()


class HubServer(_Mock):
    """One private dataset repository. As on the Hub, shards come from `cdn`, which is another origin."""

    scheme, bucket, token = "hf", "datasets/team/photos", "hf_dummy"

    def __enter__(self):
        self.cdn = HttpServer(self.root).__enter__()
        return super().__enter__()

    def __exit__(self, *error):
        self.cdn.__exit__(*error)
        super().__exit__(*error)

    @property
    def options(self):
        return {"endpoint": self.url, "token": self.token}

    def reply(self, request):
        found = re.fullmatch(rf"(?:/api)?/{self.bucket}(?:/([\w-]+)/main/?(.*))?", request.path)
        if not found or request.headers.get("authorization") != f"Bearer {self.token}":
            return 401, {"x-error-code": "RepoNotFound"}, b""
        action, key = found.groups()
        if action in (None, "revision"):
            return _json({"id": "team/photos"})
        return getattr(self, f"_{action.replace('-', '_')}")(request, key)

    def _resolve(self, request, key):
        if not (path := self.root / self.bucket / key).is_file():
            return 404, {"x-error-code": "EntryNotFound"}, b""
        if key.endswith(".srec"):
            link = f"{self.cdn.url}/{self.bucket}/{quote(key)}?Signature=link-{next(self._numbers)}"
            return 302, {"location": link}, b""
        return file_reply(request, path, {"etag": etag(path)})

    def _tree(self, request, folder):
        keys = self.listing(self.bucket, folder and f"{folder}/", "/")
        if request.arguments.get("recursive", "").lower() == "true":
            keys = sorted({*keys, *self.listing(self.bucket, folder and f"{folder}/", "")})
        return _json(list(map(self._entry, keys))) if keys else (404, {"x-error-code": "EntryNotFound"}, b"")

    def _paths_info(self, request, _):
        return _json([])

    def _entry(self, key):
        path = self.root / self.bucket / key
        kind = "directory" if path.is_dir() else "file"
        return {"type": kind, "path": key.rstrip("/"), "size": path.stat().st_size, "oid": etag(path)}

    def _preupload(self, request, _):
        files = json.loads(request.body)["files"]
        return _json({"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]})

    def _commit(self, request, _):
        for line in map(json.loads, request.body.splitlines()):
            path = self.root / self.bucket / line["value"].get("path", "")
            if line["key"] == "file":
                self.store(path, base64.b64decode(line["value"]["content"]))
            elif line["key"] == "deletedFile":
                if not path.is_file():
                    return 404, {"x-error-code": "EntryNotFound"}, b""
                path.unlink()
        return _json({"commitUrl": f"{self.url}/{self.bucket}/commit/{'0' * 40}", "commitOid": "0" * 40})
