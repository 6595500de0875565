"""Views end to end."""

from collections.abc import Sequence
from dataclasses import replace

from shardrec.dataset.common_classes import with_common_classes
from shardrec.dataset.selection import Selection
from shardrec.dataset.view import View
from shardrec.errors import UsageError
from shardrec.fields import Field, Schema
from shardrec.index.joined import JoinedCatalog


def join(views: Sequence[View], classes: str) -> View:
    if classes not in ("same", "union"):
        raise UsageError(f"classes must be 'same' or 'union', not {classes!r}.")
    for name in views[0].schema:
        views = with_common_classes(views, name, classes == "union")
    optional = {name for view in views for name, field in view.stored_schema.items() if field.optional}

    def widened(schema: Schema) -> dict[str, Field]:
        return {name: replace(field, optional=name in optional) for name, field in schema.items()}

    schema = Schema(widened(views[0].schema))
    for view in views:
        schema.check_same(Schema(widened(view.schema)))
    catalogs = list(dict.fromkeys(view.catalog for view in views))
    # Transforms need the image's size and the boxes even where those are not selected, so all shared fields stay.
    shared = {
        name: field
        for name, field in widened(views[0].stored_schema).items()
        if all(type(catalog.schema.get(name)) is type(field) for catalog in catalogs)
    }
    joined = JoinedCatalog(Schema(shared), catalogs)
    for view in views:
        view.check_size_field(joined.schema.size_field)
    first_rows = dict(zip(catalogs, joined.starts))
    selection = Selection.join([(first_rows[view.catalog], view.selection) for view in views])
    return View(joined, selection, schema, max(view.splits for view in views))
