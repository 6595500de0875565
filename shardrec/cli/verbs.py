"""The verbs of the `shardrec` command. Each is the `command` of the module of its name, imported when it is used."""

import importlib
import io
import sys
from collections.abc import Sequence

import click

from shardrec.cli.conventions import BAD_USAGE, FAILED, INTERRUPTED, exit_on_closed_pipe
from shardrec.errors import ShardrecError, UsageError

_VERBS = "convert", "info", "cat", "show", "verify", "repair", "compact", "export"


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"shardrec.cli.{cmd_name}").command if cmd_name in _VERBS else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            with exit_on_closed_pipe(FAILED):
                return super().invoke(ctx)
        except ShardrecError as error:
            click.echo(f"shardrec: {error}", err=True)
            sys.exit(BAD_USAGE if isinstance(error, UsageError) else FAILED)
        except MemoryError:
            click.echo("shardrec: there is not enough memory.", err=True)
            sys.exit(FAILED)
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
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe's encoding, such as cp1252 on Windows, may lack the characters of a key or a class name.
        sys.stdout.reconfigure(errors="backslashreplace")
    cli(arguments, prog_name="shardrec")
