"""Per-object masks: kept as polygons or RLE, and rasterised when read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardrec.buffers import allocate, scratch
from shardrec.errors import DamageError, InputError
from shardrec.fields import InstanceMasks
from shardrec.fields.base import Coding, Size, as_array, cast, kept_rows
from shardrec.format.packing import pack, parsing, unpack
from shardrec.format.table import Stored
from shardrec.limits import check_image_shape
from shardrec.pixels.drawing import draw, pad
from shardrec.pixels.lazy import loops
from shardrec.pixels.window import Window


class Outlines(list[Any]):
    """For each object, a list of rings [x0, y0, x1, y1, ...] or a dict of `size` and `counts`."""

    def __init__(self, objects: Any, size: Size) -> None:
        super().__init__(objects)
        self.size = size


class InstanceCoding(Coding):
    def __init__(self, field: InstanceMasks) -> None:
        self.field = field

    def check(self, value: Any, frame: Size | None) -> Outlines:
        if frame is None:
            raise InputError("per-object masks need the sample's image.")
        if isinstance(value, Mapping | str | bytes) or not hasattr(value, "__len__"):
            raise InputError("expected a list with polygons, RLE or an array for each object.")
        return Outlines([_outline(entry, frame) for entry in value], frame)

    def shrink(self, checked: Outlines, frame: Size, size: Size) -> Outlines:
        def smaller(outline: Any) -> Any:
            if isinstance(outline, list):
                return [(np.reshape(ring, (-1, 2)) * size[::-1] / frame[::-1]).ravel().tolist() for ring in outline]
            return _run_lengths(_rasterise(Outlines([outline], frame), Window.resize(frame, size))[0])

        return Outlines(map(smaller, checked), size)

    def encode(self, checked: Outlines) -> Stored:
        return Stored.of(pack(list(checked)), height=checked.size[0], width=checked.size[1], channels=1)

    def outlines(self, blob: Any) -> Outlines:
        size, objects = (blob.cell.height, blob.cell.width), unpack(blob.read())
        with parsing("per-object mask"):
            check_image_shape(*size)
            return self.check(objects, size)

    def decode(self, stored: Any, window: Window | None) -> np.ndarray:
        return _rasterise(self.outlines(stored), window)

    def decode_rows(self, stored: Any, window: Window, keep: np.ndarray) -> np.ndarray:
        outlines = self.outlines(stored)
        chosen = kept_rows(np.arange(len(outlines)), keep)
        return _rasterise(Outlines([outlines[i] for i in chosen], outlines.size), window)


def _outline(value: Any, size: Size) -> Any:
    if isinstance(value, Mapping):
        if "counts" not in value or not np.array_equal(value.get("size", ()), size):
            raise InputError(f"RLE needs counts and the image's size, {list(size)}, not {value.get('size')}.")
        given = value["counts"]
        if isinstance(given, str | bytes):
            counts: Any = given if isinstance(given, str) else given.decode("latin-1")
        else:
            counts = cast(as_array(given), "int64").ravel().tolist()
        runs = _counts(counts)
        if (len(runs) and (runs.min() < 0 or runs.max() > size[0] * size[1])) or runs.sum() != size[0] * size[1]:
            raise InputError(f"the RLE counts do not add up to the image's {size[0]}x{size[1]} pixels.")
        return {"size": list(size), "counts": counts}
    if isinstance(value, list | tuple) and not _is_bitmap(value, size):
        return [_ring(ring, size) for ring in value]
    mask = as_array(value)
    if mask.shape != size or ((mask != 0) & (mask != mask.max())).any():
        raise InputError(f"an object's mask must have the image's shape, {size}, and one value besides 0.")
    return _run_lengths(mask != 0)


def _is_bitmap(rows: Any, size: Size) -> bool:
    """Whether these are an array's rows as lists, which would otherwise pass for rings."""
    return len(rows) == size[0] and all(np.shape(row) == size[1:] and set(row) <= {0, 1, 255} for row in rows)


def _ring(ring: Any, size: Size) -> list[float]:
    points = as_array(ring).astype(np.float64).ravel()
    if len(points) < 6 or len(points) % 2:
        raise InputError("a polygon is a list of rings, each [x0, y0, x1, y1, ...] with three points or more.")
    # Rasterising takes memory in proportion to an edge's length.
    if not np.abs(points).max() <= 10 * max(size) + 1000:
        raise InputError(f"a polygon's coordinate {np.abs(points).max()} is far outside the image.")
    return points.tolist()


def _run_lengths(mask: np.ndarray) -> dict[str, Any]:
    from pycocotools import mask as coco

    return {"size": list(mask.shape), "counts": coco.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()}


def _counts(counts: str | list[int]) -> np.ndarray:
    if isinstance(counts, str):
        return loops("run_loops").parse(np.frombuffer(counts.encode(errors="replace"), np.uint8))
    return np.array(counts, np.int64)


def _rasterise(outlines: Outlines, window: Window | None) -> np.ndarray:
    from pycocotools import mask as coco

    height, width = outlines.size
    if window and (window.y.high > height or window.x.high > width):
        raise DamageError("the masks do not have their image's size.")
    masks = allocate((len(outlines), *(window.size if window else outlines.size)))
    for outline, mask in zip(outlines, masks):
        if isinstance(outline, dict):
            counts = outline["counts"]
        else:
            counts = coco.merge(coco.frPyObjects(outline, height, width))["counts"].decode() if outline else [0]
        whole = scratch("pixels", height * width).reshape(height, width) if window else mask
        loops("run_loops").paint(_counts(counts), whole)
        if window:
            pad(mask, window, 0)
            draw(whole[:, :, None], window, mask[:, :, None], smooth=False)
    return masks
