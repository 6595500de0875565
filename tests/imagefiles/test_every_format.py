import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
from image_files import FILES, JPEGS, exif, noise, opened, pil, png, same, saved, seen, tiff
from numpy.testing import assert_array_equal
from PIL import Image, ImageFile, ImageOps

from shardrec.errors import DecodeError, InputError
from shardrec.imagefiles import decode, from_pil, measure, sniff, upright

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("name", FILES)
def test_format_and_size_come_from_the_bytes(name):
    decoded = decode(FILES[name])
    assert sniff(FILES[name][:32]) == decoded.format == name.split()[0]
    assert measure(FILES[name]) == (37, 53, decoded.orientation)
    assert decoded.lossy == (name in [*JPEGS, "webp", "avif", "jpeg2000 bare"])
    assert decoded.turbo == (name in JPEGS and name != "jpeg cmyk")


@pytest.mark.parametrize("name", [name for name in FILES if name != "tiff float"])
def test_common_files_equal_pillow_without_extras(name, no_extras):
    same(decode(FILES[name]).pixels, seen(FILES[name], "RGBA" if name == "webp lossless" else "RGB"))


@pytest.mark.parametrize("data", [b"", b"<html>", b"BMW parts list, 2024 edition", b"P1 is a name", b"%!PS-Adobe-3.0"])
def test_other_files_are_not_images(data):
    assert sniff(data) is None
    with pytest.raises(InputError, match=r"not an image|empty"):
        decode(data)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(10))
def test_orientation_is_reported_and_not_applied(format, orientation):
    data = saved(noise(), format, exif=exif(orientation))
    decoded = decode(data)
    assert measure(data) == (37, 53, decoded.orientation) == (37, 53, orientation if 1 <= orientation <= 8 else 1)
    same(decoded.pixels, seen(saved(noise(), format)))
    assert_array_equal(upright(decoded.pixels, decoded.orientation), ImageOps.exif_transpose(opened(data)))
    same(from_pil(opened(data)).pixels, seen(data))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_broken_exif_is_ignored(format):
    assert decode(saved(noise(), format, exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0\x12")).orientation == 1


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "AVIF"])
def test_animations_and_stacks_are_refused(format):
    data = saved(noise(), format, save_all=True, append_images=[pil(~noise())])
    with pytest.raises(InputError, match="not one image"):
        decode(data)
    with pytest.raises(InputError, match="not one image"):
        from_pil(opened(data))


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_cut_file_is_refused_or_whole(name, lenient, monkeypatch):
    data = FILES[name]
    whole = decode(data).pixels
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    with pytest.raises(InputError, match="cut short"):
        decode(data[: len(data) // 2])
    for size in [*range(0, len(data), 7), *range(len(data) - 30, len(data))]:
        try:
            same(decode(data[:size]).pixels, whole)
        except InputError:
            continue


@pytest.mark.parametrize("name", FILES)
def test_changed_bytes_raise_only_our_errors(name):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(150):
        data = np.frombuffer(FILES[name], np.uint8).copy()
        data[rng.integers(0, rng.choice([40, 250, len(data)]), 2)] ^= np.uint8(1 << rng.integers(8))
        try:
            assert decode(data.tobytes()).pixels.shape[:2] == measure(data.tobytes())[:2]
        except (InputError, DecodeError):
            refused += 1
    assert refused


def claiming(side):
    jpeg, short = FILES["jpeg progressive"], struct.pack("<H", side)
    large_tiff = tiff(noise(), compression="zlib")
    for tag, old in (256, 53), (257, 37), (278, 37):
        large_tiff = large_tiff.replace(struct.pack("<HHII", tag, 4, 1, old), struct.pack("<HHII", tag, 4, 1, side))
    return [
        jpeg.replace(struct.pack(">HH", 37, 53), short[::-1] * 2, 1),
        png(side, side, 8, 2, zlib.compress(bytes(1000))),
        FILES["webp"][:24] + (short + b"\0") * 2 + FILES["webp"][30:],
        large_tiff,
        FILES["bmp"][:18] + (short + bytes(2)) * 2 + FILES["bmp"][26:],
        FILES["gif"].replace(struct.pack("<HH", 53, 37), short * 2),
        b"P6 %d %d 255\n..." % (side, side),
    ]


@pytest.mark.parametrize("data", claiming(60000), ids=sniff)
def test_size_over_the_limit_is_refused(data):
    with pytest.raises(InputError, match="over the limit"):
        decode(data)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_lack_of_memory_is_not_blamed_on_a_healthy_file(tmp_path):
    for number, data in enumerate(claiming(23000)):
        (tmp_path / str(number)).write_bytes(data)
    flat = Image.new("RGB", (3000, 3000))
    healthy = {
        "jpeg": saved(flat, "JPEG", progressive=True, subsampling=0),
        "webp": saved(flat, "WEBP", lossless=True, method=0, quality=0),
        "tiff": saved(flat, "TIFF", compression="packbits", strip_size=2**30),
    }
    for name, data in healthy.items():
        (tmp_path / name).write_bytes(data)
    script = """
import os, pathlib, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import imagecodecs, psutil, tifffile, PIL.Image
from shardrec import errors, imagefiles
PIL.Image.init()
limit = psutil.Process().memory_info().vms + 48 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        imagefiles.decode(path.read_bytes())
    except errors.ShardrecError as error:
        print(path.name, type(error).__name__)
"""
    lines = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).splitlines()
    errors = dict(map(str.split, lines))
    assert len(errors) == 10 and set(errors.values()) == {"InputError", "DecodeError"}
    assert {errors[name] for name in healthy} == {"DecodeError"}


@pytest.mark.parametrize("name", FILES)
def test_pillows_size_limit_does_not_apply(name, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert decode(FILES[name]).pixels.shape[:2] == (37, 53)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_threads_get_the_same_pixels():
    files = list(FILES.values())
    with ThreadPoolExecutor(8) as pool:
        for decoded, expected in zip(pool.map(decode, files * 8), [decode(data) for data in files] * 8):
            same(decoded.pixels, expected.pixels)


@pytest.mark.parametrize("trailing", [b"\n", bytes(300), bytes(range(256))], ids=len)
@pytest.mark.parametrize("name", FILES)
def test_trailing_bytes_are_no_damage(name, trailing):
    same(decode(FILES[name] + trailing).pixels, decode(FILES[name]).pixels)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "HEIC"),
        (imagecodecs.jpegxl_encode(noise(), usecontainer=True), "JPEG XL"),
        (imagecodecs.jpegxl_encode(noise(), usecontainer=False), "JPEG XL"),
        (b"\0\0\0\x18ftypcrx \0\0\0\1crx isom", "camera raw"),
        (b"FUJIFILMCCD-RAW 0201", "camera raw"),
        (b"IIRO\x08\0\0\0", "camera raw"),
        (b"IIU\0\x18\0\0\0", "camera raw"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unread_formats_are_refused_by_name(data, name):
    with pytest.raises(InputError, match=f"{name}.* files are not read"):
        decode(data)


@pytest.mark.parametrize(("name", "missing"), [("webp", "webp"), ("avif", "avif"), ("jpeg2000", "jpg_2000")])
def test_library_that_pillow_lacks_is_not_blamed_on_the_file(name, missing, monkeypatch):
    monkeypatch.setattr("PIL.features.check", lambda feature: feature != missing)
    with pytest.raises(DecodeError, match="this build of Pillow"):
        decode(FILES[name])


@pytest.mark.parametrize(("name", "decoder"), [("png", "zip"), ("tiff lzw", "libtiff"), ("jpeg cmyk", "jpeg")])
def test_decoder_that_pillow_lacks_is_not_blamed_on_the_file(name, decoder, monkeypatch):
    monkeypatch.delattr(Image.core, f"{decoder}_decoder")
    with pytest.raises(DecodeError, match="this machine cannot decode"):
        decode(FILES[name])
