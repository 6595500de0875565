"""A lock file that belongs to the process that took it."""

import os

import filelock


class ProcessLock(filelock.FileLock):  # type: ignore[misc, valid-type, unused-ignore]
    """A forked child shares its parent's lock, and older versions of filelock would release it as the child ends.

    The system drops the lock when its process dies, so a kill leaves nothing to clean up.
    """

    _holder = 0

    def take(self, patience: float = 0) -> bool:
        """Try for `patience` seconds, and return whether the lock was taken."""
        self._holder = os.getpid()
        try:
            self.acquire(patience, poll_interval=0.01)
        except filelock.Timeout:
            return False
        return True

    def release(self, force: bool = False) -> None:
        if os.getpid() == self._holder:
            super().release(force)
