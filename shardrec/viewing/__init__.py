"""Pictures, cards and reports of datasets. docs/viewing.md describes them."""

from shardrec.viewing.pages import card, report
from shardrec.viewing.pictures import show, show_samples

__all__ = ["card", "report", "show", "show_samples"]
