"""shardrec verify DATASET"""

import dataclasses
import json
import sys

import click

from shardrec.cli.conventions import FAILED, json_option, threads_option
from shardrec.errors import printable
from shardrec.integrity.verification import verify
from shardrec.viewing.units import human_bytes

deep_option = click.option("--deep", is_flag=True, help="Also decode every value.")


@click.command("verify")
@click.argument("dataset")
@deep_option
@threads_option
@json_option
def command(dataset: str, deep: bool, threads: int | None, as_json: bool) -> None:
    """Check every byte of a dataset, or of each split in a folder.

    Names each damaged file, sample and field, and then exits with 1.
    """
    report = verify(dataset, deep, threads=threads, progress=None)
    if as_json:
        click.echo(json.dumps({"ok": report.ok, **dataclasses.asdict(report)}))
    else:
        files = {problem.file for problem in report.problems}
        samples = {(problem.file.rpartition("/")[0], problem.key) for problem in report.problems if problem.key}
        verdict = f"damaged files: {len(files):,}, damaged samples: {len(samples):,}" if files else "no damage"
        checked = f"{report.samples:,} samples, {human_bytes(report.bytes)} in {report.seconds:.1f} s"
        lines = [*map(str, report.problems), printable(f"{', '.join(report.datasets)}: {checked}; {verdict}.")]
        click.echo("\n".join(lines))
        for path in report.datasets:
            if any(file.startswith(f"{path}/") for file in files):
                click.echo(printable(f"Copy the damaged files again, or run: shardrec repair {path}"), err=True)
    sys.exit(0 if report.ok else FAILED)
