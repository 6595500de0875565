"""What `on_damage="fill"` lets pass, and what it does not."""

import copy

from shardrec.dataset import View
from shardrec.errors import DamageError, ShardrecError


class Tolerance:
    """Counts the damaged samples of each epoch, in which this rank reads `samples`."""

    def __init__(self, view: View, samples: int) -> None:
        self._view = view
        # A tenth, but ten in a small dataset, and never more than half.
        self._most = max(samples // 10, min(10, samples // 2), 1)
        self._keys_by_epoch: dict[int, set[str]] = {}
        self.damaged: dict[str, ShardrecError] = {}

    def admit(self, epoch: int, error: ShardrecError) -> None:
        """Record a damaged sample, or raise if training on without it would be training on filler."""
        if error.key is None:  # The index is damaged, so no sample can be read.
            raise error
        if error.key not in self.damaged:
            self._view.check_still_there()
        self._keys_by_epoch.pop(epoch - 2, None)
        keys = self._keys_by_epoch.setdefault(epoch, set())
        keys.add(error.key)
        self.damaged[error.key] = copy.copy(error)  # A copy has no traceback, which would keep a batch in memory.
        if len(keys) > self._most:
            cause = f"over {self._most:,} samples of this epoch are damaged, which is too many for on_damage='fill'."
            raise DamageError(cause, file=self._view.path, hint=f"The latest: {error}") from error
