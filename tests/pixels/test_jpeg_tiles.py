"""JPEG stored as tiles: libjpeg-turbo's pixels, the same file back, and no more work than a window needs."""

import io
import os
import subprocess
import sys
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest
from builders import as_file, by_pillow, photo, written
from jpegs import detailed, every_kind
from PIL import Image, ImageOps
from specimens import Memory

import shardrec
from shardrec.dataset.dataset import view_of
from shardrec.errors import DamageError
from shardrec.format.table import Encoding, Stored
from shardrec.pixels.codecs.jpeg_tiles import codec, original, rendering
from shardrec.pixels.codecs.jpeg_tiles.codec import decode_region
from shardrec.pixels.codecs.tile_table import with_table
from shardrec.transforms import Resize
from shardrec.writer import CopyingWriter

KINDS = every_kind(131, 197)
PLAIN = KINDS["420"]
BILINEAR = Image.Resampling.BILINEAR


def stored(files, field=None, **options):
    return written(Memory(), {"image": field or shardrec.Image()}, [{"image": file} for file in files], **options)


def encodings(ds):
    return view_of(ds).cells("image")["encoding"].tolist()


def expected(file):
    return np.atleast_3d(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))


def assert_tiled_and_exact(files):
    ds = stored(files)
    assert encodings(ds) == [Encoding.JPEG_TILES] * len(files)
    for row, file in enumerate(files):
        np.testing.assert_array_equal(ds[row]["image"], expected(file))
        assert ds.encoded(row, "image") == file
    return ds


def assert_regions_match(ds, whole):
    """Regions that start and end at, beside and between the edges of tiles and of the image."""
    rng = np.random.default_rng(0)
    edges = [[0, 1, 2, 15, 16, 17, 33, 63, 64, 65, 127, 128, 129, side - 1, side] for side in whole.shape[:2]]
    for _ in range(150):
        (top, bottom), (left, right) = (sorted(rng.choice(each, 2, replace=False).tolist()) for each in edges)
        part = ds.read(0, region=(top, left, bottom - top, right - left))["image"]
        assert np.array_equal(part, whole[top:bottom, left:right]), (top, bottom, left, right)


def padded_with_a_zero(file):
    """The file with its last bit changed, if that is only padding."""
    changed = file[:-3] + bytes([file[-3] & 0xFE]) + file[-2:]
    return changed if file[-3] & 15 == 15 and np.array_equal(expected(changed), expected(file)) else None


def resized(ds, height, width):
    return next(iter(shardrec.Loader(ds, len(ds), transform=[Resize(height, width)])))["image"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_its_pixels_whole_and_by_region_and_its_file(kind):
    assert_regions_match(assert_tiled_and_exact([KINDS[kind]]), expected(KINDS[kind]))


@pytest.mark.parametrize("size", [(64, 64), (65, 127), (128, 129), (130, 66), (79, 81), (72, 200)])
def test_sizes_around_the_edges_of_blocks_and_tiles(size):
    files = list(every_kind(*size).values())
    ds = stored(files)
    assert encodings(ds).count(Encoding.JPEG_TILES) >= 10  # The others are so small that tiles would be larger.
    for row, file in enumerate(files):
        np.testing.assert_array_equal(ds[row]["image"], expected(file))
        assert ds.encoded(row, "image") == file


@pytest.mark.parametrize("orientation", range(2, 9))
def test_turned_images(orientation):
    file = as_file(detailed(131, 197), "JPEG", orientation, quality=90)
    assert_regions_match(assert_tiled_and_exact([file]), expected(file))


def test_long_runs_of_empty_blocks_and_of_refining_bits():
    """libjpeg ends such runs at 32,767 blocks and at 938 bits."""
    flat = np.zeros((1500, 1500), np.uint8)
    flat[:400] = np.random.default_rng(0).integers(256, size=(400, 1500)) * (np.arange(1500) < 200)
    stripes = np.tile(np.array([40, 200], np.uint8).repeat(4), (256, 32))
    empty = np.pad(flat[:100, :200].repeat(4, 1), ((0, 1500), (0, 800)))
    assert_tiled_and_exact([as_file(pixels, "JPEG", progressive=True) for pixels in (flat, stripes, empty)])


def test_bytes_that_are_no_pixels_come_back():
    scan, body = PLAIN.index(b"\xff\xda"), PLAIN[:-2]
    files = [
        PLAIN + b"trailing" + KINDS["grey"][:700],
        body + bytes(20) + b"\xff\xff\xff\xd9",
        next(filter(None, map(padded_with_a_zero, KINDS.values()))),
        PLAIN[:scan] + b"\xff\xfe\0\x0b\xff\xda\xff\xd9hello" + PLAIN[scan:],
        PLAIN[:2] + b"\xff\xe2\xff\xff" + np.random.default_rng(0).bytes(0xFFFD) + PLAIN[2:],
    ]
    assert_tiled_and_exact(files)


def test_files_that_tiles_cannot_hold_or_would_not_help_are_kept():
    pixels, restarts = detailed(131, 197), KINDS["restarts"]
    files = [
        as_file(photo(28, 28), "JPEG"),
        as_file(photo(16, 900), "JPEG"),
        as_file(np.zeros((64, 64, 3), np.uint8), "JPEG", optimize=True),
        as_file(pixels, "JPEG", keep_rgb=True),
        restarts.replace(b"\xff\xd3", b"\xff\xff\xd3"),
    ]
    ds = stored(files)
    assert encodings(ds) == [Encoding.JPEG] * len(files)
    assert [ds.encoded(row, "image") for row in range(len(ds))] == files
    assert encodings(stored([PLAIN], shardrec.Image(codec="keep"))) == [Encoding.JPEG]


def test_the_file_is_kept_if_a_pixel_or_a_byte_would_change(monkeypatch):
    render, put_together = rendering.render, original.put_together

    def one_level_off(*arguments):
        valid = render(*arguments)
        arguments[-2][-1, -1, -1] ^= 1
        return valid

    with monkeypatch.context() as patch:
        patch.setattr(rendering, "render", one_level_off)
        assert encodings(stored([PLAIN])) == [Encoding.JPEG]
    monkeypatch.setattr(original, "put_together", lambda *arguments: put_together(*arguments) + b"\0")
    assert encodings(stored([PLAIN])) == [Encoding.JPEG]


@pytest.mark.parametrize("kind", ["420", "grey"])
@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (2, "LA"), (3, "RGB"), (4, "RGBA")])
def test_channels_convert_as_in_pillow(kind, channels, mode):
    ds = stored([KINDS[kind]], shardrec.Image(channels))
    np.testing.assert_array_equal(ds[0]["image"], np.atleast_3d(by_pillow(KINDS[kind], mode)))


def test_a_padded_batch_has_nothing_past_each_image():
    files = [every_kind(70, 75)["420"], PLAIN]
    batch = next(iter(shardrec.Loader(stored(files), 2)))["image"]
    np.testing.assert_array_equal(batch[0], np.pad(expected(files[0]), ((0, 61), (0, 122), (0, 0))))


@pytest.mark.parametrize("shrink", [2, 2.7, 4, 5.5, 8, 11])
def test_a_reduced_scale_is_as_close_to_a_full_decode_as_libjpegs_own(shrink):
    files = [*every_kind(264, 328).values(), *(as_file(detailed(264, 328), "JPEG", turn) for turn in range(2, 9))]
    height = width = int(264 / shrink)
    full = [
        np.array(Image.fromarray(expected(f).squeeze()).convert("RGB").resize((width, height), BILINEAR)) for f in files
    ]
    tiled, kept = (
        resized(stored(files, shardrec.Image(3, codec=choice)), height, width) for choice in ("auto", "keep")
    )
    own, libjpegs = (np.abs(found.astype(int) - full).mean(axis=(1, 2, 3)) for found in (tiled, kept))
    assert own.mean() <= libjpegs.mean() * 1.01
    assert (own <= libjpegs * 1.1).all()


def test_a_crop_reads_only_its_tiles(tmp_path):
    file = as_file(np.random.default_rng(0).integers(256, size=(1024, 1024, 3), dtype=np.uint8), "JPEG")
    ds = written(tmp_path, {"image": shardrec.Image()}, [{"image": file}])
    # Damage to the other tiles, which follow column by column, can be noticed only by reading them.
    [shard] = tmp_path.glob("*.srec")
    data = bytearray(shard.read_bytes())
    data[len(data) // 3 : len(data) * 9 // 10 : 500] = bytes(len(range(len(data) // 3, len(data) * 9 // 10, 500)))
    shard.write_bytes(data)
    np.testing.assert_array_equal(ds.read(0, region=(500, 60, 99, 99))["image"], expected(file)[500:599, 60:159])
    with pytest.raises(DamageError):
        ds[0]


def test_an_old_dataset_is_stored_anew_with_the_same_values():
    schema = {"image": shardrec.Image(codec="keep"), "mask": shardrec.Mask(optional=True, codec="raw"), "n": int}
    turned = as_file(detailed(131, 197), "JPEG", 6)
    mask = (detailed(131, 197)[:, :, 0] > 128).astype(np.uint8)
    samples = [{"image": PLAIN, "mask": mask, "n": 1}, {"image": turned, "n": 2}, {"image": as_file(mask), "n": 3}]
    for exif in "apply", "ignore":
        old = written(Memory(), schema, samples, exif=exif)
        new = old.save(Memory(), codec="auto")
        assert encodings(new) == [Encoding.JPEG_TILES, Encoding.JPEG_TILES, Encoding.ZSTD_TILES]
        assert new.schema["image"].codec == "auto"
        np.testing.assert_equal(list(new), list(old))
        np.testing.assert_equal(new.class_counts("mask").amounts, np.bincount(mask.ravel()))
        back = new.save(Memory(), codec="keep")
        assert encodings(back)[:2] == [Encoding.JPEG] * 2
        assert [back.encoded(row, "image") for row in (0, 1)] == [PLAIN, turned]


def test_invalid_tiles_with_valid_checksums_are_damage():
    value = view_of(stored([PLAIN])).catalog.value("image", 0)
    payload, shape = value.read(), {"height": 131, "width": 197, "channels": 3, "tile_height": 64, "tile_width": 64}
    starts = np.frombuffer(payload[-8 * 14 :], "<u4")[::2]
    pieces, head = [payload[a:b] for a, b in pairwise(starts)], payload[starts[-1] : -8 * 14]
    assert with_table(pieces, head) == payload
    payloads = [
        with_table([*pieces[:-1], tile], head)
        for tile in (b"", pieces[-1][:9], b"\xff" * 6 + pieces[-1][6:], bytes(50))
    ]
    payloads += [with_table(pieces, head[:-2] + b"\3\1"), with_table(pieces[:-1], head), payload[-20:]]
    with CopyingWriter(store := Memory(), {"image": shardrec.Image()}) as writer:
        for key, data in enumerate(payloads):
            writer.write_stored(str(key), {"image": Stored.of(data, Encoding.JPEG_TILES, **shape)})
    ds = shardrec.open(store)
    for row in range(len(ds)):
        with pytest.raises(DamageError):
            ds[row]
        with pytest.raises(DamageError):
            ds.encoded(row, "image")
        with pytest.raises(DamageError):
            shardrec.Loader(ds[[row, row]], 2, transform=Resize(100, 150))[0, 0]


def every_scale(folder):
    ds, pixels = shardrec.open(folder), b""
    for row, reduce in product(range(len(ds)), (1, 2, 4, 8)):
        height, width, _ = shape = 131 // reduce, 197 // reduce, 3
        out = np.zeros(shape, np.uint8)
        decode_region(view_of(ds).catalog.value("image", row), (0, height, 0, width), reduce, out, (0, 0))
        pixels += out.tobytes()
    return pixels


def test_pixels_are_the_same_on_the_plainest_cpu(tmp_path):
    written(tmp_path / "ds", {"image": shardrec.Image(3)}, [{"image": file} for file in KINDS.values()])
    code = f"import sys, {Path(__file__).stem} as tests; sys.stdout.buffer.write(tests.every_scale(sys.argv[1]))"
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    settings["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    plain = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "ds"], env=os.environ | settings, capture_output=True
    )
    assert plain.stdout == every_scale(tmp_path / "ds"), plain.stderr


def test_real_files_are_tiled_in_no_more_space(samples):
    files = [path.read_bytes() for path in sorted(Path(samples, "coco_tiny").rglob("*.jpg"))[:10]]
    assert view_of(assert_tiled_and_exact(files)).cells("image")["size"].sum() < 1.02 * sum(map(len, files))


def test_unusual_real_files_keep_their_pixels_and_bytes(samples, monkeypatch):
    monkeypatch.setattr(codec, "_SHORTEST_SIDE", 1)
    monkeypatch.setattr(codec, "_MOST_GROWTH", 10)
    tiled = 0
    for path in sorted(Path(samples, "jpeg_reftest").rglob("*.jpg")):
        try:
            kept = stored([path], shardrec.Image(codec="keep"))
        except shardrec.InputError:
            continue
        if not path.read_bytes().startswith(b"\xff\xd8"):
            continue
        ds = stored([path])
        np.testing.assert_array_equal(ds[0]["image"], kept[0]["image"])
        assert ds.encoded(0, "image") == path.read_bytes()
        tiled += encodings(ds) == [Encoding.JPEG_TILES]
    assert tiled >= 20
