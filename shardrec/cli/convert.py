"""shardrec convert KIND SOURCE... OUT"""

import dataclasses
import json
import sys
import typing
from typing import Any

import click

from shardrec.cli import SAMPLES_LEFT_OUT
from shardrec.conversion import driver, registry
from shardrec.conversion.failures import grouped_lines
from shardrec.conversion.report import Report
from shardrec.errors import printable
from shardrec.fields.pixels import CODECS
from shardrec.units import human_bytes
from shardrec.writer.encoder import EXIF
from shardrec.writer.shard import SHARD_BYTES

_POSITIVE = click.IntRange(min=1)


def _common_options() -> list[click.Parameter]:
    def choice(name: str, choices: tuple[str, ...], help: str) -> click.Option:
        return click.Option([name], type=click.Choice(choices), default=choices[0], show_default=True, help=help)

    return [
        click.Option(["--split", "splits"], multiple=True, metavar="NAME", help="Only this split. May be repeated."),
        choice(
            "--codec", CODECS, "auto keeps JPEG and tiles the rest; keep stores files as they are; raw is uncompressed."
        ),
        choice("--exif", EXIF, "Whether to turn images upright. auto stops where annotations leave it unclear."),
        click.Option(["--channels"], type=_POSITIVE, metavar="N", help="Read every image with this many channels."),
        click.Option(["--max-side"], type=_POSITIVE, metavar="N", help="Shrink larger images, with their annotations."),
        choice("--on-error", ("fail", "skip"), "skip leaves broken samples out, and exits with 3."),
        click.Option(["--dry-run"], is_flag=True, help="List the source and try a few samples. Write nothing."),
        click.Option(["--overwrite"], is_flag=True, help="Replace datasets in OUT, once the new ones are whole."),
        click.Option(
            ["--shard-bytes"], type=_POSITIVE, default=SHARD_BYTES, metavar="N", help="Source bytes per shard."
        ),
        click.Option(["--threads"], type=_POSITIVE, metavar="N", help="By default, all cores."),
        click.Option(["--scheduler", "executor"], metavar="ADDRESS", help="Convert on this Dask cluster."),
        click.Option(["--json", "as_json"], is_flag=True, help="Print the report as JSON."),
    ]


def _own_option(field: dataclasses.Field[Any], hint: Any) -> click.Option:
    flag, text, choices = "--" + field.name.replace("_", "-"), field.metadata.get("help"), field.metadata.get("choices")
    if hint is bool:
        return click.Option(
            [f"{flag}/--no-{flag[2:]}" if field.default else flag], is_flag=True, default=field.default, help=text
        )
    kind = click.Choice(choices) if choices else (typing.get_args(hint) or [hint])[0]
    return click.Option([flag], type=kind, default=field.default, multiple=typing.get_origin(hint) is tuple, help=text)


class _Converters(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return registry.kinds()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        module = registry.converter(cmd_name)
        hints = typing.get_type_hints(module.Options)

        def run(source: tuple[str, ...], out: str, as_json: bool, **options: Any) -> None:
            report = driver.convert(cmd_name, source, out, **options)
            (_print_json if as_json else _print_summary)(report)
            for line in grouped_lines(report.skipped):
                click.echo(f"Left out: {line}", err=True)
            sys.exit(SAMPLES_LEFT_OUT if report.skipped else 0)

        parameters = [click.Argument(["source"], nargs=-1, required=True), click.Argument(["out"])]
        own = [_own_option(field, hints[field.name]) for field in dataclasses.fields(module.Options)]
        return click.Command(
            cmd_name, callback=run, params=[*parameters, *own, *_common_options()], help=module.__doc__
        )


@click.group("convert", cls=_Converters, subcommand_metavar="KIND SOURCE... OUT")
def command() -> None:
    """Convert a dataset to shards, as OUT/<split>.

    A SOURCE is a folder, an archive or a URL. After an interruption, the same command carries on.
    """


def _print_summary(report: Report) -> None:
    lines = []
    for split in report.splits.values():
        left_out = f", {len(split.notes.skipped):,} left out" if split.notes.skipped else ""
        lines.append(f"{split.path}: {split.samples:,} samples{left_out}, {human_bytes(split.bytes)}, {split.status}")
        lines.append(f"  fields: {', '.join(split.schema)}")
        lines += [f"  mask values: {', '.join(map(str, split.mask_values))}"] if split.mask_values else []
        lines += [f"  {text}: {count:,}" for text, count in split.notes.counts.items()]
    statuses = {split.status for split in report.splits.values()}
    ending = "Nothing was written." if statuses <= {"listed", "already done"} else f"Done in {report.seconds:.1f} s."
    click.echo("\n".join(map(printable, [*lines, *report.messages, ending])))


def _print_json(report: Report) -> None:
    splits = {
        name: vars(split) | {"schema": split.schema.specs(), "notes": vars(split.notes)}
        for name, split in report.splits.items()
    }
    click.echo(json.dumps(vars(report) | {"splits": splits}))
