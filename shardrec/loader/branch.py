"""One pipeline of transforms, with all that a loader derives from it."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardrec.dataset import View
from shardrec.dataset.reader import Reader
from shardrec.errors import UsageError, located
from shardrec.fields import Image
from shardrec.loader.finishing import Finisher
from shardrec.loader.spec import Padding, stored_specs
from shardrec.transforms.base import ObjectFilter
from shardrec.transforms.pipeline import Pipeline


class Branch:
    """A loader has one branch, unless `MultiView` gives it one for each view.

    `own` names the fields that each branch reads for itself. The rest are read once, by the branch that `is_first`.
    """

    def __init__(
        self,
        view: View,
        pipeline: Pipeline,
        full_size: Sequence[str],
        fills: Mapping[str, Any],
        padding: Padding | None,
        channels_first: bool,
        is_first: bool,
    ) -> None:
        # Values that belong to boxes stay with them.
        left_whole = {name for name, field in view.schema.items() if name in full_size or field.of in full_size}
        follow_geometry = [name for name, field in view.schema.items() if field.spatial or field.of]
        self.own = [name for name in follow_geometry if name not in left_whole]
        self.view, self.pipeline = view if is_first else view.select(self.own), pipeline
        self.specs = stored_specs(self.view, pipeline.geometric, left_whole, fills, padding)
        self.unmoved = frozenset(name for name, spec in self.specs.items() if pipeline.geometric and not spec.moves)
        self.finishers: dict[str, Finisher] = {}
        self._add_finishers(fills, channels_first)

        # A finisher does its image's real padding, so decoding may pad that with 0.
        paddings = {name: spec.decoding_fill() for name, spec in self.specs.items()} | dict.fromkeys(self.finishers, 0)
        filters = [transform.keeps for transform in pipeline.geometric if isinstance(transform, ObjectFilter)]
        self.reader = Reader(view.catalog, self.view.schema, paddings, self.unmoved, filters)

    def entry(self, name: str) -> str:
        """What a batch calls this branch's value of a field."""
        return name + self.pipeline.suffix if name in self.own else name

    def _add_finishers(self, fills: Mapping[str, Any], channels_first: bool) -> None:
        images = [name for name, field in self.view.schema.items() if isinstance(field, Image)]
        changing = [name for name in images if name in self.own]
        for transform in self.pipeline.pixel:
            if not changing or not set(transform.fields or ()) <= set(changing):
                raise UsageError(f"{transform} needs images. Those that transforms apply to are: {changing}.")
        for name in (name for name, spec in self.specs.items() if spec.channels):
            numbered = enumerate(self.pipeline.pixel)
            transforms = {number: each for number, each in numbered if name in (each.fields or changing)}
            if transforms or channels_first:
                fewest, most = self.view.channels(name)
                channels = {fewest} if fewest == most else set(self.view.shapes(name)[:, 2].tolist()) - {0}
                with located(field=name):
                    for transform in transforms.values():
                        transform.check_image(self.view.schema[name].dtype, channels)
                    self.finishers[name] = Finisher(self.specs[name], transforms, channels_first, name in fills)
                self.specs[name] = self.finishers[name].spec
