"""The fields that labelme's shapes become, and their values for one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from shardrec import Boxes, Field, InputError, InstanceMasks, Json, Labels, Mask
from shardrec.conversion import Item, Sizes

from .document import Document, Shape

BACKGROUND, IGNORE = "_background_", "__ignore__"
NO_OBJECTS = BACKGROUND, IGNORE  # Shapes with these labels are only painted into the class mask.


@dataclass(frozen=True)
class Objects:
    names: Sequence[str]
    with_masks: bool

    @cached_property
    def fields(self) -> dict[str, Field]:
        fields: dict[str, Field] = {"boxes": Boxes(), "labels": Labels(self.names), "shapes": Json(of="boxes")}
        if self.with_masks:
            ignore = self._mask_ids[IGNORE]
            mask = Mask([BACKGROUND, *self.names], ignore=ignore, dtype=np.min_scalar_type(ignore))
            fields |= {"masks": InstanceMasks(), "mask": mask}
        return fields

    @cached_property
    def _mask_ids(self) -> dict[str, int]:
        ignore = 255 if len(self.names) < 255 else 65535
        return {name: id for id, name in enumerate([BACKGROUND, *self.names])} | {IGNORE: ignore}

    def attach(self, item: Item, document: Document | None) -> None:
        """Give an item the values of `fields`. Without a document, its image is all background."""
        item.annotate = partial(self._values, document)
        if document and (unknown := sorted(label for label in document.labels if label not in self._mask_ids)):
            hint = "Correct the label, or list every class with --names."
            item.error = item.error or InputError(f"the label {unknown[0]!r} is not among the classes.", hint=hint)

    def _values(self, document: Document | None, sizes: Sizes) -> dict[str, Any]:
        from .drawing import Canvas, bounds  # It imports Pillow, which listing the converters should not wait for.

        size, shapes = sizes.source, document.shapes() if document else []
        if document and document.size and document.size != size:
            cause = "its shapes were drawn on an image of {}x{}, and this one is {}x{}.".format(*document.size, *size)
            raise InputError(cause)
        canvas = Canvas(size, document.version if document else ())
        values: dict[str, Any] = {name: [] for name in self.fields}
        if self.with_masks:
            values["mask"] = np.zeros(size, self.fields["mask"].dtype)
        objects = _grouped(shapes)
        for number, shape in enumerate(shapes):
            region = canvas.region([shape])
            if self.with_masks:
                region.paint(values["mask"], self._mask_ids[shape["label"]])
            if parts := objects.get(number):
                region = canvas.region(parts) if len(parts) > 1 else region
                is_rectangle = len(parts) == 1 and shape["shape_type"] == "rectangle"
                values["boxes"].append(bounds(shape) if is_rectangle else region.box() or bounds(shape))
                values["labels"].append(shape["label"])
                values["shapes"].append([{key: part[key] for key in part if key != "mask"} for part in parts])
                if self.with_masks:
                    values["masks"].append(region.run_lengths(size))
        return values


def _grouped(shapes: list[Shape]) -> dict[int, list[Shape]]:
    """The shapes of each object, by the place of its first. Those with the same label and `group_id` are one."""
    firsts: dict[object, int] = {}
    objects: dict[int, list[Shape]] = {}
    for number, shape in enumerate(shapes):
        if shape["label"] not in NO_OBJECTS:
            group = number if shape.get("group_id") is None else (shape["label"], shape["group_id"])
            objects.setdefault(firsts.setdefault(group, number), []).append(shape)
    return objects
