"""Small street scenes of mixed sizes, as stand-ins for real data.

python examples/scenes.py OUT    writes the datasets OUT/train and OUT/val, with masks and boxes
"""

import io
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

import shardrec

SIZES = [(540, 1035), (512, 768), (450, 600), (640, 480), (360, 720)]  # The last is lower than a 400x400 crop.

# Cityscapes' label ids, and how each class looks. Training ignores the camera's own bonnet.
BONNET, ROAD, SIDEWALK, BUILDING, VEGETATION, SKY, PERSON, CAR = 1, 7, 8, 11, 21, 23, 24, 26
COLORS = {
    BONNET: (20, 20, 25),
    ROAD: (75, 75, 80),
    SIDEWALK: (185, 180, 175),
    BUILDING: (165, 115, 80),
    VEGETATION: (50, 135, 55),
    SKY: (140, 190, 240),
    PERSON: (225, 50, 70),
    CAR: (35, 60, 185),
}


class Scene(NamedTuple):
    image: np.ndarray  # (H, W, 3) uint8
    label_ids: np.ndarray  # (H, W) uint8
    instances: np.ndarray  # (H, W) uint16: the label id or, for an object, 1000 * its label id + its number
    boxes: np.ndarray  # (N, 4) float32
    labels: list[str]  # "car" or "person"


def scene(number: int, size: tuple[int, int] | None = None) -> Scene:
    """The same number always gives the same scene. By default the (height, width) is one of `SIZES`."""
    rng = np.random.default_rng(number)
    height, width = size or SIZES[number % len(SIZES)]
    canvas = Image.new("I", (width, height), SKY)
    draw, scale = ImageDraw.Draw(canvas), np.array([width, height])

    def pixels(*shares: float) -> list[int]:
        return (np.reshape(shares, (-1, 2)) * scale).astype(int).ravel().tolist()

    horizon, middle = rng.uniform(0.4, 0.55), rng.uniform(0.35, 0.65)
    for left in np.arange(0, 1, 0.2):
        draw.rectangle(pixels(left, rng.uniform(0.05, 0.35), left + rng.uniform(0.12, 0.2), horizon), BUILDING)
    for left in rng.uniform(0, 0.9, 3):
        draw.ellipse(pixels(left, horizon - 0.25, left + 0.14, horizon + 0.05), VEGETATION)
    draw.rectangle(pixels(0, horizon, 1, 1), SIDEWALK)
    draw.polygon(pixels(middle - 0.1, horizon, middle + 0.1, horizon, 1.1, 1, -0.1, 1), ROAD)
    draw.ellipse(pixels(0.1, 0.94, 0.9, 1.2), BONNET)

    boxes, labels = [], []
    for place, lane in enumerate(rng.permutation(4)[: rng.integers(0, 5)]):
        name, label, wide, tall = ("car", CAR, 0.2, 0.14) if rng.random() < 0.6 else ("person", PERSON, 0.08, 0.25)
        left, top, near = lane / 4 + rng.uniform(0, 0.04), rng.uniform(horizon, 0.68), rng.uniform(0.7, 1)
        x0, y0, x1, y1 = pixels(left, top, left + near * wide, top + near * tall)
        draw.rounded_rectangle((x0, y0, x1, y1), min(x1 - x0, y1 - y0) // 4, 1000 * label + place)
        boxes.append((x0, y0, x1 + 1, y1 + 1))
        labels.append(name)

    instances = np.asarray(canvas).astype(np.uint16)
    label_ids = np.where(instances < 1000, instances, instances // 1000).astype(np.uint8)
    palette = np.zeros((256, 3), np.int16)
    palette[list(COLORS)] = np.array(list(COLORS.values())) * rng.uniform(0.85, 1.05)
    grain = rng.integers(-6, 7, (height, width, 1), np.int16)
    image = (palette[label_ids] + grain).clip(0, 255).astype(np.uint8)
    return Scene(image, label_ids, instances, np.array(boxes, np.float32).reshape(-1, 4), labels)


def write_cityscapes(folder: str | Path, train: int = 24, val: int = 6) -> None:
    """Write leftImg8bit/ and gtFine/ under `folder`. Files that are there already are left alone."""
    for number in range(train + val):
        split, drawn = "train" if number < train else "val", scene(number)
        files = {"leftImg8bit": drawn.image, "gtFine_labelIds": drawn.label_ids, "gtFine_instanceIds": drawn.instances}
        for kind, values in files.items():
            path = Path(folder, kind.split("_")[0], split, "toytown", f"toytown_{number:06}_000019_{kind}.png")
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(values).save(path.with_suffix(".tmp"), "PNG", compress_level=1)
                path.with_suffix(".tmp").rename(path)


def write_datasets(folder: str | Path, train: int = 48, val: int = 11) -> None:
    """Write the datasets train and val under `folder`, with a JPEG `image`, a `mask`, `boxes` and `labels`."""
    names = ["road", "sidewalk", "building", "vegetation", "sky", "person", "car"]
    train_ids = np.full(256, 255, np.uint8)
    train_ids[[ROAD, SIDEWALK, BUILDING, VEGETATION, SKY, PERSON, CAR]] = range(len(names))
    schema = {
        "image": shardrec.Image(channels=3),
        "mask": shardrec.Mask(names, ignore=255),
        "boxes": shardrec.Boxes(),
        "labels": shardrec.Labels(["person", "car"]),
    }
    for split, numbers in {"train": range(train), "val": range(train, train + val)}.items():
        with shardrec.Writer(Path(folder, split), schema, mode="overwrite") as writer:
            for number in numbers:
                (image, label_ids, _, boxes, labels), jpeg = scene(number), io.BytesIO()
                Image.fromarray(image).save(jpeg, "JPEG", quality=90)
                sample = {"image": jpeg.getvalue(), "mask": train_ids[label_ids], "boxes": boxes, "labels": labels}
                writer.write(sample, key=f"scene-{number:03}")


if __name__ == "__main__":
    write_datasets(sys.argv[1])
