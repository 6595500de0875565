"""The files that a conversion reads: in folders and archives, here or at a URL."""
