"""Stores of every kind, which hold the same few files."""

import os
import secrets

import fsspec
import pytest
from servers import HttpServer, impatient
from stores import CLOUDS, FILES, SERVED, server_of

from shardrec.storage import Cache, open_store


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    impatient(monkeypatch)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    (root / "sub").mkdir()
    for name, data in FILES.items():
        (root / name).write_bytes(data)
    return root


@pytest.fixture
def web(folder):
    with HttpServer(folder) as server:
        yield server


@pytest.fixture
def make(request, folder, tmp_path, monkeypatch):
    """Makes a store of some kind that holds FILES, or an empty one."""

    def make(kind, full=True):
        if kind == "http":
            return open_store(request.getfixturevalue("web").url)
        if kind == "cached":
            return open_store(make("s3", full), cache=Cache(tmp_path / "cache", 1e7))
        if kind in SERVED:
            server = server_of(kind, request)
            # Options that signed links cannot honour send every read through botocore.
            extra = {"requester_pays": True} if kind == "s3-botocore" else {}
            return open_store(server.folder(folder if full else None), server.options | extra)
        if kind == "memory":
            url = f"memory://{secrets.token_hex(4)}"
            for name, data in FILES.items() if full else ():
                fsspec.filesystem("memory").pipe_file(f"{url}/{name}", data)
            return open_store(url)
        if kind == "local-seeking":
            monkeypatch.delattr(os, "pread", raising=False)
            monkeypatch.delattr(os, "preadv", raising=False)
        return open_store(folder if full else tmp_path / "new")

    return make


@pytest.fixture(params=["local", "local-seeking", "memory", "cached", *SERVED])
def store(request, make):
    return make(request.param)


@pytest.fixture(params=["local", "memory", *CLOUDS])
def target(request, make):
    return make(request.param, full=False)


@pytest.fixture(params=SERVED)
def served(request, make):
    """A store that has made its connection, and its server, which has forgotten that."""
    store, server = make(request.param), server_of(request.param, request)
    store.read("data", 0, 1)
    server.reset()
    return store, server
