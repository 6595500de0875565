"""What TFRecord and WebDataset share: numbered sets of files, and pictures whose role only their names suggest."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from shardrec import Field, InputError, Mask, UsageError
from shardrec.conversion import Item, Split, option

from .masks import MaskOptions, MaskRules
from .splits import joined_train, split_in

_NUMBERED = re.compile(r"(.*?)(\d{1,9})-of-(\d{1,9})(\D*)")
_SHARD_NUMBER = re.compile(r"\d+(?=[^/]*$)")
DEEPLAB_MASK = "image/segmentation/class/encoded"
_MASK_NAME = re.compile(r"mask|label|seg|annot", re.IGNORECASE)


@dataclass(frozen=True)
class PictureOptions(MaskOptions):
    """`ignore` applies to every mask, and the other options for masks to the main one."""

    image: tuple[str, ...] = option((), "A name that holds images. May be repeated; the first becomes `image`.")
    mask: tuple[str, ...] = option((), "A name that holds masks. May be repeated; the first becomes `mask`.")

    def check_names(self, names: Collection[str], *more: str) -> None:
        for name in (*self.image, *self.mask, *more):
            if name not in names:
                raise UsageError(f"the samples have no {name!r}. They have: {', '.join(names)}.")

    def roles(
        self, pictures: Collection[str], photographs: Collection[str], known_masks: Collection[str] = ()
    ) -> tuple[list[str], dict[str, MaskRules], str | None]:
        """The images among `pictures` with the main one first, the rules of each mask, and the main mask if any is.

        The options count most, then `known_masks`, then a name that suggests a mask, and then `photographs`.
        """
        images, masks = list(self.image), list(self.mask)
        rest = sorted({*pictures} - {*images, *masks}, key=lambda name: (not name.startswith("image"), name))
        if images or len(rest) > 1:
            masks += [name for name in rest if name in known_masks or _MASK_NAME.search(name)]
        images += [name for name in rest if name in photographs and name not in masks]
        unclear = [name for name in rest if name not in images + masks]
        if not images and not unclear:  # They cannot all be masks.
            unclear = rest
        if unclear and (images or len(unclear) > 1):
            cause = f"nothing says whether these are images or masks: {', '.join(unclear)}."
            raise InputError(cause, hint="Name each with --image or --mask.")

        likely = self.mask[:1] or ([DEEPLAB_MASK] if DEEPLAB_MASK in masks else list(filter(_MASK_NAME.search, masks)))
        main = likely[0] if len(likely) == 1 else None
        given, plain = MaskRules.given(self), MaskRules(ignore=self.ignore)
        if given != plain and not main:
            raise UsageError("say what the options for masks apply to, with --mask.")
        return images + unclear, {name: given if name == main else plain for name in masks}, main


def mask_messages(fields: Mapping[str, Field]) -> list[str]:
    """A line for the report about each mask that has no ignored value."""
    masks = [name for name, field in fields.items() if isinstance(field, Mask) and field.ignore is None]
    return [
        f"No value of {name!r} is taken to mean unlabelled. If one does, such as 255, give --ignore." for name in masks
    ]


def shards_joined_train(splits: Mapping[str, Split], paths: Iterable[str], split_of: Callable[[str], str]) -> list[str]:
    """What `joined_train` says of some files of records. Each numbered set of them counts as a folder."""
    sets = defaultdict(set)
    for path in paths:
        sets[split_of(path)].add(_SHARD_NUMBER.sub("*", path) + "/")
    if not sets["train"] or any(map(split_in, sets["train"])):
        return joined_train(sets)
    return joined_train(sets) + joined_train({"train": [item.key.rpartition("/")[2] for item in splits["train"].items]})


def missing_shards(paths: Iterable[str]) -> dict[str, Item]:
    """A broken item for each set named like x-00003-of-00010 that lacks a file. Its key is a path of that set."""
    sets: dict[tuple[str, str, str], dict[int, str]] = defaultdict(dict)
    for path in paths:
        if match := _NUMBERED.fullmatch(path):
            sets[match[1], match[3], match[4]][int(match[2])] = path
    items = {}
    for (start, total, end), found in sets.items():
        first = int(int(total) in found and 0 not in found)  # Some sets count from 1.
        if absent := list(islice((n for n in range(first, int(total) + first) if n not in found), 11)):
            listed = ", ".join(map(str, absent[:10])) + (" and more" if absent[10:] else "")
            cause = f"shard {listed} of {int(total)} is missing."
            name = f"{start}{absent[0]:0{len(total)}}-of-{total}{end}"
            items[min(found.values())] = Item(name.rpartition("/")[2], file=name, error=InputError(cause))
    return items
