"""Batches for training and evaluation, planned from the index."""

from shardrec.loader.loader import Loader, engine_of

__all__ = ["Loader", "engine_of"]
