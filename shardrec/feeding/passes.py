"""Which step each pass over a framework's dataset starts at."""

from shardrec.errors import UsageError
from shardrec.feeding.keras_call import KerasCall
from shardrec.loader.progress import UNFINISHED_PASS

LONGEST_PEEK = 8  # Steps. It is more than a distribution strategy prefetches for a program that takes one.


class Passes:
    """Gives each pass the next epoch, except that a peek leaves its epoch to the pass after it.

    Steps are numbered through all epochs. A peek is a pass that ends after one step. Where there are several ranks
    or replicas it can be `LONGEST_PEEK` steps long, because only one of them may have peeked, and through a prefetch.

    `is_shared` says that other processes follow the same random order. A longer pass that stops early is then in
    doubt, as in `Progress`, and the next is refused. One that Keras was told to cut short is every process's.
    """

    def __init__(self, steps_per_epoch: int, ranks: int, is_shared: bool) -> None:
        self._length, self._ranks, self.is_shared = steps_per_epoch, ranks, is_shared
        self.next_epoch = 0
        self._pinned: int | None = None
        self._delivered: dict[int, int] = {}  # By the first step of a pass, how many steps it has delivered.
        self._peek_length = self._longest_peek(None)
        self._may_stop_early = False
        self._unfinished: int | None = None  # The first step of a pass that is in doubt unless it goes on to its end.
        self.latest = 0  # The first step of the latest pass.

    def begin(self, call: KerasCall | None) -> int:
        """The first step of a new pass over one epoch."""
        epoch = max(self.next_epoch, -(-self._steps_done(call) // self._length))
        self.latest = epoch * self._length if self._pinned is None else self._pinned
        self._delivered[self.latest] = 0
        self._peek_length = self._longest_peek(call)
        self._may_stop_early = bool(call and call.steps_per_epoch)
        if self._pinned is not None:
            self._unfinished = None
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
        if self.is_shared and steps > self._peek_length:
            self._refuse_after_unfinished(first_step)
            has_ended = (first_step + steps) % self._length == 0
            self._unfinished = None if has_ended or self._may_stop_early else first_step

    def restore(self, next_epoch: int) -> None:
        self.next_epoch, self._unfinished = next_epoch, None

    def pin(self, step: int | None) -> None:
        """Start every pass at this step. None undoes that."""
        self._pinned = step

    def _refuse_after_unfinished(self, first_step: int) -> None:
        if self._unfinished not in (None, first_step):
            hint = (
                "To end epochs early, give fit steps_per_epoch, or keep one iterator of a dataset with repeat=True.\n"
                "To look at batches, make a second dataset. A peek reads as far ahead as a .prefetch() does."
            )
            raise UsageError(UNFINISHED_PASS, hint=hint)

    def _longest_peek(self, call: KerasCall | None) -> int:
        if call and call.is_building:
            return self._length
        has_others = self._ranks > 1 or (call and call.has_replicas)
        return min(LONGEST_PEEK if has_others else 1, self._length - 1)

    def _steps_done(self, call: KerasCall | None) -> int:
        """How many steps lie before Keras's present epoch, including those of a run that it has restored."""
        return (call.epoch or 0) * (call.steps_per_epoch or self._length) if call else 0
