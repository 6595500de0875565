"""Telling which files in a folder are unfinished, replaced or kept by a repair, and deleting the useless ones."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from shardrec.errors import MissingFileError
from shardrec.format.frames import COMMIT
from shardrec.format.manifest import MANIFEST
from shardrec.format.packing import crc
from shardrec.format.shard import Origin
from shardrec.index.files import PENDING
from shardrec.storage import Store
from shardrec.threads import cached_property

_REPLACED = ".replaced"  # Marks an overwritten commit of which a repair has kept some files.
_TEMPORARY = r"(?:\..+\.tmp)"
_RECORD = r"repair-[0-9a-f]{8}\.json"
_OF_COMMIT = re.compile(rf"({COMMIT})(?:-[0-9]+\.srec|\.index|\.merged|\.pending|\.replaced){_TEMPORARY}?")
_OURS = re.compile(rf"{_OF_COMMIT.pattern}|(?:manifest\.json(?:\.[0-9a-f]{{8}}\.damaged)?|{_RECORD}){_TEMPORARY}?")


def is_ours(name: str) -> bool:
    return bool(_OURS.fullmatch(name))


class Ledger:
    """A folder's files, as they are at construction. Only the holder of the folder's lock may `tidy`.

    A marker is the content of a commit's `.pending` file.
    """

    def __init__(self, store: Store) -> None:
        self.store, self.names = store, store.names()
        self.manifest = manifest_bytes(store)
        pending = [match[1] for name in self.names if name.endswith(PENDING) and (match := _OF_COMMIT.fullmatch(name))]
        self._markers = {commit: self._read(commit + PENDING) for commit in pending}
        # The manifest is searched as bytes, so that a damaged one still vouches for the commits it names.
        self.unfinished = {
            commit: marker
            for commit, marker in self._markers.items()
            if not (marker.get("published") or self.names_in_manifest(commit))
        }

    @cached_property
    def commits(self) -> dict[str, list[str]]:
        """The names of each commit's files."""
        found: dict[str, list[str]] = {}
        for name in self.names:
            if match := _OF_COMMIT.fullmatch(name):
                found.setdefault(match[1], []).append(name)
        return found

    def names_in_manifest(self, id: str) -> bool:
        return id.encode() in (self.manifest or b"")

    def resumable(self, fingerprint: str | None) -> Origin | None:
        """The unfinished commit with this fingerprint, unless its marker is damaged."""
        for marker in self.unfinished.values() if fingerprint else ():
            if marker.get("fingerprint") == fingerprint and marker.get("crc") == _checksum(marker.get("origin")):
                return Origin.parse(marker)
        return None

    def finished(self) -> list[str]:
        """The commits that were published and have not been overwritten."""
        dead = {*self.unfinished, *(old for commit in self._markers for old in self._replaced_by(commit))}
        return [c for c, names in self.commits.items() if c not in dead and c + _REPLACED not in names]

    def kept(self) -> set[str]:
        """The originals that repairs have set aside."""
        records = [self._read(name) for name in self.names if re.fullmatch(_RECORD, name)]
        return {name for record in records for name in _strings(record, "kept")}

    def tidy(self, spare: Collection[str] = ()) -> None:
        """Delete temporary files, what an overwrite replaced, and unfinished commits other than those to `spare`."""
        doomed = [name for name in self.names if name.endswith(".tmp") and is_ours(name)]
        for commit, marker in self._markers.items():
            if commit not in self.unfinished:
                doomed += self._retire(commit, marker)
            elif commit not in spare:
                doomed += [name for name in self.commits[commit] if name != commit + PENDING]
            else:
                continue
            # The marker goes last, so that a kill here leaves the same job for the next writer.
            doomed.append(commit + PENDING)
        for name in doomed:
            self.store.delete(name)

    def _retire(self, commit: str, marker: dict[str, Any]) -> list[str]:
        """Prepare to delete the files that a published commit has replaced, and return their names."""
        if not (replaced := self._replaced_by(commit)):
            return []
        # The old dataset is about to go. If the manifest is then lost, this tells a repair to use the new one.
        _write_json(self.store, commit + PENDING, marker | {"published": True})
        kept, doomed = self.kept(), []
        for old in replaced:
            spared = kept.intersection(self.commits[old])
            if spared:
                write_file(self.store, old + _REPLACED, b"")
                spared.add(old + _REPLACED)
            doomed += [name for name in self.commits[old] if name not in spared]
        return doomed

    def _replaced_by(self, commit: str) -> list[str]:
        listed = [] if commit in self.unfinished else _strings(self._markers[commit], "replaces")
        return [old for old in listed if old in self.commits and not self.names_in_manifest(old)]

    def _read(self, name: str) -> dict[str, Any]:
        with suppress(ValueError, TypeError, RecursionError, MissingFileError):
            return dict(json.loads(self.store.read_file(name)))
        return {}


def manifest_bytes(store: Store) -> bytes | None:
    try:
        return store.read_file(MANIFEST)
    except MissingFileError:
        return None


def mark(store: Store, origin: Origin, fingerprint: str | None, replaces: Sequence[str] = ()) -> None:
    """Write the marker of an unfinished commit. It must be written before any of the commit's files."""
    plain = origin.plain()
    marker = {"origin": plain, "crc": _checksum(plain), "fingerprint": fingerprint, "replaces": replaces}
    _write_json(store, origin.commit + PENDING, marker)


def keep(store: Store, names: Sequence[str], lost: Sequence[dict[str, Any]]) -> None:
    """Record a repair, so that no writer deletes these files."""
    data = json.dumps({"kept": names, "lost": lost}, indent=1).encode()
    write_file(store, f"repair-{crc(data):08x}.json", data)


def keep_manifest(store: Store, data: bytes) -> str:
    """Copy a damaged manifest aside. Returns the copy's name."""
    write_file(store, name := f"{MANIFEST}.{crc(data):08x}.damaged", data)
    return name


def write_file(store: Store, name: str, data: bytes) -> None:
    with store.create(name) as file:
        file.write(data)


def _write_json(store: Store, name: str, content: dict[str, Any]) -> None:
    write_file(store, name, json.dumps(content).encode())


def _checksum(content: object) -> int:
    return crc(json.dumps(content).encode())


def _strings(content: dict[str, Any], name: str) -> list[str]:
    return list(map(str, content[name])) if isinstance(content.get(name), list) else []
