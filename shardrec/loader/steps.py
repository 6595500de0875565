"""A loader's batches over many epochs, as one sequence."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from shardrec.errors import NotFoundError, UsageError
from shardrec.loader import uneven
from shardrec.loader.engine import Engine
from shardrec.loader.progress import Cursor
from shardrec.loader.samplers import USE_THE_LOADER


class Steps(Sequence[Any]):
    """What `Loader.steps` returns. Indexing makes one batch on the calling thread, and iterating reads ahead.

    A slice is another such sequence. None of this reads or changes the loader's epoch and state.
    """

    def __init__(self, engine: Engine, numbers: range, description: str) -> None:
        self._engine, self._numbers, self._description = engine, numbers, description

    def __len__(self) -> int:
        caller = sys._getframe(1).f_globals.get("__name__")
        if caller == "torch.utils.data.distributed" and self._engine.plan.world_size > 1:
            cause = "these steps are one rank's share already, and a DistributedSampler would divide them again."
            raise UsageError(cause, hint=USE_THE_LOADER)
        return len(self._numbers)

    def __getitem__(self, where: Any) -> Any:
        if isinstance(where, slice):
            return Steps(self._engine, self._numbers[where], self._description)
        try:
            number = self._numbers[where]
        except IndexError:
            raise NotFoundError(f"there is no step {where} among {len(self)}.") from None
        return self._engine.batch_at(self._cursor(number))

    def __iter__(self) -> Iterator[Any]:
        batches = self._engine.batches_at(map(self._cursor, self._numbers))
        return uneven.guarded(self._engine.plan, map(self._cursor, self._numbers), batches)

    def __repr__(self) -> str:
        """It is the same in every run, since Grain compares it when it restores a checkpoint."""
        return f"<shardrec steps {self._numbers} of {self._description}>"

    def _cursor(self, number: int) -> Cursor:
        return Cursor(*divmod(number, len(self._engine.plan)))
