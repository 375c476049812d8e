"""The list of commands, and how their errors become exit statuses."""

import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import peermr
from peermr.cli import cluster_commands, job_commands, node_commands, run_command, stream_command
from peermr.cli.common import FAILED, REFUSED
from peermr.cli.output.terminal import open_closed_streams, say
from peermr.errors import ClusterUnreachable, LostTouch, PeermrError, Refused

app = typer.Typer(
    help="MapReduce for Python on a peer-to-peer cluster that survives down to its last node.",
    epilog="Start with: peermr run JOB.py INPUT\n\n"
    "Exit status: 0 done, 1 failed or cancelled, 2 refused, 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run_command.run)
app.command()(stream_command.stream)
app.command()(job_commands.status)
app.command()(job_commands.wait)
app.command()(job_commands.cancel)
app.command()(job_commands.logs)
app.command()(node_commands.node)
app.command()(node_commands.dashboard)
app.command()(node_commands.token)
app.add_typer(cluster_commands.app, name="cluster")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"peermr {peermr.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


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
