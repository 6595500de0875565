"""Which step each pass over a framework's dataset starts at."""

from shardrec.feeding.keras_call import KerasCall

LONGEST_PEEK = 8  # Steps. It is more than a distribution strategy prefetches for a program that takes one.


class Passes:
    """Gives each pass the next epoch, except that a peek leaves its epoch to the pass after it.

    Steps are numbered through all epochs. A peek is a pass that ends after one step. Where there are several ranks
    or replicas it can be `LONGEST_PEEK` steps long, because only one of them may have peeked, and through a prefetch.
    """

    def __init__(self, steps_per_epoch: int, ranks: int) -> None:
        self._length, self._ranks = steps_per_epoch, ranks
        self.next_epoch = 0
        self._pinned: int | None = None
        self._delivered: dict[int, int] = {}  # By the first step of a pass, how many steps it has delivered.
        self._peek_length = self._longest_peek(None)
        self.latest = 0  # The first step of the latest pass.

    def begin(self, call: KerasCall | None) -> int:
        """The first step of a new pass over one epoch."""
        epoch = max(self.next_epoch, -(-self._steps_done(call) // self._length))
        self.latest = epoch * self._length if self._pinned is None else self._pinned
        self._delivered[self.latest] = 0
        self._peek_length = self._longest_peek(call)
        return self.latest

    def begin_endless(self, call: KerasCall | None, start_step: int) -> int:
        """The first step of a pass that never ends."""
        return start_step or self._steps_done(call)

    def count_delivered(self, first_step: int, steps: int) -> None:
        """Note how far a pass has come. One that has not begun here, or has gone back, is from a checkpoint."""
        is_restored = steps <= self._delivered.get(first_step, steps)
        self._delivered[first_step] = steps
        following = first_step // self._length + (steps > self._peek_length)
        self.next_epoch = following if is_restored else max(self.next_epoch, following)

    def pin(self, step: int | None) -> None:
        """Start every pass at this step. None undoes that."""
        self._pinned = step

    def _longest_peek(self, call: KerasCall | None) -> int:
        if call and call.is_building:
            return self._length
        is_shared = self._ranks > 1 or (call and call.has_replicas)
        return min(LONGEST_PEEK if is_shared else 1, self._length - 1)

    def _steps_done(self, call: KerasCall | None) -> int:
        """How many steps lie before Keras's present epoch, including those of a run that it has restored."""
        return (call.epoch or 0) * (call.steps_per_epoch or self._length) if call else 0
