"""Batches as torchvision's detection models take them."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from shardrec.errors import UsageError, require
from shardrec.loader.engine import IncompleteBatch

torch = require("torch", "torch", "shardrec.torch")


def detection_targets(batch: Mapping[str, Any]) -> tuple[list[Any], list[dict[str, Any]]]:
    """The (images, targets) that torchvision's detection models take.

    Images come out as float (C, H, W) without padding, and integers are scaled to [0, 1]. Labels count from 1, since
    0 is the background. Crowds and boxes without area are left out. Filler stays, without objects, so that every rank
    takes every step. A sample that is not annotated has no "boxes", so that it cannot be trained on as background.
    """
    if isinstance(batch, IncompleteBatch):
        missing = " or ".join(repr(name) for name in ("iscrowd", "image_id") if name not in batch)
        raise UsageError(
            f"this batch lacks its dataset's {missing}, so crowds would count as objects or image ids would be wrong.",
            hint="Keep those of them that the dataset has, in select() and in what map= returns.",
        )
    field = getattr(batch, "schema", {}).get("image")
    channel_counts = {1, 2, 3, 4, field and field.dims[-1]}
    if "image" not in batch:
        raise UsageError("this batch has no 'image'.", hint="Give that name to the image, or to one of the views.")
    known = getattr(batch, "channels_first", False)  # A trainer's copy of the batch has lost this.
    images, targets = [], []
    for i, valid in enumerate(batch["valid"]):
        image = torch.as_tensor(batch["image"][i])
        if not (known or _is_channels_first(image.shape, channel_counts)):
            image = image.permute(2, 0, 1)
        # The recorded shape is in its own order, since a program may permute the images and leave it as it is.
        shape = [int(side) for side in batch["image_shape"][i]] if valid else [*image.shape[1:], len(image)]
        height, width = shape[1:] if known or _is_channels_first(shape, channel_counts) else shape[:2]
        scale = 1 if image.is_floating_point() else torch.iinfo(image.dtype).max
        images.append(image[:, :height, :width].to(torch.float32) / scale)
        objects = _objects(batch, i, height, width) if _has(batch, "boxes", i) else {}
        image_id = batch.get("image_id", batch["index"])[i]
        targets.append(objects | {"image_id": image_id if isinstance(image_id, str) else int(image_id)})
    return images, targets


def _is_channels_first(shape: Sequence[int], channel_counts: Container[int | None]) -> bool:
    return shape[-1] not in channel_counts and (shape[0] in channel_counts or shape[0] < min(shape[1:]) / 2)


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
        if batch["valid"][i]:  # Masks that were left at full size differ in size from the image.
            height, width = map(int, batch["masks_shape"][i][1:])
        rows["masks"] = rows["masks"][:, :height, :width]
    return {name: values[keep] for name, values in rows.items()}


def _has(batch: Mapping[str, Any], name: str, i: int) -> bool:
    flags = batch.get(f"{name}_present")
    return name in batch and (flags is None or bool(flags[i]) or not batch["valid"][i])
