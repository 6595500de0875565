"""Reading samples, and views of datasets."""

from shardrec.dataset.dataset import Dataset, concat, open, view_of
from shardrec.dataset.view import View

__all__ = ["Dataset", "View", "concat", "open", "view_of"]
