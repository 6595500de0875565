"""shardrec repair DATASET"""

import dataclasses
import json
import sys
from collections.abc import Iterator

import click

from shardrec.cli.conventions import SAMPLES_LEFT_OUT, json_option, threads_option
from shardrec.cli.verify import deep_option, undecoded_lines
from shardrec.errors import printable
from shardrec.integrity.recovery import Repair, repair


@click.command("repair")
@click.argument("dataset")
@click.option("--dry-run", is_flag=True, help="Say what would be lost. Write nothing.")
@deep_option
@threads_option
@json_option
def command(dataset: str, dry_run: bool, deep: bool, threads: int | None, as_json: bool) -> None:
    """Rebuild a lost manifest or index, and recover every whole sample of damaged shards.

    Damaged files are kept as they are. Lists the samples that were lost, and then exits with 3.
    """
    report = repair(dataset, deep=deep, dry_run=dry_run, threads=threads, progress=None)
    if as_json:
        click.echo(json.dumps({"complete": report.complete, **dataclasses.asdict(report)}))
    else:
        click.echo("\n".join(map(printable, _lines(report))))
    sys.exit(0 if report.complete else SAMPLES_LEFT_OUT)


def _lines(report: Repair) -> Iterator[str]:
    yield from (f"Damaged: {problem}" for problem in report.problems if problem.key is None)
    yield from (f"Lost: {problem}" for problem in report.lost)
    if report.lost_unnamed:
        yield f"Lost: {report.lost_unnamed:,} samples whose keys no file has any more."
    if report.lost_changes:
        yield f"Lost: {report.lost_changes:,} changes made by updates. Those samples are as they were before."
    if not report.exact:
        yield "More may be lost: no file says any more how many samples there were."
    yield from undecoded_lines(report.undecoded)
    if report.kept:
        yield f"Kept, but no longer used: {', '.join(report.kept)}"
    lost = f"{'' if report.exact else 'at least '}{len(report.lost) + report.lost_unnamed:,} lost"
    ending = "" if report.status == "repaired" else " Nothing was written."
    yield f"{report.path}: {report.status}, {report.samples:,} samples, {lost}.{ending}"
