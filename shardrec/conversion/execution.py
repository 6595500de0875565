"""Running a conversion's tasks on this machine's cores, or on an executor."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, as_completed, wait
from contextlib import ExitStack, closing, suppress
from typing import Any

from shardrec.conversion.tasks import ShardTask
from shardrec.errors import ShardrecError, StorageError, UsageError, require
from shardrec.format.shard import Summary
from shardrec.threads import ahead

_CONNECT_SECONDS = 30

Results = Generator[tuple[ShardTask, Summary], None, None]


def run_here(tasks: Sequence[ShardTask], threads: int, advance: Callable[[int], object]) -> Results:
    # Two shards at a time keep the cores busy while one of them waits for the disk.
    with closing(ahead(lambda task: task.run(threads, advance), tasks, 2)) as summaries:
        yield from zip(tasks, summaries)


def run_on(executor: Any, tasks: Sequence[ShardTask], advance: Callable[[int], object]) -> Results:
    """`executor` is a `concurrent.futures.Executor`, a Dask client, or the address of a Dask scheduler."""
    with ExitStack() as stack:
        if isinstance(executor, str):
            executor = stack.enter_context(_connect(executor))
        if not hasattr(executor, "submit"):
            raise UsageError(f"expected an executor, a Dask client or an address, not {type(executor).__name__}.")
        if hasattr(executor, "get_executor"):
            executor = executor.get_executor(pure=False)
        futures: dict[Future[Summary], ShardTask] = {}
        # Nothing may still be writing when the folder's lock is released.
        stack.callback(lambda: wait([future for future in futures if not future.cancel()]))
        for task in tasks:
            futures[executor.submit(ShardTask.run, task)] = task
        for future in as_completed(futures):
            task = futures.pop(future)
            summary = _result(task, future)
            del future  # While a future is held, losing its worker makes Dask write the shard again.
            advance(len(task.items))
            yield task, summary


def _result(task: ShardTask, future: Future[Summary]) -> Summary:
    """The summary of a shard that a worker wrote, once this machine has seen the file."""
    path = task.store.path(task.file.name)
    try:
        summary = future.result()
    except ShardrecError:
        raise
    except Exception as error:
        cause = f"the workers could not write this shard: {type(error).__name__}: {error}"
        hint = "The finished shards are kept, and the same command carries on from them."
        raise ShardrecError(cause, file=path, hint=hint) from error
    with suppress(StorageError):
        if task.store.size(task.file.name) == summary.size:
            return summary
    hint = "The output must be a folder or a bucket that the workers and this machine share."
    raise StorageError("a worker wrote this shard, but it is not here.", file=path, hint=hint)


def _connect(address: str) -> Any:
    distributed = require("distributed", "dask", "Converting on a cluster")
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ShardrecError(f"no Dask scheduler answers at {address}: {error}") from None
