"""The objects of a corpus's images, from the COCO or WIDER FACE files beside them."""

import json
from collections import defaultdict
from typing import Any

import numpy as np

from benchmarks.corpora import Corpus
from benchmarks.workspace import files


def objects(corpus: Corpus) -> list[dict[str, Any]]:
    """The `boxes`, `labels` and polygon `masks` of each source. Crowds are left out."""
    found: dict[str, list[tuple[list[float], int, Any]]] = defaultdict(list)
    folder = corpus.work.data / corpus.name
    for path in files(folder, "instances_*.json"):
        document = json.loads(path.read_bytes())
        names = {image["id"]: image["file_name"] for image in document["images"]}
        for each in document["annotations"]:
            if not each["iscrowd"]:
                found[names[each["image_id"]]].append((each["bbox"], each["category_id"], each["segmentation"]))
    for path in files(folder, "*_bbx_gt.txt"):
        for line in path.read_text().splitlines():
            if line.endswith(".jpg"):
                faces = found[line.rpartition("/")[2]]
            elif len(numbers := line.split()) >= 4:
                faces.append((list(map(float, numbers[:4])), 0, []))
    if not found:
        raise FileNotFoundError(f"{folder} has no instances_*.json or *_bbx_gt.txt")
    return [_columns(found[source["image"].name]) for source in corpus.sources]


def _columns(rows: list[tuple[list[float], int, Any]]) -> dict[str, Any]:
    boxes = np.float32([row[0] for row in rows]).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return {"boxes": boxes, "labels": np.int64([row[1] for row in rows]), "masks": [row[2] for row in rows]}
