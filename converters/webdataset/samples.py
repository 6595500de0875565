"""Finding WebDataset tars, and grouping their members into samples."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from shardrec import InputError
from shardrec.conversion import File, Source, members

TAR = re.compile(r"\.(tar|tgz|tar\.gz)$", re.IGNORECASE)
# A member's key and extension. Names between double underscores are the format's own metadata.
MEMBER = re.compile(r"(?!__[^/]*__(?:/|$))(?P<key>(?:.*/)?[^./]+)\.(?P<extension>[^/]+)", re.DOTALL)


@dataclass(slots=True)
class TarSample:
    tar: str
    key: str
    files: dict[str, File]  # By extension, in lower case.
    error: InputError | None = None


def find_tars(source: Source) -> Iterator[tuple[str, Callable[[], list[File]]]]:
    """Each tar's path without its suffix, and a function that lists it."""
    for root in source.roots:
        files = [] if root.given else root.files
        inner_tars = [file for file in files if TAR.search(file.base)]
        holds_only_tars = 0 < len(inner_tars) == len(files)
        if TAR.search(root.label) and not holds_only_tars:
            # The folder above a tar may name its split. A root's name has it only where two tars are named alike.
            above = [] if "/" in root.name else root.label.split("/")[-2:-1]
            yield "/".join([*above, root.name]), root.stored.copy
        else:
            yield from ((TAR.sub("", file.name), partial(_stored_members, file)) for file in inner_tars)


def _stored_members(tar: File) -> list[File]:
    return members(tar) or []


def group_members(tar: str, files: list[File], oddities: Counter[str]) -> list[TarSample]:
    """Neighbours with one key are a sample. A key that returns later adds to that sample, unless a member repeats."""
    runs: list[TarSample] = []
    for file in files:
        if not (match := MEMBER.fullmatch(file.inner)):
            oddities["members of no sample, not converted"] += 1
            continue
        key, extension = match["key"], match["extension"].lower()
        same_key = bool(runs) and runs[-1].key == key
        twin = runs[-1].files.get(extension) if same_key else None
        if not same_key or (twin and twin.inner == file.inner):
            runs.append(TarSample(tar, key, {extension: file}))
        elif twin:
            runs[-1].error = InputError(f"{twin.base} is another member for the same field.", file=file)
        else:
            runs[-1].files[extension] = file

    samples = []
    latest: dict[str, TarSample] = {}
    for run in runs:
        earlier = latest.get(run.key)
        if earlier and earlier.files.keys().isdisjoint(run.files):
            earlier.files |= run.files
            earlier.error = earlier.error or run.error
        else:
            latest[run.key] = run
            samples.append(run)
    return samples


def distinct_keys(samples: list[TarSample]) -> list[str]:
    """Where keys repeat across tars, each starts with its tar's name. A repeat inside one tar is numbered."""
    seen: Counter[tuple[str, str]] = Counter()
    keys = []
    for sample in samples:
        seen[sample.tar, sample.key] += 1
        count = seen[sample.tar, sample.key]
        keys.append(f"{sample.key}.{count}" if count > 1 else sample.key)  # No member's key has a dot there.
    if len(set(keys)) == len(keys):
        return keys
    with_names = [f"{sample.tar.rpartition('/')[2]}/{key}" for sample, key in zip(samples, keys)]
    if len(set(with_names)) == len(keys):
        return with_names
    return [f"{sample.tar}/{key}" for sample, key in zip(samples, keys)]
