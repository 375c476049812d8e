"""The list of commands, and how their errors become exit statuses."""

import importlib
import signal
import sys
from collections.abc import Sequence
from typing import Any

import click

import peermr
from peermr.cli.common import FAILED, INTERRUPTED, REFUSED
from peermr.cli.output.terminal import open_closed_streams
from peermr.client.reporting.terminal import say
from peermr.errors import ClusterUnreachable, LostTouch, PeermrError, Refused

_MODULE_OF_COMMAND = {
    "run": "run_command",
    "stream": "stream_command",
    "status": "job_commands",
    "wait": "job_commands",
    "cancel": "job_commands",
    "logs": "job_commands",
    "cat": "cat_command",
    "clean": "clean_command",
    "node": "node_commands",
    "forget": "node_commands",
    "dashboard": "node_commands",
    "token": "node_commands",
    "cluster": "cluster_commands",
}


class _Commands(click.Group):
    """Imports only the command that is asked for, to start quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if module := _MODULE_OF_COMMAND.get(cmd_name):
            self.add_command(getattr(importlib.import_module(f"peermr.cli.{module}"), cmd_name))
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would print "Aborted!" and exit with 1
            raise SystemExit(INTERRUPTED) from None


def _print_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        from peermr import core

        print(f"peermr {peermr.__version__} ({core.describe()})")
        context.exit()


@click.group(
    cls=_Commands,
    epilog="Start with: peermr run JOB.py INPUT\n\n"
    "Exit status: 0 done, 1 failed or cancelled, 2 refused, 130 interrupted.",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option(
    "--version", is_flag=True, callback=_print_version, is_eager=True, help="Print the version."
)
def app(version: bool) -> None:
    """MapReduce for Python on a peer-to-peer cluster that survives down to its last node."""


def run_app(arguments: Sequence[str] | None) -> None:
    open_closed_streams()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        app(arguments, prog_name="peermr")
    except PeermrError as error:
        say(f"peermr: {error}", "error")
        started = isinstance(error, LostTouch) or not isinstance(
            error, Refused | ClusterUnreachable
        )
        sys.exit(FAILED if started else REFUSED)
    except OSError as error:
        say(f"peermr: {error}", "error")
        sys.exit(FAILED)
