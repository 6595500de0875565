import gzip
import io
import multiprocessing
import os
import pickle
import random
import shutil
import tarfile
import tracemalloc
import unicodedata
import weakref
import zipfile
import zlib
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from shardrec import limits
from shardrec.conversion import File, Source, members, unzipped
from shardrec.conversion.sources import inflating, keeping
from shardrec.errors import InputError, LayoutError, MissingFileError, ShardrecError, StorageError

ARCHIVES = ["zip", "stored.zip", "tar", "tar.gz"]
KINDS = ["folder", *ARCHIVES]


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def link(target, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": target}


def tar_bytes(files, format=tarfile.PAX_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, dict):
                archive.addfile(described(info, content))
            else:
                archive.addfile(described(info, {"size": len(content)}), io.BytesIO(content))
    return buffer.getvalue()


def described(info, attributes):
    for name, value in attributes.items():
        setattr(info, name, value)
    return info


def pack(folder, kind, files, name="data"):
    """Save files as `kind`, so that their names in a source start with `name`."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (name if kind == "folder" else f"{name}.{kind.removeprefix('stored.')}")
    if kind == "folder":
        for inner, content in files.items():
            (path / inner).parent.mkdir(parents=True, exist_ok=True)
            (path / inner).write_bytes(content)
    elif kind.endswith("zip"):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED if kind == "zip" else zipfile.ZIP_STORED) as archive:
            for inner, content in files.items():
                archive.writestr(inner, content)
    else:
        path.write_bytes(tar_bytes(files) if kind == "tar" else gzip.compress(tar_bytes(files), 1))
    return path


def saved(path, content):
    path.write_bytes(content)
    return path


def contents(*locations, **options):
    return {file.name: file.read() for file in Source(locations, **options).files}


def given(path):
    return Source([path]).roots[0].given


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_location_gives_the_same_files_without_junk(tmp_path, kind):
    files = {"b/x.y.PNG": noise(70_000), "a/empty": b"", "a/ünï 猫.txt": b"cat", "long/" * 24 + "z": b"z"}
    junk = ["._x", "b/._x.png", "__MACOSX/a", "a/.ipynb_checkpoints/n", "a/Thumbs.db", ".DS_Store", ".git/HEAD"]
    path = pack(tmp_path, kind, files | dict.fromkeys(junk, b"junk"))
    source = Source([path])
    order = sorted(files) if kind == "folder" else files
    assert [(file.name, file.read()) for file in source.files] == [(f"data/{name}", files[name]) for name in order]
    file = source.get("data/b/x.y.PNG")
    assert (file.stem, file.suffix, file.base, file.folder) == ("x.y", ".png", "x.y.PNG", "data/b")
    assert (file.size, file.inner, str(file)) == (70_000, "b/x.y.PNG", str(path / "b/x.y.PNG"))
    assert source.get("data/absent") is source.get("other/b") is source.roots[0].given is None


@pytest.mark.parametrize("kind", KINDS)
def test_ranges_and_streams_equal_slices(tmp_path, kind):
    content = noise(5_000_000)
    file = Source([pack(tmp_path, kind, {"a": b"before", "big": content, "z": b"after"})]).get("data/big")
    for offset, size in [(0, 16), (5, 0), (60_000, 100), (3_000_000, 70_000), (4_999_990, 100), (6_000_000, 1)]:
        assert file.read_range(offset, size) == content[offset : offset + size]
    with file.open() as stream:
        assert stream.read(10) == content[:10]
        assert stream.seek(-100_000, os.SEEK_END) == stream.tell() == 4_900_000
        assert stream.read() == content[-100_000:]


@pytest.mark.parametrize("kind", ARCHIVES)
def test_archives_are_known_by_content(tmp_path, kind):
    assert contents(pack(tmp_path, kind, {"a": b"1"}).rename(tmp_path / "download")) == {"download/a": b"1"}


@pytest.mark.parametrize("kind", KINDS)
def test_files_read_on_threads_and_pickle_alone(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(keeping, "_KEEP_SECONDS", 0)
    files = {f"{number:04}": noise(300, number) for number in range(1000)}
    shuffled = random.Random(0).sample(Source([pack(tmp_path, kind, files)]).files, 1000)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(File.read, shuffled)) == [files[file.base] for file in shuffled]
    assert len(pickle.dumps(shuffled[0])) < 2000
    assert len(pickle.dumps(shuffled)) < 100 * len(shuffled)
    assert pickle.loads(pickle.dumps(shuffled)) == shuffled


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_files_read_in_another_process(tmp_path, method):
    source = Source([pack(tmp_path, kind, {"a": kind.encode()}, str(number)) for number, kind in enumerate(KINDS)])
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert list(pool.map(File.read, source.files)) == [kind.encode() for kind in KINDS]


@pytest.mark.skipif(os.name == "nt", reason="an open file cannot be changed")
@pytest.mark.parametrize("kind", ["tar.gz", "zip"])
def test_a_worker_inflates_once_for_all_its_tasks(tmp_path, kind):
    content = noise(200_000)
    path = pack(tmp_path, kind, {"a": content})
    file = Source([path]).files[0]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(file.read_range, 100_000, 9).result() == content[100_000:100_009]
        path.write_bytes(path.read_bytes()[:100].ljust(path.stat().st_size, b"\xff"))
        assert pool.submit(file.read_range, 150_000, 9).result() == content[150_000:150_009]


def test_text_is_the_same_however_it_was_saved(tmp_path):
    assert given(saved(tmp_path / "a.txt", "\ufeffé\r\nb\rc\n".encode())).text() == "é\nb\nc\n"
    with pytest.raises(InputError, match=r"(?s)b\.txt, line 2.*Save it as UTF-8"):
        given(saved(tmp_path / "b.txt", "a\né".encode("latin-1"))).text()


def test_given_files_share_one_listing_made_on_first_use(tmp_path):
    folder = pack(tmp_path, "folder", {"train.json": b"1", "val.json": b"2"})
    source = Source([folder / "train.json", folder / "val.json"])
    assert [root.given.name for root in source.roots] == ["data/train.json", "data/val.json"]
    unlisted = source.signature()
    assert source.get("data/val.json").read() == b"2"
    (folder / "late.jpg").write_bytes(b"3")
    assert [file.base for file in source.files] == ["late.jpg", "train.json", "val.json"]
    assert source.roots[0].files is source.roots[1].files
    assert source.signature() != unlisted


def test_locations_of_one_name_do_not_hide_each_other(tmp_path):
    places = [("train", "folder"), ("val", "folder"), ("test", "zip"), ("test", "tar")]
    paths = [pack(tmp_path / above, kind, {"a": f"{above} {kind}".encode()}) for above, kind in places]
    source = Source(paths)
    assert [file.name for file in source.files] == ["train/data/a", "val/data/a", "3/data/a", "4/data/a"]
    assert [source.get(file.name).text() for file in source.files] == [" ".join(place) for place in places]


def test_dot_is_named_after_its_folder_and_output_is_left_out(tmp_path, monkeypatch):
    monkeypatch.chdir(pack(tmp_path, "folder", {"a": b"1", "out/shard": b"2", "outer/b": b"3"}))
    assert contents(".", exclude="out/") == {"data/a": b"1", "data/outer/b": b"3"}
    assert contents("out", exclude=".") == {"out/shard": b"2"}


def test_ranges_and_patterns_expand(tmp_path):
    for number in (8, 9, 10):
        pack(tmp_path / "set[1]", "tar", {"a": b""}, f"x-{number:03}")
    expected = ["x-008/a", "x-009/a", "x-010/a"]
    for pattern in ("set[1]/x-{008..010}.tar", "set[1]/x-*.tar", "s*/*"):
        assert list(contents(tmp_path / pattern)) == expected
    with pytest.raises(MissingFileError, match=r"x-011\.tar: there is no such"):
        Source([tmp_path / "set[1]/x-{008..999}.tar"])
    with pytest.raises(MissingFileError, match="nothing matches"):
        Source([tmp_path / "*.zip"])


@pytest.mark.parametrize("kind", KINDS)
def test_signature_follows_the_files(tmp_path, kind):
    path = pack(tmp_path, kind, {"a": b"1"})
    before = Source([path]).signature()
    assert Source([path]).signature() == before
    pack(tmp_path, kind, {"a": b"2"})
    os.utime(path / "a" if kind == "folder" else path, (1, 1))
    assert Source([path]).signature() != before


@pytest.fixture
def annotated(tmp_path):
    names = ["train/images/a.jpg", "val/images/a.jpg", "val/images/only.jpg", unicodedata.normalize("NFD", "x/é.jpg")]
    (tmp_path / "outside.jpg").write_bytes(b"")
    return Source([pack(tmp_path, "zip", dict.fromkeys(names, b""))])


@pytest.mark.parametrize(
    ("reference", "near", "expected"),
    [
        ("images\\a.jpg", "data/val", "val/images/a.jpg"),
        ("./images/a.jpg", "data/train/labels/deep", "train/images/a.jpg"),
        ("../val/images/a.jpg", "data/train", "val/images/a.jpg"),
        ("../../../train/images/a.jpg", "data", "train/images/a.jpg"),
        ("C:\\Users\\me\\val\\images\\a.jpg", "data/train", "val/images/a.jpg"),
        ("/home/me/set/images/a.jpg", "data/train", "train/images/a.jpg"),
        ("/home/me/only.jpg", "", "val/images/only.jpg"),
        ("é.jpg", "", unicodedata.normalize("NFD", "x/é.jpg")),
        ("train/images/only.jpg", "data", None),
        ("../outside.jpg", "data", None),
        ("nly.jpg", "", None),
        ("", "data", None),
    ],
)
def test_references_resolve(annotated, reference, near, expected):
    found = annotated.find(reference, near)
    assert (found and found.inner) == expected


def test_an_ambiguous_reference_names_its_matches(annotated):
    with pytest.raises(LayoutError, match=r"train.images.a\.jpg, .*val.images.a\.jpg"):
        annotated.find("a.jpg")


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_in_every_tar_format(tmp_path, format):
    name = "é" * 60 + "/" + "b" * 90
    path = saved(tmp_path / "x.tar", tar_bytes({"d": {"type": tarfile.DIRTYPE}, name: b"1", "./c": b"2"}, format))
    assert contents(path) == {f"x/{name}": b"1", "x/c": b"2"}


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.skipif(os.name == "nt", reason="needs a file with a hole")
def test_a_tar_member_of_over_8_gib_is_listed_but_not_read_whole(tmp_path, format):
    with open(tmp_path / "x.tar", "wb") as tar:
        tar.write(described(tarfile.TarInfo("big"), {"size": 9 << 30}).tobuf(format))
        tar.seek(9 << 30, os.SEEK_CUR)
        tar.write(tar_bytes({"after": b"1"}))
    big, after = Source([tmp_path / "x.tar"]).files
    assert (big.size, after.read()) == (9 << 30, b"1")
    with pytest.raises(InputError, match=rf"x\.tar/big: .*{limits.MAX_VALUE_BYTES:,}"):
        big.read()


def test_tar_links_resolve_inside_and_never_outside(tmp_path):
    secret = saved(tmp_path / "secret", b"secret")
    inside = {"early": link("d/a"), "d/a": b"1", "d/hard": link("d/a", tarfile.LNKTYPE), "e/folder": link("../d")}
    nowhere = {"up": link("../secret"), "root": link(str(secret)), "loop": link("loop"), "d/self": link("../d")}
    climbing = {"../d/a": b"2", "../../b": b"3", "/c": b"4", "hard": link("../secret", tarfile.LNKTYPE)}
    linked = dict.fromkeys(["data/early", "data/d/a", "data/d/hard", "data/e/folder/a", "data/e/folder/hard"], b"1")
    path = pack(tmp_path, "tar", inside | nowhere | climbing)
    assert contents(path) == linked | {"data/b": b"3", "data/c": b"4"}
    assert {file.inner for file in Source([path]).lost_links()} == {"up", "root", "loop", "hard"}


def test_tar_links_lead_through_links_and_a_file_stored_twice_is_kept(tmp_path):
    first = tar_bytes({"d/a": b"1", "e": link("d"), "through": link("e/a"), "top": link("."), "d/b": link("a")})
    path = saved(tmp_path / "x.tar", first + tar_bytes({"d/a": link("d/a", tarfile.LNKTYPE)}))
    assert contents(path) == dict.fromkeys(["x/d/a", "x/d/b", "x/e/a", "x/e/b", "x/through"], b"1")
    assert not Source([path]).lost_links()


def test_a_tars_members_of_every_length_are_listed(tmp_path):
    files = {"a": noise(700), "d": {"type": tarfile.DIRTYPE}, "é" * 80: b"", "b": noise(512), "c": b"1"}
    assert contents(pack(tmp_path, "tar", files)) == {f"data/{name}": files[name] for name in files if name != "d"}


def test_joined_tars_lose_nothing_and_a_later_member_wins(tmp_path):
    parts = [tar_bytes({"a": b"old", "b": b"1"}), tar_bytes({"a": b"new", "c": b"2"})]
    expected = {"x/a": b"new", "x/b": b"1", "x/c": b"2"}
    assert contents(saved(tmp_path / "x.tar", b"".join(parts))) == expected
    assert contents(saved(tmp_path / "x.tgz", b"".join(map(gzip.compress, parts)) + bytes(100))) == expected


@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_archive_cut_anywhere_is_cut_short(tmp_path, kind):
    inner = pack(tmp_path, "zip", {"x": b"1"}, "inner").read_bytes()
    path = pack(tmp_path, kind, {"a": noise(1000), "inner.zip": inner, "é": noise(512)})
    whole = path.read_bytes()
    end = len(whole.rstrip(b"\0")) + 512 if kind == "tar" else len(whole)
    for size in {*range(0, end, 64), end - 1}:
        with pytest.raises(InputError, match=f"{path.name} is cut short"):
            Source([saved(path, whole[:size])])


@pytest.mark.parametrize(("kind", "offset"), [("tar", 1540), ("tar.gz", -6)])
def test_a_damaged_tar_is_not_taken_for_a_shorter_one(tmp_path, kind, offset):
    path = pack(tmp_path, kind, {"a": noise(1000), "b": b"2"})
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    with pytest.raises(InputError, match=f"{path.name}: the data is damaged"):
        Source([saved(path, data)])


@pytest.mark.parametrize("kind", ["zip", "stored.zip"])
def test_a_damaged_zip_member_is_named(tmp_path, kind):
    path = pack(tmp_path, kind, {"bad": noise(200_000), "good": b"1"})
    data = bytearray(path.read_bytes())
    data[1000] ^= 1
    bad, good = Source([saved(path, data)]).files
    assert good.read() == b"1"
    with pytest.raises(InputError, match=r"data\.zip.bad: .*checksum"):
        bad.read()


def test_an_encrypted_member_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("a", b"1")
        archive.getinfo("a").flag_bits |= 1
    with pytest.raises(InputError, match=r"x\.zip.a: .*encrypted"):
        contents(tmp_path / "x.zip")


def test_zip_names_from_windows_and_macos(tmp_path):
    path = pack(tmp_path, "zip", {"a\\b.jpg": b"1", "QQQ.jpg": b"2", "ZZZZ.jpg": b"3"})
    saved(path, path.read_bytes().replace(b"QQQ", "猫".encode()).replace(b"ZZZZ", "café".encode("cp437")))
    assert contents(path) == {"data/a/b.jpg": b"1", "data/猫.jpg": b"2", "data/café.jpg": b"3"}


def test_zip64_and_long_headers(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    files = {"a": noise(100), "b" * 900: noise(100, 1)}
    path = pack(tmp_path, "zip", files)
    assert b"PK\6\6" in path.read_bytes()
    assert contents(path) == {f"data/{name}": content for name, content in files.items()}


@pytest.mark.parametrize(("mode", "word"), [("bz2", "bzip2"), ("xz", "xz")])
def test_other_archives_are_refused_by_name(tmp_path, mode, word):
    with tarfile.open(tmp_path / "x", f"w:{mode}") as archive:
        archive.addfile(tarfile.TarInfo("a"))
    with pytest.raises(InputError, match=f"{word} archives are not supported"):
        Source([tmp_path / "x"])


def test_an_error_page_saved_as_an_archive_is_refused(tmp_path):
    with pytest.raises(InputError, match="named as an archive"):
        Source([saved(tmp_path / "x.zip", b"<html>" * 200)])


@pytest.mark.parametrize("outer", ["folder", "zip", "tar.gz"])
@pytest.mark.parametrize("inner", ARCHIVES)
def test_members_of_an_archive_inside_a_source(tmp_path, outer, inner):
    files = {"v1.0/b.jpg": noise(100_000), "a.cls": b"1"}
    packed = pack(tmp_path / "scratch", inner, files).read_bytes()
    archive, text = Source([pack(tmp_path, outer, {"part": packed, "readme": b"text"})]).files
    assert [(file.inner, file.read()) for file in members(archive)] == list(files.items())
    assert (members(archive)[1].name, str(members(archive)[1])) == ("data/part/a.cls", f"{archive}{os.sep}a.cls")
    assert members(text) is None


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, bytes])
def test_unzipped_gives_the_plain_bytes(tmp_path, compress):
    content = b"record" + noise(1000) * 3000
    plain = unzipped(given(saved(tmp_path / "x.record", compress(content))))
    assert (plain.name.rpartition("/")[2], plain.size) == ("x.record", len(content))
    assert plain.read_range(2_000_000, 5000) == content[2_000_000:2_005_000]
    assert plain.read() == content


def test_a_large_gzip_file_inside_a_zip_is_inflated_twice_over(tmp_path):
    content = noise(5_000_000)
    (packed,) = Source([pack(tmp_path, "zip", {"x.gz": gzip.compress(content, 1)})]).files
    assert unzipped(packed).read() == content


def test_inflating_takes_little_memory(tmp_path):
    file = given(saved(tmp_path / "x.gz", gzip.compress(bytes(8 << 20)) * 8))
    tracemalloc.start()
    try:
        assert unzipped(file).size == 64 << 20
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_inflating_stops_before_the_disk_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    with pytest.raises(StorageError, match=r"(?s)data\.tar\.gz: .*TMPDIR"):
        Source([pack(tmp_path, "tar.gz", {"a": b"1"})])


def test_inflated_files_share_a_temporary_file_that_goes_with_them(tmp_path, monkeypatch):
    opened, temporary = [], inflating.tempfile.TemporaryFile
    monkeypatch.setattr(inflating, "_idle", defaultdict(weakref.WeakSet))
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **options: opened.append(temporary(**options)) or opened[-1])
    source = Source([pack(tmp_path, "tar.gz", {"a": bytes([number])}, str(number)) for number in range(20)])
    assert [file.read() for file in source.files] == [bytes([number]) for number in range(20)]
    del source
    assert [file.closed for file in opened] == [True]


@pytest.mark.parametrize("kind", ["zip", "tar.gz", "gz"])
def test_a_member_that_inflates_past_the_limit_is_refused(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(inflating, "_GROWTH_ALLOWANCE", 2 << 20)

    def read(content, copies=1):
        if kind == "gz":
            return unzipped(given(saved(tmp_path / "data.gz", gzip.compress(content)))).read()
        return Source([pack(tmp_path, kind, dict.fromkeys("abcdefghijkl"[:copies], content))]).files[-1].read()

    assert read(bytes(1 << 20), copies=12) == bytes(1 << 20)
    assert read(noise(3 << 20)) == noise(3 << 20)
    with pytest.raises(InputError, match=rf"(?s)data\.{kind}.*limit of 100 times.*Unpack"):
        read(bytes(16 << 20))


def test_a_lack_of_memory_names_the_file(tmp_path, monkeypatch):
    file = Source([pack(tmp_path, "zip", {"a": b"1"})]).files[0]
    monkeypatch.setattr(zlib, "decompressobj", lambda _: bytes(1 << 62))
    with pytest.raises(ShardrecError, match=r"data\.zip.a: there is not enough memory"):
        file.read()


def test_a_member_of_a_local_archive_is_named_with_the_systems_separator(tmp_path, monkeypatch):
    file = Source([pack(tmp_path, "zip", {"a/b.jpg": b"1"})]).files[0]
    with monkeypatch.context() as patch:
        patch.setattr(os, "sep", "\\")
        shown = str(file)
    assert shown.endswith("data.zip\\a\\b.jpg") and "/" not in shown
