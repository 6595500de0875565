"""Converting one shard's worth of items, here or on a cluster's worker."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from shardrec.conversion.failures import LayoutError, as_note
from shardrec.conversion.files import File
from shardrec.conversion.listing import Item
from shardrec.errors import InputError, MissingFileError, ShardrecError
from shardrec.fields import Bytes
from shardrec.format.frames import FileId
from shardrec.format.shard import Notes, Origin, Summary
from shardrec.format.table import Stored
from shardrec.storage import Store
from shardrec.threads import ahead, check_stop
from shardrec.writer.encoder import Draft, Encoder
from shardrec.writer.shard import ShardWriter, read_summary

Outcome = tuple[dict[str, Stored] | ShardrecError, Counter[str]]


def runs(items: Sequence[Item], most_bytes: int, most_items: int) -> Iterator[Sequence[Item]]:
    """Consecutive items, cut by the size of their sources. The cuts depend on nothing else, so resuming finds them."""
    start = weight = 0
    for end, item in enumerate(items, 1):
        weight += item.weight
        if weight >= most_bytes or end - start >= most_items or end == len(items):
            yield items[start:end]
            start, weight = end, 0


def encode(encoder: Encoder, item: Item) -> Outcome:
    """The item's record or, if its files are broken, the reason; and what was odd about it."""
    draft = Draft(dict(item.values), item.declared, item.annotate)
    try:
        if item.error:
            raise item.error
        if item.load:
            draft.values |= item.load()
        for name, value in draft.values.items():
            if isinstance(value, File) and isinstance(encoder.schema.get(name), Bytes):
                draft.values[name] = value.read()
        return encoder.encode(item.key, encoder.check(draft)), draft.oddities
    except LayoutError as error:
        raise blame(error, item) from None
    except (InputError, MissingFileError) as error:
        return blame(error.with_traceback(None), item), Counter()


def blame(error: ShardrecError, item: Item) -> ShardrecError:
    return error.at(key=item.key) if error.file else error.at(key=item.key, file=item.file, line=item.line)


@dataclass(frozen=True)
class Task:
    store: Store
    origin: Origin
    number: int
    encoder: Encoder
    items: Sequence[Item]
    oddities: Counter[str]  # The listing's own, which travel with the first shard.

    @property
    def file(self) -> FileId:
        return FileId(self.origin.commit, self.number)

    def finished(self) -> Summary | None:
        """The shard as an earlier run left it, if that is whole."""
        try:
            return read_summary(self.store, self.file, self.encoder.schema.layout())
        except ShardrecError:
            return None

    def run(self, threads: int = 1, advance: Callable[[int], object] | None = None) -> Summary:
        def encode_run(items: Sequence[Item]) -> list[Outcome]:
            return [encode(self.encoder, item) for item in items]

        skipped, oddities = [], +self.oddities
        with (
            ShardWriter(self.store, self.origin, self.encoder.schema.layout(), self.number) as shard,
            closing(ahead(encode_run, runs(self.items, 1 << 19, 64), threads, 2 * threads + 8)) as results,
        ):
            for outcomes in results:
                check_stop()
                for record, odd in outcomes:
                    oddities.update(odd)
                    if isinstance(record, ShardrecError):
                        skipped.append(as_note(record))
                    else:
                        shard.add(record)
                if advance:
                    advance(len(outcomes))
            return shard.finish(Notes(skipped, dict(oddities)))
