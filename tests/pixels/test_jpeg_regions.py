import numpy as np
import pytest
from builders import as_file, by_pillow, photo, written
from hypothesis import given
from hypothesis import strategies as st

from shardrec import Image

SAVING = st.fixed_dictionaries(
    {"quality": st.sampled_from([10, 75, 100]), "subsampling": st.integers(0, 2), "optimize": st.booleans()},
    optional={"restart_marker_blocks": st.sampled_from([1, 7, 100]), "progressive": st.booleans()},
)


def picture(height, width, channels):
    pixels = photo(height, width, channels)
    pixels[::3, 50:90] = np.random.default_rng(0).integers(0, 256, pixels[::3, 50:90].shape)
    return pixels.squeeze()


@pytest.mark.parametrize("codec", ["auto", "keep"])
@given(size=st.sampled_from([(320, 400), (333, 417)]), channels=st.sampled_from([1, 3]), options=SAVING, data=st.data())
def test_a_region_of_a_jpeg_equals_pillows_pixels(tmp_path_factory, codec, size, channels, options, data):
    file = as_file(picture(*size, channels), "JPEG", **options)
    ds = written(tmp_path_factory.mktemp("ds"), {"image": Image(3, codec=codec)}, [{"image": file}])
    height, width = data.draw(st.integers(1, 90)), data.draw(st.integers(1, 90))
    for top in 0, data.draw(st.integers(0, size[0] - height)), size[0] - height:
        for left in 0, data.draw(st.integers(0, size[1] - width)), size[1] - width:
            expected = by_pillow(file, "RGB")[top : top + height, left : left + width]
            assert np.array_equal(ds.read(0, (top, left, height, width))["image"], expected)


def test_regions_of_real_jpegs_equal_the_whole(tmp_path, samples):
    files = [*(samples / "jpeg_reftest").rglob("*.jpg"), *(samples / "coco_tiny").rglob("*.jpg")]
    ds, rng = written(tmp_path, {"image": Image()}, [{"image": file} for file in files]), np.random.default_rng(0)
    for sample in ds:
        height, width = size = np.maximum(np.array(sample["image"].shape[:2]) // 5, 1)
        top, left = rng.integers(0, sample["image"].shape[:2] - size + 1)
        part = ds.read(sample["key"], (top, left, height, width))["image"]
        assert np.array_equal(part, sample["image"][top : top + height, left : left + width])
