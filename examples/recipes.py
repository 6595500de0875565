"""Well-known training recipes, each as one loader. The loaders of every framework take the same options.

python examples/scenes.py out
python examples/recipes.py out/train sheets    draws a batch of each recipe
"""

import sys
from pathlib import Path

import numpy as np

import shardrec
from shardrec import transforms as t

NORMALIZE = t.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def bisenet(ds):
    geometry = [t.RandomScale(0.75, 2), t.RandomCrop(512, 1024), t.RandomFlip()]
    transform = [*geometry, t.ColorJitter(0.4, 0.4, 0.4), NORMALIZE]
    return shardrec.Loader(ds.select("image", "mask"), 8, shuffle=True, transform=transform)


def mmsegmentation(ds):
    geometry = [t.RandomScale(0.5, 2), t.RandomCrop(512, 1024, max_class_share=0.75), t.RandomFlip()]
    transform = [*geometry, t.ColorJitter(0.125, 0.5, 0.5, 0.1), NORMALIZE]
    return shardrec.Loader(ds.select("image", "mask"), 8, shuffle=True, transform=transform)


def imagenet(ds):
    transform = [t.RandomResizedCrop(224), t.RandomFlip(), NORMALIZE]
    return shardrec.Loader(ds, 32, shuffle=True, transform=transform)


def imagenet_with_jitter(ds):
    transform = [t.RandomResizedCrop(224), t.RandomFlip(), t.ColorJitter(0.4, 0.4, 0.4, 0.1), NORMALIZE]
    return shardrec.Loader(ds, 32, shuffle=True, transform=transform)


def imagenet_evaluation(ds):
    return shardrec.Loader(ds, 32, transform=[t.ResizeShortest(256), t.CenterCrop(224), NORMALIZE])


def detectron2(ds):
    """Object masks follow too, if the dataset has them. Detectron2's models pad their own batches."""
    transform = [t.ResizeShortest(range(640, 801, 32), max_size=1333), t.RandomFlip(), NORMALIZE]
    return shardrec.Loader(ds, 8, shuffle=True, transform=transform, collate="list")


def large_scale_jitter(ds):
    """Boxes are clipped to the crop. Detectron2 instead takes them from the cropped masks."""
    transform = [t.ScaleJitter(1024, scale=(0.1, 2)), t.RandomCrop(1024), t.RandomFlip(), NORMALIZE]
    return shardrec.Loader(ds, 4, shuffle=True, transform=transform, fill={"image": 128})


def yolo(ds):
    geometry = [t.Mosaic(640, scale=(0.5, 1.5), shift=0.1), t.RandomFlip(), t.KeepBoxes(min_visible=0.1, min_size=2)]
    transform = [*geometry, t.ColorJitter(brightness=0.4, saturation=0.7, hue=0.015), t.Normalize()]
    return shardrec.Loader(ds, 8, shuffle=True, transform=transform, fill={"image": 114})


def yolo_evaluation(ds):
    return shardrec.Loader(ds, 8, transform=[t.Letterbox(640), t.Normalize()], fill={"image": 114})


def retinaface(ds):
    geometry = [t.RandomSquareCrop(0.3, 1, holds_object=True), t.Resize(640), t.RandomFlip()]
    transform = [*geometry, t.ColorJitter(0.125, 0.5, 0.5, 0.1), NORMALIZE]
    return shardrec.Loader(ds, 8, shuffle=True, transform=transform)


def dino(ds):
    """The views are image_0 to image_9. For blur, add an EachImage as for solarising."""
    colour = [t.RandomFlip(), t.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), t.RandomGrayscale(0.2)]
    large = [t.RandomResizedCrop(224, scale=(0.4, 1), interpolation="bicubic"), *colour]
    small = [t.RandomResizedCrop(96, scale=(0.05, 0.4), interpolation="bicubic"), *colour]
    solarise = t.EachImage(lambda image, rng: np.minimum(image, ~image) if rng.random() < 0.2 else image)
    transform = [t.MultiView(large, [*large, solarise], *[small] * 8), NORMALIZE]
    return shardrec.Loader(ds, 32, shuffle=True, transform=transform)


RECIPES = [bisenet, mmsegmentation, imagenet, imagenet_with_jitter, imagenet_evaluation, detectron2]
RECIPES += [large_scale_jitter, yolo, yolo_evaluation, retinaface, dino]

if __name__ == "__main__":
    ds, folder = shardrec.open(sys.argv[1]), Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for recipe in RECIPES:
        batch = next(iter(recipe(ds)))
        shardrec.show(batch, count=10).save(folder / f"{recipe.__name__}.png")
        image = batch.get("image", batch.get("image_9"))[0]
        print(f"{recipe.__name__}: {image.dtype} {image.shape}")
