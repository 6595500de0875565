"""Writing one shard, and finding a finished one's summary again."""

from collections.abc import Mapping
from contextlib import ExitStack

from shardrec.errors import DamageError
from shardrec.format.frames import FileId
from shardrec.format.shard import Notes, Origin, Summary, pack_block, shard_end, shard_start
from shardrec.format.table import Layout, Stored, Table
from shardrec.index.shard_check import Suspect, check_frames, check_values
from shardrec.storage import Store

SHARD_BYTES = 256 << 20
_BLOCK_BYTES = 4 << 20
_BLOCK_ROWS = 4096


class ShardWriter(ExitStack):
    """The file appears at `finish`. Leaving the `with` block before that, or `abandon`, leaves nothing."""

    def __init__(self, store: Store, origin: Origin, layout: Layout, number: int) -> None:
        super().__init__()
        self._id, self._layout = FileId(origin.commit, number), layout
        self._file = self.enter_context(store.create(self._id.name))
        self._block: list[Mapping[str, Stored]] = []
        self._tables: list[Table] = []
        self._rows = self._written = self._waiting = 0
        self._write([shard_start(self._id, origin)])

    @property
    def size(self) -> int:
        return self._written + self._waiting

    def add(self, record: Mapping[str, Stored]) -> None:
        self._block.append(record)
        self._waiting += sum([len(value.payload) for value in record.values()])
        if self._waiting >= _BLOCK_BYTES or len(self._block) >= _BLOCK_ROWS:
            self._flush()

    def finish(self, notes: Notes) -> Summary:
        self._flush()
        self._write([shard_end(self._id, self._rows, notes)])
        self.close()
        return Summary(self._written, self._tables, notes)

    def abandon(self, reason: BaseException) -> None:
        self.__exit__(type(reason), reason, reason.__traceback__)

    def _flush(self) -> None:
        if self._block:
            pieces, table = pack_block(self._id, self._layout, self._block, self._rows, self._written)
            self._write(pieces)
            self._tables.append(table)
            self._rows += len(self._block)
            self._block, self._waiting = [], 0

    def _write(self, pieces: list[bytes]) -> None:
        try:
            for piece in pieces:
                self._file.write(piece)
        except BaseException as error:
            self.abandon(error)  # The store turns this into an error that names the file.
            raise
        self._written += sum(map(len, pieces))


def read_summary(store: Store, id: FileId, layout: Layout) -> Summary:
    """What `finish` returned, if the shard is whole. Values are checked too, unless that means downloading them."""
    shard = check_frames(Suspect(store, id), layout, None)
    for run in () if store.in_flight else shard.runs:
        check_values(run)
    if problems := shard.problems:
        raise DamageError(problems[0].cause, file=problems[0].file)
    return shard.summary()
