"""YOLO labels: boxes, polygons or keypoints.

SOURCE is the dataset's YAML, or a folder or archive that holds it. Paths in the YAML may be stale. Without a YAML,
classes.txt or obj.names names the classes. An image without a label file is background.
"""

from functools import partial

from shardrec import InputError
from shardrec.conversion import Listing, Source, Split

from ..common.images import image_field, images_of, is_image
from ..common.keypoints import KeypointOptions, flip_message
from ..common.reporting import blaming, some
from ..common.splits import is_split, overlap
from ..common.text import only_one
from .description import Description, is_description, read_description
from .labels import LabelReader, YoloObject, has_labels, label_file, label_names, object_fields, object_values
from .paths import ImageFinder
from .plain import infer_description, is_class_list

Options = KeypointOptions


def recognises(source: Source) -> bool:
    return any(map(is_description, source.files)) or has_labels(source)


def describe(source: Source, options: Options) -> Listing:
    listing = Listing({}, exif="apply")
    description = _description(source, listing.messages)
    finder, reader = ImageFinder(source, description), LabelReader(description, options.keypoint_scores)
    objects: dict[str, list[list[YoloObject]]] = {}  # For each split that has labels, the objects of each image.
    for name, places in description.splits.items():
        split = Split({}, finder.items(places))
        if images := images_of(split):
            if any(label_file(image, source) for image in images):
                objects[name] = _read_labels(split, source, reader)
            elif name != "test":
                cause = f"no image of {name} has a label file. The first would be {label_names(images[0])[0]}."
                hint = "Put a `labels` folder beside the `images` folder. PNG masks are a job for `pairs`."
                raise InputError(cause, file=description.file, hint=hint)
        elif name == "test":
            listing.messages.append(f"The test images that {description.file.base} names are not here.")
            continue
        else:
            error = next((item.error for item in split.items), None) or InputError(f"it names no images for {name}.")
            split.error = error.at(file=description.file)
        listing.splits[name] = split

    used = images_of(*listing.splits.values())
    image = image_field(used, description.channels)
    fields = object_fields(description, [each for split in objects.values() for own in split for each in own])
    for name, split in listing.splits.items():
        split.schema = {"image": image, **(fields if name in objects else {})}
        for item, own in zip(split.items, objects.get(name, ())):
            item.annotate = partial(object_values, own, tuple(fields))
            if "masks" in fields:
                without = sum(each.polygon is None for each in own)
                split.oddities["objects without a polygon, whose mask is empty"] += without

    listing.messages += overlap(list(map(images_of, listing.splits.values())))
    unused = set(finder.index.files).difference(used)
    if left := sorted(image.inner for image in unused if label_file(image, source)):
        listing.messages.append(f"Labelled images in no split, not converted ({len(left):,}): {some(left, 3)}.")
    if description.keypoints:
        listing.messages.append(flip_message(description.keypoints))
    return listing


def _description(source: Source, messages: list[str]) -> Description:
    found = source.given(".yaml", ".yml") or list(filter(is_description, source.files))
    found = found or [file for file in source.files if file.base == "data.yaml"]
    return (
        read_description(only_one(found, "describes a dataset too")) if found else infer_description(source, messages)
    )


def _read_labels(split: Split, source: Source, reader: LabelReader) -> list[list[YoloObject]]:
    """The objects of each item that has an image. Those items come first in a split."""
    files = [label_file(image, source) for image in images_of(split)]
    objects: list[list[YoloObject]] = [[] for _ in files]
    for item, file, own in zip(split.items, files, objects):
        item.file = file
        with blaming(item):
            own += reader.read(file) if file else []
    split.oddities["images without a label file, taken as background"] = files.count(None)
    split.oddities["label files without an image"] = _count_orphans(source, {file.folder for file in files if file})
    return objects


def _count_orphans(source: Source, folders: set[str]) -> int:
    expected = {name for file in source.files if is_image(file) for name in label_names(file)}
    texts = (file for file in source.files if file.folder in folders and file.suffix == ".txt")
    return sum(file.name not in expected and not is_class_list(file) and not is_split(file.stem) for file in texts)
