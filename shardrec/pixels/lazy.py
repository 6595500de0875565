"""Importing Numba takes longer than importing all of shardrec, so it waits for the first loop that needs it."""

import functools
import importlib
from typing import Any


@functools.cache
def loops(module: str) -> Any:
    return importlib.import_module(f"shardrec.pixels.{module}")
