import struct

import imagecodecs
import numpy as np
import pytest
from builders import photo, written
from image_files import END, FILES, JPEGS, MODES, found, noise, opened, same, saved, seen
from PIL import Image, ImageOps

import shardrec
from shardrec.errors import InputError
from shardrec.imagefiles import decode, decode_turbo, upright
from shardrec.imagefiles.jpeg_markers import Component, FrameHeader, Marker, Process, frame_header, segments
from shardrec.transforms import Resize

pytestmark = pytest.mark.filterwarnings("error")


def jpeg_4x2():
    """Sixteen by 64 pixels. Ten blocks make a unit of this sampling, and each has a DC step and no AC terms."""
    segments = [
        (0xDB, bytes(1) + bytes([64]) * 64),
        (0xC0, struct.pack(">BHHB", 8, 16, 64, 3) + bytes([1, 0x42, 0, 2, 0x11, 0, 3, 0x11, 0])),
        (0xC4, bytes([0x00, 1, *[0] * 15, 1, 0x10, 1, *[0] * 15, 0])),
        (0xDA, bytes([3, 1, 0, 2, 0, 3, 0, 0, 63, 0])),
    ]
    header = b"".join(struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in segments)
    return b"\xff\xd8" + header + int(("010" * 20).ljust(64, "1"), 2).to_bytes(8) + END


@pytest.mark.parametrize("name", JPEGS)
@pytest.mark.parametrize("stray", [b"", b"stray"])
def test_half_a_jpeg_with_an_end_marker_is_refused(name, stray):
    data = FILES[name].replace(b"\xff\xdb", stray + b"\xff\xdb", 1)
    with pytest.raises(InputError, match="cut short"):
        decode(data[: len(data) * 2 // 3] + END)


def test_progressive_jpeg_cut_between_scans_is_refused():
    data = FILES["jpeg progressive"]
    with pytest.raises(InputError, match="cut short"):
        decode(data[: data.rindex(b"\xff\xda")])


def test_stray_bytes_in_one_scan_do_not_hide_a_cut_in_another():
    data = FILES["jpeg restarts"].replace(b"\xff\xd0", bytes(20) + b"\xff\xd0", 1)
    same(decode(data).pixels, seen(FILES["jpeg restarts"]))
    for size in len(data) - 40, data.rindex(b"\xff\xd3"):
        with pytest.raises(InputError, match="cut short"):
            decode(data[:size] + END)


@pytest.mark.parametrize("name", JPEGS)
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[:-2],
        lambda data: data + b"trailing data\xff\xd8",
        lambda data: data[:-2] + bytes(40) + END,
        lambda data: data[:-2] + bytes(range(239)) + END,
        lambda data: data[:-2] + np.random.default_rng(0).bytes(5000) + END,
        lambda data: data[:-2] + data[-241:-2].replace(b"\xff", b"") + END,
        lambda data: data[:-2] + b"junk\xff\xd8 and \xff\xc4 markers\xff" + END,
        lambda data: data.replace(b"\xff\xd3", bytes(range(100)) + b"\xff\xd3", 1),
        lambda data: data.replace(b"\xff\xdb", b"stray\xff\xff\xdb", 1),
    ],
    ids=[
        "no end marker",
        "trailing data",
        "zeros before the end",
        "239 unused bytes",
        "random bytes",
        "its own tail",
        "markers",
        "before a restart",
        "stray in the header",
    ],
)
def test_odd_jpeg_equals_the_clean_one(name, change):
    data = change(FILES[name])
    decoded = decode(data)
    same(decoded.pixels, seen(FILES[name], "RGB"))
    if decoded.turbo:
        same(decode_turbo(data, 3), decoded.pixels)


def test_jpeg_whose_second_half_is_zeros_is_refused():
    data = saved(noise(size=(128, 128)), "JPEG")
    half = len(data) // 2
    with pytest.raises(InputError, match="corrupt"):
        decode(data[:half] + bytes(4 * half))


def test_jpeg_with_data_repeated_is_refused():
    data = saved(noise(size=(128, 128)), "JPEG")
    half = len(data) // 2
    for repeated in range(1000, 5000, 100):
        with pytest.raises(InputError, match="corrupt"):
            decode(data[:half] + data[half - repeated :])


def test_jpeg_with_4x2_sampling_reads_unless_cut():
    data = jpeg_4x2()
    same(decode(data).pixels, seen(data))
    with pytest.raises(InputError, match="cut short"):
        decode(data[:-6] + END)


@pytest.mark.parametrize("size", [(8, 8), (16, 16), (17, 23), (16, 301), (37, 53)])
@pytest.mark.parametrize("reduce", [1, 2, 4, 8])
@pytest.mark.parametrize(("stored", "channels"), [(1, 1), (1, 3), (3, 3)])
def test_turbo_equals_pillow_at_each_scale(stored, channels, reduce, size):
    data = saved(noise(stored, size=size), "JPEG")
    image = opened(data)
    image.draft(None, (size[1] // reduce, size[0] // reduce))
    expected = np.atleast_3d(image.convert(MODES[channels]))
    out = np.zeros((-(-size[0] // reduce), -(-size[1] // reduce), channels), np.uint8)
    same(decode_turbo(data, channels, reduce), expected)
    assert decode_turbo(memoryview(data), channels, reduce, out) is out
    same(out, expected)


@pytest.mark.parametrize("shape", [(36, 53, 3), (53, 37, 3), (38, 53, 3)])
def test_turbo_refuses_an_output_of_another_shape(shape):
    with pytest.raises(InputError):
        decode_turbo(FILES["jpeg"], 3, out=np.zeros(shape, np.uint8))


@pytest.mark.parametrize("data", [b"", b"no JPEG", FILES["jpeg"][:100]], ids=len)
def test_turbo_refuses_what_is_no_jpeg(data):
    with pytest.raises(InputError):
        decode_turbo(data, 3)


def test_jpeg_reftest_equals_pillow_and_is_close_to_its_references(samples):
    for path in found(samples / "jpeg_reftest", "*.jpg", 31):
        pixels = decode(path.read_bytes()).pixels
        mode = MODES[pixels.shape[2]]
        same(pixels, seen(path.read_bytes(), mode))
        if path.name not in (samples / "jpeg_reftest/disabled.list").read_text():
            png = path.with_suffix(".png").read_bytes()
            reference = seen(png) >> 8 if opened(png).mode == "I;16" else seen(png, mode)
            assert np.abs(pixels - reference.astype(int)).max() <= 3, path.name


def test_exif_samples_turn_upright(samples):
    for path in found(samples / "exif_orientation", "*.jpg", 11):
        decoded = decode(path.read_bytes())
        assert decoded.orientation == (int(path.stem[-1]) or 1)
        expected = np.asarray(ImageOps.exif_transpose(opened(path.read_bytes())))
        assert np.array_equal(upright(decoded.pixels, decoded.orientation), expected), path.name


def lossless(pixels):
    space = "RGB" if pixels.shape[2] == 3 else "GRAYSCALE"
    return bytes(imagecodecs.jpeg8_encode(pixels, lossless=True, colorspace=space, outcolorspace=space))


def sampled_441(size):
    """The blocks of a 4:1:1 file, described as 4:4:1. Both have six in a unit, and `size` fills whole units."""
    data = bytes(imagecodecs.jpeg8_encode(photo(*size, 1) // 2 + np.uint8([0, 40, 90]), subsampling="411"))
    return data.replace(b"\x03\x01\x41", b"\x03\x01\x14", 1)


def with_frame(data, marker=None, precision=8, height=37, width=53):
    start = next(segment.start for segment in segments(data) if segment.marker in (0xC0, 0xC3))
    fields = struct.pack(">BHH", precision, height, width)
    return (
        data[: start + 1]
        + bytes([marker or data[start + 1]])
        + data[start + 2 : start + 4]
        + fields
        + data[start + 9 :]
    )


def guarded(data, shape, reduce):
    """Decode into the middle of a large buffer, and check the bytes around it even if decoding fails."""
    size, margin = int(np.prod(shape)), 2**17
    memory = np.full(size + 2 * margin, 7, np.uint8)
    try:
        return decode_turbo(data, shape[2], reduce, memory[margin:-margin].reshape(shape))
    finally:
        assert (memory[:margin] == 7).all() and (memory[-margin:] == 7).all()


def test_frame_header_is_what_the_encoder_was_asked_for():
    components = Component(1, 2, 1, 0), Component(2, 1, 1, 1), Component(3, 1, 1, 1)
    data = saved(noise(), "JPEG", progressive=True, subsampling="4:2:2", comment=b"\xff\xc0 is no marker here")
    assert frame_header(memoryview(data)) == FrameHeader(Process.PROGRESSIVE, False, 8, 37, 53, components)
    assert list(segments(data + b"\xff\xe0"))[-1] == (Marker.END, len(data) - 2, len(data))
    assert frame_header(lossless(noise())).process is Process.LOSSLESS


@pytest.mark.parametrize("reduce", [1, 2, 4, 8])
@pytest.mark.parametrize(("stored", "channels"), [(1, 1), (1, 3), (3, 3)])
def test_lossless_jpeg_is_reduced_inside_its_buffer(stored, channels, reduce):
    pixels = noise(stored, size=(64, 96))
    means = pixels.reshape(64 // reduce, reduce, 96 // reduce, reduce, stored).mean(axis=(1, 3))
    assert np.abs(guarded(lossless(pixels), (64 // reduce, 96 // reduce, channels), reduce) - means).max() <= 0.5


@pytest.mark.parametrize("stray", [b"", b"\0"])
def test_lossless_jpeg_is_read_whole(stray):
    pixels = noise(size=(240, 320))
    same(decode(lossless(pixels).replace(b"\xff\xc4", stray + b"\xff\xc4", 1)).pixels, pixels)


@pytest.mark.parametrize("reduce", [1, 2, 4, 8])
def test_441_sampling_equals_pillow_at_each_scale(reduce):
    data = sampled_441((64, 96))
    assert frame_header(data).components[0] == (1, 1, 4, 0)
    image = opened(data)
    image.draft(None, (96 // reduce, 64 // reduce))
    same(guarded(data, (64 // reduce, 96 // reduce, 3), reduce), np.asarray(image))


@pytest.mark.parametrize("data", [lossless(photo(256, 320)), sampled_441((256, 320))], ids=["lossless", "4:4:1"])
def test_unusual_jpeg_is_resized_in_a_loader(data, tmp_path):
    ds = written(tmp_path, {"image": shardrec.Image()}, [{"image": data}])
    (batch,) = shardrec.Loader(ds, 1, transform=Resize(64, 80))
    assert np.abs(batch["image"][0] - np.asarray(opened(data).reduce(4), int)).mean() < 2


@pytest.mark.parametrize("size", [(1, 1), (3, 7), (7, 2), (1, 9)])
@pytest.mark.parametrize("reduce", [2, 4, 8])
def test_tiny_jpeg_is_reduced_too(size, reduce):
    shape = -(-size[0] // reduce), -(-size[1] // reduce), 1
    assert (guarded(saved(Image.new("L", size[::-1], 0xA5), "JPEG", quality=100), shape, reduce) == 0xA5).all()


def second_frame(first, second):
    segment = next(segment for segment in segments(second) if segment.marker in (0xC0, 0xC3))
    return first.replace(b"\xff\xda", second[segment.start : segment.end] + b"\xff\xda", 1)


PLAIN = saved(noise(), "JPEG")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (bytes(imagecodecs.jpeg8_encode(noise(3, "uint16", high=4095), bitspersample=12)), "12 bits"),
        (with_frame(lossless(noise()), precision=4), "4 bits"),
        (with_frame(PLAIN, height=0), "DNL"),
        (with_frame(PLAIN, marker=0xC5), "hierarchical"),
        (second_frame(PLAIN, lossless(noise(size=(99, 99)))), "corrupt"),
        (second_frame(lossless(noise()), PLAIN), "corrupt"),
    ],
    ids=["12 bits", "4 bits", "DNL", "hierarchical", "lossless second frame", "lossless first frame"],
)
def test_jpeg_that_cannot_be_read_is_refused_inside_its_buffer(data, cause):
    for read in decode, lambda data: guarded(data, (37, 53, 3), 1), lambda data: guarded(data, (5, 7, 3), 8):
        with pytest.raises(InputError, match=cause):
            read(data)


@pytest.mark.parametrize("data", [PLAIN, lossless(noise())], ids=["baseline", "lossless"])
@pytest.mark.parametrize(("reduce", "shape"), [(1, (5, 7, 3)), (2, (5, 7, 3)), (8, (4, 7, 3)), (8, (37, 53, 3))])
def test_file_that_disagrees_with_the_index_is_refused_inside_its_buffer(data, reduce, shape):
    with pytest.raises(InputError, match="not to the expected"):
        guarded(data, shape, reduce)


def test_arithmetic_jpeg_is_reduced_and_needs_its_end_marker():
    """Any bytes are a valid arithmetic code. These few decode without a complaint."""
    header = PLAIN[: PLAIN.index(b"\xff\xda") + 14]
    data = with_frame(header, marker=0xC9) + b"\x12" + END
    image = opened(data)
    same(decode(data).pixels, seen(data))
    image.draft(None, (26, 18))
    same(guarded(data, (19, 27, 3), 2), np.asarray(image))
    with pytest.raises(InputError, match="cut short"):
        decode(data[:-2])


def test_fatal_error_after_a_warning_does_not_pass_for_pixels():
    data = FILES["jpeg progressive"][:-2] + bytes(range(99)) + b"\xff\x02" + END
    with pytest.raises(InputError, match="before the last row"):
        decode_turbo(data, 3)
    assert not decode(data).turbo
