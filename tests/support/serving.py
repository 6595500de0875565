"""The base of all test servers: HTTP on 127.0.0.1, with counts of requests, and faults on demand."""

import asyncio
import http.client
import json
import math
import os
import re
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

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
_SENDFILE_FROM = 256 << 10  # Bytes. Copying a smaller body costs less than setting up the call.


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes = b""
    fault: str = ""
    fault_headers: dict = field(default_factory=dict)

    @property
    def path(self):
        return unquote(self.target.partition("?")[0])

    @property
    def query(self):
        return self.target.partition("?")[2]

    @property
    def arguments(self):
        return dict(parse_qsl(self.query, keep_blank_values=True))


class FileBody(NamedTuple):
    """A body that is a part of a file."""

    path: str
    offset: int
    size: int

    def read(self):
        with open(self.path, "rb", buffering=0) as file:
            file.seek(self.offset)
            return file.read(self.size)


@dataclass
class _Rule:
    fault: str
    times: float
    path: str
    method: str
    skip: int
    headers: dict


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
            if "x-ms-range" in headers:
                headers["range"] = headers["x-ms-range"]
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
        size = body.size if isinstance(body, FileBody) else len(body)
        headers = {"content-length": size, **headers}
        fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value is not None)
        head = f"HTTP/1.1 {status} {http.client.responses.get(status, 'Other')}\r\n{fields}\r\n".encode()
        if request.method == "HEAD":
            body = b""
        if isinstance(body, FileBody):
            if size >= _SENDFILE_FROM and not request.fault:
                self.sending = self.server.loop.create_task(self._send_file(head, body))
                return
            body = body.read()
        if request.fault == "flip" and body:
            body = bytearray(body)
            body[len(body) // 2] ^= 1
        if request.fault in ("cut", "stall"):
            body = body[: len(body) // 2]
        self.server.bytes_sent += len(body)
        if not self.transport.is_closing():
            self.transport.write(head + body)
        if request.fault == "cut":
            self.close()

    async def _send_file(self, head, body):
        self.server.bytes_sent += body.size
        with suppress(OSError, RuntimeError), open(body.path, "rb", buffering=0) as file:  # The client may have left.
            self.transport.write(head)
            await self.server.loop.sendfile(self.transport, file, body.offset, body.size)

    def close(self):
        # Closing alone would leave it open in any process forked since.
        with suppress(OSError):
            self.transport.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
        self.transport.abort()


class Server:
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
        for task in asyncio.all_tasks(self.loop):
            task.cancel()
        self.loop.run_until_complete(asyncio.sleep(0))
        for connection in list(self.connections):
            connection.close()
        self.loop.run_until_complete(self.loop.shutdown_default_executor())
        self.loop.close()

    def reset(self):
        """Forget counts and faults."""
        self.requests, self.bytes_sent, self.most_waiting, self.rules = [], 0, 0, []

    def inject(self, fault, times=math.inf, path="", method="", skip=0, headers=()):
        """Spoil `times` requests whose target contains `path`, after letting `skip` of them pass.

        `headers` go with the reply if the fault is a status.
        """
        assert fault in FAULTS or fault.isdigit()
        self.rules.append(_Rule(fault, times, path, method, skip, dict(headers)))

    def accept(self, request, connection):
        if request.target == "/.counts":
            counts = json.dumps({"requests": len(self.requests), "bytes": self.bytes_sent}).encode()
            self.bytes_sent -= len(counts)
            return connection.send(request, 200, {}, counts)
        self.requests.append(request)
        for rule in self.rules:
            if rule.times and rule.path in request.target and rule.method in ("", request.method):
                if not rule.skip:
                    rule.times, request.fault, request.fault_headers = rule.times - 1, rule.fault, rule.headers
                    break
                rule.skip -= 1
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        self.loop.call_later(self.delay, self._answer, request, connection)

    def _answer(self, request, connection):
        self.waiting -= 1
        if request.fault.isdigit() or request.fault == "drop":
            status = int(request.fault) if request.fault.isdigit() else 500
            return connection.send(request, status, request.fault_headers, b"")
        if request.fault == "ignore-range":
            request.headers.pop("range", None)
        if request.fault in ("short", "shifted") and "range" in request.headers:
            first, last = _span(request)
            first, last = (first, (first + last) // 2) if request.fault == "short" else (first + 1, last + 1)
            request.headers["range"] = f"bytes={first}-{last}"
        if request.fault != "hang":
            self.serve(request, connection)

    def serve(self, request, connection):
        connection.send(request, *self.reply(request))


def _span(request):
    first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers["range"]).groups()
    return int(first), int(last or 2**62)


def file_reply(request, path, headers=()):
    """The status, headers and body that answer a request for a file, or for a range of it."""
    if not os.path.isfile(path):
        return 404, {}, b""
    size, headers = os.path.getsize(path), dict(headers)
    if "range" not in request.headers:
        return 200, headers, FileBody(path, 0, size)
    first, last = _span(request)
    if first >= size:
        return 416, {"content-range": f"bytes */{size}"}, b""
    last = min(last, size - 1)
    return 206, headers | {"content-range": f"bytes {first}-{last}/{size}"}, FileBody(path, first, last + 1 - first)


def etag(path):
    status = os.stat(path)
    return f'"{status.st_mtime_ns:x}-{status.st_size:x}"'
