"""The command line."""

import json
import shutil
from pathlib import Path

import click

from benchmarks import report, running
from benchmarks.groups import cases
from benchmarks.workspace import Workspace

Folder = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("patterns", nargs=-1, metavar="[--only PATTERN...]")
@click.option("--only", multiple=True, help="Run what matches GROUP[/CASE[/CONTENDER]], with shell wildcards.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="Rounds after the warm-up.")
@click.option("--seconds", type=click.FloatRange(0), default=1.0, help="The least that a round lasts.")
@click.option("--work", type=Folder, default="out/benchmarks", help="Where prepared inputs are kept between runs.")
@click.option("--json", "json_file", type=click.Path(dir_okay=False, path_type=Path), help="Save every round here.")
@click.option("--rebuild", is_flag=True, help="Write shardrec's datasets again, as after a change of format.")
@click.option("--quick", is_flag=True, help="Use tiny inputs: this checks the benchmark and measures nothing.")
@click.option("--list", "listing", is_flag=True, help="Name the cases and their contenders, and run none.")
def main(
    data: Path,
    patterns: tuple[str, ...],
    only: tuple[str, ...],
    rounds: int,
    seconds: float,
    work: Path,
    json_file: Path | None,
    rebuild: bool,
    quick: bool,
    listing: bool,
) -> None:
    """Time shardrec and its peers side by side, and print Markdown tables.

    DATA holds any of bccd/, cityscapes/, coco/, imagenet/, kodak/, wider/ and large/ (JPEGs of a megapixel or more).
    The exit status is 1 if a contender failed or gave wrong pixels; a missed target is only reported.
    """
    workspace = Workspace(data, work / "quick" if quick else work, quick)
    chosen = [case for case in (case.only([*only, *patterns]) for case in cases(workspace)) if case.contenders]
    if not chosen:
        raise click.UsageError("nothing matches. --list names what there is.")
    if listing:
        for case in chosen:
            click.echo(f"{case.name}: {', '.join(dict.fromkeys(contender.name for contender in case.contenders))}")
        return
    if rebuild:
        shutil.rmtree(workspace.root / "shardrec", ignore_errors=True)
    setting, outcomes = report.setting(rounds, seconds, quick), []
    click.echo(report.heading(setting))
    for case in chosen:
        outcomes.append(running.run(case, workspace, rounds, seconds))
        click.echo(report.section(outcomes[-1]))
        if json_file:
            json_file.write_text(json.dumps({**setting, "cases": list(map(report.record, outcomes))}, indent=1))
    click.echo(report.targets(outcomes))
    raise SystemExit(int(any(outcome.failed for outcome in outcomes)))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
