"""The schema of a dataset after a commit that adds to it or updates it."""

from collections.abc import Sequence
from dataclasses import replace

from shardrec.errors import UsageError
from shardrec.fields import Field, Mask, Schema
from shardrec.fields.labels import Classes


def extend(existing: Schema, schema: Schema | None, mode: str) -> tuple[Schema, Schema]:
    """The fields that the commit writes, and all that the dataset will have."""
    if mode == "append":
        existing.check_same(schema := schema or existing)
        return schema.select(existing), existing
    if mode == "update":  # A schema may add fields, and repeat others, whose class tables may then be longer.
        repeated = {
            name: _first_classes(new, existing[name]) for name, new in (schema or {}).items() if name in existing
        }
        existing.select(repeated).check_same(Schema(repeated))
        whole = Schema({**existing, **(schema or {})})
        return whole, whole
    if not schema:
        raise UsageError("mode='add' needs a schema of the fields to add.")
    if taken := [name for name in schema if name in existing]:
        raise UsageError("the dataset has this field already.", field=taken[0])
    return schema, Schema({**existing, **schema})


def without(schema: Schema, names: Sequence[str]) -> Schema:
    if left := [name for name, field in schema.items() if field.of in names and name not in names]:
        raise UsageError(f"the fields {', '.join(left)} belong to the boxes.", hint="Remove those too.")
    return schema.select(name for name in schema if name not in names)


def _first_classes(new: Field, old: Field) -> Field:
    """`new`, with its class table cut to the length of `old`'s."""
    if not (isinstance(new, Classes) and new.names and old.names):
        return new
    count = len(old.names)
    if isinstance(new, Mask) and new.ignore in range(count, len(new.names)):
        raise UsageError(f"a new class would get the id {new.ignore}, which marks ignored pixels.")
    ids, colors = new.ids and new.ids[:count], new.colors and new.colors[:count]
    return replace(new, names=new.names[:count], ids=ids, colors=colors)
