"""The sets of images that are read, real and generated."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks import pictures
from benchmarks.workspace import Workspace, files

Sources = list[dict[str, Path]]


class Generated(NamedTuple):
    draw: Callable[[np.random.Generator, int], np.ndarray]
    side: int
    distinct: int


@dataclass(frozen=True)
class Corpus:
    """`length` records, which go round and round its files. Each has an `id`: its position in `sources`."""

    work: Workspace
    name: str
    length: int
    origin: str | Generated  # A pattern of files in the folder `name` of DATA, or how to make them.
    channels: int = 3
    dtype: str = "uint8"
    jpeg: bool = False
    masks: bool = False

    @property
    def data(self) -> list[str]:
        return [self.name] if isinstance(self.origin, str) else []

    @property
    def fields(self) -> list[str]:
        return ["image", "mask"] if self.masks else ["image"]

    @cached_property
    def sources(self) -> Sources:
        """The file of each field of each distinct sample."""
        if isinstance(self.origin, str):
            images = files(self.work.data / self.name, self.origin)
        else:
            images = files(self.work.prepared(f"generated/{self.name}", _generate, self.origin))
        sources = self._with_masks(images) if self.masks else [{"image": image} for image in images]
        if not sources:
            raise FileNotFoundError(f"{self.work.data / self.name} has no samples that match {self.origin}")
        return sources[: self.length]

    def ids(self) -> Iterator[int]:
        return (number % len(self.sources) for number in range(self.length))

    def pixels(self, id: int, name: str = "image") -> np.ndarray:
        """As Pillow reads them."""
        with Image.open(self.sources[id][name]) as image:
            pixels = np.asarray(image.convert("RGB") if name == "image" and self.channels == 3 else image)
        return np.atleast_3d(pixels) if name == "image" else pixels

    def _with_masks(self, images: list[Path]) -> Sources:
        """Without Cityscapes' test split, whose masks are placeholders."""
        masks = {path.name: path for path in files(self.work.data / self.name, "*_gtFine_labelIds.png")}
        pairs = [(image, masks.get(image.name.replace("leftImg8bit", "gtFine_labelIds"))) for image in images]
        return [{"image": image, "mask": mask} for image, mask in pairs if mask and image.parts[-3] != "test"]


def corpora(work: Workspace) -> dict[str, Corpus]:
    size, jpegs = work.size, "*.[jJ][pP]*[gG]"
    every = [
        Corpus(work, "cityscapes", size(160, 8), "*_leftImg8bit.png", masks=True),
        Corpus(work, "coco", size(1000, 32), jpegs, jpeg=True),
        Corpus(work, "imagenet", size(1000, 32), jpegs, jpeg=True),
        Corpus(work, "wider", size(480, 32), jpegs, jpeg=True),
        Corpus(work, "bccd", size(1000, 32), jpegs, jpeg=True),
        Corpus(work, "large", size(480, 32), jpegs, jpeg=True),
        Corpus(work, "kodak", size(192, 8), "*.png"),
        Corpus(work, "digits", size(60_000, 256), Generated(pictures.digit, 28, size(1000, 8)), channels=1),
        Corpus(work, "graphics", size(192, 8), Generated(pictures.graphic, size(1024, 64), size(24, 2))),
        Corpus(work, "16-bit", size(192, 8), Generated(pictures.scan, size(1024, 64), size(24, 2)), 1, "uint16"),
        Corpus(work, "huge", size(4, 2), Generated(pictures.aerial, size(6000, 128), 1)),
    ]
    return {corpus.name: corpus for corpus in every}


def _generate(folder: Path, recipe: Generated) -> None:
    for number in range(recipe.distinct):
        pixels = recipe.draw(np.random.default_rng(number), recipe.side)
        Image.fromarray(pixels.squeeze()).save(folder / f"{number:04}.png")
