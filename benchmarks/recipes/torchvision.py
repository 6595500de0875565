"""torchvision's v2 transforms on uint8 tensors, in a DataLoader's worker processes. It has no mosaic or class share."""

import random
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import recipes
from benchmarks.jobs import Batch
from benchmarks.recipes import RecipeJob, annotations
from benchmarks.timing import CORES

RECIPES = {"imagenet", "imagenet_with_jitter", "bisenet", "mmsegmentation", "detectron2", "retinaface", "dino"}


@contextmanager
def feed(folder: Path, job: RecipeJob) -> Iterator[Iterator[Batch]]:
    import torch

    loader = torch.utils.data.DataLoader(_Samples(job), job.batch_size, num_workers=CORES, collate_fn=_collate)
    with closing({"image": images, "rest": rest} for images, rest in loader) as batches:
        yield batches


def _collate(samples: list[Any]) -> tuple[Any, Any]:
    import torch

    if len({sample["image"].shape for sample in samples}) > 1 or "boxes" in samples[0]:
        return [sample.pop("image") for sample in samples], samples
    batch = torch.utils.data.default_collate(samples)
    return batch.pop("image"), batch


class _Samples:
    def __init__(self, job: RecipeJob) -> None:
        import torch
        from torchvision.transforms import v2

        self.job, self.objects = job, annotations.objects(job.corpus) if job.objects else []
        jitter = [v2.ColorJitter(*recipes.JITTER[job.recipe])] if job.recipe in recipes.JITTER else []
        flip = v2.RandomHorizontalFlip()
        normalise = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(recipes.MEAN, recipes.STD, inplace=True)]
        geometry = {
            "detectron2": v2.RandomShortestSize(list(recipes.DETECTRON_SIDES), 1333),
            "retinaface": v2.RandomResizedCrop(640, scale=(0.06, 0.7), ratio=(1, 1)),
        }.get(job.recipe, v2.RandomResizedCrop(224))
        if job.recipe in recipes.SEGMENTATION_SCALES:
            geometry = v2.Resize(recipes.SEGMENTATION_CROP)  # The crop is cut first, so only it is resized.
        self.move, self.colour = v2.Compose([geometry, flip]), v2.Compose([*jitter, *normalise])
        self.views = []
        for number, (side, scale) in enumerate(recipes.DINO_VIEWS if job.recipe == "dino" else []):
            crop = v2.RandomResizedCrop(side, scale, interpolation=v2.InterpolationMode.BICUBIC)
            colours = [
                v2.RandomApply(jitter, 0.8),
                v2.RandomGrayscale(0.2),
                v2.RandomSolarize(128, 0.2 * (number == 1)),
            ]
            self.views.append(v2.Compose([crop, flip, *colours, *normalise]))

    def __len__(self) -> int:
        return 10**9

    def __getitem__(self, _: int) -> dict[str, Any]:
        from torchvision import io, tv_tensors

        id = random.randrange(len(self.job.corpus.sources))
        source = self.job.corpus.sources[id]
        image = io.decode_image(str(source["image"]), "RGB")
        if self.views:
            return {f"image{number or ''}": view(image) for number, view in enumerate(self.views)}
        sample, size = {"image": image}, image.shape[1:]
        if scales := recipes.SEGMENTATION_SCALES.get(self.job.recipe):
            sides = np.minimum(np.divide(recipes.SEGMENTATION_CROP, random.uniform(*scales)).astype(int), size)
            top, left = (random.randint(0, own - side) for own, side in zip(size, sides))
            region = np.s_[:, top : top + sides[0], left : left + sides[1]]
            sample = {"image": image[region], "mask": tv_tensors.Mask(io.decode_image(str(source["mask"]))[region])}
        if self.objects:
            sample["boxes"] = tv_tensors.BoundingBoxes(self.objects[id]["boxes"], format="XYXY", canvas_size=size)
        if "masks" in self.job.objects and (polygons := self.objects[id]["masks"]):
            from pycocotools import mask as coco

            masks = coco.decode([coco.merge(coco.frPyObjects(rings, *size)) for rings in polygons])
            sample["masks"] = tv_tensors.Mask(masks.transpose(2, 0, 1))
        sample = self.move(sample)
        return sample | {"image": self.colour(sample["image"])}
