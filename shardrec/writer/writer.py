"""Writing a dataset, sample by sample."""

import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from types import TracebackType
from typing import Any, Self

import numpy as np

from shardrec.cpus import cores
from shardrec.errors import DamageError, InputError, ShardrecError, StorageError, UsageError, located, whole
from shardrec.fields import Raster, Schema
from shardrec.format.manifest import Manifest
from shardrec.format.shard import Notes
from shardrec.format.table import Record
from shardrec.pixels.picture import Picture
from shardrec.storage import Location, open_store
from shardrec.threads import ahead
from shardrec.writer.commit import Commit
from shardrec.writer.encoder import Encoder, stored_key
from shardrec.writer.ledger import manifest_bytes
from shardrec.writer.queue import QUEUE_BYTES, RecordQueue
from shardrec.writer.rows import ExistingRows, NewRows
from shardrec.writer.shard import SHARD_BYTES
from shardrec.writer.updates import Updates

_WORTH_A_THREAD = 32 << 10  # Bytes of pixels.
_FILE_EXPANSION = 10  # About how many bytes of pixels one byte of an image file decodes to.


class Writer:
    """Writes samples, and publishes them when it is closed or its `with` block ends without an exception.

    mode: "create" a dataset, "overwrite" one, "append" samples to one, "add" the schema's fields to all of its
        samples in their order, or "update" any fields of any of its samples in any order.
    remove_fields: the fields that an update removes from the dataset.
    exif: "apply" or "ignore" images' EXIF orientation. "auto" applies it, unless annotations make that a guess.
    metadata: JSON to keep with the dataset.
    """

    def __init__(
        self,
        path: Location,
        schema: Mapping[str, Any] | None = None,
        *,
        mode: str = "create",
        remove_fields: Sequence[str] = (),
        exif: str = "auto",
        metadata: Mapping[str, Any] | None = None,
        shard_bytes: int = SHARD_BYTES,
        threads: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        store, fields = open_store(path, storage_options), None if schema is None else Schema(schema)
        Encoder(Schema({}), exif)  # This refuses a wrong option before the folder is touched.
        self._threads = whole("threads", threads or cores(), 1)
        removed = [remove_fields] if isinstance(remove_fields, str) else list(remove_fields)
        self._commit = commit = Commit(store, fields, mode, metadata, remove_fields=removed)
        self._queue = RecordQueue(commit, shard_bytes, self._threads)
        # A writer that is dropped, or still open when Python exits, publishes nothing and cleans up.
        weakref.finalize(self, self._queue.end, join=False)
        with self._queue.or_abandon():
            self._encoder = Encoder(commit.schema, exif, size_field=commit.whole_schema.size_field)
            base, self._updates = commit.base, None
            self._rows: NewRows | ExistingRows = NewRows(None)
            if base and mode == "update":
                added = [name for name in commit.schema if name in removed or name not in base.schema]
                self._updates = Updates(base, commit.schema, added, exif)
            elif base:
                self._rows = ExistingRows(base, commit.schema) if mode == "add" else NewRows(base)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None and not self._commit.is_inherited:
            self.close()
        else:
            self._queue.end()

    def write(self, sample: Mapping[str, Any], key: str | None = None) -> None:
        """Add a sample, or raise `InputError` and stay usable. Files are decoded here, and compressed later.

        Without `key` or `sample["key"]`, the key is the number of samples that were written before.
        An update needs the key, and changes only the fields that `sample` has.
        """
        if self._updates:
            return self._update(self._updates, sample, key)
        key, checked = self._check(sample, key, self._rows.position(self._queue.rows))
        if not _is_worth_a_thread(checked):
            return self._put(key, self._encoder.encode(checked))
        with self._queue.exclusive():
            self._put_later(partial(self._encoder.encode, checked, self._claim(key)), checked)

    def remove(self, key: str) -> None:
        """In an update, remove a sample from the dataset."""
        if not self._updates:
            raise UsageError("removing a sample needs mode='update'.")
        with self._queue.exclusive():
            self._queue.put(self._updates.remove(key))

    def write_many(self, samples: Iterable[Mapping[str, Any]]) -> None:
        """`write` each sample, decoding on all cores. It stops at the first that is refused.

        Samples are read a little later than they are yielded, so they must not reuse a buffer.
        """
        if self._updates:  # Each change is checked against those before it.
            for sample in samples:
                self.write(sample)
            return

        def encode(numbered: tuple[int, dict[str, Any]]) -> tuple[str | None, Record]:
            position, sample = numbered
            key, checked = self._check(sample, None, position)
            return key, self._encoder.encode(checked)

        def size_of(numbered: tuple[int, dict[str, Any]]) -> int:
            values, schema = numbered[1].items(), self._encoder.schema
            return sum(_decoded_bytes(v) if isinstance(schema.get(n), Raster) else _bytes_in(v) for n, v in values)

        numbered = enumerate(map(dict, samples), self._rows.position(self._queue.rows))
        with closing(ahead(encode, numbered, self._threads, size_of=size_of, budget=QUEUE_BYTES)) as records:
            for key, record in records:
                self._put(key, record)

    def close(self) -> None:
        """Publish the dataset."""
        if not self._queue.published:
            with self._queue.exclusive(), self._queue.or_abandon():
                if self._updates:
                    self._updates.check_complete()
                    if not (self._queue.rows or self._commit.changes_description):
                        return self._queue.end(as_published=True)
                    return self._queue.publish(np.array(self._updates.rows))
                self._leave_absent(self._rows.remaining(self._queue.rows))
                self._queue.publish()

    def _check(self, sample: Mapping[str, Any], key: str | None, position: int) -> tuple[str | None, dict[str, Any]]:
        """The sample's key, if it has one, and its checked values."""
        key, values = _key_and_values(sample, key)
        try:
            if key is not None:
                stored_key(key)
            known = self._rows.known(key, position)
            values, sizes = self._encoder.open(values, known=known)
            checked, _ = self._encoder.check(values, sizes, known)
            return key, checked
        except ShardrecError as error:
            raise error.at(key=self._rows.default_key(position) if key is None else key) from None

    def _update(self, updates: Updates, sample: Mapping[str, Any], key: str | None) -> None:
        key, values = _key_and_values(sample, key)
        if key is None:
            raise InputError("an update needs the sample's key.", hint="Give key=, or put it in the sample.")
        with self._queue.exclusive(), located(key=key):
            checked = updates.change(key, values)
            if _is_worth_a_thread(checked):
                return self._put_later(partial(updates.record, key, checked), checked)
            with self._queue.or_abandon():  # The change has been accepted.
                self._queue.put(updates.record(key, checked))

    def _put_later(self, encode: Callable[[], Record], checked: Mapping[str, Any]) -> None:
        self._queue.put_later(encode, sum(map(_bytes_in, checked.values())))

    def _put(self, key: str | None, record: Record) -> None:
        with self._queue.exclusive():
            self._queue.put({**record, "key": stored_key(self._claim(key))})

    def _claim(self, key: str | None) -> str:
        """Make the queue's next row this sample's, and return its key."""
        *skipped, own_key = self._rows.claim(key, self._queue.rows)
        self._leave_absent(skipped)
        return own_key

    def _leave_absent(self, keys: list[str]) -> None:
        for key in keys:
            self._queue.put(self._encoder.encode(dict.fromkeys(self._encoder.schema), key))


class CopyingWriter(Writer):
    """A writer that also takes samples as another dataset stores them."""

    def write_stored(self, key: str, record: Record) -> None:
        if self._updates:
            raise UsageError("a view cannot be saved with mode='update'.", hint="Write its samples with a Writer.")
        if isinstance(self._rows, ExistingRows):
            with located(key=key):
                self._encoder.check_stored(record, self._rows.known(key, 0))
        self._put(key, record)

    def check_unchanged(self, sources: Sequence[Manifest]) -> None:
        """Refuse to overwrite one of the datasets that are being copied, if it has changed since it was opened."""
        store = self._commit.store
        with suppress(DamageError):
            current = Manifest.unpack(manifest_bytes(store) or b"")
            if not self._commit.base and any(each.dataset == current.dataset and each != current for each in sources):
                cause = "the dataset has changed since it was opened, and overwriting it would undo that."
                raise StorageError(cause, file=store.url, hint="Open it again.")

    def keep_notes(self, notes: Notes) -> None:
        self._queue.notes = notes


def _key_and_values(sample: Mapping[str, Any], key: str | None) -> tuple[str | None, dict[str, Any]]:
    if not isinstance(sample, Mapping):
        raise InputError(f"a sample is a dict of values, not {type(sample).__name__}.", key=key)
    values = dict(sample)
    own_key = values.pop("key", None)
    return own_key if key is None else key, values


def _is_worth_a_thread(checked: Mapping[str, Any]) -> bool:
    return any(isinstance(value, Picture) and value.pixels.nbytes > _WORTH_A_THREAD for value in checked.values())


def _bytes_in(value: Any) -> int:
    """About how much memory a value holds."""
    if isinstance(value, Picture):
        return value.pixels.nbytes + len(value.data or b"")
    if isinstance(value, list):  # This may hold an array for each object.
        return sum(getattr(item, "nbytes", 8) for item in value)
    return len(value) if isinstance(value, bytes | bytearray | str) else getattr(value, "nbytes", 0)


def _decoded_bytes(image: Any) -> int:
    """About how much memory an image or a mask will hold once it is opened."""
    if isinstance(image, str | os.PathLike):
        with suppress(OSError, ValueError):  # Opening it will report this.
            return _FILE_EXPANSION * os.path.getsize(image)
    if hasattr(image, "getbands"):  # It is a PIL image.
        return image.width * image.height * len(image.getbands())
    return _bytes_in(image) * (_FILE_EXPANSION if isinstance(image, bytes | bytearray) else 1)
