"""`peermr run`, up to the choice of where the job runs and the start of its own nodes.

Those nodes are forks of this process, so they start before the job's code is loaded or any thread
runs. The rest is in run_and_report.py.
"""

import atexit
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import click

from peermr.cli.common import named_addresses
from peermr.cli.job_flags import (
    COMMAND_OPTIONS,
    CommandOptions,
    CommandWithReadingSwitches,
    read_flags,
    with_job_flags,
)
from peermr.client.options import Engine, RunOptions, check_options
from peermr.client.reporting.terminal import say
from peermr.errors import Refused
from peermr.formats import registry
from peermr.interpreter import runs_peermr_alone, take_the_workers_hash_seed
from peermr.launch.background import live_cluster
from peermr.launch.embedded import EmbeddedCluster
from peermr.launch.node_process import NodeSize

if TYPE_CHECKING:
    from peermr.job.definition import Job


@with_job_flags("cluster")
@click.command(cls=CommandWithReadingSwitches)
@click.argument("job", metavar="JOB.py")
def run(job: str, **flags: Any) -> None:
    """Run a job.

    JOB.py defines mapper, reducer and so on. An INPUT is a file, a folder, a glob or a URL.

    It runs on a cluster if you name one or have started one, and else on every core of this
    machine. Progress goes to stderr. Ctrl-C cancels the job, and leaves no partial output.

    \b
      peermr run wordcount.py books/                 print the result
      peermr run wordcount.py books/ -o counts -r 4  write it in four parts
    """
    launch(job, flags)


def launch(job: "str | Job", flags: Mapping[str, Any]) -> None:
    request = read_flags(flags)
    options, command = request.options, request.command
    engine = _choose_engine(options, command)
    check_options(command, engine, COMMAND_OPTIONS)
    check_options(options, engine)
    sequential = engine == "sequential"
    addresses = [] if engine == "spark" else _choose_cluster(command, sequential)
    _check_request(options, detach=command.get("detach", False), has_cluster=bool(addresses))
    if sequential:
        from peermr.job.environment import read_environment, thread_counts

        take_the_workers_hash_seed()  # so that sets iterate alike
        if sys.flags.hash_randomization:
            raise Refused("--sequential must set PYTHONHASHSEED=0, which python -E and -I ignore")
        # Tasks run in this process, where planning may import NumPy or Arrow before they do.
        os.environ.update(thread_counts(read_environment(options.get("env"))))
    with _quick_exit() if engine == "cluster" else nullcontext(), ExitStack() as stack:
        embedded = None
        if engine == "cluster" and not addresses:
            nodes, slots = command.get("nodes", 1), command.get("slots")
            size = NodeSize.parse(command.get("node_memory"), command.get("node_gpus"))
            embedded = stack.enter_context(EmbeddedCluster(nodes, slots, size, forks=True))
        from peermr.cli.run_and_report import Destination, run_and_report

        run_and_report(job, request, Destination(engine, addresses, embedded))


def _choose_engine(options: RunOptions, command: CommandOptions) -> Engine:
    name = command.get("engine", "peermr")
    if name == "spark":
        return "spark"
    if name != "peermr":
        raise Refused(f"unknown engine {name!r}; choose from peermr, spark")
    if "master" in command:
        raise Refused("--master needs --engine spark; a peermr cluster is named with --cluster")
    return "sequential" if options.get("sequential") else "cluster"


def _choose_cluster(command: CommandOptions, sequential: bool) -> list[str]:
    """The addresses of the running cluster to use, if any."""
    sizes = [name for name in ("nodes", "slots", "node_memory", "node_gpus") if name in command]
    has_own_nodes = bool(sizes)
    wishes = {
        "--cluster": "cluster" in command,
        **{COMMAND_OPTIONS[name].flag: True for name in sizes[:1]},
        "--sequential": sequential,
    }
    given = [name for name, is_given in wishes.items() if is_given]
    if len(given) > 1:
        raise Refused(f"{' and '.join(given)} each say where the job runs; choose one")
    if has_own_nodes or sequential:
        return []
    if addresses := named_addresses(command.get("cluster")):
        return addresses
    if background := live_cluster():
        say(f"using the cluster of `peermr cluster up`, at {','.join(background.addresses)}")
        return background.addresses
    return []


def _check_request(options: RunOptions, *, detach: bool, has_cluster: bool) -> None:
    if detach and not has_cluster:
        raise Refused(
            "--detach needs a cluster that outlives this command: "
            "name one with --cluster, or start one with `peermr cluster up`"
        )
    if options.get("output") is None:
        if detach:
            raise Refused("--detach needs -o, since nobody would be there to print the result")
        format = options.get("output_format")
        if format and not registry.output_format(format, chosen=True).printable:
            raise Refused(f"--output-format {format} needs -o: it is for programs, not to print")
        if options.get("output_compression") not in (None, "none"):
            raise Refused("--output-compression needs -o")


@contextmanager
def _quick_exit() -> Iterator[None]:
    """After a success, skip taking the modules apart, which takes long if the job has libraries.

    All threads have ended by then, and whatever the job has registered with `atexit` has run.
    """

    def leave() -> None:
        if has_succeeded:
            with suppress(OSError, ValueError):  # Python's own exit will report it
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(0)

    has_succeeded = False
    if runs_peermr_alone():
        atexit.register(leave)
    yield
    has_succeeded = True
