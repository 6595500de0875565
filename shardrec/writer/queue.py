"""The samples that a writer has accepted, on their way into shards."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from shardrec.errors import ShardrecError, UsageError
from shardrec.format.shard import Notes, Summary
from shardrec.format.table import Record
from shardrec.index.files import column_types
from shardrec.writer.commit import Commit
from shardrec.writer.shard import ShardWriter

QUEUE_BYTES = 256 << 20


class RecordQueue:
    """Writes records to a commit's shards in the order of their arrival, and then publishes or abandons the commit.

    Any failure here may have lost a sample that was accepted, so it abandons the commit.
    """

    def __init__(self, commit: Commit, shard_bytes: int, threads: int) -> None:
        self.rows, self.notes = 0, Notes()  # The next shard that is finished takes the notes.
        self._commit, self._shard_bytes, self._most_waiting = commit, shard_bytes, 2 * threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="shardrec")
        self._waiting: deque[tuple[Future[Record] | Record, int]] = deque()  # Each with the bytes that it holds.
        self._waiting_bytes = 0
        self._shard: ShardWriter | None = None
        self._finished: list[Summary] = []
        self._lock = threading.RLock()
        self.ended = self.published = False

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep other threads out. `put`, `put_later` and `publish` are called inside this."""
        url = self._commit.store.url
        if self._commit.is_inherited:
            hint = "Return samples to that process, and write them there."
            raise UsageError("this writer belongs to the process that opened it.", file=url, hint=hint)
        with self._lock:
            if self.ended:
                state = "is closed" if self.published else "is closed: it failed earlier, and published nothing"
                raise UsageError(f"this writer {state}.", file=url)
            yield

    def put(self, record: Record) -> None:
        try:  # This is `or_abandon`, without its cost for each small sample.
            self._append(record, sum([len(value.payload) for value in record.values()]))
        except BaseException:
            self.end()
            raise

    def put_later(self, encode: Callable[[], Record], size: int) -> None:
        """Take a sample of `size` bytes, which another thread will encode."""
        with self.or_abandon():
            self._append(self._pool.submit(encode), size)

    def publish(self, changed_rows: np.ndarray | None = None) -> None:
        with self.or_abandon():
            while self._waiting:
                self._write_oldest()
            # An update always has a shard, so that its index is not the only file that says what it removes.
            if self._shard or self.notes != Notes() or (changed_rows is not None and not self._finished):
                self._finish_shard()
            self._commit.publish(self._commit.prepare(self._finished, changed_rows))
        self.end(as_published=True)

    def end(self, join: bool = True, as_published: bool = False) -> None:
        """Release everything, and delete whatever is not published. The garbage collector must not `join` threads."""
        self.published |= as_published
        if self._commit.is_inherited:
            return
        with self._lock:
            if self.ended:
                return
            self.ended = True
            try:
                self._waiting.clear()
                self._pool.shutdown(join, cancel_futures=True)
                if self._shard is not None:
                    self._shard.abandon(ShardrecError("abandoned"))
            finally:
                self._commit.close()

    @contextmanager
    def or_abandon(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.end()
            raise

    def _append(self, record: Future[Record] | Record, size: int) -> None:
        self._waiting.append((record, size))
        self._waiting_bytes += size
        self.rows += 1
        while len(self._waiting) > self._most_waiting or self._waiting_bytes > QUEUE_BYTES:
            self._write_oldest()

    def _write_oldest(self) -> None:
        record, size = self._waiting.popleft()
        self._waiting_bytes -= size
        shard = self._open_shard()
        shard.add(record.result() if isinstance(record, Future) else record)
        if shard.size >= self._shard_bytes:
            self._finish_shard()

    def _open_shard(self) -> ShardWriter:
        if self._shard is None:
            store, origin = self._commit.store, self._commit.origin
            self._shard = ShardWriter(store, origin, column_types(origin), len(self._finished))
        return self._shard

    def _finish_shard(self) -> None:
        self._finished.append(self._open_shard().finish(self.notes))
        self._shard, self.notes = None, Notes()
