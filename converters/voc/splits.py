"""The splits of a Pascal VOC source, from its lists or else from its folders."""

import re
from collections import defaultdict
from dataclasses import dataclass

from shardrec import InputError
from shardrec.conversion import File, LayoutError, Source

from ..common.lists import LIST_SUFFIXES, list_lines, lists_by_split
from ..common.splits import is_split, joined_train, overlap, split_folder
from .layout import VocSample, VocSamples, kit

_ROLES = "xml", "mask", "instances"
_ROLE_OF_TASK = {"main": "xml", "segmentation": "mask"}
_IMAGE_SET = re.compile(r"(?:^|/)ImageSets/(?:(Main|Segmentation)/)?[^/]+\.txt$")
_NAME_AND_VERDICT = re.compile(r"\S.*\s(?:-1|0|1)")


@dataclass(frozen=True)
class VocSplit:
    samples: list[VocSample]
    roles: list[str]  # The kinds of annotation file that are converted.
    required: str | None = None  # The kind that every sample must have.


def find_splits(source: Source, samples: VocSamples, task: str | None, messages: list[str]) -> dict[str, VocSplit]:
    sets = _image_sets(source)
    if not (sets or _roles(samples.all)):
        raise InputError("there are no VOC XML files or SegmentationClass masks here.", file=source.label)
    if not any("image" in sample.files for sample in samples.all):
        raise InputError("there are no images here.", file=source.label, hint="Give their folder as another SOURCE.")
    if sets or task:
        splits = _from_image_sets(sets, samples, task, messages)
        if not splits:
            folder = f"ImageSets/{task.title()}" if task else "ImageSets"
            raise InputError("\n".join([f"there is no list in {folder} to convert.", *messages]), file=source.label)
        return splits
    groups = _by_folder(samples.all)
    if len(groups) <= 1 and (listed := _members(_other_lists(source), samples, messages)):
        groups = listed
    else:
        messages += joined_train({name: [sample.origin for sample in group] for name, group in groups.items()})
    return {name: VocSplit(group, _roles(group)) for name, group in groups.items()}


def _image_sets(source: Source) -> dict[tuple[str, str], dict[str, File]]:
    """The lists in ImageSets, by kit and task, and then by name."""
    sets = defaultdict(list)
    for file in sorted(source.files, key=lambda file: file.name):
        if (match := _IMAGE_SET.search(file.name)) and not _lists_one_class(file):
            sets[kit(file), (match[1] or "Main").lower()].append((file.stem, file))
    return {kit_and_task: lists_by_split(lists) for kit_and_task, lists in sets.items()}


def _lists_one_class(file: File) -> bool:
    """Whether this is a file such as dog_train.txt, which says of each image whether it shows that class."""
    lines = [text for _, text in list_lines(file)] if "_" in file.stem else []
    return bool(lines) and all(map(_NAME_AND_VERDICT.fullmatch, lines))


def _from_image_sets(
    sets: dict[tuple[str, str], dict[str, File]], samples: VocSamples, only_task: str | None, messages: list[str]
) -> dict[str, VocSplit]:
    present = _roles(samples.all)
    # Exports often hold lists for a task whose annotations they lack.
    usable = {(year, task): lists for (year, task), lists in sets.items() if _ROLE_OF_TASK[task] in present} or sets
    chosen = {(year, task): lists for (year, task), lists in usable.items() if only_task in (None, task)}
    several_kits = len({year for year, _ in chosen}) > 1
    splits = {}
    for (year, task), lists in chosen.items():
        prefix = f"{year}_" if several_kits else ""
        if task == "segmentation" and (year, "main") in chosen:
            prefix += "segmentation_"
        required = _ROLE_OF_TASK[task] if _ROLE_OF_TASK[task] in present or not present else present[0]
        # The Main and Segmentation lists disagree on which images are for training, so masks go only with the latter.
        with_masks = task == "segmentation" or (year, "segmentation") not in usable
        for name, members in _members(lists, samples, messages).items():
            splits[prefix + name] = _listed_split(name, members, required, with_masks)
    return splits


def _members(lists: dict[str, File], samples: VocSamples, messages: list[str]) -> dict[str, list[VocSample]]:
    """The samples of each list that names any image. `trainval` is left out where `train` and `val` cover it."""
    members = {name: samples.listed(file) for name, file in lists.items()}
    found = {name: {sample for sample in group if sample.files} for name, group in members.items()}
    if {"train", "val", "trainval"} <= found.keys() and found["trainval"] <= found["train"] | found["val"]:
        del members["trainval"]
    apart = (found.get(name, ()) for name in ("train", "val", "valid", "test"))
    messages += overlap([[sample.origin for sample in group] for group in apart])
    for name in list(members):
        if not any("image" in sample.files or isinstance(sample.error, LayoutError) for sample in members[name]):
            messages.append(f"{lists[name].inner} names no image that is here, so it was not converted.")
            del members[name]
    return members


def _listed_split(name: str, samples: list[VocSample], required: str, with_masks: bool) -> VocSplit:
    if "aug" in name:
        samples = [sample.with_augmented_mask() for sample in samples]
    # From 2008 on, the test labels are withheld, and the few XML files there belong to other tasks.
    if name == "test" and 2 * sum(required in sample.files for sample in samples) < len(samples):
        return VocSplit(samples, [])
    present = [role for role in _roles(samples) if with_masks or role == "xml"]
    return VocSplit(samples, [role for role in _ROLES if role in (*present, required)], required)


def _other_lists(source: Source) -> dict[str, File]:
    """Files such as train.txt that lie outside ImageSets, as Oxford Pets and PaddleDetection have them."""
    lists = source.given(*LIST_SUFFIXES) or [file for file in source.files if file.suffix in LIST_SUFFIXES]
    return lists_by_split(
        (file.stem.lower(), file) for file in lists if is_split(file.stem) and "ImageSets/" not in file.name
    )


def _by_folder(samples: list[VocSample]) -> dict[str, list[VocSample]]:
    annotated = {sample.origin.folder for sample in samples if sample.files.keys() != {"image"}}
    groups = defaultdict(list)
    for sample in samples:
        names = [split_folder(file.folder) for file in reversed(sample.files.values())]
        if sample.origin.folder in annotated or any(names):
            groups[next(filter(None, names), "train")].append(sample)
    return groups


def _roles(samples: list[VocSample]) -> list[str]:
    """The kinds of annotation file that any of these samples has."""
    return [role for role in _ROLES if any(role in sample.files for sample in samples)]
