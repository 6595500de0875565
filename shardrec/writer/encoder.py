"""From a sample as given to the bytes that are stored."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from shardrec.errors import InputError, ShardrecError, UsageError
from shardrec.fields import Mask, Raster, Schema
from shardrec.fields.opaque import utf8
from shardrec.format.table import Stored
from shardrec.limits import MAX_KEY_BYTES, MAX_VALUE_BYTES
from shardrec.pixels.picture import Picture
from shardrec.pixels.window import Size

EXIF = ("auto", "apply", "ignore")


class Sizes(NamedTuple):
    """A sample's (height, width) in its source, turned as EXIF was settled, and as it will be stored."""

    source: Size
    stored: Size


@dataclass
class Draft:
    """A sample being checked, with all that is known of it besides its values."""

    values: dict[str, Any]
    declared: Size | None = None  # The size that its annotations claim.
    annotate: Callable[[Sizes], Mapping[str, Any]] | None = None  # Gives the values that depend on its size.
    frame: Size | None = None  # Given when the image is stored already.
    objects: dict[str, int | None] = dataclasses.field(default_factory=dict)  # How many each Boxes field has.
    oddities: Counter[str] = dataclasses.field(default_factory=Counter)


class Encoder:
    """`check` may refuse a sample; `encode` only compresses. Both are safe on any thread.

    `convention` is what the source's format says about EXIF rotations that sizes cannot settle.
    """

    def __init__(
        self, schema: Schema, exif: str = "auto", convention: str | None = None, max_side: int | None = None
    ) -> None:
        if exif not in EXIF:
            raise UsageError(f"exif must be one of {', '.join(EXIF)}, not {exif!r}.")
        if max_side is not None and max_side < 1:
            raise UsageError("max_side must be at least 1.")
        self.schema, self.exif, self.convention, self.max_side = schema, exif, convention, max_side
        self._rasters = [name for name, field in schema.items() if isinstance(field, Raster)]
        self._masks = [name for name in self._rasters if isinstance(schema[name], Mask)]

    def check(self, draft: Draft) -> dict[str, Any]:
        """The checked value of each field, None where absent."""
        values, name = draft.values, None
        try:
            for name, field in self.schema.items():
                if isinstance(field, Raster) and values.get(name) is not None:
                    values[name] = field.open(values[name])
            name = self.schema.size_field
            frame = self._settle_frame(draft)
            size = frame and self._reduced(frame)
            name = None
            if draft.annotate and frame and size:
                values.update(draft.annotate(Sizes(frame, size)))
            checked = {}
            for name, field in self.schema.items():
                value = checked[name] = self._check_value(name, values.get(name), frame)
                if field.per_object:
                    draft.objects[name] = None if value is None else len(value)
                    if value is not None:
                        draft.oddities.update({text: n for text, n in field.oddities(value, frame).items() if n})
                if frame and size and size != frame and value is not None:
                    checked[name] = self.schema[name].shrink(value, frame, size)
            for name in draft.objects:
                self._check_count(name, draft.objects)
            if unknown := values.keys() - self.schema.keys():
                name = min(map(str, unknown))
                raise InputError(f"the schema has no such field. It has: {', '.join(self.schema)}.")
        except ShardrecError as error:
            raise error.at(field=name) from None
        return checked

    def encode(self, key: str, checked: Mapping[str, Any]) -> dict[str, Stored]:
        record = {"key": stored_key(key)}
        for name, value in checked.items():
            record[name] = Stored() if value is None else self.schema[name].encode(value)
            if record[name].cell.size > MAX_VALUE_BYTES:
                raise InputError(f"the value is over the limit of {MAX_VALUE_BYTES:,} bytes.", key=key, field=name)
        return record

    def _check_value(self, name: str, value: Any, frame: Size | None) -> Any:
        if value is None:
            if self.schema[name].optional:
                return None
            raise InputError("the value is missing.", hint="Give one, or declare the field with optional=True.")
        return self.schema[name].check(value, frame)

    def _check_count(self, name: str, objects: Mapping[str, int | None]) -> None:
        parent = self.schema[name].of if name in self.schema else None
        if parent and objects[name] not in (None, objects[parent]):
            raise InputError(f"it has {objects[name]} rows, and {parent!r} has {objects[parent]}.")

    def _reduced(self, frame: Size) -> Size:
        scale = min((self.max_side or max(frame)) / max(frame), 1)
        return max(round(frame[0] * scale), 1), max(round(frame[1] * scale), 1)

    def _settle_frame(self, draft: Draft) -> Size | None:
        """Turn the pictures the way up that the annotations see them, and see that the masks fit."""
        pictures = {name: draft.values[name] for name in self._rasters if draft.values.get(name) is not None}
        image = None if draft.frame else pictures.get(self.schema.size_field or "")
        masks = [pictures[name] for name in self._masks if name in pictures and pictures[name] is not image]
        if self.exif == "ignore" or (image and not self._apply_exif(draft, image, masks)):
            pictures = {name: replace(picture, orientation=1) for name, picture in pictures.items()}
            draft.values |= pictures
        fitting = [name for name in pictures if name in self._masks or (image and name == self.schema.size_field)]
        first = pictures[self.schema.size_field or ""] if image else pictures[fitting[0]] if fitting else None
        frame = draft.frame or (first and first.size)
        for name in fitting:
            if frame and (size := pictures[name].size) != frame:
                beside = f" {first.file}" if first and first.file and not draft.frame else ""
                cause = f"the mask is {size[0]}x{size[1]}, and its image{beside} is {frame[0]}x{frame[1]}."
                raise InputError(cause, file=pictures[name].file, field=name)
        if draft.declared and frame != draft.declared:
            draft.oddities["images whose declared size is wrong"] += 1
        return frame

    def _apply_exif(self, draft: Draft, image: Picture, masks: list[Picture]) -> bool:
        if image.orientation == 1 or self.exif == "apply":
            return True
        claimed = masks[0].size if masks else draft.declared
        if image.size != image.pixels.shape[:2] and claimed in (image.size, image.pixels.shape[:2]):
            return claimed == image.size
        drawn: list[Any] = [
            draft.values.get(name) for name, field in self.schema.items() if field.spatial and field.per_object
        ]
        if not (masks or draft.annotate or any(hasattr(value, "__len__") and len(value) for value in drawn)):
            return True
        if self.convention:
            return self.convention == "apply"
        raise InputError(
            f"the image has EXIF orientation {image.orientation}, and nothing says which way up it was annotated.",
            file=image.file,
            hint="Give --exif apply if it was upright, or --exif ignore if it was as stored (exif= in Python).",
        )


def stored_key(key: str) -> Stored:
    data = utf8(key)
    if not 0 < len(data) <= MAX_KEY_BYTES:
        raise InputError(f"a key has from 1 to {MAX_KEY_BYTES} bytes, not {len(data)}.")
    return Stored(items=np.frombuffer(data, np.uint8))
