"""The columns of a dataset, from the types in its files and the features that it declares."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from shardrec.conversion import LayoutError

from .card import Declared, Path, declared_in_file
from .reading import Table

_BOX = re.compile(r"(?:\w*_)?b?box(?:es|s)?", re.IGNORECASE)
_LABEL = re.compile(r"labels?|cls|class(?:es)?|categor(?:y|ies)|(?:label|class|category)_(?:id|name)s?", re.IGNORECASE)
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType


@dataclass(frozen=True, eq=False)
class Column:
    """A column, or a member of one. A list of structs gives the same columns as a struct of lists."""

    path: Path
    sides: tuple[int | None, ...]  # One for each list around its values. It is None where lengths may differ.
    type: pa.DataType  # Of what is inside those lists.
    declared: dict[str, Any]

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def class_names(self) -> list[str] | None:
        return self.declared.get("names") if pa.types.is_integer(self.type) else None

    @property
    def dtype(self) -> str | None:
        """NumPy's name for the type, if it is a number."""
        names = {"halffloat": "float16", "float": "float32", "double": "float64"}
        is_number = pa.types.is_integer(self.type) or pa.types.is_floating(self.type) or self.type == pa.bool_()
        return names.get(str(self.type), str(self.type)) if is_number else None

    @cached_property
    def is_text(self) -> bool:
        return str(self.type) in ("string", "large_string", "string_view")

    @property
    def is_binary(self) -> bool:
        return "binary" in str(self.type).partition("<")[0]

    @cached_property
    def is_file(self) -> bool:
        """Whether it has the form in which `datasets` stores images, and also sounds and videos."""
        return _is_file(self.type)

    @cached_property
    def is_opaque(self) -> bool:
        """Whether it is neither one plain value nor an array of numbers or labels, and so is kept as metadata."""
        if not self.sides:
            return self.type.num_fields > 0 or self.declared.get("_type") == "Json"
        is_array = self.dtype is not None and None not in self.sides[1:]
        return not is_array and not self.holds_labels

    @cached_property
    def is_class_label(self) -> bool:
        return self.declared.get("_type") == "ClassLabel" and len(self.sides) < 2

    @cached_property
    def holds_labels(self) -> bool:
        """Whether it has one class or a list of them, by its declaration or else by its name."""
        is_meant = self.is_class_label or _LABEL.fullmatch(self.path[-1]) is not None
        return is_meant and len(self.sides) < 2 and (self.is_text or pa.types.is_integer(self.type))

    @property
    def is_named_like_boxes(self) -> bool:
        return self.dtype is not None and _BOX.fullmatch(self.path[-1]) is not None

    @cached_property
    def file_names(self) -> "Column | None":
        """The member of a column of files that has their paths."""
        has_paths = self.is_file and any(member.name == "path" and member.type != pa.null() for member in self.type)
        return Column((*self.path, "path"), (), pa.string(), {}) if has_paths else None

    def value(self, row: Any) -> Any:
        """Its value in a row. -1 in a ClassLabel, and blank text in other labels, mean that there is none."""
        for name in self.path:
            if isinstance(row, list):
                row = [member and member.get(name) for member in row]
            else:
                row = row.get(name) if row else None
        if self.is_class_label and (set(row or ()) == {-1} if self.sides else row == -1):
            return None
        return None if row == "" and self.holds_labels else row


def columns_of(tables: Sequence[Table], in_card: Declared) -> list[Column]:
    """The columns that any of the tables has. What the files declare counts before the card."""
    declared: Declared = {}
    schemas = [table.schema for table in tables]
    for table, schema in zip(tables, schemas):
        for path, feature in declared_in_file((schema.metadata or {}).get(b"huggingface"), table.file).items():
            known = declared.setdefault(path, feature)
            if "names" in feature and known.get("names", feature["names"]) != feature["names"]:
                cause = f"its classes of {'.'.join(path)} are not those of the files before it."
                raise LayoutError(cause, file=table.file, hint="Convert these files apart, and join them with concat.")
            declared[path] = feature if "names" in feature or known["_type"] == "Value" else known
    plain = {path for path, feature in declared.items() if feature["_type"] == "Value"}
    declared |= {path: feature for path, feature in in_card.items() if path in plain or path not in declared}
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise LayoutError(f"the files' columns differ in type: {error}.") from None
    return [column for each in schema for column in _columns((each.name,), (), each.type, declared)]


def _columns(path: Path, sides: tuple[int | None, ...], type: pa.DataType, declared: Declared) -> Iterator[Column]:
    """Structs are taken apart, but those in a list only if they are objects with boxes."""
    type = getattr(type, "storage_type", type)
    if isinstance(type, _LISTS):
        yield from _columns(path, (*sides, getattr(type, "list_size", None)), type.value_type, declared)
    elif pa.types.is_dictionary(type):
        yield from _columns(path, sides, type.value_type, declared)
    elif pa.types.is_struct(type) and not _is_file(type) and (not sides or _are_objects(sides, type)):
        for member in type:
            yield from _columns((*path, member.name), sides, member.type, declared)
    elif not pa.types.is_null(type):
        feature = declared.get(path, {})
        is_array = feature.get("_type", "").startswith("Array") and len(feature["shape"]) == len(sides)
        yield Column(path, tuple(feature["shape"]) if is_array else sides, type, feature)


def _is_file(type: pa.DataType) -> bool:
    return pa.types.is_struct(type) and {member.name for member in type} in ({"bytes", "path"}, {"bytes"})


def _are_objects(sides: tuple[int | None, ...], type: pa.StructType) -> bool:
    return len(sides) == 1 and any(_BOX.fullmatch(member.name) and isinstance(member.type, _LISTS) for member in type)
