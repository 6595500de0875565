"""Samples to draw, from a dataset or from whatever a framework hands over."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from shardrec.dataset import Dataset, view_of
from shardrec.errors import UsageError
from shardrec.fields import Boxes, Field, Image, InstanceMasks, Keypoints, Label, Labels, Mask, Raster
from shardrec.loader import Loader
from shardrec.threads import ahead
from shardrec.transforms import ResizeShortest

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
        return _scenes(next(_unbatched(loader.load(0, 0))), ds.schema, tuple(sizes[position].tolist()))

    return [scene for scenes in ahead(read, range(len(ds)), view_of(ds).threads()) for scene in scenes]


def from_values(thing: Any, schema: Mapping[str, Field], wanted: Sequence[str] | None, count: int) -> list[Scene]:
    """The first `count` samples of a batch or a list, or one sample. What `schema` lacks is told by name and shape."""
    scenes = []
    for sample in islice(_samples(thing, schema), count):
        sample = {name: _planes_last(name, value, schema) for name, value in sample.items()}
        known = {name: schema[name] if name in schema else _guess(name, value) for name, value in sample.items()}
        fields = {name: field for name, field in known.items() if field is not None}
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


def _samples(thing: Any, schema: Mapping[str, Field]) -> Iterator[dict[str, Any]]:
    if isinstance(thing, list | tuple) and all(isinstance(part, Mapping) and "key" in part for part in thing):
        return (sample for part in thing for sample in _samples(part, schema))
    if not isinstance(thing, Mapping):
        thing = _named(thing, schema)
    unmoved = getattr(thing, "full_size", ())  # These no longer line up with the image.
    values = {name: _numpy(value) for name, value in thing.items() if name not in unmoved}
    if _is_batch(values):
        return _unbatched(values)
    return _unbatched({name: [value] for name, value in values.items()})


def _named(thing: Any, schema: Mapping[str, Field]) -> dict[str, Any]:
    """Names for pixels on their own, or for the (x, y) that Keras takes."""
    named: dict[str, Any] = {}
    for part in thing[:2] if isinstance(thing, tuple) else [thing]:
        if isinstance(part, Mapping):
            named |= part
        elif hasattr(part, "__array__") or hasattr(part, "__array_interface__"):
            kind = Image if not named else Mask if np.ndim(part) >= 2 else Label
            fitting = [name for name, field in schema.items() if type(field) is kind and name not in named]
            usual = kind.__name__.lower()
            named[fitting[0] if fitting and usual not in fitting else usual] = part
        else:
            hint = "Give a dataset, a sample, or one batch such as next(iter(loader))."
            raise UsageError(f"a {type(part).__name__} cannot be drawn.", hint=hint)
    return named


def _numpy(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_numpy(entry) for entry in value]
    if hasattr(value, "detach"):  # PyTorch, perhaps on a GPU or in a type that NumPy lacks.
        value = (value.float() if value.is_floating_point() else value).detach().cpu()
    if hasattr(value, "numpy"):
        return value.numpy()
    return np.asarray(value) if hasattr(value, "__array__") or hasattr(value, "__array_interface__") else value


def _is_batch(values: Mapping[str, Any]) -> bool:
    if "key" in values:
        return np.ndim(values["key"]) == 1
    firsts = [value[0] for value in values.values() if _is_column(value) and len(value)]
    return any(isinstance(first, np.ndarray) and first.ndim == 3 for first in firsts)


def _is_column(value: Any) -> bool:
    return isinstance(value, list) or np.ndim(value) > 0


def _unbatched(batch: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Without filler or padding."""
    columns = {name: column for name, column in batch.items() if _is_column(column)}
    for values in zip(*columns.values()):
        sample = dict(zip(columns, values))
        for name, value in sample.items():
            shape = sample.get(f"{name}_shape")
            if not sample.get(f"{name}_present", True):
                sample[name] = None
            elif shape is not None and isinstance(value, np.ndarray) and len(shape) == value.ndim:
                # A caller may since have moved an image's channels to the front.
                moved = value.ndim == 3 and value.shape[0] == shape[2] != value.shape[2] and shape[0] > len(value)
                sample[name] = value[tuple(map(slice, np.roll(shape, int(moved))))]
        if sample.get("valid", True):
            yield sample


def _planes_last(name: str, value: Any, schema: Mapping[str, Field]) -> Any:
    """An image as (H, W, C), from (H, W) or PyTorch's (C, H, W), and a mask as (H, W)."""
    field = schema[name] if name in schema else _guess(name, value)
    if not isinstance(value, np.ndarray) or not isinstance(field, Raster):
        return value
    if value.ndim not in (2, 3) or (isinstance(field, Mask) and value.ndim == 3 and 1 not in value.shape[::2]):
        hint = "A mask holds one class for each pixel: take the argmax of scores." if isinstance(field, Mask) else None
        raise UsageError(f"an array of shape {value.shape} cannot be drawn.", field=name, hint=hint)
    if isinstance(field, Mask):
        return value if value.ndim == 2 else value[:, :, 0] if value.shape[2] == 1 else value[0]
    if value.ndim == 3 and len(value) in (1, 3, field.dims[2]) and 4 < value.shape[2] != field.dims[2]:
        return value.transpose(1, 2, 0)
    return np.atleast_3d(value)


def _guess(name: str, value: Any) -> Field | None:
    array = np.asarray(value) if name in ("boxes", "labels", "label") else value
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        return None
    by_name: dict[tuple[str, int], Field] = {
        ("boxes", 2): Boxes(),
        ("labels", 1): Labels(),
        ("label", 0): Label(),
        ("masks", 3): InstanceMasks(),
        ("image", 2): Image(),
    }
    if (name, array.ndim) in by_name:
        return by_name[name, array.ndim]
    if name == "keypoints" and array.ndim == 3:
        return Keypoints([str(i) for i in range(array.shape[1])])
    if name == "mask" or (array.ndim == 2 and array.dtype.kind != "f" and min(array.shape) > 4):
        return Mask(ignore=255)
    return Image() if array.ndim == 3 and array.size else None
