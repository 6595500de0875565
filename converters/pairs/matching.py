"""Telling masks from images, and which belongs to which, by their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress

from shardrec import InputError
from shardrec.conversion import File

from ..common.images import SUFFIXES
from ..common.naming import common_folder
from ..common.splits import is_split, split_in, splits_of
from ..common.text import some

_MASK = r"mask|label|lbl|ann|anno|annot|annotation|gt|gtfine|gtcoarse|ground_?truth|seg|segmentation|semantic|trimap"
_IMAGE = r"image|img|jpegimage|leftimg8bit|rgb|photo"
_MASK_WORD = re.compile(rf"(?:{_MASK})s?", re.I)
_MASK_FOLDER = re.compile(rf"(?:^|[\W_]|train|val|test)(?:{_MASK})s?(?:$|[\W_\d]|class|object)", re.I)
_IMAGE_FOLDER = re.compile(rf"(?:^|[\W_]|train|val|test)(?:{_IMAGE})s?(?:$|[\W_\d])", re.I)
_MASK_STEM = re.compile(rf"[\W_\d](?:{_MASK})s?$|^(?:{_MASK})[\W_]?\d", re.I)
_ROLE_PREFIX = re.compile(rf"^(?:{_MASK}|{_IMAGE})[\W_]?(?=\d)", re.I)  # As in img_7 and mask_7.
_IMAGE_TAIL = re.compile(r"(?<=.)[\W_][a-z][a-z\d]*$", re.I)  # As in 7_sat beside 7_mask.
_CUT = re.compile(r"(?<=.)[\W_]|(?<=\d)[^\W\d]")
_LETTER = re.compile(r"[^\W\d_]")
_JPEG = ".jpg", ".jpeg"

Id = tuple[str, str]  # The split and subfolder, and the stem.


@dataclass(slots=True)
class Pair:
    """An image and its mask. Either may be missing."""

    image: File | None
    mask: File | None
    error: InputError | None = None


@dataclass
class Pairing:
    splits: dict[str, list[Pair]] = field(default_factory=lambda: defaultdict(list))
    messages: list[str] = field(default_factory=list)


def names_masks(name: str) -> bool:
    return bool(_MASK_FOLDER.search(name)) and not _IMAGE_FOLDER.search(name)


def separate(files: Sequence[File], suffix: str | None = None) -> tuple[list[File], list[File]]:
    """The images and the masks among these files: by their folders' names, or else by their own."""
    folders = {file.folder for file in files}
    top = len(common_folder(folders))
    of_masks = {folder for folder in folders if _holds_masks(folder[top:])}
    if of_masks and of_masks != folders:
        return _parted(files, [file.folder in of_masks for file in files])
    marks = _marked(files)
    if suffix:
        marks = [mark or file.base.endswith(suffix) or file.stem.endswith(suffix) for file, mark in zip(files, marks)]
    if not any(marks):  # a.jpg beside a.png, or a folder of each
        lossless = [file.suffix not in _JPEG for file in files]
        apart = len(set(zip((file.folder for file in files), lossless))) == len(folders)
        if any(lossless) and not all(lossless) and (apart or len({(f.folder, f.stem) for f in files}) < len(files)):
            marks = lossless
    return _parted(files, marks)


def _marked(files: Sequence[File]) -> list[bool]:
    """Which are named as masks are: with a word for one, or as another file is, with letters added."""
    ids = [(file.folder, file.stem) for file in files]
    known, extended, suffixes = set(ids), set(), set()
    lossless = [file.suffix not in _JPEG for file in files]
    for folder, stem in compress(ids, lossless):
        if (suffix := _suffix((folder, stem), known, whole=False)) and _LETTER.search(suffix):
            extended.add((folder, stem[: -len(suffix)]))
            suffixes.add(suffix)
    lengths = set(map(len, suffixes))
    return [
        bool(_MASK_STEM.search(id[1]) or (may and id not in extended and any(id[1][-n:] in suffixes for n in lengths)))
        for id, may in zip(ids, lossless)
    ]


def _holds_masks(path: str) -> bool:
    """The deepest name that says either decides."""
    said = [name for name in path.split("/") if _MASK_FOLDER.search(name) or _IMAGE_FOLDER.search(name)]
    return bool(said) and names_masks(said[-1])


def _parted(files: Sequence[File], is_mask: list[bool]) -> tuple[list[File], list[File]]:
    return [file for file, mark in zip(files, is_mask) if not mark], list(compress(files, is_mask))


def look_paired(files: Sequence[File]) -> bool:
    """Whether many of these files are masks, named after others of them."""
    images, masks = separate(files)
    if not images or 10 * len(masks) < len(images):
        return False
    named = _MASK_STEM.search(masks[0].stem) or any(map(_IMAGE_FOLDER.search, {image.folder for image in images}))
    if not named and all(mask.suffix in _JPEG for mask in masks):
        return False  # Photographs of masks, as a class.
    _, suffixes = _align([("", image.stem) for image in images], [("", mask.stem) for mask in masks])
    most = max(Counter(suffix for suffix in suffixes if suffix is not None).values(), default=0)
    # Where no name says "mask", a few files may be named after others by chance.
    said = named or names_masks(masks[0].folder)
    return 2 * most >= min(len(masks), len(images)) and (bool(said) or 3 * most >= len(images))


def match(images: Sequence[File], masks: Sequence[File], suffix: str | None) -> Pairing:
    """Pair files of the same split, subfolder and stem, where a mask's stem may have one common suffix more."""
    stem, dot, extension = (suffix or "").rpartition(".")
    if dot + extension.lower() in SUFFIXES:
        suffix, masks = stem, [mask for mask in masks if mask.suffix == dot + extension.lower()]
    splits = [splits_of({file.folder for file in files}) for files in (images, masks)]
    scopes = _scopes(*splits)
    image_ids, mask_ids = (
        [(scope[file.folder], _ROLE_PREFIX.sub("", file.stem)) for file in files]
        for files, scope in zip((images, masks), scopes)
    )
    image_ids, suffixes = _align(image_ids, mask_ids, suffix)
    counts = Counter(found for found in suffixes if found is not None)
    pairing = Pairing()
    if suffix is None:
        suffix = _choose(counts, len(images))
        if suffix or len(counts) > 1:
            pairing.messages.append(f"Masks are the files named *{suffix}. Choose others with --mask-suffix.")

    by_id: dict[Id, list[File]] = defaultdict(list)
    unused = []
    for mask, (scope, stem), found in zip(masks, mask_ids, suffixes):
        if found in (suffix, None) and stem.endswith(suffix):
            by_id[scope, stem[: len(stem) - len(suffix)]].append(mask)
        else:
            unused.append(mask.base)
    if unused:
        pairing.messages.append(f"Files with another suffix, not converted ({len(unused):,}): {some(unused, 3)}.")
    uses = Counter(image_ids)
    for image, id in zip(images, image_ids):
        pairing.splits[splits[0][image.folder] or "train"].append(_pair(image, by_id.get(id, []), uses[id]))
    for id, orphans in by_id.items():
        if id not in uses:
            pairing.splits[splits[1][orphans[0].folder] or "train"] += [Pair(None, mask) for mask in orphans]
    return pairing


def _pair(image: File, masks: list[File], uses: int) -> Pair:
    if len(masks) > 1:
        hint = "Give the one folder of masks as a second SOURCE, or their ending as --mask-suffix."
        return Pair(image, masks[0], InputError(f"its mask could be any of {some(masks, 3)}.", hint=hint))
    if masks and uses > 1:
        return Pair(image, masks[0], InputError(f"{uses} images are named like the mask {masks[0]}."))
    return Pair(image, masks[0] if masks else None)


def _scopes(*splits: dict[str, str | None]) -> list[dict[str, str]]:
    """For the images' folders and the masks', what two must share for their files to pair."""
    by_split = all(any(side.values()) for side in splits)
    inner = [_subfolders(side) for side in splits]
    by_folder = not set(inner[0].values()).isdisjoint(inner[1].values())
    return [
        {folder: f"{by_split and split}/{by_folder and below[folder]}" for folder, split in side.items()}
        for side, below in zip(splits, inner)
    ]


def _subfolders(folders: Iterable[str]) -> dict[str, str]:
    """Each path without the folders that all share, and those that only name a split, images or masks."""

    def says_nothing(name: str) -> bool:
        role = _MASK_FOLDER.search(name) or _IMAGE_FOLDER.search(name)
        return is_split(name) or bool(role and (split_in(name) or not re.search(r"\d$", name)))

    top = len(common_folder(folders))
    return {path: "/".join(name for name in path[top:].split("/") if not says_nothing(name)) for path in folders}


def _align(images: list[Id], masks: list[Id], given: str | None = None) -> tuple[list[Id], list[str | None]]:
    """The images' ids, less any suffix of their own, and what each mask's stem adds to one of them."""
    for attempt in (lambda: images, lambda: [(scope, _IMAGE_TAIL.sub("", stem)) for scope, stem in images]):
        known = set(ids := attempt())
        suffixes = [
            given
            if given and stem.endswith(given) and (scope, stem[: -len(given)]) in known
            else _suffix((scope, stem), known)
            for scope, stem in masks
        ]
        if any(suffix is not None for suffix in suffixes):
            return ids, suffixes
    return images, suffixes


def _suffix(id: Id, known: Container[Id], whole: bool = True) -> str | None:
    """The least that a stem adds to a known one."""
    if whole and id in known:
        return ""
    scope, stem = id
    for cut in reversed([found.start() for found in _CUT.finditer(stem)]):
        if (scope, stem[:cut]) in known:
            return stem[cut:]
    return None


def _choose(counts: Counter[str], images: int) -> str:
    """The suffix that stands out: by how many images have it, or else as the only plain word for a mask."""
    most = max(counts.values(), default=0)
    rivals = sorted(suffix for suffix, count in counts.items() if count == most or (most < images and 2 * count > most))
    plain = [suffix for suffix in rivals if not suffix or _MASK_WORD.fullmatch(suffix.strip("_-. "))]
    if len(rivals) > 1 and len(plain) != 1:
        cause = f"the images have several kinds of mask, whose names end in {some(map(repr, rivals))}."
        raise InputError(f"{cause}\nChoose one with --mask-suffix.")
    return (plain or rivals or [""])[0]
