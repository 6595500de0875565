"""Every case, in the order in which they run."""

from benchmarks.cases import Case
from benchmarks.corpora import corpora
from benchmarks.groups import (
    content,
    conversion,
    costs,
    editing,
    jpeg,
    memory,
    reading,
    recipes,
    remote,
    scale,
    streaming,
)
from benchmarks.workspace import Workspace


def cases(work: Workspace) -> list[Case]:
    known = corpora(work)
    return [
        case
        for module in (reading, jpeg, recipes, costs, memory, content, conversion, remote, streaming, scale, editing)
        for case in module.cases(work, known)
    ]
