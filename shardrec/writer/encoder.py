"""From a sample as given to the bytes that are stored."""

from collections.abc import Mapping, Sized
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from shardrec.errors import InputError, LayoutError, ShardrecError, UsageError
from shardrec.fields import Field, Raster, Schema
from shardrec.fields.opaque import utf8
from shardrec.format.table import Record, Stored
from shardrec.format.values import Unwritten
from shardrec.limits import MAX_KEY_BYTES, MAX_VALUE_BYTES
from shardrec.pixels.picture import Picture
from shardrec.pixels.window import Size

EXIF = ("auto", "apply", "ignore")


class Sizes(NamedTuple):
    """A sample's (height, width) in its source, after any EXIF rotation, and as it will be stored."""

    source: Size
    stored: Size


class Known(NamedTuple):
    """What a dataset already holds of a sample that gains fields. The new values must agree with it."""

    size: Size | None = None
    objects: Mapping[str, int | None] = MappingProxyType({})  # The rows of each Boxes field, or None if absent.


NEW_SAMPLE = Known()


class Encoder:
    """Prepares samples in three steps, which are safe on any thread and leave their arguments as they are.

    `open` decodes the pictures and settles the sample's size. The caller may then add values that depend on that
    size. `check` accepts or refuses the values, and `encode` compresses them.

    convention: what the source's format says about EXIF rotations that the sizes do not settle.
    size_field: the field that gives the size in the whole dataset, if `schema` has only the fields being added.
    partial: whether a sample may have only some fields. The others are then left out, and are not absent.
    """

    def __init__(
        self,
        schema: Schema,
        exif: str = "auto",
        convention: str | None = None,
        max_side: int | None = None,
        size_field: str | None = None,
        partial: bool = False,
    ) -> None:
        if exif not in EXIF:
            raise UsageError(f"exif must be one of {', '.join(EXIF)}, not {exif!r}.")
        if max_side is not None and max_side < 1:
            raise UsageError("max_side must be at least 1.")
        self.schema, self.exif, self.convention, self.max_side = schema, exif, convention, max_side
        self._size_field, self._partial = size_field or schema.size_field, partial
        self._rasters = {name: field for name, field in schema.items() if isinstance(field, Raster)}
        # These fields must have the sample's size. The one that gives it comes first. Other images may have any size.
        masks = [name for name, field in self._rasters.items() if not field.has_own_size and name != self._size_field]
        self._sized = [name for name in self._rasters if name == self._size_field] + masks
        self._per_object = {name: field for name, field in schema.items() if field.per_object}

    def open(
        self,
        values: Mapping[str, Any],
        declared: Size | None = None,
        annotated: bool = False,
        known: Known = NEW_SAMPLE,
    ) -> tuple[dict[str, Any], Sizes | None]:
        """The values with a `Picture` for each image and mask, and the sample's sizes if it has any.

        `declared` is the size that its annotations claim. `annotated` says that annotations are still to be added.
        """
        pictures = {}
        for name, field in self._rasters.items():
            if values.get(name) is not None:
                try:
                    pictures[name] = field.open(values[name])
                except ShardrecError as error:
                    raise error.at(field=name) from None
        if not self._applies_exif(values, pictures, declared, annotated, known):
            pictures = {name: replace(picture, orientation=1) for name, picture in pictures.items()}
        size = self._common_size(pictures, known.size)
        return {**values, **pictures}, size and Sizes(size, self._reduced(size))

    def check(
        self, values: Mapping[str, Any], sizes: Sizes | None, known: Known = NEW_SAMPLE
    ) -> tuple[dict[str, Any], dict[str, int]]:
        """The checked value of each field, None where absent, and counts of what is legal but odd."""
        size, checked, oddities = sizes and sizes.source, {}, dict[str, int]()
        for name, field in self.schema.items():
            if self._partial and name not in values:
                continue
            try:
                value = checked[name] = _check_value(field, values.get(name), size)
                if value is None:
                    continue
                for text, count in field.oddities(value, size).items():
                    oddities[text] = oddities.get(text, 0) + count
                if sizes and sizes.stored != sizes.source:
                    checked[name] = field.shrink(value, *sizes)
            except ShardrecError as error:
                raise error.at(field=name) from None
        if self._per_object:
            counts = {name: len(checked[name]) for name in self._per_object if checked.get(name) is not None}
            self._check_counts(counts, known)
        if unknown := values.keys() - checked.keys():
            cause = f"the schema has no such field. It has: {', '.join(self.schema)}."
            raise InputError(cause, field=min(map(str, unknown)))
        return checked, oddities

    def encode(self, checked: Mapping[str, Any], key: str | None = None) -> dict[str, Stored]:
        """The record of checked values, with the key if that is known yet."""
        record = {} if key is None else {"key": stored_key(key)}
        for name, value in checked.items():
            record[name] = Stored() if value is None else self.schema[name].encode(value)
            if record[name].cell.size > MAX_VALUE_BYTES:
                raise InputError(f"the value is over the limit of {MAX_VALUE_BYTES:,} bytes.", key=key, field=name)
        return record

    def check_stored(self, record: Record, known: Known) -> None:
        """Refuse values copied from another dataset that do not agree with the sample which they are added to."""
        if known.size:
            for name in [*self._sized, *self._per_object]:
                cell = record[name].cell
                if cell.height and (cell.height, cell.width) != known.size:
                    raise self._misfit(name, (cell.height, cell.width), known.size)
        if known.objects:
            counts = {name: _count_objects(field, record[name]) for name, field in self._per_object.items()}
            self._check_counts({name: count for name, count in counts.items() if count is not None}, known)

    def _check_counts(self, counts: Mapping[str, int], known: Known) -> None:
        """`counts` has the number of rows of each per-object value that is present."""
        for name, count in counts.items():
            boxes = self.schema[name].of
            if boxes and count != (expected := counts.get(boxes, known.objects.get(boxes))):
                raise InputError(f"it has {count} rows, and {boxes!r} has {expected}.", field=name)

    def _reduced(self, size: Size) -> Size:
        if self.max_side is None or max(size) <= self.max_side:
            return size
        scale = self.max_side / max(size)
        return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)

    def _common_size(self, pictures: Mapping[str, Picture], size: Size | None) -> Size | None:
        """The size that the image and the masks share, which must be `size` if that is given."""
        first_file = None
        for name in self._sized:
            if picture := pictures.get(name):
                if size is None:
                    size, first_file = picture.size, picture.file
                elif picture.size != size:
                    raise self._misfit(name, picture.size, size, first_file).at(file=picture.file)
        return size

    def _misfit(self, name: str, own: Size, size: Size, image_file: str | None = None) -> InputError:
        if name == self._size_field:
            cause = f"the image is {own[0]}x{own[1]}, and the sample's masks are {size[0]}x{size[1]}."
            hint = "A dataset's first image gives the size that its masks and annotations refer to."
            return InputError(cause, field=name, hint=hint)
        image = f"image {image_file}" if image_file else "image"
        kind = type(self.schema[name]).__name__.lower() if name in self._rasters else "mask"
        return InputError(f"the {kind} is {own[0]}x{own[1]}, and its {image} is {size[0]}x{size[1]}.", field=name)

    def _applies_exif(
        self,
        values: Mapping[str, Any],
        pictures: Mapping[str, Picture],
        declared: Size | None,
        annotated: bool,
        known: Known,
    ) -> bool:
        """Whether to turn the pictures upright. With "auto", that depends on how the image was annotated."""
        image = pictures.get(self._size_field or "")
        if self.exif != "auto" or image is None or image.orientation == 1:
            return self.exif != "ignore"
        mask_sizes = [pictures[name].size for name in self._sized[1:] if name in pictures]
        claimed = known.size or next(iter(mask_sizes), declared)
        upright, as_stored = image.size, image.pixels.shape[:2]
        if upright != as_stored and claimed in (upright, as_stored):
            return claimed == upright
        drawn = [values.get(name) for name, field in self._per_object.items() if field.spatial]
        has_objects = any(known.objects.values()) or any(isinstance(value, Sized) and len(value) for value in drawn)
        if not (annotated or has_objects or mask_sizes or known.size):
            return True
        if self.convention:
            return self.convention == "apply"
        raise LayoutError(
            f"the image has EXIF orientation {image.orientation}, and nothing says which way up it was annotated.",
            file=image.file,
            field=self._size_field,
            hint="Give --exif apply if it was upright, or --exif ignore if it was as stored (exif= in Python).",
        )


def _check_value(field: Field, value: Any, size: Size | None) -> Any:
    if value is not None:
        return field.check(value, size)
    if not field.optional:
        raise InputError("the value is missing.", hint="Give one, or declare the field with optional=True.")
    return None


def _count_objects(field: Field, stored: Stored) -> int | None:
    """The number of rows in a stored per-object value, or None if it is absent."""
    if not stored.cell.encoding:
        return None if stored.items is None else len(stored.items)
    return len(field.decode(Unwritten(stored)))


def stored_key(key: str) -> Stored:
    data = utf8(key)
    if not 0 < len(data) <= MAX_KEY_BYTES:
        raise InputError(f"a key has from 1 to {MAX_KEY_BYTES} bytes, not {len(data)}.")
    return Stored(items=np.frombuffer(data, np.uint8))
