"""DALI on the CPU. Here it moves no boxes, and has no mosaic, class share, grey or crop that holds an object."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks import recipes
from benchmarks.jobs import Batch
from benchmarks.recipes import RecipeJob
from benchmarks.timing import CORES
from benchmarks.workspace import files

RECIPES = {"imagenet", "imagenet_with_jitter", "bisenet", "mmsegmentation", "detectron2", "retinaface", "dino"}


@contextmanager
def feed(folder: Path, job: RecipeJob) -> Iterator[Iterator[Batch]]:
    from nvidia.dali import Pipeline, fn, types

    pipeline = Pipeline(job.batch_size, CORES, device_id=None)
    with pipeline:
        shuffling = {"random_shuffle": True, "initial_fill": job.shuffle_buffer}
        data = fn.readers.webdataset(paths=list(map(str, files(folder))), ext=["id", *job.corpus.fields], **shuffling)
        pipeline.set_outputs(*_graph(fn, types, job, *data[1:]))
    pipeline.build()
    yield iter(lambda: dict(zip(["image", "rest"], pipeline.run())), None)


def _graph(fn: Any, types: Any, job: RecipeJob, data: Any, mask: Any = None) -> list[Any]:
    def uniform(centre: float, reach: float) -> Any:
        return fn.random.uniform(range=[centre - reach, centre + reach]) if reach else centre

    def finished(image: Any, flip: Any) -> Any:
        if job.recipe in recipes.JITTER:
            *ranges, hue = recipes.JITTER[job.recipe]
            amounts = dict(zip(["brightness", "contrast", "saturation"], (uniform(1, each) for each in ranges)))
            image = fn.color_twist(image, hue=uniform(0, 360 * hue), **amounts)
        mean, std = ([255 * value for value in values] for values in (recipes.MEAN, recipes.STD))
        return fn.crop_mirror_normalize(image, mirror=flip, mean=mean, std=std, output_layout="HWC")

    flip, decoding = fn.random.coin_flip(), {"output_type": types.RGB, "adjust_orientation": False}
    if scales := recipes.SEGMENTATION_SCALES.get(job.recipe):
        (height, width), scale = recipes.SEGMENTATION_CROP, fn.random.uniform(range=scales)
        crop = {"crop_h": height / scale, "crop_w": width / scale, "out_of_bounds_policy": "trim_to_shape"}
        crop |= {"crop_pos_y": uniform(0.5, 0.5), "crop_pos_x": uniform(0.5, 0.5)}
        image = fn.resize(fn.crop(fn.decoders.image(data, **decoding), **crop), size=[height, width])
        mask = fn.crop(fn.decoders.image(mask, output_type=types.GRAY), **crop)
        mask = fn.resize(mask, size=[height, width], interp_type=types.INTERP_NN, antialias=False)
        return [finished(image, flip), fn.flip(mask, horizontal=flip)]
    if job.recipe == "detectron2":
        side = fn.random.uniform(values=list(recipes.DETECTRON_SIDES))
        return [finished(fn.resize(fn.decoders.image(data, **decoding), resize_shorter=side, max_size=1333), flip)]
    if job.recipe == "dino":
        image, cubic = fn.decoders.image(data, **decoding), {"interp_type": types.INTERP_CUBIC}
        views = [
            fn.random_resized_crop(image, size=side, random_area=area, **cubic) for side, area in recipes.DINO_VIEWS
        ]
        return [finished(view, fn.random.coin_flip()) for view in views]
    square = {"random_area": (0.06, 0.7), "random_aspect_ratio": (1, 1)} if job.recipe == "retinaface" else {}
    image = fn.decoders.image_random_crop(data, **decoding, **square)
    return [finished(fn.resize(image, size=[640 if square else 224] * 2), flip)]
