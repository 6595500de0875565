"""Each recipe tuned by hand: files read on threads, simplejpeg or imagecodecs, and OpenCV.

Only the pixels that are shown are resized, without antialiasing. Three steps of colour jitter are one matrix, in a
fixed order. Polygons are filled at the output's size. All of that is in its favour.
"""

import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import recipes
from benchmarks.jobs import Batch, resized_crop_box
from benchmarks.readers.records import decode_jpeg, threaded
from benchmarks.recipes import RecipeJob, annotations

_GREY = np.float32([[0.299, 0.587, 0.114]] * 3)


def feed(folder: Path, job: RecipeJob) -> Any:
    recipe = _Recipes(job)
    make: Callable[[list[np.ndarray]], Any] = getattr(recipe, job.recipe)
    sizes = {"imagenet": [(224, 224)], "imagenet_with_jitter": [(224, 224)], "yolo": [(640, 640)], "detectron2": []}
    sizes |= {"retinaface": [(640, 640)], "dino": [(side, side) for side, _ in recipes.DINO_VIEWS]}

    def batches(number: int) -> Iterator[Batch]:
        while True:
            shapes = [(job.batch_size, *size, 3) for size in sizes.get(job.recipe, [recipes.SEGMENTATION_CROP])]
            views = [np.empty(shape, np.float32) for shape in shapes]
            samples = [make([view[place] for view in views]) for place in range(job.batch_size)]
            yield {"image": views[0] if views else [sample["image"] for sample in samples], "rest": (views, samples)}

    return threaded(batches)


class _Recipes:
    """Each recipe writes one random sample's images to `outs`, and returns its labels."""

    def __init__(self, job: RecipeJob) -> None:
        import cv2

        cv2.setNumThreads(0)
        self.cv2, self.job, self.sources = cv2, job, job.corpus.sources
        self.objects = annotations.objects(job.corpus) if job.objects else []
        mean, std = (0, 1) if job.recipe == "yolo" else (np.array(recipes.MEAN), np.array(recipes.STD))
        self.table = np.float32((np.arange(256).reshape(256, 1, 1) / 255 - mean) / std)

    def imagenet(self, outs: list[np.ndarray]) -> None:
        import simplejpeg

        data = random.choice(self.sources)["image"].read_bytes()
        height, width, *_ = simplejpeg.decode_jpeg_header(data, strict=False)
        top, left, rows, columns = resized_crop_box(height, width, random.random)
        pixels = decode_jpeg(data, 224 * min(height, width) // min(rows, columns))
        by = round(height / len(pixels))
        part = pixels[top // by : (top + rows) // by, left // by : (left + columns) // by]
        self._finish(self._flipped(self.cv2.resize(part, (224, 224)), random.random() < 0.5), outs[0])

    imagenet_with_jitter = imagenet

    def bisenet(self, outs: list[np.ndarray]) -> np.ndarray:
        import imagecodecs

        cv2, source, (height, width) = self.cv2, random.choice(self.sources), recipes.SEGMENTATION_CROP
        image, mask = (imagecodecs.png_decode(source[name].read_bytes()) for name in ("image", "mask"))
        scale = random.uniform(*recipes.SEGMENTATION_SCALES[self.job.recipe])
        rows, columns = min(round(height / scale), len(mask)), min(round(width / scale), mask.shape[1])
        for _ in range(11):
            top, left = random.randint(0, len(mask) - rows), random.randint(0, mask.shape[1] - columns)
            region = np.s_[top : top + rows, left : left + columns]
            part = cv2.resize(mask[region], (width, height), interpolation=cv2.INTER_NEAREST)
            if self.job.recipe == "bisenet":
                break
            counts = cv2.calcHist([part], [0], None, [255], [0, 255])
            if counts.max() < 0.75 * counts.sum():
                break
        flip = random.random() < 0.5
        self._finish(self._flipped(cv2.resize(image[region], (width, height)), flip), outs[0])
        return self._flipped(part, flip)

    mmsegmentation = bisenet

    def detectron2(self, outs: list[np.ndarray]) -> dict[str, Any]:
        id, flip = random.randrange(len(self.sources)), random.random() < 0.5
        image = self._flipped(decode_jpeg(self.sources[id]["image"].read_bytes()), flip)
        factor = min(random.choice(recipes.DETECTRON_SIDES) / min(image.shape[:2]), 1333 / max(image.shape[:2]))
        height, width = (round(side * factor) for side in image.shape[:2])
        sample = {"image": self.cv2.LUT(self.cv2.resize(image, (width, height)), self.table)}
        sample["boxes"] = _mirrored(self.objects[id]["boxes"] * factor, width, flip)
        if "masks" in self.job.objects:
            sample["masks"] = np.zeros((len(sample["boxes"]), height, width), np.uint8)
            scale, shift = ((-factor, factor), (width, 0)) if flip else (factor, 0)
            for mask, rings in zip(sample["masks"], self.objects[id]["masks"]):
                self.cv2.fillPoly(mask, [np.int32(np.reshape(ring, (-1, 2)) * scale + shift) for ring in rings], 1)
        return sample

    def yolo(self, outs: list[np.ndarray]) -> np.ndarray:
        canvas, factor, kept = np.full((640, 640, 3), 114, np.uint8), random.uniform(0.5, 1.5), []
        point = np.array([320 + random.uniform(-320, 320) * factor + random.uniform(-64, 64) for _ in "xy"]).astype(int)
        for side in (0, 0), (1, 0), (0, 1), (1, 1):
            if any(at >= 640 if after else at <= 0 for at, after in zip(point, side)):
                continue  # This quarter is out of sight, so it is not decoded.
            id = random.randrange(len(self.sources))
            image = decode_jpeg(self.sources[id]["image"].read_bytes())
            scale = factor * 640 / max(image.shape[:2])
            size = np.rint(np.array(image.shape[1::-1]) * scale).astype(int)
            corner = point - size * (1 - np.array(side))
            first, last = corner.clip(0, 640), (corner + size).clip(0, 640)
            (left, top), (right, bottom) = ((first - corner) // scale).astype(int), np.ceil((last - corner) / scale)
            if (part := image[top : int(bottom), left : int(right)]).size and (last > first).all():
                canvas[first[1] : last[1], first[0] : last[0]] = self.cv2.resize(part, (last - first).tolist())
            whole = self.objects[id]["boxes"] * scale + np.tile(corner, 2)
            shown = whole.clip(0, 640)
            sides, whole_sides = shown[:, 2:] - shown[:, :2], whole[:, 2:] - whole[:, :2]
            kept.append(shown[(sides.min(1) >= 2) & (sides.prod(1) >= 0.1 * whole_sides.prod(1))])
        flip = random.random() < 0.5
        self._finish(self._flipped(canvas, flip), outs[0])
        return _mirrored(np.concatenate(kept), 640, flip)

    def retinaface(self, outs: list[np.ndarray]) -> np.ndarray:
        id = random.randrange(len(self.sources))
        image, boxes = decode_jpeg(self.sources[id]["image"].read_bytes()), self.objects[id]["boxes"]
        for _ in range(11):
            side = round(random.uniform(0.3, 1) * min(image.shape[:2]))
            top, left = (random.randint(0, own - side) for own in image.shape[:2])
            moved = boxes - (left, top, left, top)
            if ((moved >= 0) & (moved <= side)).all(axis=1).any():
                break
        flip, part = random.random() < 0.5, image[top : top + side, left : left + side]
        self._finish(self._flipped(self.cv2.resize(part, (640, 640)), flip), outs[0])
        return _mirrored((moved * 640 / side).clip(0, 640), 640, flip)

    def dino(self, outs: list[np.ndarray]) -> None:
        cv2, image = self.cv2, decode_jpeg(random.choice(self.sources)["image"].read_bytes())
        for number, ((side, scale), out) in enumerate(zip(recipes.DINO_VIEWS, outs)):
            top, left, rows, columns = resized_crop_box(*image.shape[:2], random.random, scale)
            part = image[top : top + rows, left : left + columns]
            view = cv2.resize(part, (side, side), interpolation=cv2.INTER_CUBIC)
            view = self._flipped(view, random.random() < 0.5)
            view = self._jittered(view) if random.random() < 0.8 else view
            view = cv2.transform(view, _GREY) if random.random() < 0.2 else view
            view = np.minimum(view, ~view) if number == 1 and random.random() < 0.2 else view
            cv2.LUT(view, self.table, out)

    def _flipped(self, pixels: np.ndarray, flip: bool) -> np.ndarray:
        return self.cv2.flip(pixels, 1) if flip else pixels

    def _finish(self, image: np.ndarray, out: np.ndarray) -> None:
        self.cv2.LUT(self._jittered(image) if self.job.recipe in recipes.JITTER else image, self.table, out)

    def _jittered(self, image: np.ndarray) -> np.ndarray:
        cv2, (*ranges, hue) = self.cv2, recipes.JITTER[self.job.recipe]
        brightness, contrast, saturation = (random.uniform(1 - each, 1 + each) for each in ranges)
        mean = _GREY[0] @ cv2.mean(image)[:3] if ranges[1] else 0
        matrix = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * _GREY)
        image = cv2.transform(image, np.column_stack([matrix, [brightness * (1 - contrast) * mean] * 3]))
        if not hue:
            return image
        hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)
        turn = np.uint8([round(256 * random.uniform(-hue, hue)) % 256, 0, 0])
        hsv.reshape(len(hsv), -1)[...] += np.tile(turn, hsv.shape[1])
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


def _mirrored(boxes: np.ndarray, width: int, flip: bool) -> np.ndarray:
    return boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0) if flip else boxes
