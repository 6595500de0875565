"""Samples to draw, from a dataset or from whatever a framework hands over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from shardrec.dataset import Dataset, view_of
from shardrec.errors import UsageError
from shardrec.fields import Boxes, Field, Image, InstanceMasks, Keypoints, Label, Mask, Raster
from shardrec.loader import Loader
from shardrec.threads import ahead
from shardrec.transforms import ResizeShortest
from shardrec.viewing.batches import samples_of, unbatched

_DRAWN = Raster, Boxes, InstanceMasks, Keypoints, Label
_READ_WHOLE = 1_500_000  # Pixels. Up to here that costs less than loading the compiled resampler.


@dataclass(frozen=True)
class Scene:
    """One image with what is drawn over it. Without an image, that is a mask alone or nothing."""

    title: str
    size: tuple[int, int]  # Of the sample, even if `values` are from a thumbnail.
    frame: str | None  # The value whose pixels the coordinates count.
    values: Mapping[str, np.ndarray]
    fields: Mapping[str, Any]

    def first(self, kind: type, of: str | None = None) -> str | None:
        """The first value of exactly this type that belongs to the objects of `of`."""
        return next((n for n in self.values if type(self.fields[n]) is kind and self.fields[n].of == of), None)


def drawn_fields(fields: Mapping[str, Field], wanted: Sequence[str] | None = None) -> list[str]:
    """Masks would hide each other, so only one is drawn: "mask", or else the first."""
    wanted = [wanted] if isinstance(wanted, str) else wanted
    if unknown := [name for name in wanted or () if name not in fields]:
        raise UsageError(f"there is no field {unknown[0]!r} to draw. The fields are: {', '.join(fields)}.")
    names = [name for name in wanted or fields if isinstance(fields[name], _DRAWN)]
    if not any(isinstance(fields[name], Raster) for name in names):
        raise UsageError(f"there is no image or mask to draw among the fields: {', '.join(wanted or fields)}.")
    masks = sorted((name for name in names if isinstance(fields[name], Mask)), key="mask".__ne__)
    return [name for name in names if name not in masks[1:]]


def from_dataset(ds: Dataset, longest: int) -> list[Scene]:
    """Every sample, large ones shrunk to `longest` pixels as they are decoded."""
    sizes = view_of(ds).sizes()
    shrink = (sizes.prod(axis=1) > _READ_WHOLE) & (sizes.max(axis=1) > longest)
    for name, field in ds.schema.items():
        if isinstance(field, Image):  # One transform cannot serve images of different sizes.
            shrink &= (ds.shapes(name)[:, :2] == sizes).all(axis=1)

    def read(position: int) -> list[Scene]:
        if not shrink[position]:
            return _scenes(ds[position], ds.schema)
        transform = ResizeShortest(longest, max_size=longest)
        loader = Loader(ds[[position]], transform=transform, collate="list", rank=0, world_size=1)
        return _scenes(next(unbatched(loader.load(0, 0))), ds.schema, tuple(sizes[position].tolist()))

    return [scene for scenes in ahead(read, range(len(ds)), view_of(ds).threads()) for scene in scenes]


def from_values(thing: Any, schema: Mapping[str, Field], wanted: Sequence[str] | None, count: int) -> list[Scene]:
    """The first `count` samples of a batch or a list, or one sample. What `schema` lacks is told by name and shape."""
    scenes = []
    for sample, fields in islice(samples_of(thing, schema), count):
        scenes += _scenes(sample, {name: fields[name] for name in drawn_fields(fields, wanted)})
    return scenes


def _scenes(sample: Mapping[str, Any], fields: Mapping[str, Field], size: Any = None) -> list[Scene]:
    """One for each image. The annotations go on the first."""
    key = sample.get("key", "")
    key = key.decode(errors="replace") if isinstance(key, bytes) else str(key)
    values = {name: np.asarray(sample[name]) for name in fields if sample[name] is not None}
    images = [name for name in values if isinstance(fields[name], Image)]
    frames: list[Any] = images or [next((name for name in values if isinstance(fields[name], Mask)), None)]
    annotations = {name: value for name, value in values.items() if name not in images}
    scenes: list[Scene] = []
    for frame in frames:
        shown = ({frame: values[frame]} if frame else {}) | ({} if scenes else annotations)
        title = f"{key} {frame}".strip() if len(images) > 1 else key
        scenes.append(Scene(title, size or (shown[frame].shape[:2] if frame else (0, 0)), frame, shown, fields))
    return scenes
