"""Joining byte ranges that lie close together, so that one read fetches several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

LONGEST_READ = 8 << 20


@dataclass(slots=True)
class JoinedRange:
    """The bytes from `start` up to `end`. `members` are the places, in the caller's lists, of the ranges inside."""

    start: int
    end: int
    members: list[int]


def join_ranges(
    offsets: Sequence[int], sizes: Sequence[int], gap: int, longest: int = LONGEST_READ
) -> list[JoinedRange]:
    """Group ranges that are at most `gap` bytes apart. They may overlap and come in any order.

    Each range is a member of exactly one group, and groups and members are in order of offset.
    Only a group with a single member can be longer than `longest`.
    """
    groups: list[JoinedRange] = []
    latest_end = -1  # A range that ends after this would make the last group too long.
    for place in sorted(range(len(offsets)), key=offsets.__getitem__):
        start = offsets[place]
        end = start + sizes[place]
        if end <= latest_end and start - (last := groups[-1]).end <= gap:
            last.members.append(place)
            if end > last.end:
                last.end = end
        else:
            groups.append(JoinedRange(start, end, [place]))
            latest_end = start + longest if end - start <= longest else -1
    return groups


def read_joined(
    read: Callable[[list[int], list[int]], Sequence[bytes]], offsets: Sequence[int], sizes: Sequence[int], gap: int
) -> list[bytes]:
    """The bytes of each range, from one call of `read(offsets, sizes)` with the joined ranges."""
    groups = [group for group in join_ranges(offsets, sizes, gap) if group.end > group.start]
    fetched = read([group.start for group in groups], [group.end - group.start for group in groups])
    pieces = [b""] * len(offsets)
    for group, data in zip(groups, fetched):
        for place in group.members:
            start = offsets[place] - group.start
            pieces[place] = data[start : start + sizes[place]]
    return pieces
