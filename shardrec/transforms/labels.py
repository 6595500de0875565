"""A sample's labels as a transform sees them. They count even where a view has not selected them."""

import numpy as np

from shardrec.dataset import View
from shardrec.errors import DamageError, MissingFileError
from shardrec.fields import Boxes, Mask
from shardrec.pixels.drawing import edges
from shardrec.pixels.window import Window
from shardrec.transforms.geometry import Geometry


def mask_name(view: View) -> str | None:
    return _only(view, Mask, "mask")


def boxes_name(view: View) -> str | None:
    return _only(view, Boxes, "boxes")


def boxes(view: View, row: int, geometry: Geometry) -> np.ndarray:
    """(N, 2, 2): the first and the last corner, as y and x, of each box that is left in the one window given."""
    name = boxes_name(view) or ""
    found = view.stored_reader.sample(row, geometry.windows()[0], [name])[name]
    return np.empty((0, 2, 2)) if found is None else found.reshape(-1, 2, 2)[:, :, ::-1]


def largest_share(view: View, row: int, geometry: Geometry) -> float:
    """The commonest class's share of the mask's pixels that are not ignored, in the one window given.

    It is 1 if all are ignored, and 0 if there is no mask to go by.
    """
    import shardrec.pixels.run_loops as loops

    name, (window,) = mask_name(view) or "", geometry.windows()
    window = view.catalog.in_sample(row, window) or window
    field, stored, (y, x) = view.stored_schema[name], view.catalog.value(name, row), window
    assert isinstance(field, Mask)
    if stored is None or window.is_empty:
        return 0
    (top, bottom), (left, right) = y.needed(), x.needed()
    try:
        ids = field.render(stored, Window.crop(top, left, bottom - top, right - left), fill=None)
    except (DamageError, MissingFileError):  # Decoding the batch will report this, or make filler of the sample.
        return 0
    found, pixels = loops.count_shown(ids, edges(y, bottom)[top:], edges(x, right)[left:])
    pixels = pixels[(found != field.ignore) & (pixels > 0)]
    return pixels.max() / pixels.sum() if len(pixels) else 1


def _only(view: View, kind: type, usual: str) -> str | None:
    names = [name for name, field in view.stored_schema.items() if isinstance(field, kind)]
    return usual if usual in names else names[0] if len(names) == 1 else None
