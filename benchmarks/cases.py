"""What a benchmark is made of: cases, their contenders and targets, and what came out."""

import importlib.metadata
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from statistics import median
from typing import TypeAlias

Figures: TypeAlias = dict[str, float]
Rounds: TypeAlias = Iterator[Figures]

RATE, SECONDS, MEMORY, BUSY = "samples/s", "seconds", "peak MB", "cores busy"
BEST_PEER = "the best peer"
_COMPARISONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Contender:
    """`measure(seconds)` is a generator that runs one round for each `next`. It is pickled to a process of its own.

    Contenders of one name are that contender's settings, and the fastest is reported.
    """

    name: str
    measure: Callable[[float], Rounds]
    setting: str = ""
    packages: Sequence[str] = ()
    peer: bool = False
    fresh: bool = False  # Each round needs a new process.

    def missing(self) -> list[str]:
        return [package for package in self.packages if version(package) is None]


@dataclass(frozen=True)
class Target:
    """A bound on a contender's figure or, with `against`, on its ratio to another's."""

    contender: str
    comparison: str
    bound: float
    against: str | None = None
    figure: str = RATE

    def met_by(self, value: float) -> bool:
        return _COMPARISONS[self.comparison](value, self.bound)


@dataclass(frozen=True)
class Case:
    name: str  # "group/case"
    title: str
    contenders: Sequence[Contender]
    targets: Sequence[Target] = ()
    data: Sequence[str] = ()  # The folders of DATA that it reads.
    baseline: str | None = None  # Every rate is also shown as a multiple of this contender's.
    once: bool = False  # So long that it gets one round and no warm-up.

    def only(self, patterns: Sequence[str]) -> "Case":
        def wanted(contender: Contender) -> bool:
            path = f"{self.name}/{contender.name}".lower().split("/")
            return not patterns or any(all(map(_matches, path, text.lower().split("/"))) for text in patterns)

        return replace(self, contenders=list(filter(wanted, self.contenders)))


@dataclass(frozen=True)
class Result:
    contender: Contender
    rounds: list[Figures] = field(default_factory=list)

    @property
    def figures(self) -> Figures:
        """The highest memory, and the median of all else."""
        return {name: (max if name == MEMORY else median)([r[name] for r in self.rounds]) for name in self.rounds[0]}

    @property
    def rate(self) -> float:
        return self.figures.get(RATE, 0)


@dataclass(frozen=True)
class Outcome:
    """`skipped` and `failed` give the reason by name."""

    case: Case
    results: list[Result] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def best(self, name: str | None) -> Result | None:
        ran = [result for result in self.results if result.rounds]
        found = [r for r in ran if (r.contender.peer if name == BEST_PEER else r.contender.name == name)]
        return max(found, key=lambda result: result.rate, default=None)

    def value(self, target: Target) -> float | None:
        """None if a contender that it needs did not run."""
        own, other = self.best(target.contender), self.best(target.against)
        if own is None or (target.against and other is None):
            return None
        return own.figures[target.figure] / (other.figures[target.figure] if other else 1)


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch(name, pattern)


def version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
