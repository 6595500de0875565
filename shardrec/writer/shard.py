"""Writing one shard."""

from contextlib import ExitStack

from shardrec.format.frames import FileId
from shardrec.format.shard import Notes, Origin, Summary, pack_block, shard_end, shard_start
from shardrec.format.table import ColumnTypes, Record, Table
from shardrec.storage import Store

SHARD_BYTES = 256 << 20
BLOCK_BYTES = 4 << 20
_BLOCK_ROWS = 4096


class ShardWriter(ExitStack):
    """The file appears at `finish`. After `abandon`, or an exception in the `with` block, nothing is left of it."""

    def __init__(self, store: Store, origin: Origin, column_types: ColumnTypes, number: int) -> None:
        super().__init__()
        self._id, self._column_types = FileId(origin.commit, number), column_types
        self._file = self.enter_context(store.create(self._id.name))
        self._block: list[Record] = []
        self._tables: list[Table] = []
        self._rows = self._written = self._waiting = 0
        self._write([shard_start(self._id, origin)])

    @property
    def size(self) -> int:
        return self._written + self._waiting

    def add(self, record: Record) -> None:
        self._block.append(record)
        self._waiting += sum([len(value.payload) for value in record.values()])
        if self._waiting >= BLOCK_BYTES or len(self._block) >= _BLOCK_ROWS:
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
            pieces, table = pack_block(self._id, self._column_types, self._block, self._rows, self._written)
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
