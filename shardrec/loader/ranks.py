"""This process's place among those that train together."""

import json
import os
import sys
from numbers import Integral

from shardrec.errors import UsageError

_COUNTS = "WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"


def resolve(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What was given, else the running process group's. Several processes must never each assume they are alone."""
    if world_size == 1 and rank is None:
        return 0, 1
    if rank is not None and world_size is not None:
        if not (isinstance(rank, Integral) and isinstance(world_size, Integral) and 0 <= rank < world_size):
            raise UsageError(f"rank {rank!r} is not one of {world_size!r} ranks, which are numbered from 0.")
        return int(rank), int(world_size)
    if rank is not None or world_size is not None:
        raise UsageError("give both rank and world_size, or neither.")
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    if sign := _sign_of_others():
        raise UsageError(
            f"{sign} shows several processes, and nothing says which this is.",
            hint="Start the process group first, use shardrec.tf.input_fn, or give rank and world_size.",
        )
    return 0, 1


def _sign_of_others() -> str | None:
    cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
    if sum(len(cluster.get(job, ())) for job in ("chief", "worker")) > 1:
        return "TF_CONFIG"
    return next(
        (f"{name}={os.environ[name]}" for name in _COUNTS if os.environ.get(name, "") not in ("", "0", "1")), None
    )
