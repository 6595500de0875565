"""Sources in buckets and on web servers."""

import io
import pickle
import tarfile
import traceback

import pytest
from builders import as_file, photo
from servers import HttpServer, impatient
from stores import CLOUDS, put, server_of

import shardrec
from shardrec.conversion import Source
from shardrec.errors import MissingFileError, ShardrecError, UsageError
from shardrec.storage import open_store

QUERY = "signature=hunter2%2F*/{1..2}&by=a@b"


def tar_with(label):
    """A tar whose label lies far from both ends."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in {"a.bin": bytes(200_000), "label.txt": label, "z.bin": bytes(200_000)}.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


@pytest.fixture
def web(tmp_path, monkeypatch):
    impatient(monkeypatch)
    with HttpServer(tmp_path) as server:
        yield server


@pytest.mark.parametrize("kind", ["http", "http without ETags", *CLOUDS])
def test_change_in_the_middle_of_an_archive_changes_the_signature(request, web, tmp_path, kind):
    web.etags = kind == "http"
    if kind in CLOUDS:
        server = server_of(kind, request)
        url, options = server.folder(), server.options
    else:
        url, options = web.url, None
    store, signatures = open_store(url if options else tmp_path, options), []
    for label in (b"cat", b"dog"):
        put(store, "data.tar", tar_with(label))
        signatures += [Source([f"{url}/data.tar"], options).signature() for _ in range(2)]
    assert signatures[0] == signatures[1] != signatures[2] == signatures[3]


@pytest.mark.parametrize("typed, name", [("x.tar", "x"), ("a%20b+c=%7E.tar", "a b+c=~")])
def test_signed_url_is_sent_as_typed_and_never_shown(web, tmp_path, typed, name):
    (tmp_path / f"{name}.tar").write_bytes(tar_with(b"cat"))
    source = Source([f"{web.url}/{typed}?{QUERY}"])
    label = pickle.loads(pickle.dumps(source.get(f"{name}/label.txt")))
    assert label.read() == b"cat"
    # Braces cannot stand in a URL.
    assert {request.target for request in web.requests} == {f"/{typed}?{QUERY}".replace("{1..2}", "%7B1..2%7D")}
    assert "hunter" not in f"{source.label} {label} {label!r}"
    assert source.signature() == Source([f"{web.url}/{typed}?signature=renewed"]).signature()


def test_numbered_urls_share_their_query(web, tmp_path):
    for number in (1, 2):
        (tmp_path / f"{number}.tar").write_bytes(tar_with(b"cat"))
    assert [root.name for root in Source([f"{web.url}/{{1..2}}.tar?token=a"]).roots] == ["1", "2"]
    assert {request.query for request in web.requests} == {"token=a"}


@pytest.mark.parametrize("path", ["absent.zip", "broken.zip", "*.zip", "", "folder/"])
def test_signed_url_that_fails_is_not_shown(web, tmp_path, path):
    (tmp_path / "broken.zip").write_bytes(b"no zip")
    with pytest.raises(MissingFileError if path == "absent.zip" else ShardrecError) as caught:
        Source([f"{web.url}/{path}?{QUERY}"])
    assert web.url in str(caught.value)
    assert "hunter" not in "".join(traceback.format_exception(caught.value))


def test_query_on_a_bucket_is_refused_and_not_shown(bucket):
    for name in ("x.zip", "*.zip"):
        with pytest.raises(UsageError, match="only an HTTP URL") as caught:
            Source([f"{bucket.folder()}/{name}?token=hunter2"], bucket.options)
        assert "hunter" not in str(caught.value)


def test_folders_in_two_containers_are_two_sources(azure):
    for name in ("site1", "site2"):
        azure.store(azure.root / name / "photos" / "a.txt", name.encode())
    source = Source([f"abfs://site{n}@account.dfs.core.windows.net/photos" for n in (1, 2)], azure.options)
    assert [file.read() for file in source.files] == [b"site1", b"site2"]


@pytest.mark.parametrize("kind", CLOUDS)
def test_pattern_finds_files_in_a_bucket(request, tmp_path, kind):
    (tmp_path / "files").mkdir()
    for name in ("a.txt", "b.txt", "c.csv"):
        (tmp_path / "files" / name).write_text(name)
    server = server_of(kind, request)
    source = Source([f"{server.folder(tmp_path / 'files')}/*.txt"], server.options)
    assert [file.read() for file in source.given()] == [b"a.txt", b"b.txt"]


def test_hugging_face_dataset_converts_from_the_hub(hub, tmp_path):
    datasets = pytest.importorskip("datasets")
    files = [as_file(photo(70, 90, seed=number), "JPEG") for number in range(3)]
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])})
    columns = {"image": [{"bytes": file, "path": None} for file in files], "label": [1, 0, 1]}
    (tmp_path / "source/data").mkdir(parents=True)
    datasets.Dataset.from_dict(columns, features).to_parquet(tmp_path / "source/data/test-00000-of-00001.parquet")
    shardrec.convert("parquet", hub.folder(tmp_path / "source"), tmp_path / "out", storage_options=hub.options)
    ds = shardrec.open(tmp_path / "out/test")
    assert [ds.encoded(position, "image") for position in range(3)] == files
    assert ds.to_pandas().label.tolist() == ["dog", "cat", "dog"]
