"""Which samples of a damaged dataset are still whole, and why each of the others is lost."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardrec.errors import DamageError
from shardrec.integrity.dataset_check import CommitCheck, DatasetCheck
from shardrec.integrity.suspect import Problem


class Losses(NamedTuple):
    survivors: set[str]  # The keys of the samples whose every field is whole.
    lost: list[Problem]  # One for each lost sample whose key is known.
    unnamed: int  # How many more are known to be lost.
    exact: bool  # False if damage also took the only record of how many samples there were.


def assess(found: DatasetCheck, url: str) -> Losses:
    """Raises `DamageError` if nothing can be recovered."""
    whole = [_whole_keys(commit) for commit in found.commits]
    survivors = _survivors(found, whole)
    first_damage = [problems[0] for block in found.blocks for problems in block.damage.values()]
    lost = {problem.key: problem for problem in first_damage}
    for commit, keys in zip(found.commits, whole):
        for problem in _known_only_to_index(commit, set(keys)):
            lost.setdefault(problem.key, problem)
    for key in (key for keys in whole for key in keys if key not in survivors):
        lost.setdefault(key, Problem(url, "the shard with its other fields is damaged or missing.", key))
    unnamed = max(found.rows - len(survivors) - len(lost), 0)
    exact = not found.lineage.strays and all(commit.rows_are_exact for commit in found.commits)
    return Losses(survivors, list(lost.values()), unnamed, exact)


def _whole_keys(commit: CommitCheck) -> list[str]:
    return [key for block in commit.blocks for place, key in enumerate(block.table.keys()) if place not in block.damage]


def _survivors(found: DatasetCheck, whole: list[list[str]]) -> set[str]:
    """`whole` has each commit's whole samples. They are matched by key, as rows are unknown after a cut shard."""
    commits_of: dict[str, list[int]] = {}
    for number, commit in enumerate(found.commits):
        for name in commit.fields:
            commits_of.setdefault(name, []).append(number)
    # Fields that the same commits wrote have the same samples, so one list of keys serves them all.
    key_lists = [[key for number in group for key in whole[number]] for group in set(map(tuple, commits_of.values()))]
    survivors = set.intersection(*map(set, key_lists)) if key_lists else set()
    if not survivors and (found.rows or not found.commits):
        hint = "Nothing was changed. Fields whose files are whole can still be read through ds.select()."
        raise DamageError("no sample is whole, so there is nothing to recover.", hint=hint)
    orders = [[key for key in keys if key in survivors] for keys in key_lists]
    if any(order != orders[0] or len(order) != len(survivors) for order in orders):
        raise DamageError("its commits disagree about the order of the samples.", hint="Nothing was changed.")
    return survivors


def _known_only_to_index(commit: CommitCheck, whole: set[str]) -> Iterator[Problem]:
    """The samples that are not whole, among those whose keys a damaged index still lists."""
    if commit.directory and commit.index.problems:
        shard_ends = np.cumsum(commit.directory.shard_rows)
        for row, key in enumerate(commit.indexed_keys()):
            if key not in whole:
                file = commit.shards[shard_ends.searchsorted(row, "right")].file
                yield Problem(file.path, "its block and the index are both damaged.", key)
