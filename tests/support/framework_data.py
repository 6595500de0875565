"""Datasets that the tests of TensorFlow and PyTorch share."""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
from builders import written

import shardrec as sr

PATIENCE = 600  # Seconds after which a process counts as hung.

EVERY_TYPE = {
    "image": sr.Image(3),
    "thermal": sr.Image(1, "uint16"),
    "depth": sr.Image(1, "float32", optional=True),
    "mask": sr.Mask(["a", "b", "c"], ignore=255),
    "instances": sr.Mask(ignore=-1, dtype="int32"),
    "boxes": sr.Boxes(),
    "labels": sr.Labels(["a", "b"]),
    "keypoints": sr.Keypoints(["left", "right"], [("left", "right")]),
    "masks": sr.InstanceMasks(),
    "iscrowd": sr.Array("bool", of="boxes"),
    "label": sr.Label(["a", "b", "c"]),
    "series": sr.Array("float16", (None, 2)),
    "hash": sr.Array("uint64"),
    "score": float,
    "caption": sr.Text(optional=True),
    "blob": bytes,
    "meta": dict,
}


def every_type(i):
    rng, size, count = np.random.default_rng(i), (20 + 3 * i, 40 - 2 * i), i % 4
    corners = rng.uniform(0, 10, (count, 2)).astype(np.float32)
    return {
        "key": f"zürich/{i}",
        "image": rng.integers(0, 256, (*size, 3), np.uint8),
        "thermal": rng.integers(0, 2**16, (*size, 1), np.uint16),
        "depth": rng.random((*size, 1), np.float32) if i % 3 else None,
        "mask": rng.integers(0, 3, size, np.uint8),
        "instances": rng.integers(0, 10**6, size, np.int32),
        "boxes": np.hstack([corners, corners + 9]),
        "labels": rng.integers(0, 2, count),
        "keypoints": np.dstack([rng.uniform(0, 18, (count, 2, 2)), np.full((count, 2), 2)]).astype(np.float32),
        "masks": rng.integers(0, 2, (count, *size), np.uint8),
        "iscrowd": np.arange(count) == 1,
        "label": i % 3,
        "series": rng.random((i, 2)).astype(np.float16),
        "hash": np.uint64(2**64 - 1 - i),
        "score": i / 7,
        "caption": f"größe {i}" if i % 2 else None,
        "blob": b"\0\xff" * i + b"\0",
        "meta": {"number": i, "tags": ["é", None]},
    }


def numbered(path, count):
    """Sample i has the key "n<i>", the number i, and an 8x8 image of that value."""
    samples = ({"key": f"n{i}", "image": np.full((8, 8, 3), i, np.uint8), "number": i} for i in range(count))
    return written(path, {"image": sr.Image(3), "number": int}, samples)


def damaged(path):
    """One bit is wrong in the sample "n5", of eight."""
    samples = ({"key": f"n{i}", "text": f"the text of sample {i}", "number": i} for i in range(8))
    written(path, {"text": str, "number": int}, samples)
    (shard,) = Path(path).glob("*.srec")
    shard.write_bytes(shard.read_bytes().replace(b"of sample 5", b"of sample 4"))
    return sr.open(path)


def fail_on_n5(sample, rng):
    if sample["key"] == "n5":
        raise StopIteration("out of luck")  # The one exception that could pass for the end of the data.
    return sample


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("shardrec")]


def error_without(package, module):
    """What importing `module` raises where `package` is not installed."""
    code = f"import sys; sys.modules[{package!r}] = None\ntry: import {module}\nexcept ImportError as e: print(e)"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=PATIENCE).stdout
