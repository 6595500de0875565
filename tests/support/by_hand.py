"""A sample with every kind of label, and geometry done on it step by step with Pillow and NumPy."""

import numpy as np
from builders import regions
from PIL import Image as PIL

from shardrec import Array, Boxes, Image, InstanceMasks, Keypoints, Labels, Mask

SCHEMA = {
    "image": Image(),
    "mask": Mask(ignore=255),
    "boxes": Boxes(),
    "labels": Labels(),
    "weights": Array("float32", (40,), of="boxes"),
    "keypoints": Keypoints(["nose", "left", "right"], [("left", "right")]),
    "masks": InstanceMasks(),
}


def scene(height, width, seed):
    rng = np.random.default_rng(seed)
    corners = np.sort(rng.uniform(-5, (width + 5, height + 5), (6, 2, 2)), axis=1)
    points = np.dstack([rng.uniform(0, (width, height), (6, 3, 2)), rng.integers(1, 3, (6, 3))])
    return {
        "image": rng.integers(0, 256, (height, width, 3), np.uint8),
        "mask": rng.choice(np.uint8([0, 10, 200]), (height, width)),
        "boxes": np.float32(corners.reshape(6, 4)),
        "labels": np.arange(6),
        "weights": np.float32(rng.random((6, 40))),
        "keypoints": np.float32(points),
        "masks": np.stack([regions(height, width, 2, seed + i) for i in range(6)]),
    }


def resized(s, height, width):
    old_height, old_width = s["mask"].shape
    # Whole numbers, so that a pixel centre that falls on an edge is not left to rounding.
    rows = (2 * np.arange(height) + 1) * old_height // (2 * height)
    columns = (2 * np.arange(width) + 1) * old_width // (2 * width)
    x, y = width / old_width, height / old_height
    return s | {
        "image": np.asarray(PIL.fromarray(s["image"]).resize((width, height), PIL.BILINEAR)),
        "mask": s["mask"][rows][:, columns],
        "masks": s["masks"][:, rows][:, :, columns],
        "boxes": s["boxes"] * (x, y, x, y),
        "keypoints": s["keypoints"] * (x, y, 1),
    }


def cropped(s, top, left, height, width):
    rows, columns = slice(top, top + height), slice(left, left + width)
    inner = s["mask"][rows, columns].shape
    pad = (0, height - inner[0]), (0, width - inner[1])
    boxes = np.clip(s["boxes"] - (left, top, left, top), 0, inner[::-1] * 2)
    points = s["keypoints"] - (left, top, 0)
    points[((points[..., :2] < 0) | (points[..., :2] > inner[::-1])).any(axis=-1)] = 0
    keep = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    objects = {"boxes": boxes, "keypoints": points, "masks": np.pad(s["masks"][:, rows, columns], ((0, 0), *pad))}
    return {name: (s | objects)[name][keep] for name in ("boxes", "labels", "weights", "keypoints", "masks")} | {
        "image": np.pad(s["image"][rows, columns], (*pad, (0, 0))),
        "mask": np.pad(s["mask"][rows, columns], pad, constant_values=255),
    }


def flipped(s, vertical):
    axis, size = (0, s["mask"].shape[0]) if vertical else (1, s["mask"].shape[1])
    boxes, points = s["boxes"].copy(), s["keypoints"][:, [0, 2, 1]].copy()
    boxes[:, 1 - axis :: 2] = size - boxes[:, 1 - axis :: 2][:, ::-1]
    points[..., 1 - axis] = size - points[..., 1 - axis]
    pixels = {
        "image": np.flip(s["image"], axis),
        "mask": np.flip(s["mask"], axis),
        "masks": np.flip(s["masks"], axis + 1),
    }
    return s | pixels | {"boxes": boxes, "keypoints": points}


def assert_agrees(batch, expected):
    got = {name: batch[name][0] for name in SCHEMA}
    assert got["image"].shape == expected["image"].shape
    assert np.abs(got["image"].astype(int) - expected["image"]).max() <= 1
    for name in "mask", "masks", "labels", "weights":
        np.testing.assert_array_equal(got[name], expected[name], name)
    np.testing.assert_allclose(got["boxes"], expected["boxes"], atol=1e-3)
    points = expected["keypoints"] * (expected["keypoints"][..., 2:] > 0)
    np.testing.assert_allclose(got["keypoints"], points, atol=1e-3)
