"""Source datasets to convert, laid out as people download them."""

import io
import json
import tarfile
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import pictures
from benchmarks.corpora import Corpus

_MOST_LINKS = 1000  # File systems limit the hard links to one file.


def cityscapes(folder: Path, corpus: Corpus) -> None:
    """Links to the corpus's frames and their label files, under new frame numbers."""
    for number, id in enumerate(corpus.ids()):
        image, labels = corpus.sources[id]["image"], corpus.sources[id]["mask"]
        instances = labels.with_name(labels.name.replace("labelIds", "instanceIds"))
        for kind, path in ("leftImg8bit", image), ("gtFine_labelIds", labels), ("gtFine_instanceIds", instances):
            link = folder / kind.partition("_")[0] / "train/city" / f"city_{number:06}_000019_{kind}.png"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)


def class_folders(folder: Path, count: int) -> None:
    """`images/` and `images.tar.gz`, which both hold small JPEGs in ten classes."""
    contents = [_jpeg(pictures.aerial(np.random.default_rng(seed), 128)) for seed in range(min(count, 100))]
    with tarfile.open(folder / "images.tar.gz", "w:gz", compresslevel=1) as tar:
        for number, data in enumerate(islice(cycle(contents), count)):
            path = folder / f"images/class{number % 10}/{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            tar.add(path, path.relative_to(folder))


def coco(folder: Path, images: int, objects: int) -> None:
    """Instances in no order, of about 550 bytes each: polygons, and one crowd in a hundred."""
    rng, picture = np.random.default_rng(0), _jpeg(np.zeros((480, 640, 3), np.uint8))
    paths = [folder / f"train2017/{number:012}.jpg" for number in range(images)]
    paths[0].parent.mkdir()
    for number, path in enumerate(paths):
        if number % _MOST_LINKS:
            path.hardlink_to(paths[number - number % _MOST_LINKS])
        else:
            path.write_bytes(picture)
    head = {
        "categories": [{"supercategory": "thing", "id": id, "name": f"class {id}"} for id in range(1, 81)],
        "images": [_coco_image(id, path.name) for id, path in enumerate(paths)],
    }
    shapes = cycle([json.dumps(_coco_object(rng, crowd=number % 100 == 99))[1:-1] for number in range(1000)])
    rows = (
        f'{"," if id else ""}{{{shape}, "image_id": {image}, "id": {id}}}'
        for id, (image, shape) in enumerate(zip(rng.integers(images, size=objects).tolist(), shapes))
    )
    (folder / "annotations").mkdir()
    with (folder / "annotations/instances_train2017.json").open("w") as file:
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        file.writelines(rows)
        file.write("]}")


def _coco_image(id: int, name: str) -> dict[str, object]:
    links = {"coco_url": f"http://images.example.org/train2017/{name}", "flickr_url": f"http://example.org/{name}"}
    return {
        "license": 1,
        "file_name": name,
        "height": 480,
        "width": 640,
        "date_captured": "2013-11-14",
        "id": id,
    } | links


def _coco_object(rng: np.random.Generator, crowd: bool) -> dict[str, object]:
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(6, 42)))
    points = rng.uniform(120, 360, 2) + rng.uniform(5, 120) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    runs = np.diff([0, *np.sort(rng.choice(480 * 640, 600, replace=False)), 480 * 640]).tolist()
    return {
        "segmentation": {"counts": runs, "size": [480, 640]} if crowd else [points.round(2).ravel().tolist()],
        "area": np.ptp(points, axis=0).prod(),
        "iscrowd": int(crowd),
        "bbox": np.round([*points.min(axis=0), *np.ptp(points, axis=0)], 2).tolist(),
        "category_id": int(rng.integers(1, 81)),
    }


def _jpeg(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=90)
    return file.getvalue()
