"""What the driver does for every converter: options, errors, advice and read-ahead."""

import json
import os
import tarfile
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from builders import as_file, by_pillow, photo
from PIL import Image as Pillow
from trees import converted, dangling_link, jpeg, run, tree

import shardrec
from shardrec import DecodeError, InputError, MissingExtraError, UsageError
from shardrec.conversion import Item, LayoutError, Listing, Split, option, registry, tasks

SKIP = "--on-error skip"
PETS = [f"{pet}/{number}.jpg" for pet in ("cat", "dog") for number in range(3)]


@dataclass(frozen=True)
class Options:
    side: str | None = option(None, "A choice.", ("left", "right"))
    columns: tuple[str, ...] = option((), "Texts.")
    path: str | None = option(None, "A text.")
    count: int = option(1, "A number.")
    strict: bool = option(True, "A flag.")


@pytest.fixture
def listed(monkeypatch, tmp_path):
    """Register a converter that lists the given items. Returns the arguments that convert with it."""
    real = registry.converter

    def register(items):
        def describe(source, options):
            return Listing({"train": Split({"number": int}, items)}, [repr(options)])

        module = SimpleNamespace(Options=Options, describe=describe, __doc__="")
        monkeypatch.setattr(registry, "converter", lambda kind: module if kind == "listed" else real(kind))
        return "listed", tree(tmp_path / "source", {"a": "1"}), tmp_path / "out"

    return register


def sound(count):
    return [Item(f"sound {number}", {"number": number}) for number in range(count)]


def fail(error):
    raise error


def test_many_failures_are_grouped_by_cause(listed):
    missing = [Item(f"m{n}", error=InputError(f"its image 0--Parade/a_{n}.jpg is missing.")) for n in range(1000)]
    arguments = listed([*missing, Item("odd", error=InputError("its box has no area.")), *sound(1)])
    failed, skipping = run(*arguments), run(*arguments, *SKIP.split())
    for result in failed, skipping:
        assert len(result.stderr.splitlines()) < 10
        assert all(text in result.stderr for text in ("a_0.jpg", "996 more", "no area"))
    assert "1,001 samples" in failed.stderr and SKIP not in failed.stderr
    assert len(shardrec.open(arguments[2] / "train").notes.skipped) == 1001


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
@pytest.mark.parametrize(("broken", "advised"), [(1, True), (15, False)])
def test_skipping_is_advised_only_where_few_samples_fail(listed, dry_run, broken, advised):
    items = [Item(f"b{number}", load=partial(fail, InputError("it is cut."))) for number in range(broken)]
    result = run(*listed(items + sound(3)), *dry_run)
    assert (result.exit_code, SKIP in result.stderr) == (1, advised)


def test_skipping_is_not_advised_where_an_option_is_the_cure(listed):
    result = run(*listed([Item("a", error=InputError("it is unclear.", hint="Give --side.")), *sound(3)]))
    assert "Give --side." in result.stderr and SKIP not in result.stderr


@pytest.mark.parametrize("options", [[], SKIP.split()])
@pytest.mark.parametrize("when", ["error", "load"])
def test_a_layout_error_is_never_skipped(listed, options, when):
    error = LayoutError("it has two masks.")
    arguments = listed([*sound(5), Item("twice", **{when: error if when == "error" else partial(fail, error)})])
    result = run(*arguments, *options)
    assert (result.exit_code, result.stderr) == (1, "shardrec: sample 'twice': it has two masks.\n")
    assert not (arguments[2] / "train/manifest.json").exists()


def test_an_image_that_may_be_annotated_either_way_up_is_never_skipped(tmp_path):
    exif = Pillow.Exif()
    exif[0x112] = 3
    images = {"images/a.jpg": as_file(photo(8, 8), "JPEG", exif=exif), "images/b.jpg": as_file(photo(8, 8), "JPEG")}
    masks = dict.fromkeys(["masks/a.png", "masks/b.png"], as_file(np.zeros((8, 8), np.uint8)))
    with pytest.raises(LayoutError, match="--exif"):
        shardrec.convert("pairs", tree(tmp_path / "source", images | masks), tmp_path / "out", on_error="skip")


@pytest.mark.parametrize("kind", [DecodeError, MissingExtraError])
def test_what_this_machine_cannot_decode_is_never_skipped(listed, kind):
    result = run(*listed([*sound(3), Item("rare", load=partial(fail, kind("no decoder.")))]), *SKIP.split())
    assert (result.exit_code, result.stderr) == (1, "shardrec: sample 'rare': no decoder.\n")


def test_skipping_every_sample_publishes_nothing(tmp_path):
    result = run("folder", tree(tmp_path / "source", {"a.jpg": "?", "b.jpg": "?"}), tmp_path / "out", *SKIP.split())
    assert result.exit_code == 1 and not (tmp_path / "out/train/manifest.json").exists()


def test_a_lack_of_memory_names_the_sample_and_is_not_skipped(listed):
    result = run(*listed([*sound(3), Item("huge", load=partial(fail, MemoryError()))]), *SKIP.split())
    assert result.exit_code == 1 and "sample 'huge': there is not enough memory" in result.stderr


def test_a_converter_that_would_drop_annotations_is_not_suggested(tmp_path):
    regions = json.dumps({"regions": [], "filename": "a.jpg"})
    annotated = run("coco", tree(tmp_path / "one", {"a.jpg": jpeg(), "a.json": regions}), tmp_path / "out")
    assert "a.json" in annotated.stderr and "convert folder" not in annotated.stderr
    plain = run("coco", tree(tmp_path / "two", {"a.jpg": jpeg(), "README.txt": "Hello"}), tmp_path / "out")
    assert "shardrec convert folder" in plain.stderr


@pytest.mark.parametrize(
    "options",
    [
        {"side": "Left"}, {"side": 1}, {"columns": [1]}, {"columns": 3}, {"path": ["a"]}, {"count": "2"},
        {"count": True}, {"count": 1.5}, {"strict": "no"}, {"overwrite": "false"}, {"codec": "zip"}, {"threads": 0},
        {"max_side": 2.5}, {"shard_bytes": -1}, {"on_error": "ignore"}, {"exif": None}, {"channels": "3"},
    ],
    ids=str,
)  # fmt: skip
def test_options_are_checked_in_python(listed, options):
    with pytest.raises(UsageError, match=f"{next(iter(options))} must be"):
        shardrec.convert(*listed(sound(1)), **options)


def test_python_and_the_command_line_give_the_same_options(listed):
    arguments, expected = listed(sound(1)), repr(Options("left", ("a",), "x", 2, False))
    given = {"side": "left", "columns": "a", "path": Path("x"), "count": np.int64(2), "strict": False}
    assert shardrec.convert(*arguments, **given).messages == [expected]
    assert expected in run(*arguments, "--side=left", "--columns=a", "--path=x", "--count=2", "--no-strict").stdout


@pytest.mark.skipif(os.name == "nt", reason="making links needs a privilege")
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("link", ["cat/gone.jpg", "bird", "003.Sooty_Albatross"])
def test_a_dangling_link_is_a_broken_sample(tmp_path, packed, link):
    source = tree(tmp_path / "source", [f"{split}/{path}" for split in ("train", "val") for path in PETS])
    dangling_link(source / "val" / link, "../unmounted/x")
    if packed:
        with tarfile.open(tmp_path / "x.tar", "w") as archive:
            archive.add(source, "source")
        source = tmp_path / "x.tar"
    with pytest.raises(InputError, match=f"val/{link}.*link leads nowhere"):
        shardrec.convert("folder", source, tmp_path / "out")
    assert len(converted("folder", source, tmp_path / "train_only", splits="train")["train"]) == 6
    splits = converted("folder", source, tmp_path / "out", on_error="skip")
    assert (len(splits["val"]), len(splits["val"].notes.skipped), splits["train"].notes.skipped) == (6, 1, [])


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.HEIC", b"\0\0\0\x18ftypheic"),
        ("a.heif", b"\0\0\0\x18ftypmif1"),
        ("a.exr", b"v/1\x01"),
        ("a.cr3", b"\0\0\0\x18ftypcrx "),
        ("a.dng", b"II*\0"),
    ],
)
def test_an_image_of_a_format_that_is_not_read_is_named(tmp_path, name, start):
    source = tree(tree(tmp_path / "source", PETS), {f"cat/{name}": start + bytes(200)})
    result = run("folder", source, tmp_path / "out")
    assert result.exit_code == 1 and os.path.join("cat", name) in result.stderr


def test_read_ahead_counts_pixels_and_not_threads(tmp_path, monkeypatch):
    image = as_file(np.zeros((300, 400, 3), np.uint8))  # A tiny file of 360,000 bytes of pixels.
    source = tree(tmp_path / "source", {f"{number}.png": image for number in range(24)})
    ahead, encode_item, lock, started, written, leads = tasks.ahead, tasks.encode_item, threading.Lock(), [], [], []
    add = tasks.ShardWriter.add

    def counted(encoder, item):
        with lock:
            started.append(item.key)
            leads.append(len(started) - len(written))
        return encode_item(encoder, item)

    monkeypatch.setattr(tasks, "_RUN_ITEMS", 1)
    monkeypatch.setattr(tasks, "ahead", lambda *given, **options: ahead(*given, **options | {"budget": 1_000_000}))
    monkeypatch.setattr(tasks, "encode_item", counted)
    monkeypatch.setattr(tasks.ShardWriter, "add", lambda *given: (add(*given), written.append(1)))
    shardrec.convert("folder", source, tmp_path / "out", threads=16)
    assert len(leads) == 24 and max(leads) <= 3


@pytest.mark.parametrize(("name", "format"), [("a.avif", "AVIF"), ("a.jp2", "JPEG2000"), ("a.j2k", "JPEG2000")])
def test_avif_and_jpeg_2000_are_images(tmp_path, name, format):
    data = as_file(photo(16, 24), format)
    ds = converted("folder", tree(tmp_path / "source", {name: data}), tmp_path / "out")["train"]
    np.testing.assert_array_equal(ds[0]["image"], by_pillow(data))
