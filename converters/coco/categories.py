"""One class table for the categories of several COCO files."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from shardrec import InputError

from .document import Document, Id

Category = dict[str, Any]


class Categories:
    """The categories of all files in the order of their ids. A name means one class, however a file numbers it."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self.messages: list[str] = []
        self._by_id: dict[Id, Category] = {}
        self._used = {
            (id, document.categories[id]["name"])
            for document in documents
            for id in document.used_categories
            if id in document.categories
        }
        merged = {document: self._merge(document) for document in documents}
        self.ids = sorted(self._by_id, key=lambda id: (isinstance(id, str), id))
        label_of = {id: label for label, id in enumerate(self.ids)}
        # For each document, the label of each of its own category ids.
        self.labels = {document: {own: label_of[id] for own, id in ids.items()} for document, ids in merged.items()}

    def table(self) -> dict[str, Any]:
        """The class table, as `Labels` and `Mask` take it."""
        categories = [self._by_id[id] for id in self.ids]
        colors = [category.get("color") for category in categories]
        usable = colors and all(map(_is_colour, colors))
        return {"names": [each["name"] for each in categories], "ids": self.ids, "colors": colors if usable else None}

    def _merge(self, document: Document) -> dict[Id, Id]:
        """Add a document's categories, and return the table's id for each of its own."""
        by_name = {category["name"]: id for id, category in self._by_id.items()}
        ids = {}
        for own, category in self._told_apart(document.categories).items():
            if own in self._by_id and self._by_id[own]["name"] == category["name"]:
                id = own
            elif category["name"] in by_name:
                id = by_name[category["name"]]
            elif own in self._by_id:
                numbers = [id for id in (*self._by_id, *document.categories) if isinstance(id, int)]
                id = max(numbers, default=0) + 1
            else:
                id = own
            self._by_id[id] = category | self._by_id.get(id, {})
            ids[own] = id
        if len(set(ids.values())) < len(ids):
            cause = "two of its categories share a name and have other ids in another file, so they cannot be matched."
            raise InputError(cause, file=document.file, hint="Give each category a name of its own.")
        if list(ids) != list(ids.values()):
            self.messages.append(f"{document.file} numbers the categories differently: they were matched by name.")
        return ids

    def _told_apart(self, categories: dict[Id, Category]) -> dict[Id, Category]:
        """The categories, with a new name for any unused one that has the name of another.

        Roboflow adds a parent category without objects, and often names it like one of the real classes.
        """
        namesakes = defaultdict(list)
        for id, category in categories.items():
            namesakes[category["name"]].append(id)
        renamed = dict(categories)
        for name, ids in namesakes.items():
            keepers = [id for id in ids if (id, name) in self._used] or ids[-1:]
            for id in set(ids).difference(keepers):
                renamed[id] = categories[id] | {"name": f"{name} (unused)"}
        return renamed


def _is_colour(value: object) -> bool:
    return isinstance(value, list) and len(value) == 3 and all(level in range(256) for level in value)
