"""manifest.json: the one file that says what a dataset is."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from shardrec.errors import DamageError
from shardrec.format.frames import VERSION, commit_id
from shardrec.format.packing import crc, natural, parsing
from shardrec.format.table import FEATURES, needs_upgrade

MANIFEST = "manifest.json"
_JSON_OF = "json-of"  # The feature of a Json field with `of`, an option that the first release would take for damage.
_FIRST_LINE = b'{"shardrec_crc32c": "%08x",'


@dataclass(frozen=True)
class Part:
    """What one commit wrote: some fields of a run of rows."""

    commit: str
    start: int
    rows: int
    fields: tuple[str, ...]
    shards: int
    bytes: int  # The size of all its shards.
    index_bytes: int


@dataclass(frozen=True)
class Manifest:
    dataset: str
    rows: int
    metadata: dict[str, Any]
    parts: tuple[Part, ...]
    schema: list[dict[str, Any]]
    features: frozenset[str] = frozenset()

    def pack(self) -> bytes:
        content = asdict(self)
        features = set(content.pop("features"))
        if any(spec["type"] == "Json" and spec.get("of") for spec in self.schema):
            features.add(_JSON_OF)
        content = {"version": VERSION, "features": sorted(features), **content}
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
        covered = {spec["name"]: 0 for spec in self.schema}
        for part in self.parts:
            for name in part.fields:
                if covered[name] != part.start:
                    raise ValueError(f"the parts of field {name!r} do not follow each other")
                covered[name] += part.rows
        if set(covered.values()) != {self.rows}:
            raise ValueError("the parts do not cover every field of every row")


def _readable(value: object) -> str:
    if isinstance(value, list | tuple) and value:
        return "[\n" + ",\n".join(f"  {json.dumps(entry, ensure_ascii=False)}" for entry in value) + "\n ]"
    return json.dumps(value, ensure_ascii=False)


def _check_supported(content: dict[str, Any]) -> None:
    needs = [f"feature {name!r}" for name in content["features"] if name not in (*FEATURES.values(), _JSON_OF)]
    if content["version"] != VERSION:
        needs.append(f"format version {content['version']!r}")
    if needs:
        raise needs_upgrade(", ".join(needs))


def _part(entry: dict[str, Any]) -> Part:
    start, rows, *sizes = (natural(entry[name]) for name in ("start", "rows", "shards", "bytes", "index_bytes"))
    if rows > entry["index_bytes"]:  # The index holds a hash of each key, which does not compress.
        raise ValueError(f"an index of {entry['index_bytes']:,} bytes cannot hold {rows:,} samples")
    return Part(commit_id(entry["commit"]), start, rows, tuple(entry["fields"]), *sizes)
