"""Finding which mask belongs to which image, by their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from shardrec import InputError
from shardrec.conversion import IMAGE_SUFFIXES, File, LayoutError

from ..common.naming import common_folder
from ..common.reporting import some
from ..common.splits import is_split, split_in, splits_of
from .roles import (
    IMAGE_FOLDER,
    IMAGE_WORD,
    MASK_FOLDER,
    MASK_STEM,
    MASK_WORD,
    Name,
    added_suffix,
    is_jpeg,
    names_masks,
    separate,
)

_ROLE_PREFIX = re.compile(rf"^(?:{MASK_WORD}|{IMAGE_WORD})[\W_]?(?=\d)", re.IGNORECASE)  # As in img_7 and mask_7.
_IMAGE_SUFFIX = re.compile(r"(?<=.)[\W_][a-z][a-z\d]*$", re.IGNORECASE)  # As in 7_sat beside 7_mask.
_CHOOSE_MASKS = "Choose with --mask-folder or --mask-suffix."


@dataclass(slots=True)
class Pair:
    """An image and its mask. Either may be missing."""

    image: File | None
    mask: File | None
    error: InputError | None = None


Pairing = dict[str, list[Pair]]  # The pairs of each split.


def look_paired(files: Sequence[File]) -> bool:
    """Whether many of these files are masks that are named after others of them."""
    images, masks = separate(files)
    if not images or 10 * len(masks) < len(images):
        return False
    roles_named = MASK_STEM.search(masks[0].stem) or any(map(IMAGE_FOLDER.search, {file.folder for file in images}))
    if not roles_named and all(map(is_jpeg, masks)):
        return False  # These are more likely a class of photographs, such as of people in masks.
    matched = max(_suffix_counts(images, masks).values(), default=0)
    # Where no name says "mask", a few files may be named after others by chance.
    is_no_chance = bool(roles_named) or names_masks(masks[0].folder) or 3 * matched >= len(images)
    return is_no_chance and 2 * matched >= min(len(masks), len(images))


def match(images: Sequence[File], masks: Sequence[File], given_suffix: str | None, messages: list[str]) -> Pairing:
    """Pair the files of the same split, subfolder and stem. The masks' stems may all have one suffix more."""
    suffix, masks = _without_file_type(given_suffix, masks)
    image_splits, mask_splits = (splits_of({file.folder for file in files}) for files in (images, masks))
    image_scopes, mask_scopes = _scopes(image_splits, mask_splits)
    mask_names = _names(masks, mask_scopes)
    image_names, suffixes = _align(_names(images, image_scopes), mask_names, suffix)
    if suffix is None:
        counts = Counter(found for found in suffixes if found is not None)
        suffix = _choose_suffix(counts, len(images))
        if suffix or len(counts) > 1:
            messages.append(f"Masks are the files named *{suffix}. Choose others with --mask-suffix.")

    masks_by_name: dict[Name, list[File]] = defaultdict(list)
    unused = []
    for mask, (scope, stem), found in zip(masks, mask_names, suffixes):
        if found in (suffix, None) and stem.endswith(suffix):
            masks_by_name[scope, stem.removesuffix(suffix)].append(mask)
        else:
            unused.append(mask)
    if unused:
        examples = some((mask.base for mask in unused), 3)
        messages.append(f"Files with another suffix, not converted ({len(unused):,}): {examples}.")

    pairing: Pairing = defaultdict(list)
    namesakes = Counter(image_names)
    for image, name in zip(images, image_names):
        pair = _pair(image, masks_by_name.get(name, []), namesakes[name])
        pairing[image_splits[image.folder] or "train"].append(pair)
    for name, orphans in masks_by_name.items():
        if name not in namesakes:
            pairing[mask_splits[orphans[0].folder] or "train"] += [Pair(None, mask) for mask in orphans]
    _refuse_rival_folders(list(chain(*pairing.values())), [] if given_suffix else unused)
    return pairing


def _without_file_type(suffix: str | None, masks: Sequence[File]) -> tuple[str | None, Sequence[File]]:
    """For a suffix such as `_seg.png`: `_seg`, and only the PNG files."""
    stem, _, file_type = (suffix or "").rpartition(".")
    if f".{file_type.lower()}" in IMAGE_SUFFIXES:
        return stem, [mask for mask in masks if mask.suffix == f".{file_type.lower()}"]
    return suffix, masks


def _names(files: Sequence[File], scopes: dict[str, str]) -> list[Name]:
    paths = (file.name.rpartition("/") for file in files)
    return [(scopes[folder], _ROLE_PREFIX.sub("", base.rpartition(".")[0])) for folder, _, base in paths]


def _pair(image: File, masks: list[File], namesakes: int) -> Pair:
    if len(masks) > 1:
        return Pair(image, masks[0], LayoutError(f"its mask could be any of {some(masks, 3)}.", hint=_CHOOSE_MASKS))
    if masks and namesakes > 1:
        hint = "Give only the folders of the images and of the masks as SOURCE."
        return Pair(image, masks[0], LayoutError(f"{namesakes} images are named like the mask {masks[0]}.", hint=hint))
    return Pair(image, masks[0] if masks else None)


def _scopes(*sides: dict[str, str | None]) -> list[dict[str, str]]:
    """For each folder of images, and each of masks, a text that two folders must share for their files to pair.

    `sides` give each folder's split. The split counts if both sides have splits, and subfolders if they share any.
    """
    by_split = all(any(splits.values()) for splits in sides)
    subfolders = [_subfolders(splits) for splits in sides]
    by_subfolder = not set(subfolders[0].values()).isdisjoint(subfolders[1].values())
    return [
        {path: f"{split if by_split else ''}/{below[path] if by_subfolder else ''}" for path, split in splits.items()}
        for splits, below in zip(sides, subfolders)
    ]


def _subfolders(folders: Iterable[str]) -> dict[str, str]:
    """Each path without the folders that all share, and without those that only name a split, images or masks."""

    def tells_samples_apart(name: str) -> bool:
        if MASK_FOLDER.search(name) or IMAGE_FOLDER.search(name):
            return name[-1].isdigit() and not split_in(name)  # As image_1 and image_2 do.
        return not is_split(name)

    top = len(common_folder(folders))
    return {path: "/".join(filter(tells_samples_apart, path[top:].split("/"))) for path in folders}


def _align(images: list[Name], masks: list[Name], given: str | None = None) -> tuple[list[Name], list[str | None]]:
    """The images' names, and the suffix that each mask adds to one of them, or None.

    If no mask is named after a whole image name, the images are tried without a suffix of their own.
    """
    suffixes = _suffixes(masks, set(images), given)
    if all(suffix is None for suffix in suffixes):
        shortened = [(scope, _IMAGE_SUFFIX.sub("", stem)) for scope, stem in images]
        suffixes = _suffixes(masks, set(shortened), given)
        if any(suffix is not None for suffix in suffixes):
            return shortened, suffixes
    return images, suffixes


def _suffixes(masks: list[Name], images: set[Name], given: str | None) -> list[str | None]:
    def suffix_of(scope: str, stem: str) -> str | None:
        if given and stem.endswith(given) and (scope, stem.removesuffix(given)) in images:
            return given
        return "" if (scope, stem) in images else added_suffix((scope, stem), images)

    return [suffix_of(scope, stem) for scope, stem in masks]


def _suffix_counts(images: Sequence[File], masks: Sequence[File]) -> Counter[str]:
    """How many of the masks add each suffix to the stem of an image in any folder."""
    _, suffixes = _align([("", image.stem) for image in images], [("", mask.stem) for mask in masks])
    return Counter(suffix for suffix in suffixes if suffix is not None)


def _choose_suffix(counts: Counter[str], images: int) -> str:
    """The suffix that stands out: by how many images have it, or else as the only plain word for a mask."""
    most = max(counts.values(), default=0)
    least = most if most >= images else most // 2 + 1
    rivals = sorted(suffix for suffix, count in counts.items() if count >= least)
    plain = [suffix for suffix in rivals if not suffix or re.fullmatch(MASK_WORD, suffix.strip("_-. ").lower())]
    if len(rivals) > 1 and len(plain) != 1:
        cause = f"the images have several kinds of mask, whose names end in {some(map(repr, rivals))}."
        raise LayoutError(cause, hint="Choose one with --mask-suffix.")
    chosen = (plain or rivals or [""])[0]
    if chosen and (further := [suffix for suffix in counts if re.fullmatch(rf"{re.escape(chosen)}[_-]\d+", suffix)]):
        cause = f"some images have further masks, such as *{further[0]} beside *{chosen}, and masks are not joined."
        raise LayoutError(cause, hint=f"Join them into one file, or leave them out with --mask-suffix {chosen}.")
    return chosen


def _refuse_rival_folders(pairs: list[Pair], unused: list[File]) -> None:
    """Raise if a folder beside the masks' holds no paired file, though its files are named after the images too."""
    whole = [(pair.image, pair.mask) for pair in pairs if pair.image and pair.mask]
    if len(whole) == len(pairs) and not unused:
        return
    images = [image for image, _ in whole]
    image_folders = {image.folder for image in images}
    mask_folders = {mask.folder for _, mask in whole} - image_folders
    mask_folder_names = {place: name for folder in mask_folders for place, name in _places(folder)}
    names_in_use = {name for folder in image_folders for name in folder.split("/")}

    unpaired: dict[tuple[str, str], list[File]] = defaultdict(list)  # By the masks' folder name and their own.
    for file in [*unused, *(pair.image or pair.mask for pair in pairs if not (pair.image and pair.mask))]:
        if file and file.folder not in image_folders and file.folder not in mask_folders:
            for place, name in _places(file.folder):
                if place in mask_folder_names and name not in names_in_use and not split_in(name):
                    unpaired[mask_folder_names[place], name].append(file)
    rivals = set()
    for (chosen, name), files in unpaired.items():
        if chosen not in names_in_use and 2 * _suffix_counts(images, files).total() > len(files):
            rivals |= {chosen, name}
    if rivals:
        cause = f"any of the folders {some(sorted(rivals))} may hold the masks."
        raise LayoutError(cause, hint="Choose one with --mask-folder, or give the images' folder and then the masks'.")


def _places(folder: str) -> Iterator[tuple[str, str]]:
    """Each name in a path, after the path with a gap in its place: ("a//c", "b") is one of those for "a/b/c"."""
    names = folder.split("/")
    for depth, name in enumerate(names):
        yield "/".join([*names[:depth], "", *names[depth + 1 :]]), name
