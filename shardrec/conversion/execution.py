"""Running a conversion's tasks on this machine's cores, or on an executor."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, as_completed, wait
from contextlib import ExitStack, closing
from typing import Any

from shardrec.conversion.tasks import ShardTask
from shardrec.errors import ShardrecError, StorageError, UsageError, require
from shardrec.format.shard import Summary
from shardrec.threads import ahead

_CONNECT_SECONDS = 30

Results = Generator[tuple[ShardTask, Summary], None, None]
Finished = Generator[tuple[ShardTask, Any], None, None]  # Each task with its future, in the order they end.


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
        submit = _on_dask if hasattr(executor, "scheduler_info") else _on_executor
        for task, future in stack.enter_context(closing(submit(executor, tasks))):
            summary = _result(task, future)
            _check_visible(task, summary)
            advance(len(task.items))
            yield task, summary


def _on_executor(executor: Executor, tasks: Sequence[ShardTask]) -> Finished:
    futures = {}
    try:
        for task in tasks:
            futures[executor.submit(ShardTask.run, task)] = task
        for future in as_completed(futures):
            yield futures[future], future
    finally:
        # Nothing may still be writing when the folder's lock is released.
        wait([future for future in futures if not future.cancel()])


def _on_dask(client: Any, tasks: Sequence[ShardTask]) -> Finished:
    import distributed

    futures = {}
    try:
        for task in tasks:
            futures[client.submit(ShardTask.run, task, pure=False)] = task
        for future in distributed.as_completed(futures, loop=client.loop):
            yield futures[future], future
            # While a result is held, losing its worker makes Dask write the shard again.
            future.release()
    finally:
        for future in futures:
            future.release()


def _result(task: ShardTask, future: Any) -> Summary:
    try:
        return future.result()
    except ShardrecError:
        raise
    except Exception as error:
        cause = f"the workers could not write this shard: {type(error).__name__}: {error}"
        hint = "The finished shards are kept, and the same command carries on from them."
        raise ShardrecError(cause, file=task.store.path(task.file.name), hint=hint) from error


def _connect(address: str) -> Any:
    distributed = require("distributed", "dask", "Converting on a cluster")
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ShardrecError(f"no Dask scheduler answers at {address}: {error}") from None


def _check_visible(task: ShardTask, summary: Summary) -> None:
    try:
        if task.store.size(task.file.name) == summary.size:
            return
    except StorageError:
        pass
    hint = "The output must be a folder or a bucket that the workers and this machine share."
    raise StorageError(
        "a worker wrote this shard, but it is not here.", file=task.store.path(task.file.name), hint=hint
    )
