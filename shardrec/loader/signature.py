"""The types and static shapes of a loader's batches, for frameworks that compile ahead."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from shardrec.errors import ShardrecError
from shardrec.loader.maker import Batch, BatchMaker
from shardrec.loader.plan import Step
from shardrec.loader.spec import Dims

_EXAMPLES = 4


class EntryType(NamedTuple):
    """One entry of a batch, without the batch's own axis."""

    dtype: np.dtype | None  # None for a list, such as of text.
    dims: Dims = ()


def signature(maker: BatchMaker) -> dict[str, EntryType]:
    """Every entry of a padded batch. Without `map=`, nothing is read. With it, a few samples are mapped to see."""
    entries = {"key": EntryType(None)}
    entries |= _mapped_fields(maker) if maker.function else _stored_fields(maker)
    entries |= {"index": EntryType(np.dtype(np.int64)), "valid": EntryType(np.dtype(bool))}
    if maker.view.stored_schema.size_field:
        for branch in maker.branches:
            entries[f"source_mapping{branch.pipeline.suffix}"] = EntryType(np.dtype(np.float64), (4,))
        entries["source_size"] = EntryType(np.dtype(np.int64), (2,))
    return entries


def _stored_fields(maker: BatchMaker) -> dict[str, EntryType]:
    entries = {}
    for name, spec in maker.specs.items():
        entries[name] = EntryType(spec.dtype, spec.static_shape() if spec.dtype else ())
        if spec.dtype and None in spec.dims:
            entries[f"{name}_shape"] = EntryType(np.dtype(np.int64), (len(spec.dims),))
        if spec.optional:
            entries[f"{name}_present"] = EntryType(np.dtype(bool))
    return entries


def _mapped_fields(maker: BatchMaker) -> dict[str, EntryType]:
    """A side is static if the index proves it for the stored field, and the examples show that `map=` keeps it."""
    examples = _examples(maker)
    size_spec = maker.specs.get(maker.view.stored_schema.size_field or "")
    entries = {}
    for name, values in examples[0].items():
        if isinstance(values, list):
            entries[name] = EntryType(None)
            continue
        shapes = {np.shape(example[name])[1:] for example in examples if name in example}
        shape, dims = values.shape[1:], (None,) * (values.ndim - 1)
        spec = maker.specs.get(name)
        if name.removesuffix("_shape") in examples[0].keys() - {name}:
            dims = shape
        elif spec and spec.height_axis != 0 and len(spec.dims) == len(shape):  # Any field but an image or a mask.
            dims = _confirmed(spec.static_shape(), shapes)
        elif (pixels := spec or size_spec) and pixels.height_axis == 0:
            dims = _pixel_dims(pixels.static_shape(), shapes) or dims
        entries[name] = EntryType(values.dtype, dims)
    return entries


def _examples(maker: BatchMaker) -> list[Batch]:
    def example(number: int) -> Batch:
        position = np.array([number * len(maker.view) // _EXAMPLES])
        return maker.make(0, Step(position, np.array([True]), np.array([number])))

    examples = [example(0)]
    for number in range(1, _EXAMPLES):
        with suppress(ShardrecError):  # It will be raised at its own step.
            examples.append(example(number))
    return examples


def _confirmed(proven: Dims, shapes: set[tuple[int, ...]]) -> Dims:
    """The proven sides that every example has."""
    return tuple(
        side if all(shape[axis : axis + 1] == (side,) for shape in shapes) else None for axis, side in enumerate(proven)
    )


def _pixel_dims(proven: Dims, shapes: set[tuple[int, ...]]) -> Dims | None:
    """For an image or a mask that may have been cast, renamed or made channels-first. None if it is none of those."""
    candidates = [proven, proven[:2], (*proven[2:], *proven[:2])]
    rank = len(next(iter(shapes)))
    confirmed = [_confirmed(candidate, shapes) for candidate in candidates if len(candidate) == rank]
    return min(confirmed, key=lambda dims: dims.count(None), default=None)
