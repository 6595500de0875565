"""manifest.json: the one file that says what a dataset is."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from shardrec.errors import DamageError
from shardrec.format.frames import VERSION, commit_id
from shardrec.format.packing import crc, natural, parsing
from shardrec.format.table import FEATURES, needs_upgrade

MANIFEST = "manifest.json"
_JSON_OF = "json-of"  # The feature of a Json field with `of`, an option that the first release would take for damage.
_UPDATES = "updates"
_FIRST_LINE = b'{"shardrec_crc32c": "%08x",'
_COUNTS = itemgetter("start", "rows", "shards", "bytes", "index_bytes")
_as_json = json.JSONEncoder(ensure_ascii=False).encode


class Part(NamedTuple):
    """What one commit wrote: some fields of a run of rows or, in an update, changes to any rows before `start`."""

    commit: str
    start: int
    rows: int
    fields: tuple[str, ...]
    shards: int
    bytes: int  # The size of all its shards.
    index_bytes: int
    # Where one more file indexes this part and some before it: the number of those parts in all, and the file's size.
    merged: tuple[int, int] | None = None
    # Only an update has the rest.
    drops: list[dict[str, Any]] | None = None  # The fields that it removes, as the schema had them.
    changes: tuple[str, ...] | None = None  # The fields of which it holds a value.
    removes: int | None = None  # How many samples it removes.

    @property
    def is_update(self) -> bool:
        return self.drops is not None


class _Described(Protocol):
    """A part, or the origin of one."""

    @property
    def fields(self) -> tuple[str, ...]: ...

    @property
    def drops(self) -> list[dict[str, Any]] | None: ...


def parts_by_field(parts: Sequence[_Described]) -> dict[str, list[int]]:
    """For each field that the dataset has in the end, the numbers of the parts that list it since it was added.

    Under "key" are the parts that brought new samples.
    """
    found: dict[str, list[int]] = {"key": []}
    for number, part in enumerate(parts):
        if part.drops is not None:
            for spec in part.drops:
                found.pop(spec["name"], None)
        elif part.fields and (len(found) == 1 or part.fields[0] in found):
            found["key"].append(number)
        for name in part.fields:
            found.setdefault(name, []).append(number)
    return found


@dataclass(frozen=True)
class Manifest:
    dataset: str
    rows: int  # Samples that an update has removed count too.
    metadata: dict[str, Any]
    parts: tuple[Part, ...]
    schema: list[dict[str, Any]]
    features: frozenset[str] = frozenset()

    @property
    def samples(self) -> int:
        return self.rows - sum(part.removes or 0 for part in self.parts)

    def pack(self) -> bytes:
        features = set(self.features)
        if any(spec["type"] == "Json" and spec.get("of") for spec in self.schema):
            features.add(_JSON_OF)
        if any(part.is_update for part in self.parts):
            features.add(_UPDATES)
        parts = [{name: value for name, value in zip(Part._fields, part) if value is not None} for part in self.parts]
        content = {"version": VERSION, "features": sorted(features), "dataset": self.dataset, "rows": self.rows}
        content |= {"metadata": self.metadata, "parts": parts, "schema": self.schema}
        entries = [f' "{name}": {_readable(value)}' for name, value in content.items()]
        rest = (",\n".join(entries) + "\n}\n").encode()
        return _FIRST_LINE % crc(rest) + b"\n" + rest

    @classmethod
    def unpack(cls, data: bytes) -> "Manifest":
        first, _, rest = data.replace(b"\r\n", b"\n").partition(b"\n")
        if first != _FIRST_LINE % crc(rest):
            raise DamageError("checksum mismatch: the file was damaged or edited, or is not shardrec's.")
        with parsing("manifest"):
            content = json.loads(data)
            _check_supported(content)
            parts = tuple(map(_part, content["parts"]))
            rows, schema = natural(content["rows"]), list(content["schema"])
            metadata, features = dict(content["metadata"]), frozenset(content["features"])
            manifest = cls(str(content["dataset"]), rows, metadata, parts, schema, features)
            manifest._check_coverage()
        return manifest

    def _check_coverage(self) -> None:
        by_field = parts_by_field(self.parts)
        if by_field.keys() != {"key", *(spec["name"] for spec in self.schema)}:
            raise ValueError("the parts do not have the schema's fields")
        for name, numbers in by_field.items():
            parts = [self.parts[number] for number in numbers]
            # A field that an update adds is absent from the rows before it.
            covered = parts[0].start if parts and parts[0].is_update else 0
            for part in parts:
                if covered != part.start:
                    raise ValueError(f"the parts of field {name!r} do not follow each other")
                covered += 0 if part.is_update else part.rows
            if covered != self.rows:
                raise ValueError("the parts do not cover every field of every row")
        for number, part in enumerate(self.parts):
            if part.merged and not 1 < part.merged[0] <= number + 1:
                raise ValueError("an index merges parts that are not there")


def _readable(value: object) -> str:
    if isinstance(value, list | tuple) and value:
        return "[\n  " + ",\n  ".join(map(_as_json, value)) + "\n ]"
    return _as_json(value)


def _check_supported(content: dict[str, Any]) -> None:
    known = *FEATURES.values(), _JSON_OF, _UPDATES
    needs = [f"feature {name!r}" for name in content["features"] if name not in known]
    if content["version"] != VERSION:
        needs.append(f"format version {content['version']!r}")
    if needs:
        raise needs_upgrade(", ".join(needs))


def _part(entry: dict[str, Any]) -> Part:
    start, rows, shards, size, index_size = map(natural, _COUNTS(entry))
    if rows > index_size:  # The index holds a hash of each key, which does not compress.
        raise ValueError(f"an index of {index_size:,} bytes cannot hold {rows:,} samples")
    part = Part(commit_id(entry["commit"]), start, rows, tuple(entry["fields"]), shards, size, index_size)
    if "merged" in entry:
        count, merged_size = map(natural, entry["merged"])
        part = part._replace(merged=(count, merged_size))
    if "drops" in entry:
        drops = [dict(spec) for spec in entry["drops"]]
        part = part._replace(drops=drops, changes=tuple(entry["changes"]), removes=natural(entry["removes"]))
    return part
