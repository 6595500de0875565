"""Joining byte ranges."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from shardrec.storage.ranges import JoinedRange, join_ranges, read_joined

DATA = bytes(range(256))
RANGES = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 50)), max_size=12)


def test_ranges_within_the_gap_are_joined():
    joined = join_ranges([100, 0, 15, 31], [5, 10, 10, 1], gap=5)
    assert joined == [JoinedRange(0, 25, [1, 2]), JoinedRange(31, 32, [3]), JoinedRange(100, 105, [0])]


@given(RANGES, st.integers(0, 20), st.integers(1, 100))
def test_each_range_lies_in_one_group_of_bounded_length(ranges, gap, longest):
    groups = join_ranges([offset for offset, _ in ranges], [size for _, size in ranges], gap, longest)
    assert sorted(place for group in groups for place in group.members) == list(range(len(ranges)))
    assert all(before.start <= after.start for before, after in pairwise(groups))
    for group in groups:
        assert group.start == min(ranges[place][0] for place in group.members)
        assert group.end == max(sum(ranges[place]) for place in group.members)
        assert group.end - group.start <= longest or len(group.members) == 1


@given(RANGES, st.integers(0, 20))
def test_joined_reads_give_each_ranges_bytes(ranges, gap):
    def read(offsets, sizes):
        return [DATA[offset : offset + size] for offset, size in zip(offsets, sizes)]

    offsets, sizes = [offset for offset, _ in ranges], [size for _, size in ranges]
    assert read_joined(read, offsets, sizes, gap) == read(offsets, sizes)
