"""What all commands have in common: exit statuses, a few options, and how they print."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click

from shardrec.errors import printable

FAILED, BAD_USAGE, SAMPLES_LEFT_OUT, INTERRUPTED = 1, 2, 3, 130

threads_option = click.option("--threads", type=click.IntRange(min=1), metavar="N", help="By default, all cores.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
field_option = click.option(
    "--field", "fields", multiple=True, metavar="NAME", help="Only this field. May be repeated."
)


def echo_lines(lines: Iterable[str], err: bool = False) -> None:
    """Print each line with its control characters spelled out, so that users' text cannot drive a terminal."""
    for line in lines:
        click.echo(printable(line), err=err)


@contextmanager
def exit_on_closed_pipe(status: int) -> Iterator[None]:
    """End quietly if the program that reads the output stops, as `head` does."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL) or error.filename:  # Windows reports it as EINVAL.
            raise
        # Python flushes standard output once more at exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(status)
