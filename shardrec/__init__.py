"""Indexed shards for images of varying size, read at their true shapes in NumPy, tf.data and PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from shardrec import transforms
from shardrec.dataset import concat
from shardrec.dataset.compaction import compact
from shardrec.errors import (
    DamageError,
    DecodeError,
    InputError,
    MapError,
    MissingExtraError,
    MissingFileError,
    NotFoundError,
    ShardrecError,
    StorageError,
    UsageError,
)
from shardrec.fields import Field, Schema
from shardrec.fields.schema import FIELD_TYPES
from shardrec.fields.types import *  # noqa: F403
from shardrec.loader import Loader
from shardrec.opening import Dataset, open
from shardrec.storage import Cache
from shardrec.writer import Writer

if TYPE_CHECKING:
    from shardrec.conversion.driver import convert
    from shardrec.exports import export
    from shardrec.integrity.recovery import repair
    from shardrec.integrity.verification import verify
    from shardrec.viewing import show

__all__ = [
    "Cache", "DamageError", "Dataset", "DecodeError", "Field", "InputError", "Loader", "MapError", "MissingExtraError",
    "MissingFileError", "NotFoundError", "Schema", "ShardrecError", "StorageError", "UsageError", "Writer", "compact",
    "concat", "convert", "export", "open", "repair", "show", "transforms", "verify",
]  # fmt: skip
__all__ += list(FIELD_TYPES)

# These are loaded on first use, so that a training job does not wait for them.
_HOMES = {
    "convert": "conversion.driver",
    "export": "exports",
    "repair": "integrity.recovery",
    "show": "viewing",
    "verify": "integrity.verification",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardrec' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shardrec.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
