"""Which commits make up a dataset, from its manifest or, without one, from what its files say of themselves."""

import secrets
from contextlib import suppress
from dataclasses import dataclass, field, replace

from shardrec.errors import DamageError, MissingFileError, StorageError
from shardrec.fields import Schema
from shardrec.format.frames import INDEX, FileId
from shardrec.format.manifest import MANIFEST, Manifest, Part
from shardrec.format.packing import parsing
from shardrec.format.shard import Origin
from shardrec.index.files import listing, not_a_dataset, parse_manifest
from shardrec.integrity.suspect import Problem, Suspect
from shardrec.storage import Store
from shardrec.writer.ledger import Ledger

_MOST_MISSING = 1 << 16  # With more files missing than this, the dataset's own count is taken to be wrong.


@dataclass
class Lineage:
    manifest: Manifest | None = None
    origins: list[Origin] = field(default_factory=list)  # One for each commit, in order.
    problems: list[Problem] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)  # Files of commits that nothing describes any more.


def trace(store: Store) -> Lineage:
    """Find a dataset's commits. Raises where there is no dataset, or only an unfinished one."""
    try:
        manifest, _ = parse_manifest(store)
    except (DamageError, MissingFileError) as error:
        lineage = Lineage(problems=[Problem(store.path(MANIFEST), error.cause)])
        try:
            ledger = Ledger(store)
        except StorageError:  # There is no listing to go on.
            if isinstance(error, MissingFileError):
                raise error from None
            return lineage
        if ledger.manifest is None:
            lineage.problems = [Problem(store.path(MANIFEST), "the file is missing.")]
        _from_files(ledger, lineage)
        if ledger.manifest is None and not lineage.origins and not lineage.strays:
            raise not_a_dataset(store) from None
        return lineage
    return Lineage(manifest, [_of_part(store, manifest, sequence) for sequence in range(len(manifest.parts))])


def count_shards(store: Store, origin: Origin, part: Part | None) -> int:
    """How many shards a commit had, for when its index cannot say."""
    files = [file for file in map(FileId.parse, listing(store)) if file]
    numbers = [file.number for file in files if file.commit == origin.commit and file.number != INDEX]
    count = len(origin.holders) or (part.shards if part else max(numbers, default=-1) + 1)
    _check_plausible(store, count - len(files))
    return count


def _check_plausible(store: Store, missing: int) -> None:
    if missing > _MOST_MISSING:
        raise DamageError(f"the dataset claims {missing:,} files that are not there.", file=store.url)


def _read_origin(store: Store, files: list[FileId]) -> Origin | None:
    for file in sorted(files, reverse=True):
        with suppress(DamageError):
            if (origin := Origin.parse(Suspect(store, file).frame().meta)).commit == file.commit:
                return origin
    return None


def _of_part(store: Store, manifest: Manifest, sequence: int) -> Origin:
    """A part's origin. The files give only what the manifest does not: `created` and `holders`."""
    part = manifest.parts[sequence]
    found = _read_origin(store, [FileId(part.commit)]) or _without_index(store, manifest, sequence)
    specs = {spec["name"]: spec for spec in manifest.schema}
    for later in manifest.parts[:sequence:-1]:  # A field that has been removed is described where that was done.
        specs |= {spec["name"]: spec for spec in later.drops or ()}
    with parsing("manifest"):
        schema = [specs[name] for name in part.fields]
    created, holders = (found.created, found.holders) if found else (0, ())
    dataset, metadata = manifest.dataset, manifest.metadata
    return Origin(dataset, part.commit, sequence, created, part.start, schema, metadata, holders, part.drops)


def _without_index(store: Store, manifest: Manifest, sequence: int) -> Origin | None:
    """A commit's origin from its shards. If a repair has lost those too, it comes from the commit that was mended."""
    part = manifest.parts[sequence]
    files: dict[str, list[FileId]] = {}
    for file in filter(None, map(FileId.parse, listing(store))):
        files.setdefault(file.commit, []).append(file)
    if own := _read_origin(store, files.get(part.commit, [])):
        return own
    finished = Ledger(store).finished() if files else []
    others = filter(None, (_read_origin(store, files.get(commit, [])) for commit in finished))
    earlier = [other for other in others if (other.dataset, other.sequence) == (manifest.dataset, sequence)]
    if not (mended := max(earlier, key=lambda other: other.created, default=None)):
        return None
    holders = mended.holders or (mended.commit,) * count_shards(store, mended, None)
    return replace(mended, holders=(*holders, part.commit)) if len(holders) + 1 == part.shards else None


def _from_files(ledger: Ledger, lineage: Lineage) -> None:
    """Fill in `lineage` without a manifest, from the origin that each shard and index holds."""
    store, origins, nameless = ledger.store, [], []
    for commit in ledger.finished():
        files = [file for file in map(FileId.parse, ledger.commits[commit]) if file]
        if origin := _read_origin(store, files):
            Schema.parse(origin.schema)
            origins.append(origin)
        else:
            nameless += files
    datasets = {origin.dataset for origin in origins}
    datasets = set(filter(ledger.names_in_manifest, datasets)) or datasets
    if len(datasets) > 1:
        commits = "; ".join(", ".join(o.commit for o in origins if o.dataset == name) for name in sorted(datasets))
        hint = f"Move all but one dataset's files elsewhere. By dataset, their names start with: {commits}."
        raise DamageError("the folder has files of several datasets, and no manifest.", file=store.url, hint=hint)
    # A repair takes the place of the commit that it mends.
    latest = {o.sequence: o for o in sorted(origins, key=lambda o: o.created) if o.dataset in datasets}
    _check_plausible(store, max(latest, default=0) - len(latest))
    for sequence in range(max(latest, default=-1) + 1):
        # An empty commit stands in for one that has left no file, so that the later ones keep their places.
        empty = Origin(min(datasets), secrets.token_hex(8), sequence, 0, 0, [], {})
        lineage.origins.append(latest.get(sequence, empty))
    accounted = ledger.kept() | {o.shard(n).name for o in lineage.origins for n in range(len(o.holders))}
    lineage.strays = [file.name for file in nameless if file.name not in accounted]
    lineage.problems += [Problem(store.path(name), "nothing says what this file holds.") for name in lineage.strays]
