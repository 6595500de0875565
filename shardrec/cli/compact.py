"""shardrec compact DATASET"""

import dataclasses
import json

import click

from shardrec.cli.conventions import echo_lines, json_option
from shardrec.dataset.compaction import compact
from shardrec.viewing.units import counted, human_bytes


@click.command("compact")
@click.argument("dataset")
@json_option
def command(dataset: str, as_json: bool) -> None:
    """Reclaim the space of replaced values, removed samples and removed fields, and join small shards.

    The dataset is copied without decoding, so that much room is needed meanwhile. Readers must open it again.
    """
    report = compact(dataset)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(report)))
    else:
        before, after = human_bytes(report.bytes_before), human_bytes(report.bytes_after)
        echo_lines([f"{report.path}: {counted(report.samples, 'sample')}, {before} before and {after} now."])
