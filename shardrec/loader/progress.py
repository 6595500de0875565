"""How far a loader has come through its epochs."""

from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from shardrec.errors import UsageError, whole

T = TypeVar("T")

UNFINISHED_PASS = "an earlier pass stopped in mid-epoch, and this rank cannot know whether the others made it too."


class Cursor(NamedTuple):
    """Points at one step of one epoch, or with `step` equal to the number of steps, at the epoch's end."""

    epoch: int
    step: int = 0
    last_size: int | None = None  # The number of samples in this epoch's last step, by default the plan's own.


class Progress:
    """Where the next pass over a loader starts, and where the delivered batches end.

    A pass uses up its epoch once it is asked for more than its first batch. One that is dropped before then was
    a peek, and changes nothing. After `set_epoch`, the epoch stays as set.

    Where ranks share a random order, a pass that stops early may be one rank's peek or every rank's short epoch.
    Asking the others could hang. So there only the last batch uses up an epoch, and after a pass that stopped early,
    the next is refused unless the program has set the epoch.
    """

    def __init__(self) -> None:
        self.steps = 0  # In each epoch.
        self.is_shared = False  # Whether other ranks follow the same random order.
        self.reached = self._next = Cursor(0)
        self._epoch_is_set = self._is_unfinished = False

    @property
    def next(self) -> Cursor:
        """Where the next pass starts. If a set epoch is at its end, that pass is empty."""
        finished = 0 < self._next.step == self.steps
        return Cursor(self._next.epoch + 1) if finished and not self._epoch_is_set else self._next

    def rest(self, start: Cursor) -> Iterator[Cursor]:
        """The cursors from `start` to the end of its epoch."""
        return (Cursor(start.epoch, step, start.last_size) for step in range(start.step, self.steps))

    def count(self, start: Cursor, batches: Iterable[T]) -> Generator[T, None, None]:
        """Yield the batches of a pass that begins at `start`, and record each as delivered."""
        origin, before = self._next, self.reached
        cursors = (Cursor(start.epoch, step + 1, start.last_size) for step in range(start.step, self.steps))
        deliveries = zip(batches, cursors)
        for batch, after_first in islice(deliveries, 1):
            self.reached = after_first
            try:
                yield batch
            except GeneratorExit:
                if self.reached is after_first:
                    self.reached = before
                raise
        if self._is_unfinished and not self._epoch_is_set:
            hint = (
                "To end epochs early, call loader.set_epoch(epoch) before each pass.\n"
                "To look at several batches, take them from loader.steps()."
            )
            raise UsageError(UNFINISHED_PASS, hint=hint)
        self._advance(start, origin, start.step + 1)
        for batch, after in deliveries:
            self.reached = after
            self._advance(start, origin, after.step)
            yield batch

    def set_epoch(self, epoch: int) -> None:
        """Stay in this epoch. A cursor in the middle of it, from `move_to`, still holds for the next pass."""
        epoch, self._epoch_is_set = whole("epoch", epoch, 0), True
        self.move_to(self._next if epoch == self._next.epoch else Cursor(epoch))

    def move_to(self, cursor: Cursor) -> None:
        self.reached = self._next = cursor
        self._is_unfinished = False

    def _advance(self, start: Cursor, origin: Cursor, steps_done: int) -> None:
        """Use up a pass's epoch if it has come far enough, unless something has moved the next pass from `origin`."""
        if self._next is origin:
            self._is_unfinished = self.is_shared and steps_done < self.steps
            if not self._is_unfinished:
                self._next = Cursor(start.epoch if self._epoch_is_set else start.epoch + 1)
