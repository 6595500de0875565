"""Running a case: its contenders take turns, so that a change in the machine's speed touches all alike."""

import sys
from contextlib import ExitStack

from benchmarks.cases import Case, Outcome, Result
from benchmarks.worker import Worker, WorkerError
from benchmarks.workspace import Workspace

_HOPELESS = 0.75  # A setting this far behind the same contender's best is not run again.


def run(case: Case, work: Workspace, rounds: int, seconds: float) -> Outcome:
    outcome = Outcome(case)
    if absent := [name for name in case.data if not (work.data / name).is_dir()]:
        outcome.skipped["all"] = f"DATA has no {absent[0]}/"
        return outcome
    for contender in case.contenders:
        if missing := contender.missing():
            outcome.skipped[contender.name] = f"{', '.join(missing)} not installed"
        else:
            outcome.results.append(Result(contender))
    with ExitStack() as stack:
        stack.callback(_say, "")
        workers = [stack.enter_context(Worker(result.contender, seconds)) for result in outcome.results]
        playing = list(zip(workers, outcome.results))
        for number in [1] if case.once else range(rounds + 1):
            for player in list(playing):
                if not _play(*player, outcome, number):
                    playing.remove(player)
                    player[0].close()
    return outcome


def _play(worker: Worker, result: Result, outcome: Outcome, number: int) -> bool:
    """One round, of which number 0 is the warm-up. Returns whether the contender carries on."""
    contender = result.contender
    best, label = outcome.best(contender.name), ", ".join(filter(None, (contender.name, contender.setting)))
    if result.rounds and best and result.rate < _HOPELESS * best.rate:
        return False
    _say(f"{outcome.case.name}: {label}, {f'round {number}' if number else 'warm-up'}")
    try:
        figures = worker.round()
    except WorkerError as error:
        outcome.failed[label] = str(error)
        result.rounds.clear()
        return False
    if number:
        result.rounds.append(figures)
    return True


def _say(status: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{status}\033[K", end="", file=sys.stderr, flush=True)
