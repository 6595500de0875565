"""How many cores this process should use."""

import functools
import math
import os
from contextlib import suppress
from pathlib import Path

_USUAL_RANKS = 8  # A machine seldom has more GPUs than this.


def cores() -> int:
    """This process's share of the cores that its container may use, among the ranks on this machine."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    quota = cpu_quota()
    if ranks := _count("LOCAL_WORLD_SIZE"):
        shared = min(allowed, quota)
    elif ranks := _count("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"):
        # These launchers may have bound each rank to its share already, which must not be divided again.
        shared = min(machine, quota)
    else:
        # Lightning says that there are local ranks, but not how many.
        ranks = min(_count("WORLD_SIZE") or 1, _USUAL_RANKS) if "LOCAL_RANK" in os.environ else 1
        shared = min(allowed, quota)
    return min(math.ceil(shared / ranks), allowed)


@functools.cache
def cpu_quota(root: Path = Path("/")) -> float:
    """The fewest cores' worth of time that any control group of this process allows, or infinity."""
    groups, quotas = root / "sys/fs/cgroup", [math.inf]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            own = Path(name.lstrip("/"))
            for folder in own, *own.parents:
                if not controllers:
                    quotas.append(_quota(groups / folder, "cpu.max"))
                elif "cpu" in controllers.split(","):  # The first version of control groups.
                    quotas.append(_quota(groups / "cpu" / folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return min(quotas)


def _quota(folder: Path, *files: str) -> float:
    """The files hold the time allowed and its period. A group without a limit has "max" or -1, or no such files."""
    try:
        time, period = (int(word) for name in files for word in (folder / name).read_text().split())
    except (OSError, ValueError):
        return math.inf
    return time / period if time > 0 else math.inf


def _count(*variables: str) -> int | None:
    """The number that the first of these environment variables starts with. Slurm writes "8(x2),4"."""
    for variable in variables:
        number = os.environ.get(variable, "").split(",")[0].split("(")[0]
        if number.isdecimal():
            return int(number)
    return None
