"""shardrec info DATASET"""

import json
import unicodedata
from collections.abc import Sequence
from typing import Any

import click

from shardrec.dataset import Dataset, view_of
from shardrec.errors import printable
from shardrec.viewing import summary

_NAMES_SHOWN = 8


@click.command("info")
@click.argument("dataset")
@click.option("--json", "as_json", is_flag=True, help="Print everything, with whole class tables, as JSON.")
def command(dataset: str, as_json: bool) -> None:
    """Describe a dataset, or every split in a folder.

    DATASET is a path or a URL. Only the index is read.
    """
    splits = summary.open_splits(dataset)
    if as_json:
        facts = {name: _facts(ds) for name, ds in splits.items()}
        click.echo(json.dumps(facts.get("") or {"splits": facts}))
    else:
        click.echo("\n\n".join("\n".join(map(printable, _lines(ds))) for ds in splits.values()))


def _facts(ds: Dataset) -> dict[str, Any]:
    return {
        "path": ds.path,
        "samples": len(ds),
        "bytes": ds.stored_bytes,
        "shards": view_of(ds).shard_count,
        "fields": [spec | summary.facts(ds, spec["name"]) for spec in ds.schema.as_json()],
        "notes": vars(ds.notes),
        "metadata": ds.metadata,
    }


def _lines(ds: Dataset) -> list[str]:
    lines = _table([summary.COLUMNS, *summary.rows(ds)])
    for name, field in ds.schema.items():
        if field.names:
            rest = len(field.names) - _NAMES_SHOWN
            lines.append(f"{name}: {', '.join(field.names[:_NAMES_SHOWN])}{f' and {rest:,} more' if rest > 0 else ''}")
    notes = ds.notes
    lines += [f"{text}: {count:,}" for text, count in notes.counts.items()]
    if notes.skipped:
        lines.append(f"left out at conversion: {len(notes.skipped):,} (--json lists them)")
    return [f"{ds.path}: {summary.headline(ds)}", *(f"  {line}" for line in lines)]


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows)]
    return ["  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths)).rstrip() for row in rows]


def _width(text: str) -> int:
    """How many columns of a terminal the text takes."""
    spacing = [character for character in text if not unicodedata.combining(character)]
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)
