"""Images and their masks: IMAGES MASKS, one folder that holds both, or list files of `image mask` lines.

Files are paired by name, and a suffix that the masks share, such as _seg, is found. `mask` holds the files' own
values unless --remap or --colors changes them. None is ignored unless --ignore says so.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from shardrec import InputError, UsageError
from shardrec.conversion import File, Item, Listing, Source, Split, located, option

from .images import SUFFIXES, image_field, is_image
from .mask_values import DTYPES, Meaning, Survey, remapped
from .naming import keys_of, split_in, split_of_list
from .pairing import Pair, Pairing, look_paired, match, names_masks, separate

_LISTS = ".txt", ".lst", ".list"
_PATH = rf"""["']?([^\s"',;|].*?(?:{"|".join(map(re.escape, sorted(SUFFIXES)))}))["']?"""
_LINE = re.compile(rf"[\s,;|]*{_PATH}(?:[\s,;|]+{_PATH})?[\s,;|]*", re.I)
_LONGEST_LINE = 4096


@dataclass(frozen=True)
class Options:
    mask_suffix: str | None = option(None, "What a mask's name adds to its image's, such as _seg.")
    remap: tuple[str, ...] = option((), "OLD=NEW, such as 255=1. May be repeated. Other values stay.")
    ignore: int | None = option(None, "The value, after --remap, of pixels without a label.")
    names: str | None = option(None, "Class names from id 0, with commas between, or a file with one on each line.")
    colors: tuple[str, ...] = option((), "R,G,B or #RRGGBB of each class from id 0, or a file with one on each line.")
    mask_dtype: str | None = option(None, "By default, that of the files.", DTYPES)


def recognises(source: Source) -> bool:
    return bool(_lists_among(source.files)) or look_paired([file for file in source.files if is_image(file)])


def describe(source: Source, options: Options) -> Listing:
    meaning = Meaning.parse(options.remap, options.ignore, options.names, options.colors)
    with located(file=source.label):
        pairing = _pairing(source, options.mask_suffix)
        pairs = [pair for split in pairing.splits.values() for pair in split]
        masks = [pair.mask for pair in pairs if pair.image and pair.mask]
        if not masks:
            raise _nothing_pairs(pairs)
        survey = Survey.of(masks)
        mask = meaning.field(survey, options.mask_dtype)
    image = image_field([pair.image for pair in pairs if pair.image])
    listing = Listing({}, [*pairing.messages, survey.message(len(masks))])
    if 255 in survey.ids and options.ignore is None and 255 not in meaning.remap:
        listing.messages.append(
            "255 is stored as a class. Give --ignore 255 if it is void, or --remap 255=1 to renumber it."
        )
    for name, split in pairing.splits.items():
        unlabelled = "test" in name and not any(pair.mask for pair in split)
        schema = {"image": image} if unlabelled else {"image": image, "mask": mask}
        listing.splits[name] = Split(schema, list(_items(split, unlabelled, meaning.remap)))
        if unlabelled:
            listing.messages.append(f"{name} has no masks, so it has images only.")
    return listing


def _items(pairs: list[Pair], unlabelled: bool, remap: dict[int, int]) -> Iterator[Item]:
    keys = iter(keys_of([pair.image for pair in pairs if pair.image]))
    for pair in pairs:
        image, mask, error = pair.image, pair.mask, pair.error
        if not image:
            error = error or InputError("this mask has no image.")
            yield Item(mask.name if mask else f"line {error.line}", file=mask, error=error)
        elif error or not (mask or unlabelled):
            yield Item(next(keys), file=image, error=error or InputError("this image has no mask."))
        elif mask and remap:
            yield Item(next(keys), {"image": image}, partial(remapped, mask, remap), file=mask, size=mask.size)
        else:
            yield Item(next(keys), {"image": image, "mask": mask} if mask else {"image": image})


def _nothing_pairs(pairs: list[Pair]) -> InputError:
    if error := next((pair.error for pair in pairs if pair.error), None):
        return error
    image = next((pair.image.base for pair in pairs if pair.image), None)
    mask = next((pair.mask.base for pair in pairs if pair.mask), None)
    cause = f"no mask is named after an image: compare {mask} with {image}." if mask else "found no masks."
    advice = (
        "Give the images' folder and then the masks', with --mask-suffix if need be, or files of `image mask` lines."
    )
    return InputError(f"{cause if image else 'found no images.'}\n{advice}")


def _pairing(source: Source, suffix: str | None) -> Pairing:
    if lists := [root.given for root in source.roots if root.given]:
        return _listed(lists, source)
    roots = {root.name: root for root in source.roots}.values()
    sides = [[file for file in root.files if is_image(file)] for root in roots]
    if len(sides) == 2 and (_in_order(source) or not any(map(look_paired, sides))):
        first, second = source.roots[:2]
        if names_masks(first.name) and not names_masks(second.name) and all(f.suffix == ".jpg" for f in sides[1]):
            raise UsageError(f"give the images first and the masks second: {second.label} {first.label}")
        if second.label.startswith(first.label):  # The masks may lie inside the images' folder.
            inside = set(map(str, sides[1]))
            sides[0] = [file for file in sides[0] if str(file) not in inside]
        return match(sides[0], sides[1], suffix)
    if lists := _lists_among(source.files):
        return _listed(lists, source)
    return match(*separate([file for side in sides for file in side], suffix), suffix)


def _in_order(source: Source) -> bool:
    """Whether the second location is named for masks, and the first is not."""
    return [names_masks(root.name.rpartition("/")[2]) for root in source.roots] == [False, True]


def _lists_among(files: list[File]) -> list[File]:
    """The files that are named after a split and list pairs. A test split's may list images alone."""
    named = [file for file in files if file.name.endswith(_LISTS) and split_in(file.stem)]
    heads = {}
    for file in named[:64]:
        lines = file.read_range(0, _LONGEST_LINE).decode(errors="replace").splitlines()
        heads[file] = next(filter(None, map(_LINE.fullmatch, lines)), None)
    folders = {file.folder for file, head in heads.items() if head and head[2]}
    lists = [file for file, head in heads.items() if head and file.folder in folders]
    both = {"train", "val"} <= {split_in(file.stem) for file in lists}
    return [file for file in lists if not (both and split_in(file.stem) == "trainval")]


def _listed(lists: list[File], source: Source) -> Pairing:
    pairing = Pairing(messages=[f"Pairs are those in {', '.join(file.inner for file in lists)}."])
    for file in lists:
        pairs = pairing.splits[split_of_list(file) or (file.stem if len(lists) > 1 else "train")]
        started = False
        for number, line in enumerate(file.text().split("\n"), 1):
            paths = _LINE.fullmatch(line) if len(line) <= _LONGEST_LINE else None
            started = started or bool(paths) or any(suffix in line.lower() for suffix in SUFFIXES)  # Below any heading.
            if started and line.strip(' \t,;|"') and not line.startswith("#"):
                pairs.append(_listed_pair(paths, file, number, source))
        if not started:
            raise InputError("this is not a list of `image mask` lines.", file=file)
    return pairing


def _listed_pair(paths: re.Match[str] | None, file: File, line: int, source: Source) -> Pair:
    found = []
    try:
        if not paths:
            raise InputError("expected the path of an image and that of its mask.")
        for path in filter(None, paths.groups()):
            found.append(source.find(path, file.folder))
            if not found[-1]:
                raise InputError(f"{path} is missing.", hint="If it lies elsewhere, give its folder as another SOURCE.")
    except InputError as error:
        return Pair(None, None, error.at(file=file, line=line).with_traceback(None))
    return Pair(found[0], found[1] if len(found) > 1 else None)
