"""One entry per kind of source dataset. Each describes its source; `shardrec.convert` does the rest."""
