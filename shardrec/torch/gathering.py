"""Collecting each rank's results for one step."""

from collections.abc import Mapping
from typing import Any

from shardrec.errors import UsageError, require

torch = require("torch", "torch", "shardrec.torch")


def gather(batch: Mapping[str, Any], *results: Any) -> Any:
    """The results for the real samples of this step, from all ranks in turn. Every rank must call it at every step.

    Each result is a tensor or a list, with a row for each row of `batch`, whose size may differ between ranks.
    One result is returned as it is, and several as a tuple.
    """
    valid = torch.as_tensor(batch["valid"]).cpu()
    own = [_real_rows(result, valid) for result in results]
    ranks = [own]
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        ranks *= torch.distributed.get_world_size()
        torch.distributed.all_gather_object(ranks, own)
    joined = tuple(_joined(parts, result) for result, *parts in zip(results, *ranks))
    return joined[0] if len(joined) == 1 else joined


def _real_rows(result: Any, valid: Any) -> Any:
    if getattr(result, "ndim", 1) == 0 or isinstance(result, Mapping) or len(result) != len(valid):
        raise UsageError(f"gather needs tensors or lists with a row for each of the batch's {len(valid)} samples.")
    if torch.is_tensor(result):
        return result.detach().cpu()[valid]
    return [row for row, real in zip(result, valid.tolist()) if real]


def _joined(parts: list[Any], like: Any) -> Any:
    if not torch.is_tensor(like):
        return [row for part in parts for row in part]
    parts = [part for part in parts if len(part)] or parts[:1]
    if len({part.shape[1:] for part in parts}) > 1:
        hint = "Gather list(tensor), or one number for each sample."
        raise UsageError("the ranks' tensors are padded to different shapes, so they cannot be joined.", hint=hint)
    return torch.cat(parts).to(like.device)
