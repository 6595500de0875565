"""Running a conversion's tasks on this machine's cores, or on an executor."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import as_completed
from contextlib import ExitStack, closing
from typing import Any

from shardrec.conversion.tasks import Task
from shardrec.errors import ShardrecError, StorageError, require
from shardrec.format.shard import Summary
from shardrec.threads import ahead

Results = Generator[tuple[Task, Summary], None, None]


def run_here(tasks: Sequence[Task], threads: int, advance: Callable[[int], object]) -> Results:
    # Two shards at a time keep the cores busy while one of them waits for the disk.
    with closing(ahead(lambda task: task.run(threads, advance), tasks, 2)) as summaries:
        yield from zip(tasks, summaries)


def run_on(executor: Any, tasks: Sequence[Task], advance: Callable[[int], object]) -> Results:
    """`executor` is a `concurrent.futures.Executor`, a Dask client, or the address of a Dask scheduler."""
    with ExitStack() as stack:
        if isinstance(executor, str):
            executor = stack.enter_context(_connect(executor))
        if hasattr(executor, "get_executor"):
            executor = executor.get_executor(pure=False)
        futures = {}
        for task in tasks:
            futures[future := executor.submit(Task.run, task)] = task
            stack.callback(future.cancel)
        for future in as_completed(futures):
            task = futures[future]
            try:
                summary = future.result()
            except ShardrecError:
                raise
            except Exception as error:
                cause = f"the workers could not write this shard: {type(error).__name__}: {error}"
                raise ShardrecError(cause, file=task.store.path(task.file.name)) from error
            _check_visible(task, summary)
            advance(len(task.items))
            yield task, summary


def _connect(address: str) -> Any:
    distributed = require("distributed", "dask", "Converting on a cluster")
    try:
        return distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ShardrecError(f"no Dask scheduler answers at {address}: {error}") from None


def _check_visible(task: Task, summary: Summary) -> None:
    try:
        if task.store.size(task.file.name) == summary.size:
            return
    except StorageError:
        pass
    hint = "The output must be a folder or a bucket that the workers and this machine share."
    raise StorageError(
        "a worker wrote this shard, but it is not here.", file=task.store.path(task.file.name), hint=hint
    )
