"""Servers on 127.0.0.1 that count requests and misbehave on demand.

    with HttpServer(folder, delay=0.03) as server:
        server.inject("503", times=2, path=".srec")
        shardrec.open(server.url)
        len(server.requests), server.bytes_sent

    with S3Server() as server:
        shardrec.Writer(server.folder(), schema, storage_options=server.options)

`cloud_mocks.py` has the like for Google, Azure and the Hugging Face Hub.

`python tests/support/servers.py FOLDER DELAY` serves from its own process, so that it has a GIL of its own.
It prints its URL and ends when its standard input closes. `/.counts` gives its requests and bytes so far.
"""

import http.client
import itertools
import logging
import os
import sys
import time
from contextlib import closing

from serving import Server, etag, file_reply


def impatient(monkeypatch):
    """Retry without pausing, and only a few times."""
    monkeypatch.setattr("shardrec.storage.retry.PAUSE", 0.001)
    monkeypatch.setenv("SHARDREC_RETRY_SECONDS", "0")


class HttpServer(Server):
    """A folder's files, with Range and no listings. `redirects` maps a path to another URL."""

    def __init__(self, folder, delay=0.0):
        super().__init__(delay)
        self.root, self.redirects, self.etags = os.fspath(folder), {}, True

    def reply(self, request):
        if request.method not in ("GET", "HEAD"):
            return 405, {}, b""
        if request.path in self.redirects:
            return 302, {"location": self.redirects[request.path]}, b""
        path = self.root + os.path.normpath(request.path)
        return file_reply(request, path, {"etag": etag(path)} if self.etags and os.path.isfile(path) else {})


class S3Server(Server):
    """moto's S3, behind the counting and the faults. `client` is a boto3 client that goes round them."""

    _numbers = itertools.count()

    def __enter__(self):
        import pytest

        pytest.importorskip("moto")
        import boto3
        from moto.server import ThreadedMotoServer

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self.moto.start()
        self.upstream = self.moto.get_host_and_port()[1]
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self.upstream}",
            region_name="us-east-1",
            aws_access_key_id="dummy-key",
            aws_secret_access_key="dummy-secret",
        )
        self.bucket = f"bucket-{time.time_ns()}"
        self.client.create_bucket(Bucket=self.bucket)
        super().__enter__()
        self.options = {"endpoint_url": self.url, "key": "dummy-key", "secret": "dummy-secret"}
        return self

    def __exit__(self, *error):
        super().__exit__(*error)
        self.client.close()
        self.moto.stop()

    def folder(self, source=None):
        """The s3:// URL of a new folder, holding a copy of the folder `source` if one is given."""
        prefix = f"folder-{next(self._numbers)}"
        for path in source.rglob("*") if source else ():
            if path.is_file():
                key = f"{prefix}/{path.relative_to(source).as_posix()}"
                self.client.put_object(Bucket=self.bucket, Key=key, Body=path.read_bytes())
        return f"s3://{self.bucket}/{prefix}"

    def serve(self, request, connection):
        reply = self.loop.run_in_executor(None, self._forward, request)
        reply.add_done_callback(lambda reply: connection.send(request, *reply.result()))

    def _forward(self, request):
        with closing(http.client.HTTPConnection("127.0.0.1", self.upstream)) as upstream:
            upstream.request(request.method, request.target, request.body, request.headers)
            reply, request.body = upstream.getresponse(), b""
            headers = {name.lower(): value for name, value in reply.getheaders()}
            for name in ("connection", "transfer-encoding"):
                headers.pop(name, None)
            return reply.status, headers, reply.read()


if __name__ == "__main__":
    with HttpServer(sys.argv[1], float(sys.argv[2])) as server:
        print(server.url, flush=True)
        sys.stdin.read()
