"""Ways to time work. A generator here runs one round for each `next`."""

import os
from collections.abc import Callable, Iterator
from time import perf_counter

from benchmarks.cases import RATE, Rounds

CORES = len(os.sched_getaffinity(0))


def streaming(batches: Iterator[object], batch_size: int, seconds: float) -> Rounds:
    """The rate of an endless stream."""
    while True:
        count, start = 0, perf_counter()
        # Workers tend to deliver together, so a round ends only when each can have delivered equally often.
        while not count or count % CORES or perf_counter() - start < seconds:
            next(batches)
            count += 1
        yield {RATE: count * batch_size / (perf_counter() - start)}


def passes(work: Callable[[], int], seconds: float, before: Callable[[], object] = lambda: None) -> Iterator[float]:
    """The rate of work that ends, and returns how much it did. What comes `before` each pass is not timed."""
    while True:
        count, spent = 0, 0.0
        while not count or spent < seconds:
            before()
            start = perf_counter()
            count += work()
            spent += perf_counter() - start
        yield count / spent


def duration(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start
