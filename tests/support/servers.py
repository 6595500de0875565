"""Servers on 127.0.0.1 that count requests and misbehave on demand.

    with HttpServer(folder, delay=0.03) as server:
        server.inject("503", times=2, path=".srec")
        shardrec.open(server.url)
        len(server.requests), server.bytes_sent

    with S3Server() as server:
        shardrec.Writer(server.folder(), schema, storage_options=server.options)

`python tests/support/servers.py FOLDER DELAY` serves from its own process, so that it has a GIL of its own.
It prints its URL and ends when its standard input closes. `/.counts` gives its requests and bytes so far.
"""

import asyncio
import http.client
import itertools
import json
import logging
import math
import os
import re
import socket
import sys
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from urllib.parse import unquote

FAULTS = {
    "drop": "closes the connection with no reply",
    "hang": "never replies",
    "stall": "sends half the body and no more",
    "cut": "sends half the body and closes",
    "short": "sends the first half of the range, with headers that say so",
    "shifted": "sends the range one byte further on, with headers that say so",
    "ignore-range": "sends the whole file",
    "flip": "changes one bit of the body",
    "lost-reply": "does the work, then closes the connection with no reply",
}  # Or any status, such as "503".


def impatient(monkeypatch):
    """Retry without pausing."""
    monkeypatch.setattr("shardrec.storage.retry.PAUSE", 0.001)


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes = b""
    fault: str = ""

    @property
    def path(self):
        return unquote(self.target.partition("?")[0])

    @property
    def query(self):
        return self.target.partition("?")[2]


@dataclass
class _Rule:
    fault: str
    times: float
    path: str
    method: str
    skip: int


class _Connection(asyncio.Protocol):
    def __init__(self, server):
        self.server, self.received, self.request = server, bytearray(), None

    def connection_made(self, transport):
        self.transport = transport
        self.server.connections.add(self)

    def connection_lost(self, error):
        self.server.connections.discard(self)

    def data_received(self, data):
        self.received += data
        if self.request is None and b"\r\n\r\n" in self.received:
            head, _, self.received = self.received.partition(b"\r\n\r\n")
            first, *lines = head.decode("latin-1").split("\r\n")
            headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
            self.request = Request(*first.split()[:2], headers)
            if headers.pop("expect", None):
                self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self.request and len(self.received) >= int(self.request.headers.get("content-length", 0)):
            request, self.request = self.request, None
            request.body, self.received = bytes(self.received), bytearray()
            self.server.accept(request, self)

    def send(self, request, status, headers, body):
        if request.fault in ("drop", "lost-reply"):
            return self.close()
        fields = "".join(f"{name}: {value}\r\n" for name, value in {"content-length": len(body), **headers}.items())
        if request.fault == "flip" and body:
            body = bytearray(body)
            body[len(body) // 2] ^= 1
        if request.fault in ("cut", "stall"):
            body = body[: len(body) // 2]
        if request.method == "HEAD":
            body = b""
        self.server.bytes_sent += len(body)
        if not self.transport.is_closing():
            self.transport.write(f"HTTP/1.1 {status} {http.client.responses[status]}\r\n{fields}\r\n".encode() + body)
        if request.fault == "cut":
            self.close()

    def close(self):
        # Closing alone would leave it open in any process forked since.
        with suppress(OSError):
            self.transport.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
        self.transport.abort()


class _Server:
    """`requests` lists what came in, `bytes_sent` counts bodies, and `most_waiting` is the peak of delayed requests."""

    def __init__(self, delay=0.0):
        self.delay, self.connections, self.waiting = delay, set(), 0
        self.reset()

    def __enter__(self):
        self.loop = asyncio.SelectorEventLoop()
        listening = self.loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=512)
        self.listener = self.loop.run_until_complete(listening)
        self.url = f"http://127.0.0.1:{self.listener.sockets[0].getsockname()[1]}"
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()
        return self

    def __exit__(self, *error):
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.listener.close()
        for connection in list(self.connections):
            connection.close()
        self.loop.run_until_complete(self.loop.shutdown_default_executor())
        self.loop.close()

    def reset(self):
        """Forget counts and faults."""
        self.requests, self.bytes_sent, self.most_waiting, self.rules = [], 0, 0, []

    def inject(self, fault, times=math.inf, path="", method="", skip=0):
        """Spoil `times` requests whose target contains `path`, after letting `skip` of them pass."""
        assert fault in FAULTS or fault.isdigit()
        self.rules.append(_Rule(fault, times, path, method, skip))

    def accept(self, request, connection):
        if request.target == "/.counts":
            counts = json.dumps({"requests": len(self.requests), "bytes": self.bytes_sent}).encode()
            self.bytes_sent -= len(counts)
            return connection.send(request, 200, {}, counts)
        self.requests.append(request)
        for rule in self.rules:
            if rule.times and rule.path in request.target and rule.method in ("", request.method):
                if not rule.skip:
                    rule.times, request.fault = rule.times - 1, rule.fault
                    break
                rule.skip -= 1
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        self.loop.call_later(self.delay, self._answer, request, connection)

    def _answer(self, request, connection):
        self.waiting -= 1
        if request.fault.isdigit() or request.fault == "drop":
            return connection.send(request, int(request.fault) if request.fault.isdigit() else 500, {}, b"")
        if request.fault == "ignore-range":
            request.headers.pop("range", None)
        if request.fault in ("short", "shifted") and "range" in request.headers:
            first, last = _span(request)
            first, last = (first, (first + last) // 2) if request.fault == "short" else (first + 1, last + 1)
            request.headers["range"] = f"bytes={first}-{last}"
        if request.fault != "hang":
            self.serve(request, connection)


def _span(request):
    return map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers["range"]).groups())


class HttpServer(_Server):
    """A folder's files, with Range and no listings. `redirects` maps a path to another URL."""

    def __init__(self, folder, delay=0.0):
        super().__init__(delay)
        self.root, self.redirects = os.fspath(folder), {}

    def serve(self, request, connection):
        connection.send(request, *self._reply(request))

    def _reply(self, request):
        if request.method not in ("GET", "HEAD"):
            return 405, {}, b""
        if request.path in self.redirects:
            return 302, {"location": self.redirects[request.path]}, b""
        try:
            with open(self.root + os.path.normpath(request.path), "rb", buffering=0) as file:
                if "range" not in request.headers:
                    return 200, {}, file.read()
                size, (first, last) = file.seek(0, os.SEEK_END), _span(request)
                if first >= size:
                    return 416, {"content-range": f"bytes */{size}"}, b""
                last = min(last, size - 1)
                file.seek(first)
                return 206, {"content-range": f"bytes {first}-{last}/{size}"}, file.read(last + 1 - first)
        except OSError:
            return 404, {}, b""


class S3Server(_Server):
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
