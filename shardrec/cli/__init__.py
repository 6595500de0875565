"""The `shardrec` command. Each verb is the `command` of the module of its name."""

import importlib
import sys
from collections.abc import Sequence

import click

from shardrec.errors import ShardrecError, UsageError

FAILED, BAD_USAGE, SAMPLES_LEFT_OUT, INTERRUPTED = 1, 2, 3, 130
_VERBS = "convert", "info", "cat", "show", "verify", "repair", "export"


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"shardrec.cli.{cmd_name}").command if cmd_name in _VERBS else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ShardrecError as error:
            click.echo(f"shardrec: {error}", err=True)
            sys.exit(BAD_USAGE if isinstance(error, UsageError) else FAILED)
        except KeyboardInterrupt:
            click.echo("shardrec: interrupted.", err=True)
            sys.exit(INTERRUPTED)


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="shardrec")
def cli() -> None:
    """Indexed shards for images of varying size.

    Exit status: 0 done, 1 failed or damage found, 2 bad usage, 3 finished with samples left out.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    cli(arguments, prog_name="shardrec")
