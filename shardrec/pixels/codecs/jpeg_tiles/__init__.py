"""JPEG files stored as tiles of their own quantised coefficients. docs/format.md specifies the bytes."""
