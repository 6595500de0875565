"""Batches for training and evaluation, planned from the index."""

from shardrec.loader.loader import Loader

__all__ = ["Loader"]
