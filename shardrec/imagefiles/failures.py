"""Deciding whom to blame when decoding fails: the file, or this machine."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from shardrec.errors import DecodeError, InputError, ShardrecError

# The C libraries under Pillow, simplejpeg and imagecodecs say these things only in their messages.
_MACHINE_FAILURE = re.compile(
    "(insufficient|out.of|not enough).memory|memory allocation|could not create JPEG decoder"
    "|not available|no codec available|requires the",
    re.IGNORECASE,
)
_CUT = re.compile("not enough image data|truncated", re.IGNORECASE)


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turn whatever a parser or a library raises into an InputError, or a DecodeError if the file is not to blame."""
    try:
        yield
    except ShardrecError:
        raise
    except MemoryError:
        raise DecodeError(f"there is not enough memory to decode the {what}.") from None
    except Exception as error:
        cause = str(error).rstrip(".") or type(error).__name__
        if is_machine_failure(error):
            raise DecodeError(f"this machine cannot decode the {what}: {cause}.") from error
        if isinstance(error, EOFError) or _CUT.search(cause):
            raise InputError(f"the {what} is cut short.") from None
        raise InputError(f"the {what} is corrupt: {cause}.") from error


def is_machine_failure(error: Exception) -> bool:
    return isinstance(error, ImportError) or bool(_MACHINE_FAILURE.search(str(error)))


@contextmanager
def needing_memory(size: int) -> Iterator[None]:
    """For a decoder that needs about `size` bytes, and reports a lack of memory as it reports a corrupt file."""
    try:
        yield
    except Exception:
        np.empty(size, np.uint8)  # This touches no page, and raises MemoryError if memory is what was lacking.
        raise
