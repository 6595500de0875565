"""Writing a dataset, sample by sample."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import TracebackType
from typing import Any, Self

from shardrec.cpus import cores
from shardrec.errors import InputError, ShardrecError, UsageError
from shardrec.fields import Boxes, Schema
from shardrec.format.shard import Notes, Summary
from shardrec.format.table import Stored
from shardrec.index.catalog import Catalog
from shardrec.pixels.picture import Picture
from shardrec.storage import Location, open_store
from shardrec.threads import ahead
from shardrec.writer.commit import Commit
from shardrec.writer.encoder import Draft, Encoder, stored_key
from shardrec.writer.shard import SHARD_BYTES, ShardWriter

_WORTH_A_THREAD = 32 << 10  # Bytes of pixels.


class Writer:
    """Writes samples, and publishes them when its `with` block ends without an exception.

    mode: "create" a dataset, "overwrite" one, "append" samples to one, or "add" the schema's fields to all of its
        samples, in their order.
    exif: "apply" or "ignore" images' EXIF orientation. "auto" applies it, unless annotations make that a guess.
    metadata: JSON to keep with the dataset.
    """

    def __init__(
        self,
        path: Location,
        schema: Mapping[str, Any] | None = None,
        *,
        mode: str = "create",
        exif: str = "auto",
        metadata: Mapping[str, Any] | None = None,
        shard_bytes: int = SHARD_BYTES,
        threads: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        store, fields = open_store(path, storage_options), None if schema is None else Schema(schema)
        Encoder(fields or Schema({}), exif)  # Refuses a wrong option before the folder is touched.
        self._threads = threads or cores()
        self._pool = ThreadPoolExecutor(self._threads, thread_name_prefix="shardrec")
        self._commit = Commit(store, fields, mode, metadata)
        self.schema, base = self._commit.schema, self._commit.base
        self._encoder, self._layout = Encoder(self.schema, exif), self.schema.layout()
        self._existing = Catalog(Schema.parse(base.schema), [(store, base)]) if base else None
        self._adding, self._shard_bytes = mode == "add", shard_bytes
        self._pending: deque[Future[dict[str, Stored]] | dict[str, Stored]] = deque()
        self._shard: ShardWriter | None = None
        self._shards: list[Summary] = []
        self._keys: set[str] = set()
        self._rows, self._lock = 0, threading.RLock()
        self._closed = self._published = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None:
            self.close()
        else:
            self._end()

    def __len__(self) -> int:
        return self._rows

    def write(self, sample: Mapping[str, Any], key: str | None = None) -> None:
        """Add a sample, or raise `InputError` and stay usable. Files are decoded here; compression goes on behind.

        Without `key` or `sample["key"]`, the key is the sample's position.
        """
        key, checked = self._check(sample, key, self._rows)
        large = any(isinstance(v, Picture) and v.pixels.nbytes > _WORTH_A_THREAD for v in checked.values())
        self._put(key, checked, later=large)

    def write_many(self, samples: Iterable[Mapping[str, Any]]) -> None:
        """`write` each sample, decoding on all cores. It stops at the first that is refused.

        Samples are read a little later than they are yielded, so they must not reuse a buffer.
        """

        def check(numbered: tuple[int, Mapping[str, Any]]) -> tuple[str | None, dict[str, Any]]:
            return self._check(numbered[1], None, numbered[0])

        with closing(ahead(check, enumerate(map(dict, samples), self._rows), self._threads)) as results:
            for key, checked in results:
                self._put(key, checked, later=True)

    def write_stored(self, key: str, record: Mapping[str, Stored]) -> None:
        """Add a sample that is encoded already."""
        with self._lock:
            self._claim(key)
            self._enqueue({**record, "key": stored_key(key)})

    def close(self) -> None:
        """Publish the dataset."""
        with self._lock:
            if self._published:
                return
            with self._or_nothing():
                if self._adding and self._existing:
                    self._skip_to(self._existing.rows)
                self._drain(0)
                self._finish_shard()
                self._commit.publish(self._commit.prepare(self._shards))
            self._published = True
            self._end()

    def _check(self, sample: Mapping[str, Any], key: str | None, row: int) -> tuple[str | None, dict[str, Any]]:
        if not isinstance(sample, Mapping):
            raise InputError(f"a sample is a dict of values, not {type(sample).__name__}.", key=key)
        draft = Draft(dict(sample))
        own_key = draft.values.pop("key", None)
        key = own_key if key is None else key
        try:
            if key is not None:
                stored_key(key)
            if self._adding and self._existing:
                self._recall(draft, self._existing, row if key is None else self._row_of(key))
            return key, self._encoder.check(draft)
        except ShardrecError as error:
            raise error.at(key=str(self._commit.origin.start + row) if key is None else key) from None

    @staticmethod
    def _recall(draft: Draft, existing: Catalog, row: int) -> None:
        """Tell the draft the size and the object counts that added fields must match."""
        if row >= existing.rows:
            raise InputError(f"the dataset has only {existing.rows} samples.")
        height, width = existing.sizes([row])[0].tolist()
        draft.frame = (height, width) if height else None
        for name, field in existing.schema.items():
            if isinstance(field, Boxes):
                boxes = existing.items(name)[row]
                draft.objects[name] = None if boxes is None else len(boxes)

    def _row_of(self, key: str) -> int:
        row = next(self._existing.find(key), None) if self._existing else None
        if row is None:
            raise InputError("the dataset has no sample with this key.", key=key)
        return row

    def _put(self, key: str | None, checked: dict[str, Any], later: bool) -> None:
        with self._lock:
            key = self._claim(key)
            encode = self._encoder.encode
            with self._or_nothing():
                self._enqueue(self._pool.submit(encode, key, checked) if later else encode(key, checked))

    def _claim(self, key: str | None) -> str:
        """The key of the next row."""
        if self._closed:
            raise UsageError("this writer is closed.", file=self._commit.store.url)
        if self._adding and self._existing:
            if key is not None:
                self._skip_to(self._row_of(key))
            return self._existing.key(self._rows)
        key = str(self._commit.origin.start + self._rows) if key is None else key
        if key in self._keys or (self._existing and next(self._existing.find(key), None) is not None):
            raise InputError("another sample has this key.", key=key)
        self._keys.add(key)
        return key

    def _skip_to(self, row: int) -> None:
        """Leave the added fields absent in the rows before this one."""
        assert self._existing
        if row < self._rows or (row > self._rows and not all(field.optional for field in self.schema.values())):
            key = self._existing.key(min(row, self._rows))
            hint = "Write every sample once, in the dataset's order. Only optional fields may skip samples."
            raise InputError("this sample came twice, late or not at all.", key=key, hint=hint)
        while self._rows < row:
            self._enqueue(self._encoder.encode(self._existing.key(self._rows), dict.fromkeys(self.schema)))

    def _enqueue(self, record: Future[dict[str, Stored]] | dict[str, Stored]) -> None:
        self._pending.append(record)
        self._rows += 1
        with self._or_nothing():
            self._drain(2 * self._threads)

    def _drain(self, keep: int) -> None:
        while len(self._pending) > keep:
            record = self._pending.popleft()
            if self._shard is None:
                self._shard = ShardWriter(self._commit.store, self._commit.origin, self._layout, len(self._shards))
            self._shard.add(record if isinstance(record, dict) else record.result())
            if self._shard.size >= self._shard_bytes:
                self._finish_shard()

    def _finish_shard(self) -> None:
        if self._shard is not None:
            self._shards.append(self._shard.finish(Notes()))
            self._shard = None

    @contextmanager
    def _or_nothing(self) -> Iterator[None]:
        """A failure here may have lost a sample that was accepted, so nothing may be published after it."""
        if self._closed:
            raise UsageError("this writer failed earlier, and published nothing.", file=self._commit.store.url)
        try:
            yield
        except BaseException:
            self._end()
            raise

    def _end(self) -> None:
        if not self._closed:
            self._closed = True
            self._pool.shutdown(cancel_futures=True)
            try:
                if self._shard is not None:
                    self._shard.abandon(ShardrecError("abandoned"))
            finally:
                self._commit.close()
