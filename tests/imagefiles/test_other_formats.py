import sys

import imagecodecs
import numpy as np
import pytest
from image_files import END, FILES, exif, found, noise, paletted, pil, same, saved, seen
from PIL import GifImagePlugin, Image

from shardrec.errors import InputError, MissingExtraError
from shardrec.imagefiles import decode

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_transparent_palette_becomes_rgba(format):
    data = saved(paletted(noise(1)), format, transparency=7)
    same(decode(data).pixels, seen(data, "RGBA"))


def test_netpbm_keeps_sixteen_bits_and_reads_text():
    pixels = noise(3, "uint16")
    same(decode(b"P6 53 37\n# by hand\n65535\n" + pixels.astype(">u2").tobytes()).pixels, pixels)
    same(decode(b"P2 3 1 3\n0 1 # dark\n3").pixels, np.uint8([[[0], [85], [255]]]))
    same(decode(b"P2 3 1 3\n0 1 3", ids=True).pixels, np.uint8([[[0], [1], [3]]]))
    same(decode(b"P1 3 1\n011").pixels, np.uint8([[[255], [0], [0]]]))


def test_run_length_bmp_reads_as_pillow_does():
    data = bytearray(saved(paletted(noise(1, size=(2, 4))), "BMP")[:-8]) + bytes([4, 9, 0, 0, 3, 1, 1, 2, 0, 1])
    data[30] = 1
    same(decode(data).pixels, seen(data, "RGB"))
    assert decode(data, ids=True).pixels[..., 0].tolist() == [[1, 1, 1, 2], [9, 9, 9, 9]]


def test_webp_samples_equal_their_references(samples):
    for path in found(samples / "webp", "*.webp", 14):
        if path.parent.name == "animated":
            with pytest.raises(InputError, match="animated"):
                decode(path.read_bytes())
            continue
        decoded = decode(path.read_bytes())
        reference = samples / "webp/reference" / path.parent.name / f"{path.stem}.png"
        same(decoded.pixels, seen(reference.read_bytes(), "RGB" if path.parent.name == "gallery1" else "RGBA"))
        assert decoded.lossy != path.stem.endswith("_ll")


def test_netpbm_samples_equal_pillow(samples):
    for path in found(samples / "tiff", "*.p?m", 2):
        same(decode(path.read_bytes()).pixels, seen(path.read_bytes()))


@pytest.mark.parametrize("colours", [2, 5, 256])
def test_bmp_with_a_grey_palette_of_any_length_is_grey(colours):
    ids = noise(1, high=colours - 1)
    levels = np.uint8([0, 255] if colours == 2 else range(colours))
    image = pil(ids)
    image.putpalette(levels.repeat(3).tobytes())
    same(decode(saved(image, "BMP")).pixels, levels[ids])
    same(decode(saved(image, "BMP"), ids=True).pixels, ids)


@pytest.mark.parametrize("missing", [1, 2])
def test_gif_without_its_trailer_is_read(missing):
    same(decode(FILES["gif"][:-missing]).pixels, seen(FILES["gif"], "RGB"))


def test_pillows_switches_do_not_change_a_gif(monkeypatch):
    data = saved(paletted(noise(1)), "GIF", transparency=7, disposal=2, optimize=False)
    expected = seen(data, "RGBA")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(GifImagePlugin, "LOADING_STRATEGY", GifImagePlugin.LoadingStrategy.RGB_ALWAYS)
    same(decode(data).pixels, expected)
    same(decode(data, ids=True).pixels, noise(1))


def test_text_after_a_netpbm_image_is_ignored():
    same(decode(b"P2 2 1 255\n7 9\nthe end").pixels, np.uint8([[[7], [9]]]))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_avif_equals_pillow_without_extras(channels, no_extras):
    data = saved(noise(channels), "AVIF", speed=10)
    same(decode(data).pixels, seen(data))
    same(decode(data[:8] + b"mif1" + data[12:]).pixels, seen(data))


@pytest.mark.parametrize("depth", [10, 12])
def test_deep_avif_keeps_every_bit(depth, monkeypatch):
    pixels = noise(3, "uint16", high=2**depth - 1)
    data = imagecodecs.avif_encode(pixels, level=100, bitspersample=depth, speed=10)
    same(decode(data).pixels, np.rint(pixels / (2**depth - 1) * 65535).astype(np.uint16))
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(MissingExtraError, match=f"{depth} bits"):
        decode(data)


def test_avif_with_broken_exif_is_read():
    tags = exif(6)
    tags[271] = "maker"
    data = saved(noise(), "AVIF", exif=tags, speed=10)
    decoded = decode(data.replace(b"MM\0*", b"????"))
    same(decoded.pixels, seen(data))
    assert decoded.orientation == 6


@pytest.mark.parametrize("container", ["jp2", "j2k"])
@pytest.mark.parametrize(("dtype", "depth"), [("uint8", 8), ("uint16", 12), ("uint16", 16), ("int16", 16)])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 6])
def test_jpeg_2000_keeps_every_band_and_bit(channels, dtype, depth, container, monkeypatch):
    pixels = noise(channels, dtype, high=min(2**depth - 1, np.iinfo(dtype).max))
    data = imagecodecs.jpeg2k_encode(pixels, codecformat=container, bitspersample=depth, reversible=True, planar=False)
    if (depth == 8 and channels <= 4) or (channels == 1 and dtype == "uint16"):
        monkeypatch.setitem(sys.modules, "imagecodecs", None)
    same(decode(data, ids=True).pixels, pixels)
    same(decode(data).pixels, pixels.astype(dtype.replace("uint", "int").replace("int", "uint")))


def test_jpeg_2000_boxes_may_be_long_or_resemble_a_codestream():
    boxes, _, codestream = FILES["jpeg2000"].partition(b"jp2c")
    decoy = b"\0\0\0\x0cfree" + codestream[:4]
    long_header = b"\0\0\0\1jp2c" + (16 + len(codestream)).to_bytes(8)
    same(decode(boxes[:-4] + decoy + long_header + codestream).pixels, noise())


def test_jpeg_2000_needs_every_tile_but_no_end_marker():
    data = FILES["jpeg2000"]
    same(decode(data[:-2]).pixels, noise())
    with pytest.raises(InputError, match="cut short"):
        decode(data[: data.rindex(b"\xff\x90")] + END)
