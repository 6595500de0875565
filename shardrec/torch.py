"""PyTorch tensors, from the same engine as `Loader`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardrec.dataset import Dataset
from shardrec.errors import require
from shardrec.loader import Loader

torch = require("torch", "torch", "shardrec.torch")

__all__ = ["TorchLoader", "detection_targets", "loader"]


class TorchLoader(Loader):
    """A `Loader` whose arrays are tensors on the same memory."""

    pin_memory = False

    def _convert(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {name: self._tensors(values) for name, values in batch.items()}

    def _tensors(self, values: Any) -> Any:
        if isinstance(values, list):
            return [self._tensors(value) if isinstance(value, np.ndarray) else value for value in values]
        tensor = torch.from_numpy(values if min(values.strides, default=0) >= 0 else values.copy())
        return tensor.pin_memory() if self.pin_memory else tensor


def loader(ds: Dataset, batch_size: int = 1, *, pin_memory: bool = False, **options: Any) -> TorchLoader:
    """`Loader`'s batches as tensors. Images are (N, H, W, C): `permute(0, 3, 1, 2)` gives channels-last NCHW.

    `pin_memory` pins on the worker threads. Without a GPU it does nothing, as in PyTorch's DataLoader.
    """
    result = TorchLoader(ds, batch_size, **options)
    result.pin_memory = pin_memory and torch.cuda.is_available()
    return result


def detection_targets(batch: Mapping[str, Any]) -> tuple[list[Any], list[dict[str, Any]]]:
    """The (images, targets) that torchvision's detection models take.

    Images are float (C, H, W) in [0, 1], without padding. Labels count from 1, since 0 is the background.
    Crowds and boxes without area are left out. Filler stays, without objects, so that every rank takes every step.
    """
    images, targets = [], []
    for i, valid in enumerate(batch["valid"]):
        image = torch.as_tensor(batch["image"][i])
        height, width = map(int, batch["image_shape"][i][:2] if valid else image.shape[:2])
        scale = 1 if image.is_floating_point() else torch.iinfo(image.dtype).max
        images.append(image[:height, :width].permute(2, 0, 1).to(torch.float32) / scale)
        count = int(batch["boxes_shape"][i][0])
        names = [name for name in ("boxes", "labels", "masks", "keypoints", "iscrowd") if name in batch]
        rows = {name: torch.as_tensor(batch[name][i])[:count] for name in names if _present(batch, name, i)}
        boxes = rows.setdefault("boxes", torch.zeros(0, 4))
        keep = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
        if "iscrowd" in rows:
            keep &= rows.pop("iscrowd") == 0
        rows["labels"] = rows["labels"] + 1 if "labels" in rows else torch.ones_like(keep, dtype=torch.int64)
        if "masks" in rows:
            rows["masks"] = rows["masks"][:, :height, :width]
        target = {name: values[keep] for name, values in rows.items()}
        targets.append(target | {"image_id": torch.as_tensor(batch.get("image_id", batch["index"])[i])})
    return images, targets


def _present(batch: Mapping[str, Any], name: str, i: int) -> bool:
    flags = batch.get(f"{name}_present")
    return flags is None or bool(flags[i]) or not batch["valid"][i]
