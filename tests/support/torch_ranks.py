"""Runs a function as the ranks of a PyTorch job, on the loopback interface.

The processes are forked from one that has imported the frameworks, so each job starts in a moment, and the
frameworks' global state stays out of the process that runs the tests.
"""

import gc
import json
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
from pathlib import Path

from framework_data import PATIENCE

_PRELOADED = ["pytest", "numba", "lightning", "transformers.trainer", "shardrec.torch"]


class Rank:
    """What the function is given. Its notes outlive its process."""

    def __init__(self, number, world_size, folder):
        self.number, self.world_size, self._folder = number, world_size, Path(folder)

    def join(self):
        """Start the process group. Meeting in a file, unlike at an address, opens no port to other machines."""
        import torch.distributed as dist

        if self.world_size > 1:
            meeting = (self._folder / "meeting").as_uri()
            dist.init_process_group("gloo", init_method=meeting, rank=self.number, world_size=self.world_size)

    def note(self, topic, value):
        with (self._folder / f"{self.number}.jsonl").open("a") as file:
            print(json.dumps([topic, value]), file=file)

    def notes(self):
        """For each topic, its values in order."""
        topics, file = {}, self._folder / f"{self.number}.jsonl"
        for topic, value in map(json.loads, file.read_text().splitlines() if file.exists() else ()):
            topics.setdefault(topic, []).append(value)
        return topics

    def wait_for_all(self):
        import torch.distributed as dist

        if dist.is_initialized():
            dist.barrier()

    def die(self):
        self.wait_for_all()
        os.kill(os.getpid(), signal.SIGKILL)


def on_ranks(function, *arguments, world_size=2, killed=False):
    """Each rank's notes from `function(rank, *arguments)`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    expected = -signal.SIGKILL if killed else 0
    with tempfile.TemporaryDirectory() as folder:
        ranks = [Rank(number, world_size, folder) for number in range(world_size)]
        processes = [context.Process(target=_run, args=(function, rank, arguments)) for rank in ranks]
        try:
            for process in processes:
                process.start()
            while running := [process.sentinel for process in processes if process.exitcode is None]:
                assert multiprocessing.connection.wait(running, PATIENCE), "the ranks hang"
                assert {process.exitcode for process in processes} <= {None, expected}
            assert {process.exitcode for process in processes} == {expected}
        finally:
            for process in filter(context.Process.is_alive, processes):
                process.kill()
        return [rank.notes() for rank in ranks]


def _run(function, rank, arguments):
    import torch

    gc.freeze()  # Collecting the frameworks' objects would take longer than most jobs.
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork", force=True)  # A DataLoader's workers would import everything anew.
    if rank.world_size > 1:
        number, count = str(rank.number), str(rank.world_size)
        os.environ.update(RANK=number, LOCAL_RANK=number, WORLD_SIZE=count, LOCAL_WORLD_SIZE=count)
        # With a port named, no framework looks for a free one. None is opened, since the group is started first.
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", ACCELERATE_USE_CPU="true", OMP_NUM_THREADS="1")
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    function(rank, *arguments)
    rank.wait_for_all()
