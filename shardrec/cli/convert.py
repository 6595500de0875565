"""shardrec convert KIND SOURCE... OUT"""

import dataclasses
import json
import sys
from collections.abc import Iterator
from typing import Any

import click

from shardrec.cli.conventions import SAMPLES_LEFT_OUT, echo_lines, json_option
from shardrec.conversion import driver, registry
from shardrec.conversion.failures import grouped_lines
from shardrec.conversion.options import Settings, allowed_types
from shardrec.conversion.report import Report, SplitReport
from shardrec.viewing.units import human_bytes

_FLAGS = {"splits": "--split", "executor": "--scheduler"}  # These are not spelled like their Python keywords.


def _flags(options_type: type) -> Iterator[click.Option]:
    """A command-line option for each field of a converter's `Options`, or of `Settings`."""
    allowed = allowed_types(options_type)
    for field in dataclasses.fields(options_type):
        if options_type is Settings and not field.metadata:
            continue
        flag = "--" + field.name.replace("_", "-")
        flag = _FLAGS.get(field.name, flag) if options_type is Settings else flag
        kind, choices = allowed[field.name][0], field.metadata.get("choices")
        shared: dict[str, Any] = {"default": field.default, "help": field.metadata.get("help")}
        if kind is bool:
            yield click.Option([f"{flag}/--no-{flag[2:]}" if field.default else flag], is_flag=True, **shared)
        else:
            value_type = click.Choice(choices) if choices else str if kind is tuple else kind
            repeats, shown = kind is tuple, bool(field.default)
            yield click.Option([flag, field.name], type=value_type, multiple=repeats, show_default=shown, **shared)


class _Converters(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return registry.kinds()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        module = registry.converter(cmd_name)

        def run(source: tuple[str, ...], out: str, as_json: bool, **options: Any) -> None:
            report = driver.convert(cmd_name, source, out, **options)
            echo_lines([_as_json(report)] if as_json else _summary(report))
            echo_lines([f"Left out: {line}" for line in grouped_lines(report.skipped)], err=True)
            sys.exit(SAMPLES_LEFT_OUT if report.skipped else 0)

        arguments = [click.Argument(["source"], nargs=-1, required=True), click.Argument(["out"])]
        parameters = [*arguments, *_flags(module.Options), *_flags(Settings)]
        return json_option(click.Command(cmd_name, callback=run, params=parameters, help=module.__doc__))


@click.group("convert", cls=_Converters, subcommand_metavar="KIND SOURCE... OUT")
def command() -> None:
    """Convert a dataset to shards, as OUT/<split>.

    A SOURCE is a folder, an archive or a URL. After an interruption, the same command carries on.
    """


def _summary(report: Report) -> Iterator[str]:
    for split in report.splits.values():
        left_out = f", {len(split.notes.skipped):,} left out" if split.notes.skipped else ""
        yield f"{split.path}: {split.samples:,} samples{left_out}, {human_bytes(split.bytes)}, {split.status}"
        yield from (f"  {line}" for line in _details(split))
    yield from report.messages
    statuses = {split.status for split in report.splits.values()}
    yield "Nothing was written." if statuses <= {"listed", "already done"} else f"Done in {report.seconds:.1f} s."


def _details(split: SplitReport) -> Iterator[str]:
    yield f"fields: {', '.join(split.schema)}"
    if split.mask_values:
        yield f"mask values: {', '.join(map(str, split.mask_values))}"
    for text, count in split.notes.counts.items():
        yield f"{text}: {count:,}"


def _as_json(report: Report) -> str:
    splits = {
        name: vars(split) | {"schema": split.schema.as_json(), "notes": vars(split.notes)}
        for name, split in report.splits.items()
    }
    return json.dumps(vars(report) | {"splits": splits})
