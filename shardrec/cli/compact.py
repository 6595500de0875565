"""shardrec compact DATASET"""

import dataclasses
import json

import click

from shardrec.cli.conventions import echo_lines, json_option
from shardrec.dataset.compaction import compact
from shardrec.format.manifest import MANIFEST
from shardrec.index.files import listing, splits
from shardrec.storage import open_store
from shardrec.viewing.units import counted, human_bytes


@click.command("compact")
@click.argument("dataset")
@json_option
def command(dataset: str, as_json: bool) -> None:
    """Reclaim the space of replaced values, removed samples and removed fields, and join small shards.

    DATASET may be a folder of splits. Each is copied without decoding, so that much room is needed
    meanwhile. Readers must open it again.
    """
    root = open_store(dataset)
    names = [] if MANIFEST in listing(root) else splits(root)
    for report in map(compact, [root.child(name) for name in names] or [root]):
        before, after = human_bytes(report.bytes_before), human_bytes(report.bytes_after)
        line = f"{report.path}: {counted(report.samples, 'sample')}, {before} before and {after} now."
        echo_lines([json.dumps(dataclasses.asdict(report)) if as_json else line])
