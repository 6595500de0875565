"""What is particular to S3, Google's and Azure's stores, and the Hugging Face Hub."""

import time
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from stores import CLOUDS, DATA, FILES, put, server_of

from shardrec.errors import MissingFileError, StorageError
from shardrec.storage import open_store, s3


def test_extra_s3_arguments_go_with_the_requests_that_take_them(bucket):
    extra = {"s3_additional_kwargs": {"StorageClass": "STANDARD_IA"}, "requester_pays": True}
    store = open_store(bucket.folder(), bucket.options | extra)
    put(store, "file", b"123")
    assert store.read("file", 1, 2) == b"23"
    sent = [(r.method, r.headers.get("x-amz-storage-class"), r.headers["x-amz-request-payer"]) for r in bucket.requests]
    assert sent == [("PUT", "STANDARD_IA", "requester"), ("GET", None, "requester")]
    assert (store.names(), list(store.walk()), store.size("file"), store.read_file("file")) == (
        ["file"],
        ["file"],
        3,
        b"123",
    )
    store.delete("file")
    assert {request.headers.get("x-amz-request-payer") for request in bucket.requests} == {"requester"}


def test_bucket_that_refuses_signed_links_is_read_without_them(bucket, folder, monkeypatch):
    store = open_store(bucket.folder(folder), bucket.options | {"key": "no-links"})
    bucket.inject("403", path="X-Amz-Signature")
    assert [store.read("data", offset, 9) for offset in (0, 9)] == [DATA[:9], DATA[9:18]]
    assert ["X-Amz-Signature" in request.query for request in bucket.requests] == [True, False, False]
    bucket.reset()
    monkeypatch.setattr(s3, "time", types.SimpleNamespace(monotonic=lambda: time.monotonic() + 301))
    assert store.read("data", 0, 9) == DATA[:9]
    assert ["X-Amz-Signature" in request.query for request in bucket.requests] == [True]


def test_expired_link_is_replaced(make, bucket):
    store = make("s3")
    bucket.inject("403", times=2, skip=1)  # The shortcut and then the driver try the old link.
    assert [store.read("data", offset, 1) for offset in range(3)] == [DATA[:1], DATA[1:2], DATA[2:3]]
    assert ["X-Amz-Signature" in request.query for request in bucket.requests] == [True] * 5


@pytest.mark.parametrize(
    "fault, method, path",
    [
        ("503", "POST", "uploads"),
        ("503", "PUT", "partNumber=1"),
        ("drop", "PUT", "partNumber=2"),
        ("lost-reply", "POST", "uploadId"),
    ],
)
def test_upload_survives_a_fault_at_each_step(make, bucket, fault, method, path):
    store = make("s3", full=False)
    bucket.inject(fault, times=1, method=method, path=path)
    put(store, "file", DATA * 17)
    assert any(request.fault for request in bucket.requests)
    assert store.read_file("file") == DATA * 17


def test_failed_upload_leaves_no_parts(make, bucket):
    store = make("s3", full=False)
    bucket.inject("403", path="partNumber=2")
    with pytest.raises(StorageError, match="file: access is denied"):
        put(store, "file", DATA * 17)
    assert store.names() == []
    prefix = store.url.rpartition("/")[2] + "/"
    assert "Uploads" not in bucket.client.list_multipart_uploads(Bucket=bucket.bucket, Prefix=prefix)


def test_long_listing_is_followed_across_pages(make, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    assert make("s3").walk().keys() == FILES.keys()


def intercept(monkeypatch, reply):
    """Answer S3's calls with `reply(operation, arguments)`, so that nothing is sent."""

    async def call(self, operation, arguments):
        return reply(operation, arguments)

    monkeypatch.setattr("aiobotocore.client.AioBaseClient._make_api_call", call)


def test_upload_holds_only_a_few_parts(make, monkeypatch):
    def reply(operation, arguments):
        sent.append(len(arguments.get("Body", b"")))
        return {"UploadId": "1", "ETag": "1"}

    store, sent = make("s3", full=False), []
    store.names()
    intercept(monkeypatch, reply)
    tracemalloc.start()
    with store.create("file") as file:
        for _ in range(200):
            file.write(DATA)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(sent) == 200 * len(DATA)
    assert peak < 8 * s3.PART


def test_huge_file_has_no_more_parts_than_s3_allows(make, monkeypatch):
    size, part_sizes = 100 << 30, []
    monkeypatch.setattr(s3, "os", types.SimpleNamespace(path=types.SimpleNamespace(getsize=lambda path: size)))
    store = make("s3", full=False)

    async def put_file(self, *paths, chunksize, **options):
        part_sizes.append(chunksize)

    monkeypatch.setattr("s3fs.S3FileSystem._put_file", put_file)
    put(open_store(store.url, store.options | {"key": "huge"}), "file", b"")
    assert part_sizes[0] * 10_000 >= size


def test_access_point_is_the_bucket_of_its_url(bucket, monkeypatch):
    def reply(operation, arguments):
        asked.append((arguments["Bucket"], arguments["Key"]))
        return {"ContentLength": 7}

    asked, point = [], "arn:aws:s3:us-west-2:123456789012:accesspoint/photos"
    intercept(monkeypatch, reply)
    store = open_store(f"s3://{point}/v@1", bucket.options).child("train")
    assert (store.size("file"), store.url) == (7, f"s3://{point}/v@1/train")
    assert asked == [(point, "v@1/train/file")]


@pytest.mark.parametrize(
    "kind, size, part", [("s3", 17, "partNumber=2"), ("gcs", 6, "upload_id"), ("azure", 68, "comp=block&")]
)
def test_failed_part_does_not_start_an_upload_again(make, request, kind, size, part):
    store, server = make(kind, full=False), server_of(kind, request)
    put(store, "file", DATA * size)
    undisturbed = len(server.requests)
    server.reset()
    server.inject("503", times=1, path=part)
    put(store, "file", DATA[::-1] * size)
    assert len(server.requests) == undisturbed + 1
    assert store.read_file("file") == DATA[::-1] * size


@pytest.mark.parametrize("fault", ["503", "drop", "lost-reply"])
@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_upload_goes_to_its_final_name_whatever_that_holds(make, request, kind, fault):
    store, server = make(kind, full=False).child("run[1]"), server_of(kind, request)
    server.inject(fault, times=2)
    put(store, "a*", b"123")
    assert len(server.requests) == 3
    assert len({(request.method, request.path) for request in server.requests}) == 1
    assert (store.names(), store.read_file("a*")) == (["a*"], b"123")


@pytest.mark.parametrize("kind", CLOUDS)
def test_wrong_bucket_is_missing_at_once(request, kind):
    server = server_of(kind, request)
    store = open_store(server.folder().replace(server.bucket, f"{server.bucket}-absent"), server.options)
    for attempt in (lambda: store.read_file("file"), lambda: put(store, "file", b"1")):
        with pytest.raises(MissingFileError, match="-absent"):
            attempt()
    assert len(server.requests) <= 4


@pytest.mark.parametrize("scheme", ["abfs", "abfss", "az"])
def test_container_is_not_a_user_name(azure, scheme):
    for name in ("site1", "site2"):
        azure.store(azure.root / name / "photos" / "file", name.encode())
        url = f"{scheme}://{name}@account.dfs.core.windows.net/photos"
        store = open_store(url, azure.options)
        assert (store.url, store.read("file", 0, 5), list(store.walk())) == (url, name.encode(), ["file"])


def test_hub_is_asked_once_for_each_shard_and_its_token_stays_there(hub, tmp_path):
    (tmp_path / "shards").mkdir()
    (tmp_path / "shards" / "a.srec").write_bytes(DATA)
    store, offsets = open_store(hub.folder(tmp_path / "shards"), hub.options), range(0, 900_000, 9_000)
    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(lambda at: store.read("a.srec", at, 100), offsets)) == [DATA[at:][:100] for at in offsets]
    assert [request.method for request in hub.requests if "/resolve/" in request.path] == ["HEAD"]
    assert len(hub.requests) <= 2
    assert hub.cdn.bytes_sent == 100 * len(offsets)
    assert hub.token not in str(hub.cdn.requests)

    hub.reset()
    hub.cdn.inject("403", path=hub.cdn.requests[0].query)  # The link has expired.
    with ThreadPoolExecutor(32) as pool:
        assert set(pool.map(lambda _: store.read("a.srec", 0, 9), offsets)) == {DATA[:9]}
    assert len(hub.requests) == 1


def test_hub_can_be_read_once_the_user_has_logged_in(hub, folder, monkeypatch):
    store = open_store(hub.folder(folder), {"endpoint": hub.url})
    with pytest.raises(MissingFileError):
        store.read_file("data")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert store.read_file("data") == DATA


@pytest.mark.parametrize("kind", ["s3", "gcs", "hub"])
def test_later_reads_of_a_file_do_without_the_driver(make, monkeypatch, kind):
    store, name = make(kind), "sub/a b+%41é.txt"
    assert store.read(name, 0, 1) == b"a"
    monkeypatch.setattr(store.kind, "fetch", None)
    assert store.read(name, 1, 2) == b"bc"
