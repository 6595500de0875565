"""Every case, in the order in which they run."""

from benchmarks.cases import Case
from benchmarks.corpora import corpora
from benchmarks.groups import reading
from benchmarks.workspace import Workspace


def cases(work: Workspace) -> list[Case]:
    groups = (reading,)
    return [case for group in groups for case in group.cases(work, corpora(work))]
