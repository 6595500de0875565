"""Taking a batch from any framework apart into samples of NumPy arrays, each with the fields to draw it by."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shardrec.errors import UsageError
from shardrec.fields import Boxes, Field, Image, InstanceMasks, Keypoints, Label, Labels, Mask, Measurement, Raster
from shardrec.pixels.colour import white

Sample = dict[str, Any]

# Without a schema, these are the fields that the converters' usual names stand for.
_USUAL: dict[str, Field] = {
    "image": Image(),
    "mask": Mask(ignore=255),
    "boxes": Boxes(),
    "labels": Labels(),
    "label": Label(),
    "masks": InstanceMasks(),
}


def samples_of(thing: Any, schema: Mapping[str, Field]) -> Iterator[tuple[Sample, dict[str, Field]]]:
    """The samples of a batch, a Keras (x, y) pair, one sample or a list of samples, without filler or padding."""
    is_list = isinstance(thing, list | tuple) and all(isinstance(part, Mapping) and "key" in part for part in thing)
    for part in thing if is_list else [thing]:
        named = part if isinstance(part, Mapping) else _named(part, schema)
        left_behind = getattr(part, "full_size", ())  # These fields no longer line up with the image.
        values = {name: _as_numpy(value) for name, value in named.items() if name not in left_behind}
        batch = values if _is_batch(values) else {name: [value] for name, value in values.items()}
        for sample in _views(_unbatched(batch), part, schema):
            found = {name: schema.get(name) or _usual_field(name, value) for name, value in sample.items()}
            fields = {name: field for name, field in found.items() if field is not None}
            for name, field in fields.items():
                if isinstance(field, Raster) and sample[name] is not None:
                    sample[name] = _as_stored(name, np.asarray(sample[name]), field)
            yield sample, fields


def _unbatched(batch: Mapping[str, Any]) -> Iterator[Sample]:
    """The samples of a NumPy batch that are not filler, each value cut to its size before padding."""
    columns = {name: column for name, column in batch.items() if isinstance(column, list) or np.ndim(column)}
    for values in zip(*columns.values()):
        sample = dict(zip(columns, values))
        for name, value in sample.items():
            shape = sample.get(f"{name}_shape")
            if not sample.get(f"{name}_present", True):
                sample[name] = None
            elif shape is not None and isinstance(value, np.ndarray) and len(shape) == value.ndim:
                # The shape still has the channels last, even if the caller has moved them to the front.
                moved = value.ndim == 3 and len(value) == shape[2] != value.shape[2] and len(value) < shape[0]
                sample[name] = value[tuple(map(slice, np.roll(shape, 1) if moved else shape))]
        if sample.get("valid", True):
            yield sample


def _views(samples: Iterator[Sample], batch: Any, schema: Mapping[str, Field]) -> Iterator[Sample]:
    """Each sample with its images as they are stored or, after `MultiView`, each view under the fields' own names."""
    for sample in samples:
        for name, value in sample.items():
            field = schema.get(name) or schema.get(name.rpartition("_")[0])
            if isinstance(field, Image) and np.ndim(value) == 3:
                sample[name] = _as_decoded(name, value, field, batch)
        suffixes = [name.removeprefix("source_mapping") for name in sample if name.startswith("source_mapping_")]
        common = {name: value for name, value in sample.items() if name in schema or not name.endswith(tuple(suffixes))}
        for suffix in suffixes:
            own = [name for name in sample.keys() - common.keys() if name.endswith(suffix)]
            yield {name.removesuffix(suffix): sample[name] for name in sorted(own)} | common
        if not suffixes:
            yield sample


def _as_decoded(name: str, image: np.ndarray, field: Image, batch: Any) -> np.ndarray:
    """Undo what a loader's batch says that `channels_first` and `Normalize` did."""
    image = image.transpose(1, 2, 0) if getattr(batch, "channels_first", False) else _as_stored(name, image, field)
    scale, offset = getattr(batch, "scaling", {}).get(name, ((), ()))
    if image.dtype.kind != "f" or len(scale) not in (1, image.shape[2]):  # `map=` may have changed it again.
        return image
    image = (image - offset) / scale
    return image if field.dtype == "float32" else image.round().clip(0, white(field.dtype)).astype(field.dtype)


def _named(pair: Any, schema: Mapping[str, Field]) -> Sample:
    """Field names for the (x, y) that Keras takes, or for images on their own."""
    named: Sample = {}
    for part in pair[:2] if isinstance(pair, tuple) else [pair]:
        if isinstance(part, Mapping):
            named |= part
        elif _is_array(part):
            kind = Image if not named else Mask if np.ndim(part) >= 2 else Label
            fitting = [name for name, field in schema.items() if type(field) is kind and name not in named]
            if kind is Mask and _as_numpy(part).dtype.kind == "f":
                fitting = _measurements_like(part, schema) or fitting
            usual = kind.__name__.lower()
            named[fitting[0] if fitting and usual not in fitting else usual] = part
        else:
            hint = "Give a dataset, a sample, or one batch such as next(iter(loader))."
            raise UsageError(f"a {type(part).__name__} cannot be drawn.", hint=hint)
    return named


def _measurements_like(target: Any, schema: Mapping[str, Field]) -> list[str]:
    """The measurements that have as many channels as a batch of targets."""
    channels = (2,) if np.ndim(target) == 4 and 2 in np.shape(target)[1::2] else ()
    return [name for name, field in schema.items() if isinstance(field, Measurement) and field.dims[2:] == channels]


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__array_interface__")


def _as_numpy(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_numpy(entry) for entry in value]
    if hasattr(value, "detach"):  # A PyTorch tensor may be on a GPU, or of a type that NumPy lacks.
        value = (value.float() if value.is_floating_point() else value).detach().cpu()
    if hasattr(value, "numpy"):
        return value.numpy()
    return np.asarray(value) if _is_array(value) else value


def _is_batch(values: Sample) -> bool:
    """A batch has many keys or, without keys, a value whose first entry is a whole image."""
    if "key" in values:
        return np.ndim(values["key"]) == 1
    firsts = [value[0] for value in values.values() if (isinstance(value, list) or np.ndim(value)) and len(value)]
    return any(isinstance(first, np.ndarray) and first.ndim == 3 for first in firsts)


def _usual_field(name: str, value: Any) -> Field | None:
    """How to draw a value that the schema lacks: by its name or, if it has three axes, as an image."""
    if name in _USUAL:
        return _USUAL[name] if np.asarray(value).dtype.kind in "biuf" else None
    if not isinstance(value, np.ndarray) or value.ndim != 3 or not value.size:
        return None
    return Keypoints([str(point) for point in range(value.shape[1])]) if name == "keypoints" else Image()


def _as_stored(name: str, value: np.ndarray, field: Raster) -> np.ndarray:
    """An image as (H, W, C), also from PyTorch's (C, H, W), and a mask or a depth as (H, W)."""
    is_plane = len(field.dims) == 2
    if is_plane and value.ndim == 3 and 1 in value.shape[::2]:
        return value.squeeze(2 if value.shape[2] == 1 else 0)
    lacks_vectors = isinstance(field, Measurement) and not is_plane and 2 not in np.atleast_3d(value).shape[::2]
    if value.ndim not in ((2,) if is_plane else (2, 3)) or lacks_vectors:
        hint = "A mask holds one class for each pixel: take the argmax of scores." if field.holds_ids else None
        raise UsageError(f"an array of shape {value.shape} cannot be drawn.", field=name, hint=hint)
    if value.ndim == 3 and len(value) in (1, 3, field.dims[2]) and 4 < value.shape[2] != field.dims[2]:
        return value.transpose(1, 2, 0)
    return value if is_plane else np.atleast_3d(value)
