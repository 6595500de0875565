"""The ways that pixels are stored."""
