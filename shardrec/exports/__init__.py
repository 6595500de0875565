"""Datasets in other formats, so that nobody is locked in."""

from shardrec.exports.exporting import KINDS, export
from shardrec.exports.job import Export

__all__ = ["KINDS", "Export", "export"]
