"""Reading samples, and views of datasets."""

from shardrec.dataset.dataset import Dataset, concat, open

__all__ = ["Dataset", "concat", "open"]
