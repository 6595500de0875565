"""COCO's layout: annotations/instances_<name>.json beside the folder <name> of images."""

import json
from collections import Counter
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from shardrec.dataset import Dataset
from shardrec.errors import UsageError
from shardrec.exports.job import ExportJob, as_json
from shardrec.exports.paths import stems, suffix_of
from shardrec.fields import Areas, Array, Boxes, Image, InstanceMasks, Json, Keypoints, Labels, Schema, Text


class _ExportedImage(NamedTuple):
    image: dict[str, Any]
    objects: list[dict[str, Any]] | None  # None where the image is not annotated.
    captions: list[Any]


def write(job: ExportJob, name: str | None = None) -> list[str]:
    name, layout = job.name(name), _CocoLayout(job.ds)
    names = job.ds.column("file_name") if "file_name" in layout.fields else [None] * len(job.ds)
    paths = stems(own or key for own, key in zip(names, job.ds.keys()))
    images: dict[str, list[dict[str, Any]]] = {"instances": [], "image_info": []}
    captions, numbers = [], count(1)

    def entry(position: int, sample: dict[str, Any]) -> _ExportedImage:
        if (data := job.ds.encoded(position, layout.image, exact=True)) is None:
            raise UsageError("the sample has no image.", hint="Export a view without such samples.")
        file_name = paths[position] + suffix_of(data)
        job.save(f"{name}/{file_name}", data)
        return layout.entry(position, sample, file_name)

    with job.create(f"annotations/instances_{name}.json") as file:
        file.write(b'{"annotations":[')
        for image, objects, texts in job.each(entry):
            images["image_info" if objects is None else "instances"].append(image)
            captions += [(image["id"], text) for text in texts]
            for annotation, number in zip(objects or (), numbers):
                file.write(b"," * (number > 1) + json.dumps({"id": number} | annotation).encode())
        file.write(b"]," + layout.document(images["instances"])[1:])
    if images["image_info"]:
        job.save(f"annotations/image_info_{name}.json", layout.document(images["image_info"]))
    if captions:
        rows = [{"id": number, "image_id": id, "caption": text} for number, (id, text) in enumerate(captions, 1)]
        everything = images["instances"] + images["image_info"]
        job.save(f"annotations/captions_{name}.json", layout.document(everything, annotations=rows))
    return layout.messages()


class _CocoLayout:
    """Which of a dataset's fields fill which parts of COCO's JSON."""

    def __init__(self, ds: Dataset) -> None:
        self.ds, schema = ds, ds.schema
        image, boxes = _chosen(schema, Image, "image"), _chosen(schema, Boxes, "boxes")
        if not (image and boxes):
            raise UsageError(f"COCO needs one field of images and one of boxes. There are: {', '.join(schema)}.")
        self.image, self.boxes, self.sizes = image, boxes, ds.shapes(image)
        own = schema.select(name for name, field in schema.items() if field.of == boxes)
        self.labels, self.masks = _chosen(own, Labels, "labels"), _chosen(own, InstanceMasks, "masks")
        self.keypoints = _chosen(own, Keypoints, "keypoints")
        numeric = Areas | Array | Labels
        self.numbers = [name for name, field in own.items() if isinstance(field, numeric) and name != self.labels]
        kinds = {"file_name": Text, "captions": Json, "image_info": Json, "attributes": Json}
        self.fields = {name for name, kind in kinds.items() if isinstance(schema.get(name), kind)}
        self.image_ids = self._image_ids()
        self.has_ids = self._has_object_ids()
        self.about = _source_files(ds)
        self.categories = self._categories()

    def messages(self) -> list[str]:
        used = {self.image, self.boxes, self.labels, self.masks, self.keypoints, *self.numbers, *self.fields}
        left = [name for name in self.ds.schema if name not in used]
        return [f"COCO has no place for these fields, so they were left out: {', '.join(left)}."] if left else []

    def _image_ids(self) -> list[Any]:
        """The field `image_id` if its values are distinct, or else numbers from 1."""
        field = self.ds.schema.get("image_id")
        if isinstance(field, Text) or (isinstance(field, Array) and not field.dims and "int" in field.dtype):
            ids = self.ds.column("image_id")
            ids = ids if isinstance(ids, list) else ids.tolist()
            if len({*ids} - {None}) == len(ids):
                self.fields.add("image_id")
                return ids
        return list(range(1, len(self.ds) + 1))

    def _has_object_ids(self) -> bool:
        """Whether the stored ids can be used. A view may repeat some, and COCOeval takes an id of 0 for no match."""
        field = self.ds.schema["object_ids"] if "object_ids" in self.numbers else None
        if field is None or field.dtype != "int64" or field.dims != (None,):
            return False
        ids = self.ds.column("object_ids").items
        return len(np.unique(ids[ids > 0])) == len(ids) == len(self.ds.column(self.boxes).items)

    def _categories(self) -> dict[int, dict[str, Any]]:
        """The category of each label. The source's ids are used where it had numbers."""
        field: Any = self.ds.schema[self.labels] if self.labels else Labels(["object"])
        if field.names is None:
            names = {label: str(label) for label in np.unique(self.ds.column(str(self.labels)).items).tolist()}
        else:
            names = dict(enumerate(field.names))
        has_ids = field.ids and len({id for id in field.ids if isinstance(id, int)}) == len(field.ids)
        known, categories = _source_categories(self.about), {}
        for label, name in names.items():
            id = field.ids[label] if has_ids else label + 1
            categories[label] = self._described(known.get(name) or known.get(id, {})) | {"id": id, "name": name}
        return categories

    def _described(self, category: dict[str, Any]) -> dict[str, Any]:
        """What the source said of a category. Its skeleton holds only for its own keypoints."""
        rest = {key: value for key, value in category.items() if key not in ("keypoints", "skeleton")}
        if not self.keypoints:
            return rest
        names = list(self.ds.schema[self.keypoints].names)
        skeleton = category.get("skeleton", []) if category.get("keypoints") == names else []
        return rest | {"keypoints": names, "skeleton": skeleton}

    def document(self, images: list[dict[str, Any]], **more: Any) -> bytes:
        categories = {} if more else {"categories": list(self.categories.values())}
        about = {key: file[key] for file in reversed(self.about) for key in ("info", "licenses") if key in file}
        return json.dumps({"info": {}, "licenses": [], **about, "images": images, **categories, **more}).encode()

    def entry(self, position: int, sample: dict[str, Any], file_name: str) -> _ExportedImage:
        height, width = self.sizes[position, :2].tolist()
        image = {"id": self.image_ids[position], "file_name": file_name, "height": height, "width": width}
        captions = self._json(sample, "captions", list)
        objects = None
        if sample[self.boxes] is not None and not (self.labels and sample[self.labels] is None):
            outlines = self.ds.outlines(position, self.masks) if self.masks else None
            extras = self._json(sample, "attributes", list)
            extras = extras if len(extras) == len(sample[self.boxes]) else [{}] * len(sample[self.boxes])
            objects = [
                _attributes(extra) | self._object(sample, row, image, outlines) for row, extra in enumerate(extras)
            ]
        return _ExportedImage(self._json(sample, "image_info", dict) | image, objects, captions)

    def _json(self, sample: dict[str, Any], name: str, kind: type) -> Any:
        """A metadata field's value if it is of this kind and JSON can hold it, or else an empty one."""
        value = sample[name] if name in self.fields else None
        return value if isinstance(value, kind) and as_json(value) else kind()

    def _object(self, sample: dict[str, Any], row: int, image: dict[str, Any], outlines: Any) -> dict[str, Any]:
        left, top, right, bottom = _decimals(sample[self.boxes][row])
        width, height = round(right - left, 8), round(bottom - top, 8)
        numbers = {name: sample[name][row].tolist() for name in self.numbers if sample[name] is not None}
        found: dict[str, Any] = {"area": width * height}
        if outlines is not None:
            size = [image["height"], image["width"]]
            # pycocotools cannot read an empty list of polygons.
            found["segmentation"] = outline = outlines[row] or {"size": size, "counts": [size[0] * size[1]]}
            if "area" not in numbers and outlines[row]:
                found["area"] = _area(outline, *size)
        if self.keypoints and sample[self.keypoints] is not None:
            points = sample[self.keypoints][row]
            flat = [int(value) if value % 1 == 0 else value for value in _decimals(points.ravel())]
            numbers |= {"keypoints": flat, "num_keypoints": int((points[:, 2] > 0).sum())}
        numbers.pop("id", None)
        if self.has_ids:
            numbers["id"] = numbers.pop("object_ids")
        return {**found, **numbers} | {
            "image_id": image["id"],
            "category_id": self.categories[sample[self.labels][row] if self.labels else 0]["id"],
            "bbox": [left, top, width, height],
            "iscrowd": int(bool(numbers.get("iscrowd"))),
        }


def _source_files(ds: Dataset) -> list[dict[str, Any]]:
    """What `convert coco` kept of the files that the objects came from: info, licences and categories."""
    files = ds.metadata.get("coco")
    if not isinstance(files, dict) or not all(isinstance(file, dict) for file in files.values()):
        return []
    return [files[role] for role in ("instances", "keypoints") if role in files] or list(files.values())[:1]


def _source_categories(files: list[dict[str, Any]]) -> dict[str | int, dict[str, Any]]:
    """The source's categories by id where several share a name, and otherwise by name, since files may renumber."""
    known: dict[str | int, dict[str, Any]] = {}
    for categories in (file.get("categories", ()) for file in files):
        uses = Counter(category["name"] for category in categories)
        for category in categories:
            identity = category["id"] if uses[category["name"]] > 1 else category["name"]
            known[identity] = category | known.get(identity, {})
    return known


def _chosen(schema: Schema, kind: type, usual: str) -> str | None:
    """The name of the only field of this kind or, among several, the usual name."""
    names = [name for name, field in schema.items() if isinstance(field, kind)]
    if len(names) > 1 and usual not in names:
        raise UsageError(f"COCO has room for only one of {', '.join(names)}.", hint="Select the fields with --field.")
    return usual if usual in names else next(iter(names), None)


def _attributes(extra: Any) -> dict[str, Any]:
    return {key: value for key, value in extra.items() if key != "id"} if isinstance(extra, dict) else {}


def _decimals(values: np.ndarray) -> list[float]:
    """The shortest decimals that are these float32 values: 45.7, not 45.70000076."""
    return [float(str(value)) for value in values]


def _area(outline: Any, height: int, width: int) -> float:
    from pycocotools import mask

    if isinstance(outline, list):
        return float(mask.area(mask.merge(mask.frPyObjects(outline, height, width))))
    return float(sum(outline["counts"][1::2]) if isinstance(outline["counts"], list) else mask.area(outline))
