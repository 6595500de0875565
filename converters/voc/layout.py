"""Which files of a Pascal VOC source belong together, and which split they are in."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from shardrec import InputError
from shardrec.conversion import File, Source

from ..common.images import is_image
from ..common.naming import path_parts
from ..common.splits import split_folder
from ..common.text import filled_lines
from .annotation import is_annotation

_MASKS = {"SegmentationClass": "mask", "SegmentationClassAug": "augmented", "SegmentationObject": "instances"}
_KIT = re.compile(r"(?:^|([^/]*)/)(?:JPEGImages|Annotations|ImageSets|Segmentation(?:Class|Object)\w*)/")
_LIST = re.compile(r"(?:^|/)ImageSets/(?:(Main|Segmentation)/)?[^/]+\.txt$")
_KIND_FOLDER = re.compile(r"(jpeg)?images?|imgs?|annotations?|labels?|xmls?|segmentation\w+", re.IGNORECASE)
_CLASS_ROW = re.compile(r"\S.*\s(?:-1|0|1)")


@dataclass(eq=False)
class Sample:
    stem: str
    origin: File  # Its image, or else the file that calls for one.
    files: dict[str, File] = field(default_factory=dict)  # By role: image, xml, mask, augmented or instances.
    line: int | None = None
    error: InputError | None = None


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


class Samples:
    """A source's images, each with the annotation files of its stem; and the files that lack an image."""

    def __init__(self, source: Source) -> None:
        files: dict[str, dict[str, list[File]]] = defaultdict(lambda: defaultdict(list))
        for file in sorted({str(file): file for file in source.files}.values(), key=lambda file: file.name):
            if role := _role(file):
                files[_folded(file.stem)][role].append(file)
        self._by_stem = {stem: _pair(roles) for stem, roles in files.items()}
        self.all = sorted((each for group in self._by_stem.values() for each in group), key=lambda s: s.origin.name)

    def listed(self, file: File) -> list[Sample]:
        """The samples that an ImageSets file names."""
        samples = (self._named(text, file) or Sample(text, file, line=line) for line, text in filled_lines(file))
        return list(dict.fromkeys(samples))

    def _named(self, text: str, file: File) -> Sample | None:
        names = [name for path in (text, text.split()[0]) for name in path_parts(path)[-1:]]
        for stem in (*names, *(name.rpartition(".")[0] for name in names)):
            group = [each for each in self._by_stem.get(_folded(stem), ()) if _compatible(each.origin, file)]
            if group:
                folders = set(path_parts(text)[:-1])
                return max(
                    group,
                    key=lambda each: (
                        each.stem == stem,
                        len(folders.intersection(each.origin.folder.split("/"))),
                        len(each.files),
                        _closeness(each.origin, file),
                    ),
                )
        return None


def _place(file: File) -> tuple[str, ...]:
    """A file's folders, without those that only say what kind of file it is."""
    return tuple(part for part in file.folder.split("/") if not _KIND_FOLDER.fullmatch(part))


def _compatible(a: File, b: File) -> bool:
    """A file of one year or split never stands in for a missing one of another."""
    years = [name if name.upper().startswith("VOC") else None for name in (kit(a), kit(b))]
    pairs = years, (split_folder(a.folder), split_folder(b.folder))
    return all(ours == theirs or not (ours and theirs) for ours, theirs in pairs)


def _closeness(a: File, b: File) -> tuple[bool, bool, bool, int]:
    shared = set(a.folder.split("/")) & set(b.folder.split("/"))
    return a.stem == b.stem, a.folder == b.folder, kit(a) == kit(b), len(shared) + ("JPEGImages" in a.folder.split("/"))


def _pair(roles: dict[str, list[File]]) -> list[Sample]:
    """Give each annotation file of one stem to the closest image, the closest pairs first."""
    samples = {image: Sample(image.stem, image, {"image": image}) for image in roles.pop("image", ())}
    beside = defaultdict(list)
    for image in samples:
        beside[_place(image)].append(image)
    orphans: dict[str, Sample] = {}
    for role, files in roles.items():
        choices = [(file, _closest(file, beside.get(_place(file)) or samples)) for file in files]
        choices.sort(key=lambda choice: _closeness(choice[1][0], choice[0]) if choice[1] else (), reverse=True)
        for file, images in choices:
            if images and role not in (sample := samples[images[0]]).files:
                sample.files[role] = file
                if len(images) > 1:
                    cause = f"it could describe {images[0]} or {images[1]}."
                    sample.error = InputError(cause, file=file, hint="Leave one of them out of the source.")
            elif role != "xml" or is_annotation(file):
                orphans.setdefault(kit(file) or file.folder, Sample(file.stem, file)).files.setdefault(role, file)
    return [*samples.values(), *orphans.values()]


def _closest(file: File, images: Iterable[File]) -> list[File]:
    scores = {image: _closeness(image, file) for image in images if _compatible(image, file)}
    best = max(scores.values(), default=None)
    return [image for image, score in scores.items() if score == best]


def image_sets(source: Source) -> dict[tuple[str, str], dict[str, File]]:
    """The lists of splits, by kit and task. Those of one class, with a verdict after each name, are no splits."""
    sets: dict[tuple[str, str], dict[str, File]] = defaultdict(dict)
    for file in sorted(source.files, key=lambda file: file.name):
        if match := _LIST.search(file.name):
            rows = [row for _, row in filled_lines(file)]
            if not (rows and "_" in file.stem and all(map(_CLASS_ROW.fullmatch, rows))):
                twin = sets[kit(file), (match[1] or "Main").lower()].setdefault(file.stem, file)
                if twin.text().split() != file.text().split():
                    raise InputError(f"{twin} is another list of this split.", file=file, hint="Give only one of them.")
    return sets
