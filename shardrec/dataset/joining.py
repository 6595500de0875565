"""Views end to end."""

from collections.abc import Sequence
from itertools import accumulate

from shardrec.dataset.selection import Selection
from shardrec.dataset.view import View
from shardrec.fields import Schema
from shardrec.index.catalog import Catalog


def join(views: Sequence[View]) -> View:
    first = views[0]
    for view in views:
        first.schema.check_same(view.schema)
    catalogs = list(dict.fromkeys(view.catalog for view in views))
    # Transforms need the image's size and the boxes even where those are not selected, so all shared fields stay.
    shared = {
        name: field
        for name, field in first.stored_schema.items()
        if all(type(catalog.schema.get(name)) is type(field) for catalog in catalogs)
    }
    joined = Catalog(Schema(shared), [source for catalog in catalogs for source in catalog.sources])
    for view in views:
        view.check_size_field(joined.schema.size_field)
    first_rows = dict(zip(catalogs, accumulate((catalog.rows for catalog in catalogs), initial=0)))
    selection = Selection.join([(first_rows[view.catalog], view.selection) for view in views])
    return View(joined, selection, first.schema, max(view.splits for view in views))
