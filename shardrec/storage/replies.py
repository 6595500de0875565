"""Checks that a reply holds the bytes that were asked for. fsspec's drivers take that on trust."""

import re
from collections.abc import Mapping

from shardrec.errors import StorageError
from shardrec.storage.failures import BadReplyError, RangeIgnoredError, StatusError


def range_header(offset: int, size: int) -> str:
    return f"bytes={offset}-{offset + size - 1}"


def range_ends(header: str) -> tuple[int, int]:
    """The first and the last byte that a Range header asks for."""
    first, last = header.removeprefix("bytes=").split("-")
    return int(first), int(last)


def check_range(asked: str, status: int, headers: Mapping[str, str]) -> tuple[int, int | None]:
    """How many bytes of the range `asked` a reply holds, and the file's size. One with other bytes is refused."""
    if status not in (200, 206):
        raise StatusError(status, headers)
    if headers.get("content-encoding", "identity") not in ("identity", "", "aws-chunked"):
        raise StorageError("the server compresses this file, so its ranges are not the file's.")
    first, last = range_ends(asked)
    length = int(headers["content-length"]) if "content-length" in headers else None
    if status == 200 and "content-range" not in headers:
        if length is None or (length and first) or length > last + 1 - first:
            raise RangeIgnoredError
        return length, length
    sent = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", headers.get("content-range", ""))
    if sent and sent[3] == str(first) and length == 0:  # Azurite answers so for a range that starts at the end.
        return 0, first
    count = int(sent[2]) + 1 - first if sent and int(sent[1]) == first else 0
    if not sent or not 0 < count <= last + 1 - first or length not in (None, count):
        raise BadReplyError("the server sent a different range from the one asked for")
    return count, None if sent[3] == "*" else int(sent[3])


def check_length(data: bytes, count: int) -> bytes:
    if len(data) != count:
        raise BadReplyError(f"the reply held {len(data):,} of {count:,} bytes")
    return data
