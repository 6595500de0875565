"""Predictions on a transformed sample, mapped back to its source. `mapping` is its row of "source_mapping"."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardrec.errors import UsageError
from shardrec.fields import Disparity


def points_to_source(points: Any, mapping: Any) -> np.ndarray:
    """(..., 2) of x and y, in source pixels."""
    if np.shape(points)[-1:] != (2,):
        raise UsageError(f"points have 2 columns, not the shape {np.shape(points)}.")
    scale, offset = _scale_and_offset(mapping)
    return np.asarray(points) * scale + offset


def boxes_to_source(boxes: Any, mapping: Any) -> np.ndarray:
    """(N, 4) boxes, in source pixels."""
    boxes = np.asarray(boxes)
    if boxes.size and boxes.shape[-1] != 4:
        raise UsageError(f"boxes have 4 columns, not the shape {boxes.shape}.")
    corners = points_to_source(boxes.reshape(-1, 2, 2), mapping)
    return np.sort(corners, axis=1).reshape(-1, 4)


def mask_to_source(
    mask: Any, mapping: Any, source_size: Any, fill: float = 0, *, size: Sequence[int] | None = None
) -> np.ndarray:
    """An (H, W), (H, W, C) or (N, H, W) prediction at the source's size, by nearest pixel.

    `size` is the height and width of the image that the model saw, with its padding. It is needed for a prediction of
    another size than that image, and after a crop that is not central. What a crop left out gets `fill`.

    Values do not change, which suits classes, scores and depth. Flow and disparity have functions of their own.
    """
    mask, source_size = np.asarray(mask), np.asarray(source_size).astype(np.int64)
    scale, offset = (pair[::-1] for pair in _scale_and_offset(mapping))  # As y and x.
    if size is None:
        fitting = [axis for axis, sides in _sides(mask).items() if _fits_source(sides, scale, offset, source_size)]
        axis = _only(fitting, mask)
    else:
        axis = _only(_axes_like(mask, (int(size[0]), int(size[1]))), mask)
        scale = scale * np.asarray(size[:2]) / mask.shape[axis : axis + 2]
    for own_axis, source_side, own_scale, own_offset in zip((axis, axis + 1), source_size, scale, offset):
        nearest = np.floor((np.arange(source_side) + 0.5 - own_offset) / own_scale).astype(np.int64)
        outside = (nearest < 0) | (nearest >= mask.shape[own_axis])
        mask = mask.take(nearest, axis=own_axis, mode="clip")
        np.moveaxis(mask, own_axis, 0)[outside] = fill
    return mask


def flow_to_source(flow: Any, mapping: Any, source_size: Any, *, size: Sequence[int] | None = None) -> np.ndarray:
    """`mask_to_source` for (H, W, 2) or (2, H, W) vectors, which go from the model's pixels to the source's."""
    moved = mask_to_source(np.asarray(flow, np.float32), mapping, source_size, np.nan, size=size)
    scale, (height, width) = _scale_and_offset(mapping)[0].astype(np.float32), map(int, source_size)
    if moved.shape not in ((height, width, 2), (2, height, width)):
        raise UsageError(f"flow is (height, width, 2) or (2, height, width), not {np.shape(flow)}.")
    return moved * (scale if moved.shape == (height, width, 2) else scale[:, None, None])


def disparity_to_source(
    disparity: Any, mapping: Any, source_size: Any, *, size: Sequence[int] | None = None
) -> np.ndarray:
    """`mask_to_source` for disparity, which goes from the model's pixels to the source's."""
    (factor,) = Disparity().factors(*_scale_and_offset(mapping)[0].tolist())
    return mask_to_source(np.asarray(disparity, np.float32), mapping, source_size, np.nan, size=size) * factor


def _scale_and_offset(mapping: Any) -> tuple[np.ndarray, np.ndarray]:
    mapping = np.asarray(mapping)
    if mapping.shape != (4,):
        raise UsageError(f"mapping is one sample's row of 'source_mapping', not of shape {mapping.shape}.")
    if np.isnan(mapping).any():
        hint = "Resize and crop with transform= instead."
        raise UsageError("map= changed this sample's size, so the way back to its source is not known.", hint=hint)
    return mapping[:2], mapping[2:]


def _sides(mask: np.ndarray) -> dict[int, tuple[int, ...]]:
    """Where a prediction may have its height and width, which is first or last, with the sides found there."""
    if mask.ndim < 2:
        raise UsageError(f"a mask has a height and a width, not the shape {mask.shape}.")
    return {axis: mask.shape[axis : axis + 2] for axis in (0, mask.ndim - 2)}


def _fits_source(sides: Sequence[int], scale: np.ndarray, offset: np.ndarray, source_size: np.ndarray) -> bool:
    """Whether an output with these sides covers the source, or leaves out as much at one end as at the other."""
    first, last = np.sort([offset, offset + scale * sides], axis=0)
    left_out_before, left_out_after = first, source_size - last
    one_pixel = 1.001 * np.abs(scale)
    covers = np.maximum(left_out_before, left_out_after) < one_pixel / 2
    is_central = np.abs(left_out_before - left_out_after) <= one_pixel
    return bool((covers | is_central).all())


def _axes_like(mask: np.ndarray, size: tuple[int, int]) -> list[int]:
    """The axes at which a prediction has the image's size or, failing that, the image's proportions."""
    exact = [axis for axis, sides in _sides(mask).items() if sides == size]
    # A stride may round each side up or down by a pixel.
    alike = [axis for axis, (h, w) in _sides(mask).items() if abs(h * size[1] - w * size[0]) <= size[0] + size[1]]
    return exact or alike


def _only(axes: list[int], mask: np.ndarray) -> int:
    if len(axes) != 1:
        raise UsageError(
            f"nothing shows how a prediction of shape {mask.shape} lies on its image.",
            hint="Give size=(height, width) of the image that the model saw, and one (H, W) mask at a time if need be.",
        )
    return axes[0]
