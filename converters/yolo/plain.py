"""YOLO datasets without a YAML file, as Darknet, LabelImg, CVAT and Label Studio write them."""

import re
from collections import defaultdict

from shardrec import InputError, Labels
from shardrec.conversion import File, Source

from ..common.images import is_image
from ..common.lists import LIST_SUFFIXES, image_paths, list_lines
from ..common.names import read_names
from ..common.reporting import some
from ..common.splits import is_split, joined_train, split_in, splits_of
from ..common.text import head, only_one
from .description import Description
from .labels import label_file, label_names

Splits = dict[str, list[str | File]]

_DARKNET_SETTING = re.compile(r"^[ \t]*(train|valid|names)[ \t]*=[ \t]*(\S.*)", re.MULTILINE)
_LIST_OF_YEAR = re.compile(r"20\d\d_(train|val|test)")
_OTHER_VOC_TASK = re.compile(r"ImageSets/(?!Main/)[^/]+/")


def is_class_list(file: File) -> bool:
    return file.suffix in (".names", ".labels") or file.base == "classes.txt"


def infer_description(source: Source, messages: list[str]) -> Description:
    """A description made from a names file, and from Darknet's .data file or the names of lists or folders."""
    settings = _darknet_settings(source)
    names_file = _names_file(source, settings.pop("names", None))
    names = read_names(names_file)
    messages.append(f"Classes ({len(names):,}), from {names_file.inner}: {some(names)}.")
    splits = _lists(source)
    for name, file in settings.items():
        # Exports often name a list that they do not hold, or the training list twice.
        if file and not any(file in files for files in splits.values()):
            splits[split_in(file.stem) or name] = [file]
    return Description(names_file, splits or _folders(source, messages), Labels(names, ids=range(len(names))))


def _darknet_settings(source: Source) -> dict[str, File | None]:
    """The files that Darknet's .data file names, if exactly one such file was given or is in the source."""
    files = source.given(".data") or [file for file in source.files if file.suffix == ".data"]
    files = [file for file in files if re.search(rb"\bclasses\s*=", head(file, 4096))]
    settings = _DARKNET_SETTING.findall(files[0].text()) if len(files) == 1 else []
    return {key: source.find(path.strip(), files[0].folder) for key, path in settings}


def _names_file(source: Source, named: File | None) -> File:
    """The file that names the classes. `named` is the one that Darknet's settings point to."""
    files = list(filter(is_class_list, source.given())) or ([named] if named else [])
    files = files or list(filter(is_class_list, source.files))
    if not files:
        hint = "Write data.yaml beside the images, such as: {train: images/train, val: images/val, names: [cat, dog]}"
        cause = "there is no YAML file with `names` and `train` here, and no classes.txt."
        raise InputError(cause, file=source.label, hint=hint)
    return only_one(files, "lists other classes")


def _lists(source: Source) -> Splits:
    """The list files that are named for a split. Those that hold paths are preferred to those that hold bare names."""
    labels = {name for image in filter(is_image, source.files) for name in label_names(image)}
    of_paths: Splits = defaultdict(list)
    of_names: Splits = defaultdict(list)
    texts = [file for file in source.files if file.suffix in LIST_SUFFIXES and file.name not in labels]
    # Darknet's VOC script writes lists such as 2007_val.txt, and joins all but those for testing into train.txt.
    joined = any(file.stem == "train" and "ImageSets" not in file.name for file in texts)
    for file in texts:
        split = file.stem.lower()
        if (year := _LIST_OF_YEAR.fullmatch(split)) and (year[1] == "test" or not joined):
            split = year[1]
        lines = [text for _, text in list_lines(file)] if is_split(split) else []
        if any(map(image_paths, lines)):
            of_paths[split].append(file)
        elif lines and not _OTHER_VOC_TASK.search(file.name):
            of_names[split].append(file)
    return of_paths or of_names


def _folders(source: Source, messages: list[str]) -> Splits:
    """The images by the split that their folder is named for. The rest are `train`, if their folder has any labels."""
    images = sorted(filter(is_image, source.files), key=lambda file: file.name)
    named = splits_of(image.folder for image in images)
    labelled = {image.folder for image in images if label_file(image, source)}
    left_out = {folder for folder, split in named.items() if labelled and not split and folder not in labelled}
    splits: Splits = defaultdict(list)
    for image in images:
        if image.folder not in left_out:
            splits[named[image.folder] or "train"].append(image)
    if left_out:
        messages.append(f"Folders of images without any label file, not converted: {some(sorted(left_out))}.")
    messages += joined_train(splits)
    return splits
