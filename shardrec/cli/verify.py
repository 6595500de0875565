"""shardrec verify DATASET"""

import dataclasses
import json
import os
import sys
from collections.abc import Iterator

import click

from shardrec.cli.conventions import FAILED, SAMPLES_LEFT_OUT, json_option, threads_option
from shardrec.errors import printable
from shardrec.integrity.suspect import Problem
from shardrec.integrity.verification import Verification, verify
from shardrec.viewing.units import human_bytes

deep_option = click.option("--deep", is_flag=True, help="Also decode every value.")


@click.command("verify")
@click.argument("dataset")
@deep_option
@threads_option
@json_option
def command(dataset: str, deep: bool, threads: int | None, as_json: bool) -> None:
    """Check every byte of a dataset, or of each split in a folder.

    Names each damaged file, sample and field, and then exits with 1. Exits with 3 if there is no damage, but this
    machine could not decode some values.
    """
    report = verify(dataset, deep, threads=threads, progress=None)
    if as_json:
        click.echo(json.dumps({"ok": report.ok, **dataclasses.asdict(report)}))
    else:
        click.echo("\n".join(map(printable, _lines(report))))
        damaged = {os.path.dirname(problem.file) for problem in report.problems}
        for path in filter(damaged.__contains__, report.datasets):
            click.echo(printable(f"Copy the damaged files again, or run: shardrec repair {path}"), err=True)
    if not report.ok:
        sys.exit(FAILED if report.problems else SAMPLES_LEFT_OUT)


def undecoded_lines(undecoded: list[Problem]) -> Iterator[str]:
    yield from (f"Not decoded: {problem}" for problem in undecoded)
    if undecoded:
        yield (
            f"Values that are intact, but that this machine could not decode: {len(undecoded):,}. "
            "They need another version of a library, or more memory."
        )


def _lines(report: Verification) -> Iterator[str]:
    yield from map(str, report.problems)
    yield from undecoded_lines(report.undecoded)
    files = {problem.file for problem in report.problems}
    samples = {(os.path.dirname(problem.file), problem.key) for problem in report.problems if problem.key}
    verdict = f"damaged files: {len(files):,}, damaged samples: {len(samples):,}" if files else "no damage"
    checked = f"{report.samples:,} samples, {human_bytes(report.bytes)} in {report.seconds:.1f} s"
    yield f"{', '.join(report.datasets)}: {checked}; {verdict}."
