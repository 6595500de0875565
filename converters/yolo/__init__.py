"""YOLO labels: boxes, polygons or keypoints.

SOURCE is the dataset's YAML, or a folder or archive that holds it. Paths in the YAML may be stale. Without a YAML,
classes.txt or obj.names names the classes. An image without a label file is background.
"""

from dataclasses import dataclass
from functools import partial

from shardrec import InputError
from shardrec.conversion import File, Listing, Source, Split

from ..common.images import image_field, is_image
from ..common.items import blaming
from ..common.keypoints import KeypointOptions, flip_message
from ..common.splits import is_split, overlap
from .description import Description, is_description, read_description
from .labels import LabelReader, YoloObject, has_labels, label_file, label_names, object_fields, object_values
from .paths import ImageFinder
from .plain import infer_description, is_class_list


@dataclass(frozen=True)
class Options(KeypointOptions):
    pass


def recognises(source: Source) -> bool:
    return any(map(is_description, source.files)) or has_labels(source)


def describe(source: Source, options: Options) -> Listing:
    listing = Listing({}, exif="apply")
    description = _description(source, listing.messages)
    finder, reader = ImageFinder(source, description), LabelReader(description, options.keypoint_scores)
    objects: dict[str, list[list[YoloObject]]] = {}  # For each split that has labels, the objects of each image.
    for name, places in description.splits.items():
        split = Split({}, finder.items(places))
        if images := _images(split):
            if any(label_file(image, source) for image in images):
                objects[name] = _read_labels(split, source, reader)
            elif name != "test":
                raise _no_labels(name, images[0]).at(file=description.file)
        elif name == "test":
            listing.messages.append(f"The test images that {description.file.base} names are not here.")
            continue
        else:
            error = next((item.error for item in split.items), None) or InputError(f"it names no images for {name}.")
            split.error = error.at(file=description.file)
        listing.splits[name] = split

    by_split = [_images(split) for split in listing.splits.values()]
    image = image_field([image for images in by_split for image in images], description.channels)
    fields = object_fields(description, [each for split in objects.values() for own in split for each in own])
    for name, split in listing.splits.items():
        split.schema = {"image": image, **(fields if name in objects else {})}
        for item, own in zip(split.items, objects.get(name, ())):
            item.annotate = partial(object_values, own, tuple(fields))
            if "masks" in fields:
                without = sum(each.polygon is None for each in own)
                split.oddities["objects without a polygon, whose mask is empty"] += without

    listing.messages += overlap([image.name for image in images] for images in by_split)
    listing.messages += _left_out(source, {image for images in by_split for image in images})
    if description.keypoints:
        listing.messages.append(flip_message(description.keypoints))
    return listing


def _description(source: Source, messages: list[str]) -> Description:
    found = source.given(".yaml", ".yml") or list(filter(is_description, source.files))
    found = found or [file for file in source.files if file.base == "data.yaml"]
    if not found:
        return infer_description(source, messages)
    if other := next((file for file in found if file.read() != found[0].read()), None):
        raise InputError(f"{other} describes a dataset too.", file=found[0], hint="Give one of them as the SOURCE.")
    return read_description(found[0])


def _images(split: Split) -> list[File]:
    return [item.values["image"] for item in split.items if item.values]


def _no_labels(split: str, first: File) -> InputError:
    cause = f"no image of {split} has a label file. The first would be {label_names(first)[0]}."
    return InputError(cause, hint="Put a `labels` folder beside the `images` folder. PNG masks are a job for `pairs`.")


def _read_labels(split: Split, source: Source, reader: LabelReader) -> list[list[YoloObject]]:
    """The objects of each item that has an image. Those items come first in a split."""
    files = [label_file(image, source) for image in _images(split)]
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


def _left_out(source: Source, used: set[File]) -> list[str]:
    """A message for the report if any image has a label file but is in no split."""
    left = [file for file in source.files if is_image(file) and file not in used and label_file(file, source)]
    return [f"Labelled images in no split, not converted ({len(left):,}): such as {left[0].inner}."] if left else []
