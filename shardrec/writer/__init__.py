"""Checking samples, writing shards, and publishing them."""

from shardrec.writer.writer import CopyingWriter, Writer

__all__ = ["CopyingWriter", "Writer"]
