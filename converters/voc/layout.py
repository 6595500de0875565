"""Which files of a Pascal VOC source belong together."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from shardrec import InputError
from shardrec.conversion import IMAGE_SUFFIXES, File, LayoutError, Source

from ..common.images import is_image
from ..common.lists import read_list
from ..common.naming import path_parts
from ..common.splits import split_folder
from .annotation import is_annotation

_MASKS = {"SegmentationClass": "mask", "SegmentationClassAug": "augmented", "SegmentationObject": "instances"}
_KIT = re.compile(r"(?:^|([^/]*)/)(?:JPEGImages|Annotations|ImageSets|Segmentation(?:Class|Object)\w*)/")
_IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?", re.IGNORECASE)
_KIND_FOLDER = re.compile(rf"{_IMAGE_FOLDER.pattern}|annotations?|labels?|xmls?|segmentation\w+", re.IGNORECASE)


@dataclass(eq=False)
class VocSample:
    """An image with its annotation files, or what there is of a sample whose image is missing."""

    stem: str
    origin: File  # The image, or else the annotation file or the list that names the missing image.
    files: dict[str, File] = field(default_factory=dict)  # By role: image, xml, mask, augmented or instances.
    error: InputError | None = None

    def with_augmented_mask(self) -> "VocSample":
        return (
            replace(self, files=self.files | {"mask": self.files["augmented"]}) if "augmented" in self.files else self
        )


def _role(file: File) -> str | None:
    if file.suffix == ".xml":
        return "xml"
    if not is_image(file):
        return None
    folders = [part for part in file.folder.split("/") if part.startswith(("SegmentationClass", "SegmentationObject"))]
    return _MASKS.get(folders[-1]) if folders else "image"


def is_mask(file: File) -> bool:
    return _role(file) in _MASKS.values()


def kit(file: File) -> str:
    """The name of the folder that holds JPEGImages and its siblings. Several archives may add to one."""
    return (_KIT.findall(file.name) or [""])[-1]


def _folded(stem: str) -> str:
    return unicodedata.normalize("NFC", stem).casefold()


class VocSamples:
    """All the samples of a source. An image and its annotation files have the same stem."""

    def __init__(self, source: Source) -> None:
        files: dict[str, dict[str, list[File]]] = defaultdict(lambda: defaultdict(list))
        for file in sorted({str(file): file for file in source.files}.values(), key=lambda file: file.name):
            if role := _role(file):
                files[_folded(file.stem)][role].append(file)
        self._by_stem = {stem: _pair(roles) for stem, roles in files.items()}
        self.all = sorted((each for group in self._by_stem.values() for each in group), key=lambda s: s.origin.name)

    def listed(self, file: File) -> list[VocSample]:
        """The samples that a list file names, each once."""
        entries = read_list(file, partial(self._named, near=file))
        samples = (each.found or VocSample(each.name, file, error=each.error) for each in entries)
        return list(dict.fromkeys(samples))

    def _named(self, path: str, near: File) -> VocSample | None:
        """The sample that a stem or a path in the list `near` means."""
        *folders, base = path_parts(path) or [""]
        stem, _, suffix = base.rpartition(".")
        if f".{suffix.lower()}" not in (*IMAGE_SUFFIXES, ".xml") or _folded(base) in self._by_stem:
            stem = base

        def score(sample: VocSample) -> tuple[object, ...]:
            own_folders = sample.origin.folder.split("/")
            shared = len(set(folders).intersection(own_folders))
            among_images = any(map(_IMAGE_FOLDER.fullmatch, own_folders[-1:]))
            by_path = sample.stem == stem, shared, len(sample.files), sample.origin.base == base
            return by_path, kit(sample.origin) == kit(near), among_images, _closeness(sample.origin, near)

        candidates = [each for each in self._by_stem.get(_folded(stem), ()) if _compatible(each.origin, near)]
        candidates.sort(key=score, reverse=True)
        if len(candidates) > 1 and score(candidates[0]) == score(candidates[1]):
            cause = f"{path} could be {candidates[0].origin} or {candidates[1].origin}."
            raise LayoutError(cause, hint="Write more of its path.")
        return candidates[0] if candidates else None


def _place(file: File) -> tuple[str, ...]:
    """A file's folders, without those that only say what kind of file it is."""
    return tuple(part for part in file.folder.split("/") if not _KIND_FOLDER.fullmatch(part))


def _compatible(a: File, b: File) -> bool:
    """Whether two files can belong to one sample: they must not be of different years or splits."""
    years = [name if name.upper().startswith("VOC") else None for name in (kit(a), kit(b))]
    pairs = years, (split_folder(a.folder), split_folder(b.folder))
    return all(ours == theirs or not (ours and theirs) for ours, theirs in pairs)


def _closeness(a: File, b: File) -> tuple[bool, bool, bool, int]:
    """A score that is higher the more likely the image `a` is to belong with the file `b`."""
    shared = set(a.folder.split("/")) & set(b.folder.split("/"))
    return a.stem == b.stem, a.folder == b.folder, kit(a) == kit(b), len(shared) + ("JPEGImages" in a.folder.split("/"))


def _pair(roles: dict[str, list[File]]) -> list[VocSample]:
    """Give each annotation file of one stem to the closest image, the closest pairs first."""
    samples = {image: VocSample(image.stem, image, {"image": image}) for image in roles.pop("image", ())}
    beside = defaultdict(list)
    for image in samples:
        beside[_place(image)].append(image)
    orphans: dict[str, VocSample] = {}
    for role, files in roles.items():
        choices = [(file, _closest(file, beside.get(_place(file)) or samples)) for file in files]
        choices.sort(key=lambda choice: _closeness(choice[1][0], choice[0]) if choice[1] else (), reverse=True)
        for file, images in choices:
            if images and role not in (sample := samples[images[0]]).files:
                sample.files[role] = file
                if len(images) > 1:
                    cause = f"it could describe {images[0]} or {images[1]}."
                    sample.error = LayoutError(cause, file=file, hint="Leave one of them out of the source.")
            elif role != "xml" or is_annotation(file):
                orphans.setdefault(kit(file) or file.folder, VocSample(file.stem, file)).files.setdefault(role, file)
    return [*samples.values(), *orphans.values()]


def _closest(file: File, images: Iterable[File]) -> list[File]:
    """The images that have the best score for a file. There are several only if they tie."""
    scores = {image: _closeness(image, file) for image in images if _compatible(image, file)}
    best = max(scores.values(), default=None)
    return [image for image, score in scores.items() if score == best]
