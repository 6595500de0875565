"""shardrec export KIND DATASET OUT"""

import json

import click

from shardrec import dataset as datasets
from shardrec.cli.conventions import echo_lines, field_option, json_option, threads_option
from shardrec.exports import KINDS, export
from shardrec.viewing.units import human_bytes


@click.command("export")
@click.argument("kind", type=click.Choice(KINDS))
@click.argument("dataset")
@click.argument("out")
@field_option
@click.option("--name", help="For tfrecord and coco: what files are named after. By default, DATASET's folder.")
@click.option("--shard-bytes", type=int, metavar="N", help="For tfrecord: bytes per file. By default, 128 MiB.")
@threads_option
@json_option
def command(
    kind: str, dataset: str, out: str, fields: tuple[str, ...], threads: int | None, as_json: bool, **options: object
) -> None:
    """Write a dataset in another format, to the new folder OUT.

    \b
    tfrecord  tf.train.Example records, with JPEG or PNG images and their sizes
    coco      images and COCO's JSON, for a dataset with boxes
    files     a folder of files for each field, and samples.jsonl
    """
    ds = datasets.open(dataset)
    given = {name: value for name, value in options.items() if value is not None}
    done = export(kind, ds.select(*fields) if fields else ds, out, threads=threads, progress=None, **given)
    lines = [f"{done.path}: {done.samples:,} samples, {human_bytes(done.bytes)}", *done.messages]
    echo_lines([json.dumps(vars(done))] if as_json else lines)
