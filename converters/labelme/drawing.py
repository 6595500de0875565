"""The pixels of labelme's shapes. labelme draws with Pillow, whose polygons differ from pycocotools' at their edges."""

import base64
import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from shardrec import InputError
from shardrec.conversion import Picture

from ..common.reporting import expecting
from .document import Shape

_LINE_WIDTH, _POINT_RADIUS = 10, 5
_FARTHEST = 1_000_000  # Pillow's time for a circle grows with its radius, however little of it is in the image.
_ROUND_JOINTS_SINCE, _ROUNDED_MASKS_SINCE = (7, 0), (7, 1)


class Region(NamedTuple):
    """Some of an image's pixels, as a bitmap that starts at `top` and `left`."""

    top: int
    left: int
    inside: np.ndarray

    def paint(self, mask: np.ndarray, value: int) -> None:
        height, width = self.inside.shape
        mask[self.top : self.top + height, self.left : self.left + width][self.inside] = value

    def box(self) -> list[int] | None:
        rows, columns = np.flatnonzero(self.inside.any(axis=1)), np.flatnonzero(self.inside.any(axis=0))
        if not len(rows):
            return None
        return [self.left + columns[0], self.top + rows[0], self.left + columns[-1] + 1, self.top + rows[-1] + 1]

    def run_lengths(self, size: tuple[int, int]) -> dict[str, Any]:
        """COCO's RLE of the whole image, which runs down each column in turn."""
        from pycocotools import mask as coco

        height, width = size
        changes = np.diff(self.inside.T, axis=1, prepend=False, append=False)
        columns, rows = np.divmod(np.flatnonzero(changes), changes.shape[1])
        # A run that ends at the foot of one column and starts again at the head of the next is one run.
        places, repeats = np.unique((self.left + columns) * height + self.top + rows, return_counts=True)
        places = places[(repeats == 1) & (places < height * width)]
        counts = np.diff(places, prepend=0, append=height * width)
        return coco.frPyObjects({"size": list(size), "counts": counts.tolist()}, height, width)


class Canvas:
    """Draws shapes as the given version of labelme does.

    Only the part around the shapes is read and wiped, so a small object costs little on a large image.
    """

    def __init__(self, size: tuple[int, int], version: tuple[int, ...]) -> None:
        self._image, self._version = Image.new("L", size[::-1]), version
        self._pen = ImageDraw.Draw(self._image)

    def region(self, shapes: list[Shape]) -> Region:
        """The pixels that any of the shapes covers."""
        drawn = np.array([self._draw(shape) for shape in shapes])
        left, top = np.clip(drawn[:, :2].min(axis=0) - _LINE_WIDTH, 0, self._image.size).astype(int).tolist()
        right, bottom = np.clip(drawn[:, 2:].max(axis=0) + _LINE_WIDTH, 0, self._image.size).astype(int).tolist()
        if left == right or top == bottom:
            return Region(0, 0, np.zeros((1, 1), bool))
        inside = np.asarray(self._image.crop((left, top, right, bottom))).view(bool)
        self._image.paste(0, (left, top, right, bottom))
        return Region(top, left, inside)

    def _draw(self, shape: Shape) -> tuple[float, ...]:
        """Draw a shape, and return its bounds without the width of the pen."""
        kind, points = shape["shape_type"], [(x, y) for x, y in shape["points"]]
        if kind == "mask":
            return self._paste(shape)
        box = bounds(shape)
        if kind == "rectangle":
            self._pen.rectangle(box, fill=1, outline=1)
        elif kind == "circle":
            self._pen.ellipse(box, fill=1, outline=1)
        elif kind in ("line", "linestrip"):
            joint = "curve" if self._version >= _ROUND_JOINTS_SINCE else None
            self._pen.line(points, fill=1, width=_LINE_WIDTH, joint=joint)
        elif kind in ("point", "points"):
            for x, y in points:
                disc = x - _POINT_RADIUS, y - _POINT_RADIUS, x + _POINT_RADIUS, y + _POINT_RADIUS
                self._pen.ellipse(disc, fill=1, outline=1)
        else:
            self._pen.polygon(points if len(points) > 1 else points * 2, fill=1, outline=1)
        return box

    def _paste(self, shape: Shape) -> tuple[float, ...]:
        """A shape of the type `mask` is a bitmap, whose top left pixel is the shape's corner."""
        with expecting("base64 in a shape's `mask`"):
            inside = Picture.open(base64.b64decode(shape["mask"]), ids=True).pixels[:, :, 0] != 0
        x, y, *_ = bounds(shape)
        left, top = (round(x), round(y)) if self._version >= _ROUNDED_MASKS_SINCE else (int(x), int(y))
        self._image.paste(1, (left, top, left + inside.shape[1], top + inside.shape[0]), Image.fromarray(inside))
        return left, top, left + inside.shape[1], top + inside.shape[0]


def bounds(shape: Shape) -> tuple[float, ...]:
    """The xmin, ymin, xmax and ymax of a shape's points, or of its circle."""
    xs, ys = zip(*shape["points"])
    if (farthest := max(map(abs, xs + ys))) > _FARTHEST:
        raise InputError(f"a shape's coordinate {farthest!s:.40} is far outside the image.")
    if shape["shape_type"] != "circle":
        return min(xs), min(ys), max(xs), max(ys)
    radius = math.sqrt((xs[0] - xs[1]) ** 2 + (ys[0] - ys[1]) ** 2)
    return xs[0] - radius, ys[0] - radius, xs[0] + radius, ys[0] + radius
