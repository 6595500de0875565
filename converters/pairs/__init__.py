"""Images and their masks: IMAGES MASKS, one folder that holds both, or list files of `image mask` lines.

Files are paired by name, and a suffix that the masks share, such as _seg, is found. `mask` holds the files' own
values unless --remap or --colors changes them. None is ignored unless --ignore says so.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from shardrec import InputError, UsageError
from shardrec.conversion import File, Item, Listing, Picture, Source, Split, located, option

from ..common.images import image_field, is_image
from ..common.masks import MaskOptions, MaskRules
from ..common.naming import keys_of
from ..common.splits import overlap
from . import listfiles
from .matching import Pair, Pairing, look_paired, match, names_masks, separate


@dataclass(frozen=True)
class Options(MaskOptions):
    mask_suffix: str | None = option(None, "What a mask's name adds to its image's, such as _seg.")


def recognises(source: Source) -> bool:
    return bool(listfiles.lists_among(source.files)) or look_paired([file for file in source.files if is_image(file)])


def describe(source: Source, options: Options) -> Listing:
    rules = MaskRules.given(options)
    with located(file=source.label):
        pairing = _pairing(source, options.mask_suffix)
        pairs = [pair for split in pairing.splits.values() for pair in split]
        masks = [pair.mask for pair in pairs if pair.image and pair.mask]
        if not masks:
            raise _nothing_pairs(pairs)
        rules, contents = rules.fitted(masks)
        mask = rules.field()
    image = image_field([pair.image for pair in pairs if pair.image])
    listing = Listing({}, pairing.messages)
    if mask.dtype != "uint8" or mask.names or rules.remap or rules.colors:  # Otherwise the report lists them all.
        listing.messages.append(contents.message())
    listing.messages += overlap([pair.image.name for pair in split if pair.image] for split in pairing.splits.values())
    if 255 in contents.levels and options.ignore is None and 255 not in rules.remap:
        listing.messages.append(
            "255 is stored as a class. Give --ignore 255 if it is void, or --remap 255=1 to renumber it."
        )
    for name, split in pairing.splits.items():
        unlabelled = "test" in name.lower() and not any(pair.mask for pair in split)
        schema = {"image": image} if unlabelled else {"image": image, "mask": mask}
        listing.splits[name] = Split(schema, list(_items(split, unlabelled, rules)))
        if unlabelled:
            listing.messages.append(f"{name} has no masks, so it has images only.")
    return listing


def _items(pairs: list[Pair], unlabelled: bool, rules: MaskRules) -> Iterator[Item]:
    keys = iter(keys_of([pair.image for pair in pairs if pair.image]))
    for pair in pairs:
        image, mask, error = pair.image, pair.mask, pair.error
        if not image:
            error = error or InputError("this mask has no image.")
            yield Item(mask.name if mask else f"{error.file}:{error.line}", file=mask, error=error)
        elif error or not (mask or unlabelled):
            yield Item(next(keys), file=image, error=error or InputError("this image has no mask."))
        elif mask:
            yield Item(next(keys), {"image": image}, partial(_load, rules, mask), file=mask, size=mask.size)
        else:
            yield Item(next(keys), {"image": image})


def _load(rules: MaskRules, mask: File) -> dict[str, Picture]:
    return {"mask": rules.read(mask)}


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
    given = source.given()
    if any(listfiles.width(file) == 2 for file in given):
        return listfiles.listed(given, source)
    roots = list({root.name: root for root in source.roots if not root.given}.values()) or source.roots[:1]
    sides = [[file for file in root.files if is_image(file)] for root in roots]
    named = [names_masks(root.name.rpartition("/")[2]) for root in roots]
    if named == [True, False]:
        raise UsageError(f"give the images first and the masks second: {roots[1].label} {roots[0].label}")
    if named == [False, True] or (len(sides) == 2 and not any(map(look_paired, sides))):
        pairing = match(sides[0], sides[1], suffix)
    elif not given and (lists := listfiles.lists_among(source.files)):
        return listfiles.listed(lists, source)
    else:
        pairing = match(*separate([file for side in sides for file in side], suffix), suffix)
    lists = given or (listfiles.split_lists_among(source.files) if len(pairing.splits) == 1 else [])
    return listfiles.regrouped(pairing, lists) if lists else pairing
