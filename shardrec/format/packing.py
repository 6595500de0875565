"""Checksums and msgpack, and how faults in stored structure are reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgpack
from fastcrc import crc32

from shardrec.errors import DamageError, InputError, UsageError

# crc(data, previous) continues a checksum, so crc(b, crc(a)) == crc(a + b).
crc: Any = crc32.iscsi


def pack(value: object) -> bytes:
    return msgpack.packb(value)


def unpack(data: Any) -> Any:
    with parsing("metadata"):
        return msgpack.unpackb(data, strict_map_key=False)


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Turn the errors that a malformed structure causes in the code that reads it into a `DamageError`."""
    try:
        yield
    except (InputError, UsageError) as error:
        raise DamageError(f"invalid {what}: {error.cause}") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise DamageError(f"invalid {what}: {type(error).__name__}: {error}.") from None


def natural(value: object) -> int:
    """Check a count or an offset inside `parsing`."""
    if type(value) is not int or not 0 <= value < 2**62:
        raise ValueError(f"{value!r} is not a count")
    return value
