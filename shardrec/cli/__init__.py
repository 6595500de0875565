"""The `shardrec` command."""

from shardrec.cli.verbs import cli, main

__all__ = ["cli", "main"]
