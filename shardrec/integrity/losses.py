"""Which samples of a damaged dataset are still whole, and why each of the others is lost."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardrec.errors import DamageError
from shardrec.fields import Schema
from shardrec.format.manifest import parts_by_field
from shardrec.format.table import CHANGED
from shardrec.integrity.dataset_check import CommitCheck, DatasetCheck
from shardrec.integrity.suspect import Problem


class Losses(NamedTuple):
    survivors: dict[str, int]  # The keys of the samples whose every present value is whole, and their new rows.
    removed: int  # How many of those an update has removed.
    lost: list[Problem]  # One for each lost sample whose key is known.
    unnamed: int  # How many more are known to be lost.
    lost_changes: int  # How many changes of updates are lost together with their keys.
    exact: bool  # False if damage also took the only record of how many samples there were.


def assess(found: DatasetCheck, url: str) -> Losses:
    """Raises `DamageError` if nothing can be recovered."""
    by_field = parts_by_field([commit.origin for commit in found.commits])
    in_use = _InUse(found, by_field)
    lost: dict[str | None, Problem] = {}
    whole: list[list[str]] = []
    for number, commit in enumerate(found.commits):
        keys = [key for block in commit.blocks for key in block.table.keys()]  # noqa: SIM118
        harmed = in_use.damage(number) | {problem.key: problem for problem in _known_only_to_index(commit, set(keys))}
        whole.append([key for key in keys if key not in harmed])
        if commit.is_update or any(number in numbers for numbers in by_field.values()):
            lost = harmed | lost  # A sample's first problem is the one to report.
    lost = _built_on_lost_changes(found, url) | lost
    # Fields that the same commits wrote have the same samples, so one list of keys serves them all.
    groups = {tuple(numbers) for numbers in by_field.values() if numbers and not found.commits[numbers[0]].is_update}
    key_lists = [[key for n in group if not found.commits[n].is_update for key in whole[n]] for group in groups]
    survivors = _survivors(found, key_lists, set(lost))
    for key in (key for keys in whole for key in keys if key not in survivors):
        lost.setdefault(key, Problem(url, "the shard with its other fields is damaged or missing.", key))
    unnamed = max(found.rows - len(survivors) - len(lost), 0)
    lost_changes = sum(map(_unknown_changes, found.commits))
    exact = not found.lineage.strays and all(commit.rows_are_exact for commit in found.commits)
    missed = [problem for key, problem in lost.items() if key not in in_use.removed]
    return Losses(survivors, len(in_use.removed & survivors.keys()), missed, unnamed, lost_changes, exact)


class _InUse:
    """Tells the values that the dataset has from those that an update has replaced or removed."""

    def __init__(self, found: DatasetCheck, by_field: dict[str, list[int]]) -> None:
        self._commits, self._by_field = found.commits, by_field
        self.removed: set[str] = set()
        damaged = {problem.key for commit in found.commits for problem in commit.problems}
        # For the samples with damage: by key and field, the commit, block and place of the last change.
        self._last: dict[tuple[str | None, str | None], tuple[int, int, int]] = {}
        for number, commit in enumerate(found.commits):
            for block_number, block in enumerate(commit.blocks if commit.is_update else ()):
                for place, (key, changed) in enumerate(zip(block.table.keys(), block.table.items[CHANGED])):
                    if changed is None:
                        self.removed.add(key)
                    elif key in damaged:
                        names = [name for field, name in enumerate(commit.fields) if field in changed]
                        self._last |= {(key, name): (number, block_number, place) for name in names}

    def damage(self, number: int) -> dict[str | None, Problem]:
        """By key, the first damage to a value of this commit that is in use."""
        found: dict[str | None, Problem] = {}
        for block_number, block in enumerate(self._commits[number].blocks):
            for place, problem in ((place, each) for place, problems in block.damage.items() for each in problems):
                here = number, block_number, place
                is_replaced = self._last.get((problem.key, problem.field), here) > here
                is_gone = problem.key in self.removed or number not in self._by_field.get(problem.field or "", ())
                if not (is_replaced or is_gone):
                    found.setdefault(problem.key, problem)
        return found


def _survivors(found: DatasetCheck, key_lists: list[list[str]], lost: set[str | None]) -> dict[str, int]:
    """The samples that are in every list. They are matched by key, as rows are unknown after a cut shard."""
    survivors = set.intersection(*map(set, key_lists)) - lost if key_lists else set()
    if not survivors and (found.rows or not found.commits):
        hint = "Nothing was changed. Fields whose files are whole can still be read through ds.select()."
        raise DamageError("no sample is whole, so there is nothing to recover.", hint=hint)
    orders = [[key for key in keys if key in survivors] for keys in key_lists] or [[]]
    if any(order != orders[0] or len(order) != len(survivors) for order in orders):
        raise DamageError("its commits disagree about the order of the samples.", hint="Nothing was changed.")
    return {key: row for row, key in enumerate(orders[0])}


def _built_on_lost_changes(found: DatasetCheck, url: str) -> dict[str | None, Problem]:
    """The samples whose sizes or numbers of objects may no longer agree, as a change before their last may be lost."""
    problems: dict[str | None, Problem] = {}
    after_a_loss = False
    for commit in found.commits:
        tied = [name for name, field in Schema.parse(commit.origin.schema).items() if field.spatial or field.of]
        numbers = set(map(commit.fields.index, tied))
        for block in commit.blocks if after_a_loss and commit.is_update else ():
            for key, changed in zip(block.table.keys(), block.table.items[CHANGED]):
                if changed is not None and not numbers.isdisjoint(changed.tolist()):
                    problems[key] = Problem(url, "its last change may have relied on an update that is lost.", key)
        changes = commit.part.changes or () if commit.part else commit.fields
        after_a_loss |= bool(_unknown_changes(commit)) and not set(tied).isdisjoint(changes)
    return problems


def _unknown_changes(commit: CommitCheck) -> int:
    if not commit.is_update or commit.indexed_keys():
        return 0
    return commit.rows - sum(block.table.count for block in commit.blocks)


def _known_only_to_index(commit: CommitCheck, described: set[str]) -> Iterator[Problem]:
    """The samples that no block describes, among those whose keys a damaged index still lists."""
    if commit.directory and commit.index.problems:
        shard_ends = np.cumsum(commit.directory.shard_rows)
        for row, key in enumerate(commit.indexed_keys()):
            if key not in described:
                file = commit.shards[shard_ends.searchsorted(row, "right")].file
                yield Problem(file.path, "its block and the index are both damaged.", key)
