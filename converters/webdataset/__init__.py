"""WebDataset tars, plain or compressed: a folder of them, or a pattern such as 'x-{000000..000123}.tar'.

Images become `image` and `mask`, and .cls becomes `label`. Text, JSON, msgpack and .npy members are decoded. All
others are kept as bytes: nothing is unpickled.
"""

import re
from collections import Counter, defaultdict
from functools import partial

from shardrec import InputError
from shardrec.conversion import Item, Listing, Root, Source, Split, located

from ..common.images import IMAGENET_CLASS
from ..common.naming import fields_in_use
from ..common.records import PictureOptions, mask_messages, missing_shards, shards_joined_train
from ..common.splits import split_of_shard
from .fields import Member, members_by_extension
from .samples import MEMBER, TAR, TarSample, distinct_keys, find_tars, group_members

Options = PictureOptions

_NUMBERED_TAR = re.compile(r"\d{3}" + TAR.pattern)


def recognises(source: Source) -> bool:
    return any(map(_is_webdataset, source.roots))


def _is_webdataset(root: Root) -> bool:
    """Whether this is a folder of numbered tars, or a tar whose first members are grouped as only WebDataset's are."""
    if root.given:
        return False
    if not TAR.search(root.label):
        return any(_NUMBERED_TAR.search(file.base) and not IMAGENET_CLASS.match(file.base) for file in root.files)
    first = [match for file in root.files[:8] if (match := MEMBER.fullmatch(file.inner))]
    grouped = len(first) > 1 and first[0]["key"] == first[1]["key"]
    return grouped and any(match["extension"].lower() in ("cls", "json", "npy", "pkl") for match in first)


def describe(source: Source, options: Options) -> Listing:
    samples: dict[str, list[TarSample]] = defaultdict(list)
    splits: dict[str, Split] = defaultdict(lambda: Split({}))
    tars = dict(find_tars(source))
    if tars and all(IMAGENET_CLASS.fullmatch(f"{path.rpartition('/')[2]}.tar") for path in tars):
        cause = "these tars are ImageNet's classes, whose labels `webdataset` would leave behind."
        raise InputError(cause, file=source.label)
    for path, item in missing_shards(tars).items():
        splits[split_of_shard(path)].items.append(item)
    for path, list_members in tars.items():
        name = split_of_shard(path)
        try:
            samples[name] += group_members(path, list_members(), splits[name].oddities)
        except InputError as error:
            splits[name].items.append(Item(path, file=path, error=error))
    all_samples = [sample for group in samples.values() for sample in group]
    if not all_samples:
        errors = [item.error for split in splits.values() for item in split.items if item.error]
        raise errors[0] if errors else InputError("there are no WebDataset tars with samples here.", file=source.label)

    with located(file=source.label):
        members = members_by_extension(all_samples, options, source.parallel_reads)
    for name, split in splits.items():
        _fill(split, samples[name], members)
    listing = Listing(dict(splits), mask_messages({member.name: member.field for member in members.values()}))
    listing.messages += shards_joined_train(splits, tars, split_of_shard)
    # Any tar can be read as WebDataset, but one of another format keeps its images and their annotations apart.
    if 2 * sum(len(sample.files) == 1 for sample in all_samples) > len(all_samples):
        listing.doubt = "the members of this tar are not grouped into WebDataset samples."
    return listing


def _fill(split: Split, samples: list[TarSample], members: dict[str, Member]) -> None:
    """Give a split its schema and its items."""
    counts = Counter(members[extension].name for sample in samples for extension in sample.files)
    split.schema = fields_in_use({name: field for name, field, _ in members.values()}, counts, len(samples))
    if counts["image"]:
        split.oddities["samples without an image"] = len(samples) - counts["image"]
    for key, sample in zip(distinct_keys(samples), samples):
        item = Item(key, file=next(iter(sample.files.values())), error=sample.error)
        to_decode = []
        for extension, file in sample.files.items():
            name, _, reader = members[extension]
            if reader:
                to_decode.append((name, partial(reader, file)))
                item.size += file.size
            else:
                item.values[name] = file
        if to_decode:
            item.load = partial(_load, to_decode)
        split.items.append(item)


def _load(to_decode: list[tuple[str, partial[object]]]) -> dict[str, object]:
    return {name: decode() for name, decode in to_decode}
