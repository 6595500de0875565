"""This process's rank among those that train together."""

import json
import os
import sys
from numbers import Integral

from shardrec.errors import UsageError

_PROCESS_COUNTS = "WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"


def given(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    """The checked (rank, world_size), or None if both were left out."""
    if rank is None and world_size in (None, 1):
        return None if world_size is None else (0, 1)
    if rank is None or world_size is None:
        raise UsageError("give both rank and world_size, or neither.")
    if not (isinstance(rank, Integral) and isinstance(world_size, Integral) and 0 <= rank < world_size):
        raise UsageError(f"rank {rank!r} is not one of {world_size!r} ranks, which are numbered from 0.")
    return int(rank), int(world_size)


def of_process_group() -> tuple[int, int] | None:
    """The (rank, world_size) in `torch.distributed` or `jax.distributed`, if the program has started either."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    # Asking JAX for its process any earlier would keep the program from starting `jax.distributed` later.
    jax_is_distributed = getattr(sys.modules.get("jax.distributed"), "is_initialized", None)
    if jax_is_distributed and jax_is_distributed():
        return sys.modules["jax"].process_index(), sys.modules["jax"].process_count()
    return None


def check_alone() -> None:
    """Refuse to act as the only process where the environment shows several, since each would read every sample."""
    signs = [f"{name}={count}" for name in _PROCESS_COUNTS if (count := os.environ.get(name, "")) not in ("", "0", "1")]
    cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
    if len(cluster.get("chief", ())) + len(cluster.get("worker", ())) > 1:
        signs.append("TF_CONFIG")
    if signs:
        raise UsageError(
            f"{signs[0]} shows several processes, and nothing says which this is.",
            hint="Start the process group first, or give rank and world_size.\n"
            "Under Lightning, give fit() a shardrec.torch.loader that is not used before it, or build the loader in "
            "train_dataloader().\nIn TensorFlow, use shardrec.tf.input_fn.",
        )
