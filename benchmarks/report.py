"""Outcomes as Markdown and as JSON."""

import platform
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from benchmarks.cases import BUSY, MEMORY, RATE, Outcome, Result, Target, version
from benchmarks.timing import CORES

_PACKAGES = (
    "shardrec", "numpy", "tensorflow", "torch", "array-record", "grain", "granular", "webdataset",
    "nvidia-dali-cuda120", "turboloader", "opencv-python-headless", "simplejpeg",
)  # fmt: skip


def setting(rounds: int, seconds: float, quick: bool) -> dict[str, Any]:
    processor = [*re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()), platform.machine()][0]
    memory = psutil.virtual_memory().total / 2**30
    versions = {"Python": platform.python_version()} | {name: version(name) for name in _PACKAGES if version(name)}
    hardware = f"{processor}, {CORES} cores, {memory:.0f} GiB, {platform.system()} {platform.machine()}"
    return {"hardware": hardware, "versions": versions, "rounds": rounds, "seconds": seconds, "quick": quick}


def heading(setting: dict[str, Any]) -> str:
    versions = ", ".join(map(" ".join, setting["versions"].items()))
    method = f"Medians of {setting['rounds']} alternating rounds of at least {setting['seconds']:g} s, after a warm-up."
    method += " Peak memory includes about 50 MB for Python, NumPy and the benchmark itself."
    warning = " **The inputs are tiny: these figures mean nothing.**" if setting["quick"] else ""
    return f"# Benchmarks\n\n{setting['hardware']}. {versions}.\n\n{method}{warning}\n"


def section(outcome: Outcome) -> str:
    names = dict.fromkeys(result.contender.name for result in outcome.results)
    cells = [_cells(result, outcome.best(outcome.case.baseline)) for result in filter(None, map(outcome.best, names))]
    columns = sorted(dict.fromkeys(name for row in cells for name in row), key=lambda name: name in (BUSY, MEMORY))
    parts = [f"## {outcome.case.name}", outcome.case.title]
    parts += [_table(columns, [[row.get(name, "") for name in columns] for row in cells])] if cells else []
    parts += [f"Skipped {name}: {reason}." for name, reason in outcome.skipped.items()]
    parts += [f"**{name} failed:**\n\n```\n{reason.strip()}\n```" for name, reason in outcome.failed.items()]
    return "\n\n".join(parts) + "\n"


def targets(outcomes: Sequence[Outcome]) -> str:
    rows = [_verdict(outcome, target) for outcome in outcomes for target in outcome.case.targets]
    return "## Targets\n\n" + _table(["Case", "Figure", "Target", "Measured", "Met"], rows) if rows else ""


def record(outcome: Outcome) -> dict[str, Any]:
    """With every setting that was tried, and every round."""
    results = [
        {"name": r.contender.name, "setting": r.contender.setting, "figures": r.figures, "rounds": r.rounds}
        for r in outcome.results
        if r.rounds
    ]
    return {
        "name": outcome.case.name,
        "title": outcome.case.title,
        "results": results,
        "targets": [asdict(target) | {"value": outcome.value(target)} for target in outcome.case.targets],
        "skipped": outcome.skipped,
        "failed": outcome.failed,
    }


def _cells(result: Result, baseline: Result | None) -> dict[str, str]:
    contender = result.contender
    cells = {"": contender.name + (f" ({contender.setting})" if contender.setting else "")}
    cells |= {name: _number(value) for name, value in result.figures.items() if name != BUSY or baseline}
    if result.rate and baseline:
        cells[f"against {baseline.contender.name}"] = f"{result.rate / baseline.rate:.2f}x"
    if result.rate and len(rates := [figures[RATE] for figures in result.rounds]) > 1:
        cells["spread"] = f"{(max(rates) - min(rates)) / result.rate:.0%}"
    return cells


def _verdict(outcome: Outcome, target: Target) -> list[str]:
    value, unit = outcome.value(target), "x" if target.against else ""
    figure = f"{target.contender}, {target.figure}" + (f", against {target.against}" if target.against else "")
    measured = (
        ["not run", ""] if value is None else [_number(value) + unit, "yes" if target.met_by(value) else "**no**"]
    )
    return [outcome.case.name, figure, f"{target.comparison} {target.bound:g}{unit}", *measured]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
