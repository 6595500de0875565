"""Refusing, when a loader is built, what would go wrong at some step."""

from collections.abc import Mapping, Sequence

import numpy as np

from shardrec.dataset import View
from shardrec.errors import UsageError, located
from shardrec.fields import Measurement, Raster
from shardrec.loader.spec import FieldSpec
from shardrec.pixels.drawing import needs_fill
from shardrec.transforms.base import Transform, apply_all


def check_geometry(view: View, specs: Mapping[str, FieldSpec]) -> None:
    """Transforms need one size for each sample, and must leave every object's rows together."""
    for name, field in view.schema.items():
        if not specs[name].moves and field.of in specs and specs[field.of].moves:
            raise UsageError(f"it cannot stay at full size while {field.of!r} loses objects.", field=name)
    moving = [name for name, field in view.schema.items() if specs[name].moves and isinstance(field, Raster)]
    view.check_one_size(moving, "transforms need", "Name it in full_size, or select other fields.")


def check_padding(view: View, specs: Mapping[str, FieldSpec], batch_size: int, has_filler: bool, patches: int) -> None:
    """Every batch must stack, fit the sizes asked for, and have a value to pad with. An output has `patches`."""
    for name, spec in specs.items():
        with located(field=name):
            if spec.fill is None:
                _check_never_padded(view, name, spec, batch_size, has_filler)
            elif spec.dtype:
                spec.fill_value()
            if spec.padding and spec.dtype:
                _check_stacking(view, name, spec, batch_size, patches)


def check_crops(specs: Mapping[str, FieldSpec]) -> None:
    """A field that a crop pads must have a value to pad with."""
    for name, spec in specs.items():
        if spec.fill is None and spec.bounds and spec.bounds.crops_pad():
            raise needs_fill("can be smaller than its crop").at(field=name)


def check_flips(specs: Mapping[str, FieldSpec], transforms: Sequence[Transform]) -> None:
    """Some measurements cannot be mirrored. A transform that mirrors does so at its lowest or its highest draws."""
    for name, spec in specs.items():
        if spec.moves and isinstance(spec.field, Measurement):
            for transform in transforms:
                extremes = np.array([[0], [1 - 1e-9]]).repeat(transform.draws, axis=1)
                for step_y, step_x in apply_all([transform], np.full((2, 2), 64), extremes).step:
                    with located(field=name):
                        spec.field.factors(1 / step_x, 1 / step_y)


def _check_never_padded(view: View, name: str, spec: FieldSpec, batch_size: int, has_filler: bool) -> None:
    if has_filler:
        raise needs_fill("is needed in filler samples")
    if spec.padding and spec.bounds:
        size = spec.bounds.fixed()
        sizes_differ = None in size and (batch_size > 1 or spec.padding.multiple > 1)
        if sizes_differ or tuple(spec.padding.size(size)) != size or not view.present(name).all():
            raise needs_fill("has to be padded")


def _check_stacking(view: View, name: str, spec: FieldSpec, batch_size: int, patches: int) -> None:
    field = view.schema[name]
    assert spec.padding
    if isinstance(field, Raster) and spec.channels == (None,) and batch_size > 1:
        fewest, most = view.channels(name)
        raise UsageError(
            f"images have from {fewest} to {most} channels, so they cannot share a batch.",
            hint="Write them with Image(channels=3) or --channels 3, or use collate='list'.",
        )
    if spec.bounds and spec.padding.to is not None:
        spec.padding.size(spec.bounds.largest())
    counted_in_index = field.of or not field.in_shard
    if field.per_object and spec.padding.objects is not None and counted_in_index:
        most_in_sample = int(view.counts(field.of or name).max(initial=0))
        spec.padding.count(most_in_sample * (patches if spec.moves else 1))
