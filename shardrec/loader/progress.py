"""A loader's place in its epochs."""

from collections.abc import Iterator

from shardrec.errors import UsageError, whole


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
        if first == self._steps:  # A state from the end of a set epoch has this one empty pass left.
            self._next = epoch, 0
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
        if (epoch := whole("epoch", epoch, 0)) != self._next[0]:
            self._next = epoch, 0
        self.reached = self._next

    def resume(self, epoch: int, step: int) -> None:
        if whole("step", step, 0) > self._steps:
            raise UsageError(f"this state is at step {step} of {self._steps}.")
        self._next = self.reached = whole("epoch", epoch, 0), int(step)
