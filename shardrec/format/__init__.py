"""The bytes of a dataset, as docs/format.md specifies them. Nothing here does I/O."""
