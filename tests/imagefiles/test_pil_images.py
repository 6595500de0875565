import imagecodecs
import numpy as np
import pytest
from image_files import FILES, MODES, noise, opened, pil, same, saved, tiff
from numpy.testing import assert_array_equal

from shardrec.errors import InputError
from shardrec.imagefiles import from_pil

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P", "CMYK", "YCbCr", "HSV"])
def test_pil_image_gives_the_colours_it_shows(mode):
    image = pil(noise()).convert(mode)
    same(from_pil(image).pixels, np.atleast_3d(image if mode in MODES.values() else image.convert("RGB")))


def test_pil_image_keeps_wide_values():
    same(from_pil(pil(noise(1, "float32"))).pixels, noise(1, "float32"))
    same(from_pil(pil(noise(1, "uint16").astype(">u2"))).pixels, noise(1, "uint16"))
    same(from_pil(pil(noise(1, "uint16").astype("int32"))).pixels, noise(1, "uint16"))
    same(from_pil(pil(noise(1, "int32")), ids=True).pixels, noise(1, "int32"))


@pytest.mark.parametrize("write", [imagecodecs.png_encode, tiff])
def test_lazily_opened_file_keeps_sixteen_bits(write):
    image = opened(write(noise(3, "uint16")))
    same(from_pil(image).pixels, noise(3, "uint16"))
    assert_array_equal(image, noise(3, "uint16") >> 8)


def test_changes_to_an_opened_file_are_kept():
    painted, drafted = opened(FILES["png"]), opened(FILES["jpeg"])
    painted.paste((1, 2, 3), (0, 0, 53, 37))
    drafted.draft("L", (26, 18))
    assert (from_pil(painted).pixels == (1, 2, 3)).all()
    assert from_pil(drafted).pixels.shape == (19, 27, 1)


def test_pil_image_closed_before_loading_is_refused():
    with opened(FILES["png"]) as image:
        pass
    with pytest.raises(InputError, match="closed"):
        from_pil(image)


def test_reduced_jpeg_2000_is_read_as_asked():
    image = opened(saved(noise(size=(32, 48)), "JPEG2000"))
    image.reduce = 1
    with pytest.raises(InputError, match=r"image.load\(\)"):
        from_pil(image)
    image.load()
    assert from_pil(image).pixels.shape == (16, 24, 3)
