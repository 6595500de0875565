"""Telling masks from images by the names of their folders and files."""

import re
from collections.abc import Container, Sequence

from shardrec.conversion import File

from ..common.naming import common_folder

MASK_WORD = (
    r"(?:mask|label|lbl|ann|anno|annot|annotation|gt|gtfine|gtcoarse|ground[_ -]?truth|seg|segmentation|semantic"
    r"|trimap)s?"
)
IMAGE_WORD = r"(?:image|img|jpegimage|leftimg8bit|rgb|photo)s?"
_WORD_START = r"(?:^|[\W_]|train|val|test)"
MASK_FOLDER = re.compile(rf"{_WORD_START}{MASK_WORD}(?:$|[\W_\d]|class|object)", re.IGNORECASE)
IMAGE_FOLDER = re.compile(rf"{_WORD_START}{IMAGE_WORD}(?:$|[\W_\d])", re.IGNORECASE)
MASK_STEM = re.compile(rf"[\W_\d]{MASK_WORD}$|^{MASK_WORD}[\W_]?\d", re.IGNORECASE)
_BEFORE_SUFFIX = re.compile(
    r".+(?=[\W_]|(?<=\d)[^\W\d])"
)  # A suffix starts with a separator, or a letter after a digit.
_LETTER = re.compile(r"[^\W\d_]")

Name = tuple[str, str]  # A file's folder, or the part of it that counts, and its stem.
Sides = tuple[list[File], list[File]]  # The images and the masks.


def is_jpeg(file: File) -> bool:
    return file.suffix in (".jpg", ".jpeg")


def names_masks(folder_name: str) -> bool:
    return bool(MASK_FOLDER.search(folder_name)) and not IMAGE_FOLDER.search(folder_name)


def added_suffix(name: Name, known: Container[Name]) -> str | None:
    """The shortest ending without which this name is a known one: `_seg` for `a_seg`, where `a` is known."""
    folder, stem = name
    start = stem
    while match := _BEFORE_SUFFIX.match(start):
        start = match[0]
        if (folder, start) in known:
            return stem[len(start) :]
    return None


def separate(files: Sequence[File], suffix: str | None = None) -> Sides:
    """The images and the masks, told apart by their folders' names, or else their own names, or else their formats."""
    roles = _folder_roles(files)
    if "masks" in roles.values() and set(roles.values()) != {"masks"}:
        return _by_folder(files, {folder for folder, role in roles.items() if role == "masks"})
    masks = _named_as_masks(files)
    if suffix:
        masks += [file for file in files if file.base.endswith(suffix) or file.stem.endswith(suffix)]
    names = {mask.name for mask in masks or _lossless_beside_jpeg(files)}
    return [file for file in files if file.name not in names], [file for file in files if file.name in names]


def beside_image_folders(files: Sequence[File]) -> Sides:
    """The files in folders that are named for images, and all the others."""
    return _by_folder(files, {folder for folder, role in _folder_roles(files).items() if role != "images"})


def with_mask_folder(files: Sequence[File], name: str) -> Sides:
    """The images, and the masks in the folders of this name. Other folders of masks are in neither list."""
    roles = _folder_roles(files)
    others, masks = _by_folder(files, {folder for folder in roles if f"/{name}/" in f"/{folder}/"})
    named = [file for file in others if roles[file.folder] == "images"]
    return named or [file for file in others if roles[file.folder] != "masks"], masks


def _by_folder(files: Sequence[File], mask_folders: set[str]) -> Sides:
    sides: Sides = [], []
    for file in files:
        sides[file.folder in mask_folders].append(file)
    return sides


def _folder_roles(files: Sequence[File]) -> dict[str, str | None]:
    """What each folder holds, "images" or "masks", according to the deepest name in its path that says either.

    A name that says both, such as `semantic_rgb`, means masks if another folder is plainly one of images.
    """
    roles: dict[str, str | None] = dict.fromkeys(file.folder for file in files)
    top = len(common_folder(roles))
    for folder in roles:
        for name in folder[top:].split("/"):
            if IMAGE_FOLDER.search(name):
                roles[folder] = "both" if MASK_FOLDER.search(name) else "images"
            elif MASK_FOLDER.search(name):
                roles[folder] = "masks"
    both = "masks" if "images" in roles.values() else "images"
    return {folder: both if role == "both" else role for folder, role in roles.items()}


def _named_as_masks(files: Sequence[File]) -> list[File]:
    """The files whose names hold a word for a mask, or end in letters that some file adds to another's name."""
    known = {(file.folder, file.stem) for file in files}
    lossless = [file for file in files if not is_jpeg(file)]
    image_names, suffixes = set(), set()
    for file in lossless:
        suffix = added_suffix((file.folder, file.stem), known)
        if suffix and _LETTER.search(suffix):
            image_names.add((file.folder, file.stem.removesuffix(suffix)))
            suffixes.add(suffix)
    lengths = set(map(len, suffixes))
    masks = [file for file in files if MASK_STEM.search(file.stem)]
    for file in lossless:
        unnumbered = re.sub(r"[_-]\d+$", "", file.stem)
        is_further_mask = MASK_STEM.search(unnumbered) and (file.folder, unnumbered) in known  # As a_mask_1 is.
        has_suffix = any(file.stem[-length:] in suffixes for length in lengths)
        if is_further_mask or (has_suffix and (file.folder, file.stem) not in image_names):
            masks.append(file)
    return masks


def _lossless_beside_jpeg(files: Sequence[File]) -> list[File]:
    """The files that are not JPEG, where they have folders of their own or the stems of the JPEG files."""
    lossless = [file for file in files if not is_jpeg(file)]
    jpeg_folders = {file.folder for file in files if is_jpeg(file)}
    own_folders = jpeg_folders.isdisjoint(file.folder for file in lossless)
    stems_repeat = len({(file.folder, file.stem) for file in files}) < len(files)
    return lossless if jpeg_folders and (own_folders or stems_repeat) else []
