import tracemalloc

import numpy as np

from shardrec.buffers import allocate

SIZE = 3_000_001


def test_memory_is_not_used_again_while_any_view_of_it_lives():
    first = allocate((SIZE,))
    first[:] = 1
    view = first[5:9].view(np.int32)
    del first
    others = [allocate((SIZE,)) for _ in range(10)]
    assert not any(np.shares_memory(view, other) for other in others)
    assert view.tolist() == [0x01010101]


def test_memory_is_aligned_and_used_again_once_it_is_free():
    address = allocate((SIZE,)).ctypes.data
    assert (address % 64, allocate((SIZE,)).ctypes.data) == (0, address)


def test_spare_memory_is_bounded_in_bytes():
    tracemalloc.start()
    arrays = [allocate((megabytes << 20,)) for megabytes in (3, 30, 120, 250) for _ in range(8)]
    del arrays
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 385 << 20
