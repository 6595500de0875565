"""Samples to draw, from a dataset or from whatever a framework hands over."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from shardrec.dataset import Dataset, view_of
from shardrec.errors import UsageError
from shardrec.fields import Boxes, Field, Image, InstanceMasks, Keypoints, Label, Mask, Measurement, Raster
from shardrec.pixels.window import Size, Window
from shardrec.threads import ahead
from shardrec.viewing.batches import samples_of

_DRAWN = Raster, Boxes, InstanceMasks, Keypoints, Label
_READ_WHOLE = 1_500_000  # Decoding this many pixels costs less than loading the compiled resampler.


@dataclass(frozen=True)
class Scene:
    """One image or measurement with what is drawn over it. A sample without any shows its mask, or nothing."""

    title: str
    size: Size  # The size as stored, even if `values` have been shrunk.
    backdrop: str | None  # The name of the image or mask whose pixels the coordinates refer to.
    values: Mapping[str, np.ndarray]
    fields: Mapping[str, Any]

    def names(self, kind: type) -> list[str]:
        """The names of the values whose fields are of this type."""
        return [name for name in self.values if isinstance(self.fields[name], kind)]


def fitted(size: Size, height: int, width: int) -> Size:
    """The largest size of the same shape within these bounds."""
    own_height, own_width = max(size[0], 1), max(size[1], 1)
    scale = min(height / own_height, width / own_width)
    return max(round(own_height * scale), 1), max(round(own_width * scale), 1)


def drawn_fields(fields: Mapping[str, Field], wanted: Sequence[str] | None = None) -> list[str]:
    """The names of the fields to draw. Masks would hide each other, so only "mask" or else the first is drawn."""
    wanted = [wanted] if isinstance(wanted, str) else wanted
    if unknown := [name for name in wanted or () if name not in fields]:
        raise UsageError(f"there is no field {unknown[0]!r} to draw. The fields are: {', '.join(fields)}.")
    names = [name for name in wanted or fields if isinstance(fields[name], _DRAWN)]
    if not any(isinstance(fields[name], Raster) for name in names):
        raise UsageError(f"there is no image or mask to draw among the fields: {', '.join(wanted or fields)}.")
    masks = sorted((name for name in names if isinstance(fields[name], Mask)), key="mask".__ne__)
    return [name for name in names if name not in masks[1:]]


def scene_sizes(ds: Dataset) -> np.ndarray:
    """(N, 2): the size of each scene that `from_dataset` gives, from the index alone."""
    images = [ds.shapes(name)[:, :2] for name in _pictures(ds.schema)]
    masks = [ds.shapes(name) for name, field in ds.schema.items() if isinstance(field, Mask)]
    sizes = []
    for position in range(len(ds)):
        present = [shapes[position] for shapes in images if shapes[position, 0]]
        sizes += present or [masks[0][position] if masks else (0, 0)]
    return np.array(sizes)


def from_dataset(ds: Dataset, longest: int) -> Generator[Scene, None, None]:
    """The scenes of every sample, read ahead on threads. Large images are shrunk to `longest` pixels as they decode."""
    view = view_of(ds)
    rows = [view.row_of(position) for position in range(len(ds))]
    sizes, costs = view.sizes(), view.reader.costs(np.array(rows))
    shrink = (sizes.prod(axis=1) > _READ_WHOLE) & (sizes.max(axis=1) > longest)
    for name, field in ds.schema.items():
        if isinstance(field, Image):  # One window cannot serve images of different sizes.
            shrink &= (ds.shapes(name)[:, :2] == sizes).all(axis=1)

    def read(position: int) -> list[Scene]:
        if not shrink[position]:
            return _scenes(ds[position], ds.schema)
        size = tuple(sizes[position].tolist())
        window = Window.resize(size, fitted(size, longest, longest))
        return _scenes({"key": ds.keys()[position], **view.reader.sample(rows[position], window)}, ds.schema, size)

    memory = (costs.result + costs.working).tolist()
    with closing(ahead(read, range(len(ds)), view.threads(), size_of=memory.__getitem__)) as samples:
        for scenes in samples:
            yield from scenes


def from_values(thing: Any, schema: Mapping[str, Field], wanted: Sequence[str] | None, count: int) -> list[Scene]:
    """The scenes of the first `count` samples of a batch or a list, or of one sample."""
    scenes = []
    for sample, fields in islice(samples_of(thing, schema), count):
        scenes += _scenes(sample, {name: fields[name] for name in drawn_fields(fields, wanted)})
    return scenes


def _pictures(fields: Mapping[str, Field]) -> list[str]:
    """The fields that get a scene each: the images, and then the measurements."""
    return [name for kind in (Image, Measurement) for name, field in fields.items() if isinstance(field, kind)]


def _scenes(sample: Mapping[str, Any], fields: Mapping[str, Field], size: Size | None = None) -> list[Scene]:
    """A scene for each image and measurement of a sample. The annotations go on the first."""
    key = sample.get("key", "")
    key = key.decode(errors="replace") if isinstance(key, bytes) else str(key)
    values = {name: np.asarray(sample[name]) for name in fields if sample[name] is not None}
    images = [name for name in _pictures(fields) if name in values]
    backdrops: list[Any] = images or [next((name for name in values if isinstance(fields[name], Mask)), None)]
    annotations = {name: value for name, value in values.items() if name not in images}
    scenes: list[Scene] = []
    for backdrop in backdrops:
        shown = ({backdrop: values[backdrop]} if backdrop else {}) | ({} if scenes else annotations)
        title = f"{key} {backdrop}".strip() if len(images) > 1 else key
        own_size = shown[backdrop].shape[:2] if backdrop else (0, 0)
        scenes.append(Scene(title, size or own_size, backdrop, shown, fields))
    return scenes
