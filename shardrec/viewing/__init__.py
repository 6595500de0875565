"""Pictures, cards and reports of datasets."""
