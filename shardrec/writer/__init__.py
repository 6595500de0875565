"""Checking samples, writing shards, and publishing them."""

from shardrec.writer.writer import Writer

__all__ = ["Writer"]
