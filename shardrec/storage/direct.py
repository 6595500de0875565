"""A shortcut for ranged reads: a request that has worked is sent again, for another range, on a blocking socket.

The kernel then writes straight into the result, on the reader's own thread. A large read takes about half of the CPU
time that it does with aiohttp. Whatever goes wrong here is left to the driver.
"""

import io
import socket
import ssl
import time
from collections import defaultdict, deque
from contextlib import suppress
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, NamedTuple

from shardrec.storage import network, retry
from shardrec.storage.failures import BadReplyError
from shardrec.storage.replies import check_length, check_range, range_header
from shardrec.threads import POLL, check_stop

_MOST_ROUTES = 50_000


class Route(NamedTuple):
    """A GET that a server has answered with a range, with no proxy or redirect between."""

    server: tuple[str, str, int]  # The scheme, the host and the port.
    target: str
    headers: dict[str, str]


class Shortcuts:
    """The routes to files, by path, and the connections that are not in use."""

    def __init__(self) -> None:
        self._routes: dict[str, Route] = {}
        self._idle: dict[object, deque[HTTPConnection]] = defaultdict(deque)

    def learn(self, path: str, route: Route) -> None:
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        self._routes[path] = route

    def forget(self, path: str) -> None:
        self._routes.pop(path, None)

    def read(self, path: str, offset: int, size: int) -> bytes | None:
        """The bytes of a range or of its first part, or None if no route is known."""
        if (route := self._routes.get(path)) is None:
            return None
        idle = self._idle[route.server]
        try:
            connection = idle.pop()
        except IndexError:
            # Looking a host up cannot be interrupted, so another thread does that.
            connection = network.run(network.on_thread(lambda: _connect(*route.server)))
        try:
            data = _get(connection, route, offset, size)
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | HTTPException):
                raise BadReplyError(str(error)) from error
            raise
        if connection.sock:  # Otherwise the server has closed it.
            idle.append(connection)
        return data


def _get(connection: Any, route: Route, offset: int, size: int) -> bytes:
    asked = range_header(offset, size)
    connection.sock.deadline = time.monotonic() + retry.time_for(size)
    connection.request("GET", route.target, headers=route.headers | {"Range": asked})
    with connection.getresponse() as reply:
        count, _ = check_range(asked, reply.status, reply.headers)
        data = check_length(reply.read(count), count)
        if not reply.isclosed():  # The end of a chunked body is still to come.
            check_length(reply.read(1), 0)
        return data


_tls = cache(ssl.create_default_context)


def _connect(scheme: str, host: str, port: int) -> Any:
    connection: Any = HTTPSConnection(host, port, context=_tls()) if scheme == "https" else HTTPConnection(host, port)
    connection.timeout = retry.CONNECT_TIMEOUT
    connection.connect()
    connection.sock = _StoppableSocket(connection.sock)
    return connection


class _StoppableSocket:
    """What `http.client` needs of a socket. Its reads time out, and give way to `check_stop`."""

    def __init__(self, connected: socket.socket) -> None:
        connected.settimeout(POLL)
        self._socket, self.deadline = connected, 0.0
        self.sendall, self.close = connected.sendall, connected.close

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Receiver(self._socket, self.deadline))


class _Receiver(io.RawIOBase):
    """The bytes of one reply."""

    def __init__(self, connected: socket.socket, deadline: float) -> None:
        self._socket, self._deadline = connected, deadline
        # `http.client` closes the socket before it reads a connection's last reply. A file on it keeps it open.
        self._file = connected.makefile("rb", buffering=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        deadline = min(self._deadline, time.monotonic() + retry.TIMEOUT)
        while time.monotonic() < deadline:
            check_stop()
            with suppress(TimeoutError):
                return self._socket.recv_into(buffer)
        raise TimeoutError

    def close(self) -> None:
        self._file.close()
        super().close()
