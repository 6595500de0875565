"""Indexed shards for images of varying size, read at their true shapes in NumPy, tf.data and PyTorch."""

from typing import Any

from shardrec import transforms
from shardrec.dataset import Dataset, concat, open
from shardrec.errors import (
    DamageError,
    InputError,
    MapError,
    MissingExtraError,
    MissingFileError,
    NotFoundError,
    ShardrecError,
    StorageError,
    UsageError,
)
from shardrec.fields import (
    Array,
    Boxes,
    Bytes,
    Field,
    Image,
    InstanceMasks,
    Json,
    Keypoints,
    Label,
    Labels,
    Mask,
    Schema,
    Text,
)
from shardrec.loader import Loader
from shardrec.storage import Cache
from shardrec.writer import Writer

__all__ = [
    "Array", "Boxes", "Bytes", "Cache", "DamageError", "Dataset", "Field", "Image", "InputError", "InstanceMasks",
    "Json", "Keypoints", "Label", "Labels", "Loader", "MapError", "Mask", "MissingExtraError", "MissingFileError",
    "NotFoundError", "Schema", "ShardrecError", "StorageError", "Text", "UsageError", "Writer", "concat",
    "convert", "open", "transforms",
]  # fmt: skip


def convert(kind: str, source: Any, out: Any, **options: Any) -> Any:
    """Write each split of `source` (a path, a URL or a list of them) as the dataset `out/<split>`, and report."""
    from shardrec.conversion import driver

    return driver.convert(kind, source, out, **options)
