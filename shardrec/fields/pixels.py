"""Fields of pixels. `codecs` reads and writes them."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardrec.errors import UsageError, whole
from shardrec.fields.base import Field, dtype_name
from shardrec.fields.labels import Classes
from shardrec.limits import MAX_CHANNELS

CODECS = ("auto", "keep", "raw")
HISTOGRAM = np.dtype([("id", "<i4"), ("pixels", "<u4")])


@dataclass(frozen=True, repr=False)
class Raster(Field):
    """One plane of pixels for each sample.

    With `codec="auto"`, JPEG and lossy WebP keep their bytes and all else is stored as lossless zstd tiles.
    "keep" stores every file as it is; "raw" stores uncompressed tiles.
    """

    _: KW_ONLY
    codec: str = "auto"

    spatial = True
    height_axis = 0

    def __post_init__(self) -> None:
        if self.codec not in CODECS:
            raise UsageError(f"codec {self.codec!r} is not one of {', '.join(CODECS)}.")


@dataclass(frozen=True, repr=False)
class Image(Raster):
    """(H, W, C) pixels. With `channels` set, the original is stored and reading converts it."""

    channels: int | None = None
    dtype: Any = "uint8"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.channels is not None:
            self._set(channels=whole("channels", self.channels, 1))
            if self.channels > MAX_CHANNELS:
                raise UsageError(f"an image has at most {MAX_CHANNELS:,} channels.")
        self._set(dtype=dtype_name(self.dtype, ("uint8", "uint16", "float32")))

    @property
    def dims(self) -> tuple[int | None, ...]:
        return None, None, self.channels


@dataclass(frozen=True, repr=False)
class Mask(Classes, Raster):
    """(H, W) integer ids, as large as the sample's first image. `ignore` marks pixels without a label."""

    ignore: int | None = None
    dtype: Any = "uint8"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_table()
        self._set(dtype=dtype_name(self.dtype, ("uint8", "uint16", "int16", "int32")))
        limits = np.iinfo(self.dtype)
        if self.ignore is not None:
            if not isinstance(self.ignore, int | np.integer) or not limits.min <= self.ignore <= limits.max:
                raise UsageError(f"{self.dtype} cannot hold ignore={self.ignore!r}.")
            self._set(ignore=int(self.ignore))
        if len(self.names or ()) > limits.max + 1:
            raise UsageError(f"{self.dtype} cannot number {len(self.names or ())} classes.")

    @property
    def item_type(self) -> np.dtype | None:
        """Masks of classes, as opposed to instances, keep the number of pixels of each in the index."""
        return HISTOGRAM if self.names is not None or self.dtype == "uint8" else None

    @property
    def dims(self) -> tuple[int | None, ...]:
        return None, None

    @property
    def padding(self) -> int | None:
        return self.ignore


@dataclass(frozen=True, repr=False)
class InstanceMasks(Field):
    """(N, H, W) uint8 of 0 and 1. Each object is written as COCO polygons, COCO RLE or an (H, W) array."""

    of: str | None = "boxes"

    dtype = "uint8"
    spatial = True
    height_axis = 1

    @property
    def dims(self) -> tuple[int | None, ...]:
        return None, None, None

    @property
    def per_object(self) -> bool:
        return True
