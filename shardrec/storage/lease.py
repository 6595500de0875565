"""One writer at a time, in a store that has no locks.

A writer puts up a claim under a name of its own, and then looks for others. Of two writers at least one sees the
other's claim, provided that a listing shows what has been written, as it does on S3, Google's and Azure's stores.
"""

import json
import os
import random
import secrets
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Self

from shardrec.errors import MissingFileError, StorageError
from shardrec.storage.base import Store
from shardrec.storage.file_lock import ProcessLock
from shardrec.threads import stop_when

LEASE = 120.0  # Seconds that a claim lasts unless it is renewed.


def _owner_file(name: str) -> str:
    """The local file that a claim's owner keeps locked for as long as it lives."""
    return os.path.join(tempfile.gettempdir(), f"shardrec-{name}.lock")


def _died_here(name: str) -> bool:
    """Whether a claim's owner ran on this machine and is dead."""
    with suppress(OSError):
        if os.path.exists(_owner_file(name)) and (lock := ProcessLock(_owner_file(name))).take():
            lock.release()
            return True
    return False


class Lease:
    """The right to write, held inside `with`. `claims` is the folder of claims. `release` removes one, quietly."""

    def __init__(self, claims: Store, url: str, release: Callable[[str], None]) -> None:
        self._claims, self._url, self._release = claims, url, release
        self._name, self._process = secrets.token_hex(8), os.getpid()
        self._alive = ProcessLock(_owner_file(self._name), thread_local=False)
        self._done = threading.Event()
        self._renewer = threading.Thread(target=self._keep, name="lease", daemon=True)
        self._renewed, self._lost = 0.0, False

    def __enter__(self) -> Self:
        self._alive.take()
        try:
            # Writers that start together may each see the other. Both step back, and one returns sooner.
            for pause in (0.1, 0.3, 0):
                if (rival := self._claim()) is None:
                    self._renewer.start()
                    return self
                self._claims.delete(self._name)
                time.sleep(random.SystemRandom().uniform(0, pause))
            hint = f"If it was killed, its claim ends within {LEASE:.0f} seconds."
            raise StorageError(f"another writer has this dataset open ({rival}).", file=self._url, hint=hint)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *error: object) -> None:
        if os.getpid() != self._process:
            return
        self._done.set()
        if self._renewer.is_alive() and self._renewer is not threading.current_thread():
            self._renewer.join()
        self._release(self._name)
        self._alive.release()
        with suppress(OSError):
            os.unlink(_owner_file(self._name))

    def confirm(self) -> None:
        """Raise if the claim lapsed, as when a machine sleeps, and another writer has been here since."""
        if time.time() - self._renewed > LEASE / 2:
            self._renew()
        self._check_not_lost()

    def confirm_claim(self) -> None:
        """Raise if another writer has removed the claim. A renewal that an outage held up must not put it back."""
        if time.time() - self._renewed > LEASE / 2 and self._name not in self._claims.names():
            self._lost = True
        self._check_not_lost()

    def _check_not_lost(self) -> None:
        if self._lost:
            raise StorageError("another writer took over while this one was out of touch.", file=self._url)

    def _keep(self) -> None:
        stop_when(self._done)
        while not self._done.wait(LEASE / 6):
            with suppress(StorageError, CancelledError):
                self._renew()

    def _renew(self) -> None:
        if self._lost or self._name not in self._claims.names():
            self._lost = True
            return
        lapsed = time.time() - self._renewed > LEASE / 2
        # While our claim is in force, any other claim belongs to a writer that is about to be refused.
        if not lapsed:
            self._renewed = self._put()
        elif self._claim() is not None:
            self._lost = True

    def _put(self) -> float:
        now = time.time()
        with self._claims.create(self._name) as file:
            owner = f"process {self._process} on {socket.gethostname()}"
            file.write(json.dumps({"owner": owner, "until": now + LEASE}).encode())
        return now

    def _claim(self) -> str | None:
        """Put up the claim. Returns the owner of another that is in force, and removes those that are not."""
        now = self._put()
        for name in self._claims.names():
            if name != self._name and name.isalnum():
                if owner := self._owner(name):
                    return owner
                self._claims.delete(name)
                with suppress(OSError):
                    if _died_here(name):
                        os.unlink(_owner_file(name))
        self._renewed = now
        return None

    def _owner(self, name: str) -> str | None:
        with suppress(MissingFileError, ValueError, KeyError, TypeError):
            claim = json.loads(self._claims.read_file(name))
            if claim["until"] > time.time() and not _died_here(name):
                return str(claim["owner"])
        return None
