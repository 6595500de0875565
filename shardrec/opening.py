"""The dataset that users get: one that can also draw itself."""

from collections.abc import Mapping
from typing import Any

from shardrec import dataset
from shardrec.storage import Cache, Location


class Dataset(dataset.Dataset):
    __doc__ = dataset.Dataset.__doc__

    # `viewing` is built on datasets, so these two cannot be in the class below it. It loads Pillow, so it loads late.

    def show(self, where: Any = None, **options: Any) -> Any:
        """A picture of one sample or several, with their masks, boxes and names."""
        from shardrec import viewing

        return viewing.show_samples(self, where, **options)

    def _repr_html_(self) -> str:
        from shardrec import viewing

        return viewing.card(self)


def open(path: Location, *, storage_options: Mapping[str, Any] | None = None, cache: Cache | None = None) -> Dataset:
    """Open the dataset in a folder or at an fsspec URL. Only its manifest is read."""
    return Dataset(dataset.view_of(dataset.open(path, storage_options=storage_options, cache=cache)))
