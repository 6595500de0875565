"""The shapes of objects as COCO polygons or run lengths (RLE): checking them, and drawing them as pycocotools does."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from shardrec.errors import InputError
from shardrec.pixels.arrays import as_array, cast
from shardrec.pixels.window import Size

# A list of rings [x0, y0, x1, y1, ...], or a dict of `size` and `counts`.
Outline: TypeAlias = list[list[float]] | dict[str, Any]

# pycocotools takes about 50 bytes for each pixel of a ring's length, and crashes if it cannot have them.
_LONGEST_DRAWN_AT_ONCE = 1 << 20


def as_outline(value: Any, size: Size) -> Outline:
    """Polygons, RLE or an array, checked against the image's size. An array becomes RLE."""
    if isinstance(value, Mapping):
        return _checked_runs(value, size)
    if isinstance(value, list | tuple) and not _is_bitmap(value, size):
        return [_checked_ring(ring, size) for ring in value]
    mask = as_array(value)
    if mask.shape != size or ((mask != 0) & (mask != mask.max())).any():
        raise InputError(f"an object's mask must have the image's shape, {size}, and one value besides 0.")
    return run_lengths(mask != 0)


def perimeter(outline: Outline) -> float:
    """The length in pixels of all of a polygon's rings."""
    return 0 if isinstance(outline, dict) else sum(float(_edge_lengths(ring).sum()) for ring in outline)


def run_lengths(mask: np.ndarray) -> dict[str, Any]:
    from pycocotools import mask as coco

    return {"size": list(mask.shape), "counts": coco.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()}


def paint(outline: Outline, size: Size, edges: tuple[np.ndarray, np.ndarray], out: np.ndarray) -> None:
    """Fill `out` with 1 inside a checked outline and 0 elsewhere. `edges` is `drawing.edges` for each axis."""
    import shardrec.pixels.run_loops as loops

    loops.paint(_runs(_counts(outline, size)), *edges, out)


def _counts(outline: Outline, size: Size) -> str | list[int]:
    from pycocotools import mask as coco

    if isinstance(outline, dict):
        return outline["counts"]
    # No edge is longer than twice the reach, which spares measuring most polygons.
    longest_possible = sum(map(len, outline)) * _reach(size)
    if longest_possible > _LONGEST_DRAWN_AT_ONCE and perimeter(outline) > _LONGEST_DRAWN_AT_ONCE:
        return run_lengths(_drawn_in_pieces(outline, size))["counts"]
    return coco.merge(coco.frPyObjects(outline, *size))["counts"].decode() if outline else [0]


def _drawn_in_pieces(rings: list[list[float]], size: Size) -> np.ndarray:
    """Cut each long ring into a fan of shorter ones. The cuts are crossed twice, so XOR removes them again."""
    from pycocotools import mask as coco

    mask = np.zeros(size, np.uint8)
    for ring in rings:
        points, inside = np.reshape(ring, (-1, 2)), np.zeros_like(mask)
        piece_of_edge = np.cumsum(_edge_lengths(ring)) // _LONGEST_DRAWN_AT_ONCE
        cuts = [0, *np.flatnonzero(np.diff(piece_of_edge)).tolist(), len(points) - 1]
        for first, last in pairwise(cuts):
            if last > first:
                piece = [*ring[:2], *points[first : last + 1].ravel().tolist()]
                inside ^= coco.decode(coco.frPyObjects([piece], *size)[0])
        mask |= inside
    return mask


def _edge_lengths(ring: list[float]) -> np.ndarray:
    """Each edge's longer extent, across or down, which is what drawing it costs."""
    points = np.reshape(ring, (-1, 2))
    return np.abs(np.diff(points, axis=0, append=points[:1])).max(axis=1)


def _reach(size: tuple[int, ...]) -> int:
    """How far from the image's corner a polygon's point may lie."""
    return 10 * max(size) + 1000


def _checked_runs(rle: Mapping[str, Any], size: Size) -> dict[str, Any]:
    if "counts" not in rle or not np.array_equal(rle.get("size", ()), size):
        raise InputError(f"RLE needs counts and the image's size, {list(size)}, not {rle.get('size')}.")
    counts = rle["counts"]
    if isinstance(counts, bytes):
        counts = counts.decode("latin-1")
    elif not isinstance(counts, str):
        counts = cast(as_array(counts), "int64").ravel().tolist()
    runs, pixels = _runs(counts), size[0] * size[1]
    if runs.min(initial=0) < 0 or runs.max(initial=0) > pixels or runs.sum() != pixels:
        raise InputError(f"the RLE counts do not add up to the image's {size[0]}x{size[1]} pixels.")
    return {"size": list(size), "counts": counts}


def _is_bitmap(rows: Any, size: Size) -> bool:
    """Whether these are an array's rows as lists, which would otherwise pass for rings."""
    return len(rows) == size[0] and all(np.shape(row) == size[1:] and set(row) <= {0, 1, 255} for row in rows)


def _checked_ring(ring: Any, size: Size) -> list[float]:
    points = as_array(ring).astype(np.float64).ravel()
    if len(points) < 6 or len(points) % 2:
        raise InputError("a polygon is a list of rings, each [x0, y0, x1, y1, ...] with three points or more.")
    if not np.abs(points).max() <= _reach(size):
        raise InputError(f"a polygon's coordinate {np.abs(points).max()} is far outside the image.")
    return points.tolist()


def _runs(counts: str | list[int]) -> np.ndarray:
    if not isinstance(counts, str):
        return np.array(counts, np.int64)
    import shardrec.pixels.run_loops as loops

    return loops.parse(np.frombuffer(counts.encode(errors="replace"), np.uint8))
