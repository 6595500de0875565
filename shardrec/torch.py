"""PyTorch tensors, from the same engine as `Loader`."""

from collections.abc import Iterator, Mapping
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
    _gpu: int | None = None

    def __iter__(self) -> Iterator[Any]:
        # A new thread starts on GPU 0, where pinning would make every rank open a context.
        self._gpu = torch.cuda.current_device() if self.pin_memory and torch.cuda.is_available() else None
        return super().__iter__()

    def _convert(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {name: self._tensors(values) for name, values in batch.items()}

    def _tensors(self, values: Any) -> Any:
        if isinstance(values, list):
            return [self._tensors(value) if isinstance(value, np.ndarray) else value for value in values]
        # A tensor can be neither read-only nor a view that runs backwards, as a flip in `map` gives.
        usable = values.flags.writeable and min(values.strides, default=0) >= 0
        tensor = torch.from_numpy(values if usable else values.copy())
        if self._gpu is None:
            return tensor
        with torch.cuda.device(self._gpu):
            return tensor.pin_memory()


def loader(ds: Dataset, batch_size: int = 1, *, pin_memory: bool = False, **options: Any) -> TorchLoader:
    """`Loader`'s batches as tensors. Images are (N, H, W, C): `permute(0, 3, 1, 2)` gives channels-last NCHW.

    `pin_memory` pins on the worker threads. Without a GPU it does nothing, as in PyTorch's DataLoader.
    """
    result = TorchLoader(ds, batch_size, **options)
    result.pin_memory = pin_memory
    return result


def detection_targets(batch: Mapping[str, Any]) -> tuple[list[Any], list[dict[str, Any]]]:
    """The (images, targets) that torchvision's detection models take.

    Images are float (C, H, W) in [0, 1], without padding. Labels count from 1, since 0 is the background.
    Crowds and boxes without area are left out. Filler stays, without objects, so that every rank takes every step.
    A sample that is not annotated has no "boxes", so that it cannot be trained on as background.
    """
    images, targets = [], []
    for i, valid in enumerate(batch["valid"]):
        image = torch.as_tensor(batch["image"][i])
        height, width = map(int, batch["image_shape"][i][:2] if valid else image.shape[:2])
        scale = 1 if image.is_floating_point() else torch.iinfo(image.dtype).max
        images.append(image[:height, :width].permute(2, 0, 1).to(torch.float32) / scale)
        objects = _objects(batch, i, height, width) if _has(batch, "boxes", i) else {}
        id = batch.get("image_id", batch["index"])[i]
        targets.append(objects | {"image_id": id if isinstance(id, str) else int(id)})
    return images, targets


def _objects(batch: Mapping[str, Any], i: int, height: int, width: int) -> dict[str, Any]:
    names = [name for name in ("boxes", "labels", "masks", "keypoints", "iscrowd") if _has(batch, name, i)]
    rows = {name: torch.as_tensor(batch[name][i])[: int(batch["boxes_shape"][i][0])] for name in names}
    keep = (rows["boxes"][:, 2:] > rows["boxes"][:, :2]).all(dim=1)
    if "iscrowd" in rows:
        keep &= rows.pop("iscrowd") == 0
    # `map` may have changed the types, and torchvision insists on these.
    rows["boxes"] = rows["boxes"].float()
    rows["labels"] = rows.get("labels", torch.zeros_like(keep)).long() + 1
    if "masks" in rows:
        rows["masks"] = rows["masks"][:, :height, :width]
    return {name: values[keep] for name, values in rows.items()}


def _has(batch: Mapping[str, Any], name: str, i: int) -> bool:
    flags = batch.get(f"{name}_present")
    return name in batch and (flags is None or bool(flags[i]) or not batch["valid"][i])
