"""Images in folders: split/class/image, class/image, or no classes at all.

`label` numbers the class folders of all splits in sorted order. A split without class folders has images only.
"""

from dataclasses import dataclass

from shardrec import InputError, Label
from shardrec.conversion import File, Item, LayoutError, Listing, Source, Split, located, members, option, sniff

from ..common.images import IMAGENET_CLASS, image_field, is_image
from ..common.names import class_order
from ..common.naming import keys_of
from ..common.reporting import some
from ..common.splits import joined_train
from .annotations import unread_annotations
from .layout import LAYOUTS, SplitImages, divide

FALLBACK = True

_IMAGES_ALONE = "To convert the images alone, give --layout."


@dataclass(frozen=True)
class Options:
    layout: str | None = option(None, "What the levels of folders mean. By default, told from their names.", LAYOUTS)


def recognises(source: Source) -> bool:
    return any(is_image(file) or IMAGENET_CLASS.fullmatch(file.base) for file in source.files)


def describe(source: Source, options: Options) -> Listing:
    images, others = _files(source)
    with located(file=source.label):
        if not images:
            raise InputError("there are no images here.")
        splits, strays = divide(images, options.layout)
        names = class_order(name for split in splits.values() for name in split.classes)
        if not options.layout and (unread := unread_annotations(others, images, bool(names), len(splits))):
            examples = some((file.inner for file in unread), 3)
            raise LayoutError(f"`folder` would leave the annotations in {examples} behind.", hint=_IMAGES_ALONE)

    schema = {"image": image_field(images)}
    labels = {name: label for label, name in enumerate(names)}
    listing = Listing({}, [f"Classes ({len(names):,}): {some(names)}."] if names else [])
    for name, split in splits.items():
        fields = schema | ({"label": Label(names)} if split.classes else {})
        listing.splits[name] = Split(fields, _items(split, labels))
        if not split.classes:
            listing.messages.append(f"{name} has no class folders, so it has images only.")
    next(iter(listing.splits.values())).items += [_stray(image, "split") for image in strays]

    classes = [each for split in splits.values() for each in split.classes.items()]
    if nested := [name for name, files in classes if files[0].folder != files[-1].folder]:
        listing.messages.append(f"Subfolders count as part of their class, in: {some(dict.fromkeys(nested))}.")
    if train := splits.get("train"):  # The classes are listed above, so their folders are left out of these paths.
        labelled = [f"{train.top}{image.base}" for files in train.classes.values() for image in files]
        listing.messages += joined_train({"train": labelled or train.loose})
    if others:
        listing.messages.append(f"Files that are not images ({len(others):,}): {some((f.inner for f in others), 3)}.")
    if not options.layout:
        listing.doubt = f"these images have annotations, which `folder` would leave behind.\n{_IMAGES_ALONE}"
        # Class folders label the images already, so a table or tars beside them may be mere extras.
        listing.tolerated = ("csv", "parquet", "tfrecord", "webdataset") if names else ("tfrecord",)
    return listing


def _files(source: Source) -> tuple[list[File], list[File]]:
    """The images, with those in ImageNet's inner tars, and all other files."""
    files = {file.name: file for root in source.roots for file in ([root.given] if root.given else root.files)}
    images, others = [], []
    for name, file in files.items():
        if is_image(file) or (not file.suffix and sniff(file.read_range(0, 32))):
            images.append(file)
        elif IMAGENET_CLASS.fullmatch(file.base):
            inner_files = members(file, name.removesuffix(".tar") + "/") or ()
            images += [inner for inner in inner_files if inner.name not in files]
        else:
            others.append(file)
    return images, others


def _items(split: SplitImages, labels: dict[str, int]) -> list[Item]:
    if not split.classes:
        return [Item(key, {"image": image}) for key, image in zip(keys_of(split.loose), split.loose)]
    items = []
    for name in sorted(split.classes, key=labels.__getitem__):
        images, label = split.classes[name], labels[name]
        items += [Item(key, {"image": image, "label": label}) for key, image in zip(keys_of(images, split.top), images)]
    return items + [_stray(image, "class") for image in split.loose]


def _stray(image: File, kind: str) -> Item:
    return Item(image.name, file=image, error=InputError(f"it is in no {kind} folder.", hint="Move it into one."))
