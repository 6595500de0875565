"""WebDataset tars, plain or compressed: a folder of them, or a pattern such as 'x-{000000..000123}.tar'.

Images become `image` and `mask`, and .cls becomes `label`. Text, JSON, msgpack and .npy members are decoded. All
others are kept as bytes: nothing is unpickled.
"""

import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgpack
import numpy as np

from shardrec import Array, Bytes, Field, InputError, Json, Label, Mask, Text, UsageError
from shardrec.conversion import File, Item, Listing, Picture, Source, Split, located, members, unzipped

from .common.images import IMAGENET_CLASS, SUFFIXES, image_field
from .common.naming import free_name
from .common.records import PictureOptions, mask_messages, missing_shards
from .common.splits import split_of_shard

_TAR = re.compile(r"\.(tar|tgz|tar\.gz)$", re.IGNORECASE)
_NUMBERED = re.compile(r"\d{3}" + _TAR.pattern)
_MEMBER = re.compile(r"(?!__[^/]*__(?:/|$))((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)
_JPEG = "jpg", "jpeg", "jpe", "jfif"
_TRIED = 32

Reader = Callable[[File], Any]


@dataclass(frozen=True)
class Options(PictureOptions):
    pass


@dataclass(slots=True)
class _Sample:
    tar: str
    key: str
    files: dict[str, File]  # By extension.
    error: InputError | None = None


def recognises(source: Source) -> bool:
    """Tars numbered as a set, or one whose first members come in groups that other formats do not make."""
    for root in source.roots:
        if _TAR.search(root.label):
            first = [match for file in root.files[:8] if (match := _MEMBER.fullmatch(file.inner))]
            grouped = len(first) > 1 and first[0][1] == first[1][1]
            if grouped and any(match[2].lower() in ("cls", "json", "npy", "pkl") for match in first):
                return True
        elif not root.given and any(
            _NUMBERED.search(file.base) and not IMAGENET_CLASS.match(file.base) for file in root.files
        ):
            return True
    return False


def describe(source: Source, options: Options) -> Listing:
    samples: dict[str, list[_Sample]] = defaultdict(list)
    splits: dict[str, Split] = defaultdict(lambda: Split({}))
    tars = dict(_tars(source))
    for path, item in missing_shards(tars).items():
        splits[split_of_shard(path)].items.append(item)
    for path, listed in tars.items():
        name = split_of_shard(path)
        try:
            samples[name] += _grouped(path, listed(), splits[name].oddities)
        except InputError as error:
            splits[name].items.append(Item(path, file=path, error=error))
    everything = [sample for group in samples.values() for sample in group]
    if not everything:
        errors = [item.error for split in splits.values() for item in split.items if item.error]
        raise errors[0] if errors else InputError("there are no WebDataset tars with samples here.", file=source.label)
    with located(file=source.label):
        doubt = _doubt(everything)
        fields = _fields(everything, options)
    for name, split in splits.items():
        _fill(split, samples[name], fields)
    return Listing(dict(splits), mask_messages({name: field for name, field, _ in fields.values()}), doubt=doubt)


def _doubt(samples: list[_Sample]) -> str | None:
    """Any tar parses as WebDataset. Another format's has its images and their annotations apart."""
    if all(IMAGENET_CLASS.fullmatch(f"{sample.tar.rpartition('/')[2]}.tar") for sample in samples):
        raise InputError("these tars are ImageNet's classes, whose labels `webdataset` would leave behind.")
    apart = 2 * sum(len(sample.files) == 1 for sample in samples) > len(samples)
    return "the members of this tar are not grouped into WebDataset samples." if apart else None


def _tars(source: Source) -> Iterator[tuple[str, Callable[[], list[File]]]]:
    """Each tar's name, and how to list it."""
    for root in source.roots:
        files = [] if root.given else root.files
        inside = [file for file in files if _TAR.search(file.base)]
        if _TAR.search(root.label) and not 0 < len(inside) == len(files):
            yield "/".join([*root.label.split("/")[-2 : -1 - root.name.count("/")], root.name]), root.stored.copy
        else:
            yield from ((_TAR.sub("", file.name), partial(_stored, file)) for file in inside)


def _stored(tar: File) -> list[File]:
    found = members(tar)
    return found.stored if found else []


def _grouped(tar: str, files: list[File], oddities: Counter[str]) -> list[_Sample]:
    """Neighbours with one key are a sample. A key that returns adds to its sample, unless it repeats a member."""
    samples, latest = [], dict[str, _Sample]()
    for run in _runs(tar, files, oddities):
        earlier = latest.get(run.key)
        if earlier and earlier.files.keys().isdisjoint(run.files):
            earlier.files |= run.files
            earlier.error = earlier.error or run.error
        else:
            latest[run.key] = run
            samples.append(run)
    return samples


def _runs(tar: str, files: list[File], oddities: Counter[str]) -> list[_Sample]:
    runs: list[_Sample] = []
    for file in files:
        if not (match := _MEMBER.fullmatch(file.inner)):
            oddities["members of no sample, not converted"] += 1
            continue
        twin = runs[-1].files.get(match[2].lower()) if runs else None
        if not runs or runs[-1].key != match[1] or (twin and twin.inner == file.inner):
            runs.append(_Sample(tar, match[1], {}))
        if (twin := runs[-1].files.setdefault(match[2].lower(), file)) is not file:
            runs[-1].error = InputError(f"{twin.base} is another member for the same field.", file=file)
    return runs


def _fields(samples: list[_Sample], options: Options) -> dict[str, tuple[str, Field, Reader | None]]:
    """For each extension: the field's name, its type, and what decodes it. Several may share a field."""
    files: dict[str, list[File]] = defaultdict(list)
    for sample in samples:
        for extension, file in sample.files.items():
            files[extension].append(file)
    options.check_names(files)
    groups = _picture_groups({frozenset(sample.files) for sample in samples}, options)
    photographs = [name for name, group in groups.items() if any(e.rpartition(".")[2] in _JPEG for e in group)]
    images, masks = options.roles(list(groups), photographs)
    fields: dict[str, tuple[str, Field, Reader | None]] = {}

    def add(wanted: str, extensions: list[str], field: Field, reader: Reader | None = None) -> None:
        name = free_name(wanted, [name for name, _, _ in fields.values()])
        fields.update(dict.fromkeys(extensions, (name, field, reader)))

    for name in images + masks:
        pictures = [file for extension in groups[name] for file in files[extension]]
        field = image_field(pictures) if name in images else Mask(ignore=options.ignore, dtype=_mask_dtype(pictures))
        is_main_mask = name in masks[:1] and (len(masks) == 1 or options.mask)
        add(
            "image" if name in images[:1] else "mask" if is_main_mask else name.rpartition(".")[0] or name,
            groups[name],
            field,
        )
    for extension in sorted(files.keys() - fields.keys()):
        add(
            "label" if extension == "cls" else extension.removesuffix(".gz"),
            [extension],
            *_value(extension, files[extension]),
        )
    return fields


def _picture_groups(forms: set[frozenset[str]], options: Options) -> dict[str, list[str]]:
    """Extensions that differ only in format, such as jpg and png, are one field unless some sample has both."""
    named, by_stem = [*options.image, *options.mask], defaultdict(list)
    for extension in sorted({*named}.union(*forms)):
        stem, _, suffix = extension.rpartition(".")
        if extension in named or f".{suffix}" in SUFFIXES:
            by_stem[stem].append(extension)
    groups: dict[str, list[str]] = {}
    for group in by_stem.values():
        given = [extension for extension in group if extension in named]
        if len(given) > 1 or any(len(form.intersection(group)) > 1 for form in forms):
            groups |= {extension: [extension] for extension in group}
        else:
            groups[(given or group)[0]] = group
    return groups


def _spread(files: list[File], read: Reader) -> list[Any]:
    values = []
    for file in files[:: max(len(files) // _TRIED, 1)]:
        with suppress(InputError):
            values.append(read(file))
    return values


def _mask_dtype(files: list[File]) -> str:
    found = {"uint8", *_spread(files, lambda file: Picture.open(file, ids=True).pixels.dtype.name)}
    return "uint8" if len(found) == 1 else "uint16" if found == {"uint8", "uint16"} else "int32"


def _value(extension: str, files: list[File]) -> tuple[Field, Reader | None]:
    kind = extension.removesuffix(".gz").rpartition(".")[2]
    if kind not in _DECODERS:
        return Bytes(), None
    field, reader = _DECODERS[kind][0], partial(_decoded, kind)
    if kind == "cls" and min(_spread(files, reader), default=0) >= 0:  # Unlabelled sets hold -1.
        return Label(), reader
    if kind == "npy":
        forms = {*_spread(files, lambda file: ((array := reader(file)).dtype.name, array.ndim))}
        with suppress(UsageError, ValueError):
            ((dtype, rank),) = forms
            return Array(dtype, (None,) * rank), reader
        return Bytes(), None
    return field, reader


def _decoded(kind: str, file: File) -> Any:
    try:
        return _DECODERS[kind][1](unzipped(file) if file.suffix == ".gz" else file)
    except InputError:
        raise
    except (ValueError, TypeError, EOFError, MemoryError, RecursionError) as error:
        raise InputError(f"this is not valid .{kind} content: {error}.", file=file) from None


_DECODERS: dict[str, tuple[Field, Reader]] = {
    **dict.fromkeys(["cls", "cls2"], (Array("int64"), lambda file: int(file.text()))),
    **dict.fromkeys(["txt", "text", "transcript"], (Text(), File.text)),
    **dict.fromkeys(["json", "jsn"], (Json(), lambda file: json.loads(file.text()))),
    **dict.fromkeys(
        ["mp", "msg", "msgpack"], (Json(), lambda file: msgpack.unpackb(file.read(), strict_map_key=False))
    ),
    "npy": (Bytes(), lambda file: np.lib.format.read_array(io.BytesIO(file.read()), allow_pickle=False)),
}


def _fill(split: Split, samples: list[_Sample], fields: Mapping[str, tuple[str, Field, Reader | None]]) -> None:
    counts = Counter(fields[extension][0] for sample in samples for extension in sample.files)
    split.schema = {
        # JSON's null is no value at all.
        name: replace(field, optional=counts[name] < len(samples) or isinstance(field, Json))
        for name, field, _ in fields.values()
        if counts[name] or not samples
    }
    split.oddities["samples without an image"] = len(samples) - counts["image"] if counts["image"] else 0
    for key, sample in zip(_keys(samples), samples):
        item, decoded = Item(key, file=next(iter(sample.files.values())), error=sample.error), []
        for extension, file in sample.files.items():
            name, _, reader = fields[extension]
            if reader:
                decoded.append((name, reader, file))
                item.size += file.size
            else:
                item.values[name] = file
        item.load = partial(_load, decoded) if decoded else None
        split.items.append(item)


def _keys(samples: list[_Sample]) -> list[str]:
    """Where keys repeat across tars, each starts with its tar's name. A repeat inside one tar is numbered."""
    seen, own = Counter[tuple[str, str]](), []
    for sample in samples:
        seen[sample.tar, sample.key] += 1
        count = seen[sample.tar, sample.key]
        own.append(f"{sample.key}.{count}" if count > 1 else sample.key)  # No other key has a dot there.
    keys = own
    if len({*keys}) < len(keys):
        keys = [f"{sample.tar.rpartition('/')[2]}/{key}" for sample, key in zip(samples, own)]
    return keys if len({*keys}) == len(keys) else [f"{sample.tar}/{key}" for sample, key in zip(samples, own)]


def _load(decoded: list[tuple[str, Reader, File]]) -> dict[str, Any]:
    return {name: reader(file) for name, reader, file in decoded}
