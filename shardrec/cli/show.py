"""shardrec show DATASET -o FILE"""

from pathlib import Path
from typing import Any

import click

import shardrec
from shardrec import viewing
from shardrec.errors import StorageError, UsageError, printable
from shardrec.viewing.pictures import COUNT, WIDTH

_PICTURES = {".png": 2**31 - 1, ".jpg": 65500, ".jpeg": 65500, ".webp": 16383}  # The longest side that each can hold.


@click.command("show")
@click.argument("dataset")
@click.option("-o", "--output", required=True, type=Path, metavar="FILE", help="A .png, .jpg, .webp or .html file.")
@click.option("-n", "--count", type=click.IntRange(1, 1000), default=COUNT, show_default=True, help="Samples.")
@click.option("--seed", type=int, help="Draws other random samples.")
@click.option("--key", "keys", multiple=True, metavar="KEY", help="Draw this sample. May be repeated.")
@click.option("--index", "positions", multiple=True, type=int, metavar="N", help="The same, by position.")
@click.option("--containing", multiple=True, metavar="CLASS", help="Only samples with this class. May be repeated.")
@click.option("--field", "fields", multiple=True, metavar="NAME", help="Draw only this field. May be repeated.")
@click.option("--width", type=int, metavar="PIXELS", help=f"Of the sheet.  [default: {WIDTH}]")
@click.option("--opacity", type=float, help="Of masks, from 0 to 1.  [default: 0.5]")
@click.option("--band", "bands", multiple=True, type=int, metavar="N", help="Once for grey, or for red, green, blue.")
@click.option("--names/--no-names", default=None, help="Whether boxes carry their class's name.")
def command(dataset: str, output: Path, count: int, **options: Any) -> None:
    """Draw a contact sheet, or write a report.

    A picture shows chosen or random samples with their annotations. An .html file is a report with a gallery, charts
    and findings; given a folder of splits, it covers them all.
    """
    options = {name: value for name, value in options.items() if value not in (None, ())}
    suffix = output.suffix.lower()
    try:
        if suffix in _PICTURES:
            sheet = _sheet(shardrec.open(dataset), count=count, **options)
            if sheet.height > _PICTURES[suffix]:
                raise UsageError(f"{sheet.height:,} pixels is too tall for {suffix}.", hint="Save it as .png.")
            sheet.save(output, quality=90)
        elif suffix not in (".html", ".htm"):
            raise UsageError(f"the name must end in {', '.join(_PICTURES)} or .html.", file=output)
        elif options:
            raise UsageError("a report takes only --count. The other options are for a picture.")
        else:
            output.write_bytes(viewing.report(dataset, count).encode())
    except OSError as error:
        raise StorageError(f"{error.strerror or error}.", file=output) from None
    click.echo(printable(output))


def _sheet(ds: shardrec.Dataset, keys: Any = (), positions: Any = (), containing: Any = (), **options: Any) -> Any:
    if containing:
        if keys or positions:
            raise UsageError("--containing picks samples itself, so it cannot go with --key or --index.")
        numbered = not ds.class_counts().field.names
        ds = ds.containing(*(int(name) if numbered and name.isdecimal() else name for name in containing))
    return viewing.show_samples(ds, [*keys, *ds.keys()[list(positions)]] or None, **options)
