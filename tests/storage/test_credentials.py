"""Where credentials go, and where they do not."""

import json
import logging
import os
import traceback

import pytest
from servers import HttpServer
from stores import CLOUDS, DATA, put, python, server_of

from shardrec.errors import StorageError
from shardrec.storage import open_store, retry
from shardrec.storage.urls import scrub


def test_credentials_in_an_http_url_are_sent_with_each_request(web):
    store = open_store(web.url.replace("://", "://user:p%40ss@") + "/?sig=a%2Fb&x=1", {"headers": {"X-Team": "7"}})
    assert store.child("sub").read("a b+%41é.txt", 0, 1) == b"a"
    assert store.size("data") == len(DATA)
    sent = {(r.query, r.headers["authorization"], r.headers["x-team"]) for r in web.requests}
    assert sent == {("sig=a%2Fb&x=1", "Basic dXNlcjpwQHNz", "7")}


def test_redirect_is_followed_with_its_range(web):
    web.redirects["/moved"] = "/data"
    assert open_store(web.url).read("moved", 7, 9) == DATA[7:16]


@pytest.mark.parametrize("fault", ["403", "404", "503", "drop", "cut", "ignore-range", "loop"])
@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_credentials_reach_no_message(web, bucket, folder, monkeypatch, scheme, fault):
    monkeypatch.setattr(retry, "ATTEMPTS", 2)
    if scheme == "http":
        server, url, options = web, web.url + "?token=hunter2", None
    else:
        server, url, options = bucket, bucket.folder(folder), {"endpoint_url": bucket.url}
    store = open_store(url.replace("://", "://hunter3:hunter4@"), options)
    web.redirects["/data"] = "/data?token=hunter2"
    if fault != "loop" or scheme == "s3":
        web.redirects.clear()
        server.inject("400" if fault == "loop" else fault)
    with pytest.raises(StorageError) as caught:
        store.read("data", 5, 100)
    error = caught.value
    assert error.__cause__ is error.__context__ is None
    assert "hunter" not in str([traceback.format_exception(error), vars(error), store, store.child("a").url])
    assert "hunter" in str(server.requests[0])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "way", ["url", "headers", "session headers", "auth", "session auth", "cookies", "session cookies"]
)
def test_credentials_follow_a_redirect_only_within_their_origin(web, folder, way):
    aiohttp = pytest.importorskip("aiohttp")
    name = way.removeprefix("session ")
    options = {} if way == "url" else {name: aiohttp.BasicAuth("a", "b") if name == "auth" else {"X-Key": "hunter2"}}
    url = web.url.replace("://", "://a:b@") if way == "url" else web.url
    store = open_store(url, {"client_kwargs": options} if way.startswith("session") else options)
    with HttpServer(folder) as other:
        web.redirects |= {"/file": "/near", "/near": f"{other.url}/far"}
        other.redirects["/far"] = "/data"
        assert (store.read("file", 7, 9), store.read_file("file"), store.size("file")) == (DATA[7:16], DATA, len(DATA))

    def has_credentials(request):
        return "hunter2" in str(request) or "authorization" in request.headers

    assert list(map(has_credentials, web.requests)) == [True] * 6
    assert list(map(has_credentials, other.requests)) == [False] * 6


@pytest.mark.parametrize("fault", ["401", "403", "400", "503", "drop"])
@pytest.mark.parametrize("kind", ["s3", "gcs", "azure", "hub"])
def test_credentials_in_options_reach_no_message_or_log(request, folder, caplog, kind, fault):
    server = server_of(kind, request)
    secret = {
        "s3": {"secret": "hunter2", "token": "hunter3"},
        "gcs": {"token": "hunter2"},
        "azure": {"connection_string": f"BlobEndpoint={server.url}/account;SharedAccessSignature=sv=1&sig=hunter2"},
        "hub": {"token": "hf_hunter2"},
    }
    store = open_store(server.folder(folder), server.options | secret[kind])
    server.inject(fault)
    caplog.set_level(logging.DEBUG, "shardrec")
    for attempt in (lambda: store.read("data", 0, 9), lambda: put(store, "file", b"1")):
        with pytest.raises(StorageError) as caught:
            attempt()
        assert "hunter" not in str([traceback.format_exception(caught.value), store, caplog.text])
    assert "hunter" in str(server.requests[0])


def test_message_that_quotes_an_option_is_scrubbed():
    options = {
        "headers": {"X-Key": "Bearer hunter2\n"},
        "client_kwargs": {"aws_secret_access_key": "hunter3"},
        "a": "no",
    }
    assert scrub("no 'Bearer hunter2' or hunter3", "https://host", options) == "no '***' or ***"


@pytest.fixture
def proxy(monkeypatch):
    """A proxy for HTTP that refuses everything. It shows whether it was asked."""
    with HttpServer("") as server:
        server.inject("403")
        for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", server.url.replace("://", "://me:hunter2@"))
        yield server


@pytest.mark.parametrize("kind", ["http", *CLOUDS])
def test_proxy_in_the_environment_is_used_unless_the_host_is_exempt(request, folder, kind):
    code = """if True:
        import json, sys, shardrec.storage
        try:
            print(shardrec.storage.open_store(sys.argv[1], json.loads(sys.argv[2])).read("sub/a b+%41\\xe9.txt", 0, 3))
        except shardrec.StorageError as error:
            print(error)
    """
    server = server_of(kind, request)
    url, options = (server.url, {}) if kind == "http" else (server.folder(folder), server.options)
    proxy = request.getfixturevalue("proxy")
    output = python(code, url, json.dumps(options)).communicate()[0]
    assert "access is denied" in output and "hunter" not in output
    assert server.requests == []
    assert {request.headers["proxy-authorization"] for request in proxy.requests} == {"Basic bWU6aHVudGVyMg=="}
    assert all(request.target.startswith(server.url) for request in proxy.requests)
    exempt = python(code, url, json.dumps(options), env=os.environ | {"no_proxy": "127.0.0.1"})
    assert exempt.communicate()[0] == "b'abc'\n"


def test_https_goes_through_its_proxy_in_a_tunnel(web, proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", os.environ["http_proxy"])
    with pytest.raises(StorageError, match="access is denied") as caught:
        open_store(web.url.replace("http", "https")).read("data", 0, 1)
    assert [(request.method, f"http://{request.target}") for request in proxy.requests] == [("CONNECT", web.url)]
    assert "hunter" not in str(caught.value)
