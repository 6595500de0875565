"""A field type is one class and one entry in the table of types."""

from dataclasses import dataclass

import numpy as np
import pytest
from builders import photo, written

import shardrec
from shardrec.fields import Raster
from shardrec.fields.schema import FIELD_TYPES
from shardrec.transforms import RandomFlip, Resize


@dataclass(frozen=True, repr=False)
class Motion(Raster):
    """An (x, y) vector at each pixel, which scales and mirrors with the image."""

    dtype = "float32"

    @property
    def dims(self):
        return None, None, 2

    def check_picture(self, picture):
        return picture

    def draw(self, stored, window, out):
        super().draw(stored, window, out)
        y, x = window
        out[y.start : y.stop, x.start : x.stop] /= x.step, y.step


@pytest.mark.parametrize("side", [8, 100])
def test_a_new_kind_of_pixels_needs_no_other_change(tmp_path, monkeypatch, side):
    monkeypatch.setitem(FIELD_TYPES, "Motion", Motion)
    schema, sample = {"motion": Motion(), "image": shardrec.Image()}, {"image": photo(side, side)}
    ds = written(tmp_path / "ds", schema, [sample | {"motion": np.ones((side, side, 2))}] * 6)
    batch = next(iter(shardrec.Loader(ds, 6, transform=[Resize(2 * side, 3 * side), RandomFlip(1)])))
    np.testing.assert_allclose(batch["motion"], np.broadcast_to([-3, 2], (6, 2 * side, 3 * side, 2)), rtol=1e-5)
    assert shardrec.verify(ds.path, deep=True).ok
    with pytest.raises(shardrec.InputError, match=r"field 'motion'.* is 5x5"):
        written(tmp_path / "misfit", schema, [sample | {"motion": np.ones((5, 5, 2))}])
