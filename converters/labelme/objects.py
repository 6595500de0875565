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
            for shape in shapes:
                canvas.region([shape]).paint(values["mask"], self._mask_ids[shape["label"]])
        for parts in _grouped(shapes):
            region = canvas.region(parts)
            is_rectangle = [part["shape_type"] for part in parts] == ["rectangle"]
            values["boxes"].append(bounds(parts[0]) if is_rectangle else region.box() or bounds(parts[0]))
            values["labels"].append(parts[0]["label"])
            values["shapes"].append([{key: part[key] for key in part if key != "mask"} for part in parts])
            if self.with_masks:
                values["masks"].append(region.run_lengths(size))
        return values


def _grouped(shapes: list[Shape]) -> list[list[Shape]]:
    """The shapes of each object. Those with the same label and `group_id` are one."""
    groups: dict[object, list[Shape]] = {}
    for number, shape in enumerate(shapes):
        if shape["label"] not in NO_OBJECTS:
            group = number if shape.get("group_id") is None else (shape["label"], shape["group_id"])
            groups.setdefault(group, []).append(shape)
    return list(groups.values())
