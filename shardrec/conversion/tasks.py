"""Converting one shard's worth of items, here or on a cluster's worker."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from shardrec.conversion.failures import as_note
from shardrec.conversion.listing import Item
from shardrec.conversion.sources.files import File
from shardrec.errors import DecodeError, InputError, LayoutError, MissingExtraError, MissingFileError, ShardrecError
from shardrec.fields import Bytes, Raster, Schema
from shardrec.format.frames import FileId
from shardrec.format.shard import Notes, Origin, Summary
from shardrec.format.table import Stored
from shardrec.imagefiles import measure
from shardrec.integrity.shard_check import read_summary
from shardrec.storage import Store
from shardrec.threads import ahead, check_stop
from shardrec.writer.encoder import Encoder
from shardrec.writer.shard import ShardWriter

Outcome = tuple[dict[str, Stored] | ShardrecError, dict[str, int]]

_RUN_BYTES, _RUN_ITEMS = 512 << 10, 64  # Small samples go to a thread together, since each handover has a cost.
_FETCHED_BYTES = 64 << 20
_UNKNOWN_GROWTH = 10  # How many times larger than its source a value is taken to be, where no header says.


class Run(NamedTuple):
    """Consecutive items, and the bytes that they need."""

    items: Sequence[Item]
    bytes: int


def runs(items: Sequence[Item], most_bytes: int, most_items: int) -> Iterator[Run]:
    """The items, cut by the size of their sources. The cuts depend on nothing else, so resuming finds them."""
    start = weight = 0
    for end, item in enumerate(items, 1):
        weight += item.weight
        if weight >= most_bytes or end - start >= most_items or end == len(items):
            yield Run(items[start:end], weight)
            start, weight = end, 0


def encode_item(encoder: Encoder, item: Item) -> Outcome:
    """The item's stored values or, if its files are broken, the error; and counts of what was odd about it."""
    values = dict(item.values)
    try:
        if item.error:
            raise item.error
        if item.load:
            values |= item.load()
        for name, value in values.items():
            if isinstance(value, File) and isinstance(encoder.schema.get(name), Bytes):
                values[name] = value.read()
        values, sizes = encoder.open(values, item.declared, annotated=item.annotate is not None)
        if item.annotate and sizes:
            values |= item.annotate(sizes)
        checked, oddities = encoder.check(values, sizes)
        if item.declared and item.declared != (sizes and sizes.source):
            oddities["images whose declared size is wrong"] = 1
        return encoder.encode(checked, item.key), oddities
    except ShardrecError as error:
        if isinstance(error, InputError | MissingFileError) and not isinstance(error, LayoutError):
            return blame(error.with_traceback(None), item), {}
        raise blame(error, item) from None
    except MemoryError:
        shortage = ShardrecError("there is not enough memory to convert this sample.", hint="Try fewer --threads.")
        raise blame(shortage, item) from None


@dataclass(frozen=True)
class _Fetched:
    """An image file that has been read already."""

    file: File
    data: bytes

    def __str__(self) -> str:
        return str(self.file)

    def read(self) -> bytes:
        return self.data


def _with_memory_estimate(schema: Schema, run: Run) -> Run:
    """The run, with an estimate of the memory that decoding it needs.

    Only a file's header tells how many pixels it has. Measuring every small file would take a third longer,
    so the run's heaviest item stands for all. Its images are kept, so that they are read only once.
    """
    heaviest = max(run.items, key=attrgetter("weight"))
    values, needed = dict(heaviest.values), heaviest.weight + _UNKNOWN_GROWTH * heaviest.size
    for name, value in values.items():
        if isinstance(value, File) and isinstance(schema.get(name), Raster) and not heaviest.error:
            # A file that fails here fails again in `encode_item`, which reports it with its sample and field.
            with suppress(InputError, MissingFileError, DecodeError, MissingExtraError):
                values[name] = _Fetched(value, value.read())
                height, width, _ = measure(values[name].data)
                needed += 3 * height * width
    items = [replace(item, values=values) if item is heaviest else item for item in run.items]
    return Run(items, needed * len(items))


def blame(error: ShardrecError, item: Item) -> ShardrecError:
    """Add the item's key to an error, and its place unless the error names a file already."""
    return error.at(key=item.key) if error.file else error.at(key=item.key, file=item.file, line=item.line)


@dataclass(frozen=True)
class ShardTask:
    """The work of writing one shard. It is picklable, so that another machine can do it."""

    store: Store
    origin: Origin
    number: int
    encoder: Encoder
    items: Sequence[Item]
    oddities: Counter[str]  # The converter's own counts, which are stored with a split's first shard.

    @property
    def file(self) -> FileId:
        return FileId(self.origin.commit, self.number)

    def finished(self) -> Summary | None:
        """The shard as an earlier run left it, if that is whole."""
        try:
            return read_summary(self.store, self.file, self.encoder.schema.column_types())
        except ShardrecError:
            return None

    def run(self, threads: int = 1, advance: Callable[[int], object] | None = None) -> Summary:
        """Read, encode and write the items in order. `advance` is told how many more are done."""

        def encode_run(run: Run) -> list[Outcome]:
            return [encode_item(self.encoder, item) for item in run.items]

        item_runs, depth = runs(self.items, _RUN_BYTES, _RUN_ITEMS), 2 * threads + 8
        estimate = partial(_with_memory_estimate, self.encoder.schema)
        fetched = ahead(estimate, item_runs, threads, size_of=attrgetter("bytes"), budget=_FETCHED_BYTES)
        encoded = ahead(encode_run, fetched, threads, depth, size_of=attrgetter("bytes"))
        skipped, oddities = [], self.oddities.copy()
        shard = ShardWriter(self.store, self.origin, self.encoder.schema.column_types(), self.number)
        with shard, closing(fetched), closing(encoded):
            for outcomes in encoded:
                check_stop()
                for result, odd in outcomes:
                    if odd:
                        oddities.update(odd)
                    if isinstance(result, ShardrecError):
                        skipped.append(as_note(result))
                    else:
                        shard.add(result)
                if advance:
                    advance(len(outcomes))
            return shard.finish(Notes(skipped, dict(+oddities)))
