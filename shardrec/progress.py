"""A loader's place in its epochs."""

import operator
from collections.abc import Iterator


class Progress:
    """A pass that delivers two batches, or its last, uses up its epoch. A peek at one batch does not."""

    def __init__(self, steps: int) -> None:
        self._steps, self._pinned = steps, False
        self._next = self.reached = 0, 0  # (epoch, step): where the next pass starts, and where delivery got to.

    @property
    def next(self) -> tuple[int, int]:
        epoch, step = self._next
        return (epoch + 1, 0) if 0 < step == self._steps and not self._pinned else (epoch, step)

    def remaining(self) -> tuple[int, range]:
        epoch, first = self.next
        return epoch, range(first, self._steps)

    def deliver(self, epoch: int, steps: range) -> Iterator[int]:
        """Count each step as delivered as it is taken."""
        for step in steps:
            self.reached = epoch, step + 1
            if step == min(steps[0] + 1, steps[-1]):
                self._next = (self._next[0], 0) if self._pinned else (epoch + 1, 0)
            yield step

    def set_epoch(self, epoch: int) -> None:
        self._pinned = True
        if operator.index(epoch) != self._next[0]:
            self._next = operator.index(epoch), 0
        self.reached = self._next

    def resume(self, epoch: int, step: int) -> None:
        self._next = self.reached = epoch, step
