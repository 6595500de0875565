"""Images and their masks: IMAGES MASKS, one folder that holds both, or list files of `image mask` lines.

Files are paired by name, and a suffix that the masks share, such as _seg, is found. `mask` holds the files' own
values unless --remap, --threshold or --colors changes them. None is ignored unless --ignore says so.
"""

from dataclasses import dataclass
from functools import partial
from itertools import chain

from shardrec import InputError, UsageError
from shardrec.conversion import File, Item, Listing, Source, Split, located, option

from ..common.images import image_field, is_image
from ..common.masks import MaskOptions, MaskRules
from ..common.naming import name_items, top_folders
from ..common.reporting import some
from ..common.splits import joined_train, overlap
from .listfiles import from_paths, name_lists_among, path_lists_among, paths_per_line, regrouped
from .matching import Pair, Pairing, look_paired, match
from .roles import Sides, beside_image_folders, names_masks, separate, with_mask_folder


@dataclass(frozen=True)
class Options(MaskOptions):
    mask_suffix: str | None = option(None, "What a mask's name adds to its image's, such as _seg.")
    mask_folder: str | None = option(None, "The name of the folders that hold the masks, such as 1st_manual.")


def recognises(source: Source) -> bool:
    return bool(path_lists_among(source.files)) or look_paired(list(filter(is_image, source.files)))


def describe(source: Source, options: Options) -> Listing:
    rules, listing = MaskRules.given(options), Listing({})
    with located(file=source.label):
        pairing = _pairing(source, options, listing.messages)
        pairs = list(chain(*pairing.values()))
        masks = [pair.mask for pair in pairs if pair.image and pair.mask]
        if not masks:
            raise _nothing_pairs(pairs)
        rules, contents = rules.fitted(masks)
    image, mask = image_field([pair.image for pair in pairs if pair.image]), rules.field()
    listing.messages += rules.messages(contents) + overlap(_images(pairing).values())
    for name, split in pairing.items():
        unlabelled = "test" in name.lower() and bool(split) and not any(pair.mask for pair in split)
        schema = {"image": image} if unlabelled else {"image": image, "mask": mask}
        listing.splits[name] = Split(schema, [_item(pair, unlabelled, rules) for pair in split])
        name_items(listing.splits[name].items)
        if unlabelled:
            listing.messages.append(f"{name} has no masks, so it has images only.")
    return listing


def _images(pairing: Pairing) -> dict[str, list[File]]:
    return {name: [pair.image for pair in pairs if pair.image] for name, pairs in pairing.items()}


def _pairing(source: Source, options: Options, messages: list[str]) -> Pairing:
    lists = source.given()
    if any(paths_per_line(file) > 1 for file in lists):
        return from_paths(lists, source, messages)
    sides = _two_sides(source)
    if not (sides or lists or options.mask_folder) and (found := path_lists_among(source.files)):
        return from_paths(found, source, messages)

    images, masks = _images_and_masks(source, sides, options)
    pairing = match(images, masks, options.mask_suffix, messages)
    if not sides:
        folders = [{file.folder for file in files} for files in (images, masks)]
        image_tops, mask_tops = (top_folders(own, set.union(*folders)) for own in folders)
        if set(mask_tops).isdisjoint(image_tops) and not all(map(names_masks, mask_tops)):
            messages.append(f"Masks are taken from {some(mask_tops)}.")
    if lists := lists or (name_lists_among(source.files) if len(pairing) == 1 else []):
        return regrouped(list(chain(*pairing.values())), lists, messages)
    messages += joined_train(_images(pairing))
    return pairing


def _two_sides(source: Source) -> Sides | None:
    """The files of each, if the source was given as IMAGES MASKS."""
    roots = list({root.name: root for root in source.roots if not root.given}.values())
    if len(roots) != 2:
        return None
    first, second = (list(filter(is_image, root.files)) for root in roots)
    first_is_masks, second_is_masks = (names_masks(root.name.rpartition("/")[2]) for root in roots)
    if first_is_masks and not second_is_masks:
        raise UsageError(f"give the images first and the masks second: {roots[1].label} {roots[0].label}")
    named_so = second_is_masks and not first_is_masks
    # Where either holds whole pairs, the two are splits, or parts of one set.
    return (first, second) if named_so or not (look_paired(first) or look_paired(second)) else None


def _images_and_masks(source: Source, sides: Sides | None, options: Options) -> Sides:
    if sides and not options.mask_folder:
        return sides
    # A list that is given as a source brings its whole folder, which counts only if no other source does.
    roots = [root for root in source.roots if not root.given] or source.roots[:1]
    files = list({file.name: file for root in roots for file in root.files if is_image(file)}.values())
    if options.mask_folder:
        images, masks = with_mask_folder(files, options.mask_folder.strip("/"))
        if not masks:
            raise UsageError(f"there are no masks in a folder named {options.mask_folder!r}.")
        return images, masks
    images, masks = separate(files, options.mask_suffix)
    if not masks and len(roots) > 2:  # The sources may be the images and the masks of each split.
        return beside_image_folders(files)
    return images, masks


def _item(pair: Pair, unlabelled: bool, rules: MaskRules) -> Item:
    """The item of a pair. One that has an image gets its key later."""
    image, mask, error = pair.image, pair.mask, pair.error
    if not image:
        error = error or InputError("this mask has no image.")
        return Item(mask.name if mask else f"{error.file}:{error.line}", file=mask, error=error)
    if mask and not error:
        return Item("", {"image": image}, partial(rules.load, mask), file=mask, size=mask.size)
    error = error or (None if unlabelled else InputError("this image has no mask."))
    return Item("", {"image": image}, file=image, error=error)


def _nothing_pairs(pairs: list[Pair]) -> InputError:
    if error := next((pair.error for pair in pairs if pair.error), None):
        return error
    image = next((pair.image.base for pair in pairs if pair.image), None)
    mask = next((pair.mask.base for pair in pairs if pair.mask), None)
    if not (image and mask):
        cause = f"found no {'masks' if image else 'images'}."
    else:
        cause = f"no mask is named after an image: compare {mask} with {image}."
    hint = "Give the images' folder and then the masks', or --mask-folder, --mask-suffix or `image mask` list files."
    return InputError(cause, hint=hint)
