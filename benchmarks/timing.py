"""Ways to time work. Each gives one round's figures for each `next`."""

import os
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter

from benchmarks.cases import RATE, SECONDS, Rounds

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


def passes(work: Callable[[], Iterable[int]], seconds: float, before: Callable[[], object] = lambda: None) -> Rounds:
    """The rate of work that ends, and that yields how many samples each step did. `before` each pass is not timed."""
    while True:
        count, spent = 0, 0.0
        while not count or spent < seconds:
            before()
            start = perf_counter()
            count += sum(work())
            spent += perf_counter() - start
        yield {RATE: count / spent}


def calls(work: Callable[[], object], before: Callable[[], object] = lambda: None) -> Rounds:
    """How long one call takes."""
    while True:
        before()
        yield {SECONDS: duration(work)}


def duration(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start
