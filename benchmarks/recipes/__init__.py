"""Whole training recipes: those of examples/recipes.py, and the same work in each peer.

Each module has a `feed(folder, job)`, whose batches have the normalised float32 `image`.
Where a peer cannot do a step, it leaves that step out, which is in its favour.
"""

from dataclasses import dataclass

from benchmarks.jobs import Job

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DETECTRON_SIDES = tuple(range(640, 801, 32))
DINO_VIEWS = [(224, (0.4, 1.0))] * 2 + [(96, (0.05, 0.4))] * 8
# The ranges of brightness, contrast, saturation and hue.
JITTER = {
    "bisenet": (0.4, 0.4, 0.4, 0),
    "mmsegmentation": (0.125, 0.5, 0.5, 0.1),
    "imagenet_with_jitter": (0.4, 0.4, 0.4, 0.1),
    "yolo": (0.4, 0, 0.7, 0.015),
    "retinaface": (0.125, 0.5, 0.5, 0.1),
    "dino": (0.4, 0.4, 0.2, 0.1),
}
SEGMENTATION_SCALES = {"bisenet": (0.75, 2.0), "mmsegmentation": (0.5, 2.0)}
SEGMENTATION_CROP = 512, 1024


@dataclass(frozen=True)
class RecipeJob(Job):
    recipe: str = ""  # The name of its function in examples/recipes.py.
    objects: tuple[str, ...] = ()  # The fields of objects that it reads.
