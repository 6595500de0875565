import numpy as np
import pytest
from builders import as_file, by_pillow, photo, written
from hypothesis import given
from hypothesis import strategies as st

from shardrec import Image, Loader
from shardrec.pixels.codecs import jpeg
from shardrec.pixels.codecs.jpeg_crop import cut
from shardrec.transforms import RandomResizedCrop

SAVING = st.fixed_dictionaries(
    {"quality": st.sampled_from([10, 75, 100]), "subsampling": st.integers(0, 2), "optimize": st.booleans()},
    optional={"restart_marker_blocks": st.sampled_from([1, 7, 100])},
)


def picture(height, width, channels):
    pixels = photo(height, width, channels)
    pixels[::3, 50:90] = np.random.default_rng(0).integers(0, 256, pixels[::3, 50:90].shape)
    return pixels.squeeze()


@given(size=st.sampled_from([(320, 400), (333, 417)]), channels=st.sampled_from([1, 3]), options=SAVING, data=st.data())
def test_a_region_of_a_jpeg_equals_pillows_pixels(tmp_path_factory, size, channels, options, data):
    file = as_file(picture(*size, channels), "JPEG", **options)
    ds = written(tmp_path_factory.mktemp("ds"), {"image": Image(3)}, [{"image": file}])
    height, width = data.draw(st.integers(1, 90)), data.draw(st.integers(1, 90))
    for top in 0, data.draw(st.integers(0, size[0] - height)), size[0] - height:
        for left in 0, data.draw(st.integers(0, size[1] - width)), size[1] - width:
            assert cut(file, size, (top, top + height, left, left + width)) is not None
            expected = by_pillow(file, "RGB")[top : top + height, left : left + width]
            assert np.array_equal(ds.read(0, (top, left, height, width))["image"], expected)


def test_a_progressive_jpeg_is_decoded_whole(tmp_path):
    file = as_file(picture(320, 400, 3), "JPEG", progressive=True)
    ds = written(tmp_path, {"image": Image()}, [{"image": file}])
    assert np.array_equal(ds.read(0, (40, 50, 30, 30))["image"], by_pillow(file)[40:70, 50:80])


@pytest.mark.parametrize("side", [16, 40, 100, 300])
def test_cutting_changes_nothing_at_any_reduced_scale(tmp_path, monkeypatch, side):
    ds = written(tmp_path, {"image": Image()}, [{"image": as_file(picture(803, 901, 3), "JPEG")}])
    loader = Loader(ds[[0] * 16], 16, transform=RandomResizedCrop(side, side, scale=(0.02, 0.3)))
    from_parts = loader[0, 0]["image"]
    monkeypatch.setattr(jpeg, "cut", lambda *arguments: None)
    assert np.abs(from_parts.astype(int) - loader[0, 0]["image"]).max() <= 1


def test_regions_of_real_jpegs_equal_the_whole(tmp_path, samples):
    files = [*(samples / "jpeg_reftest").rglob("*.jpg"), *(samples / "coco_tiny").rglob("*.jpg")]
    ds, rng = written(tmp_path, {"image": Image()}, [{"image": file} for file in files]), np.random.default_rng(0)
    for sample in ds:
        height, width = size = np.maximum(np.array(sample["image"].shape[:2]) // 5, 1)
        top, left = rng.integers(0, sample["image"].shape[:2] - size + 1)
        part = ds.read(sample["key"], (top, left, height, width))["image"]
        assert np.array_equal(part, sample["image"][top : top + height, left : left + width])


@given(changes=st.lists(st.tuples(st.integers(0, 900), st.integers(0, 255)), max_size=4), length=st.integers(0, 3000))
def test_a_broken_jpeg_is_cut_or_left_to_the_decoder(changes, length):
    data = bytearray(as_file(picture(100, 120, 3), "JPEG", restart_marker_blocks=3))
    for place, value in changes:
        data[place] = value
    part = cut(bytes(data[:length]), (100, 120), (20, 40, 20, 40))
    assert part is None or part.corner <= (20, 20)
