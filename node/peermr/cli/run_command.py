"""`peermr run`: the flags that it shares with `stream`, and the choice of where the job runs."""

import inspect
import os
import sys
from collections.abc import Callable, Container
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from peermr.cli.common import CLUSTER_VARIABLE, named_addresses
from peermr.cli.output.terminal import say
from peermr.client.options import DEFAULT_MEMORY, Input, RunOptions, check_options
from peermr.errors import Refused
from peermr.launch.background import live_cluster
from peermr.launch.embedded import EmbeddedCluster

if TYPE_CHECKING:
    from peermr.job.definition import Job

Command = Callable[..., None]


def flag(names: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(*names.split(), help=help, metavar=metavar)


# fmt: off
def launch(
    job: "str | Job",
    inputs: Annotated[list[str] | None, typer.Argument(
        metavar="INPUT", help="Files, folders, globs or URLs.")] = None,
    output: Annotated[str | None, flag(
        "-o --output", "A new folder, or an s3:// URL. Default: print the result.",
        "OUT")] = None,
    overwrite: Annotated[bool, flag(
        "--overwrite", "Replace an earlier output, once the new one is whole.")] = False,
    output_format: Annotated[str | None, flag(
        "--output-format", "text (default), jsonl, csv or records.", "FORMAT")] = None,
    output_compression: Annotated[str | None, flag(
        "--output-compression", "gz, bz2, xz, zst, lz4 or none.", "CODEC")] = None,
    json: Annotated[bool, flag(
        "--json", "Print the job as JSON; with no -o, its result is a field.")] = False,
    named_inputs: Annotated[list[str] | None, flag(
        "--input", "An input with a name, for joins. Repeatable.", "NAME=PATH")] = None,
    input_format: Annotated[str | None, flag(
        "--input-format", "lines (default), csv, jsonl, files, bytes or records.",
        "FORMAT")] = None,
    encoding: Annotated[str | None, flag(
        "--encoding", "Of the input's text. `run` assumes utf-8.", "NAME")] = None,
    delimiter: Annotated[str | None, flag(
        "--delimiter", "CSV: one character, or 'tab'. Default: told from the header.",
        "CHAR")] = None,
    skip_rows: Annotated[int | None, flag(
        "--skip-rows", "CSV: leave out N rows above the header.", "N")] = None,
    allow_ragged: Annotated[bool, flag(
        "--allow-ragged", "CSV: accept rows with too few or too many cells.")] = False,
    rename_duplicates: Annotated[bool, flag(
        "--rename-duplicates", "CSV: number the columns that share a name.")] = False,
    skip_bad_records: Annotated[int | None, flag(
        "--skip-bad-records", "Leave out, and report, up to N records that cause errors.",
        "N")] = None,
    params: Annotated[list[str] | None, flag(
        "--param", "A setting for the job's code. Repeatable.", "K=V")] = None,
    maps: Annotated[int | None, flag(
        "-m --maps", "Map tasks. Default: from the input's size.", "N")] = None,
    reducers: Annotated[int | None, flag(
        "-r --reducers", "Reduce tasks, and so parts. Default: the job's REDUCERS, else "
        "from the input's size.", "N")] = None,
    memory: Annotated[str | None, flag(
        "--memory", f"For each task's buffers. Default: {DEFAULT_MEMORY}.", "SIZE")] = None,
    task_timeout: Annotated[float | None, flag(
        "--task-timeout", "Stop and retry a task that runs longer.", "SECONDS")] = None,
    max_parallel: Annotated[int | None, flag(
        "--max-parallel", "Run at most N tasks at once.", "N")] = None,
    no_backups: Annotated[bool, flag(
        "--no-backups", "Never start a second attempt of a task for being slow.")] = False,
    cluster: Annotated[str | None, flag(
        "--cluster", f"Any live node. Default: ${CLUSTER_VARIABLE}, else the cluster of "
        "`cluster up`, else one of its own.", "ADDR,...")] = None,
    nodes: Annotated[int | None, flag(
        "--nodes", "On N nodes of its own, which share this machine's cores.", "N")] = None,
    sequential: Annotated[bool, flag(
        "--sequential", "In this one process, where breakpoint() works.")] = False,
    detach: Annotated[bool, flag(
        "--detach", "Print the job's id, and leave it to the cluster.")] = False,
    engine: Annotated[Literal["peermr", "spark"], flag(
        "--engine", "spark runs the job on a Spark cluster.", "NAME")] = "peermr",
    master: Annotated[str | None, flag(
        "--master", "Spark's master. Default: from Spark's own configuration.", "URL")] = None,
) -> None:
    options = RunOptions(
        output=None if output == "-" else output,
        overwrite=overwrite,
        maps=maps,
        reducers=reducers,
        params=dict(_split_pair(param, "--param", "K=V") for param in params or ()),
        input_format=input_format,
        output_format=output_format,
        output_compression=output_compression,
        encoding=encoding,
        delimiter=delimiter,
        skip_rows=skip_rows,
        allow_ragged=allow_ragged,
        rename_duplicates=rename_duplicates,
        memory=memory,
        skip_bad_records=skip_bad_records,
        task_timeout=task_timeout,
        max_parallel=max_parallel,
        backups=not no_backups,
        sequential=sequential,
    )
    check_options(options)
    pairs = [_split_pair(named, "--input", "NAME=PATH") for named in named_inputs or ()]
    all_inputs = [*map(Input, inputs or ()), *(Input(path, name) for name, path in pairs)]
    on_spark = engine == "spark"
    if on_spark:
        _refuse_on_spark(
            cluster=cluster, nodes=nodes, sequential=sequential, detach=detach,
            task_timeout=task_timeout, max_parallel=max_parallel,
        )
    elif master is not None:
        raise Refused("--master needs --engine spark; a peermr cluster is named with --cluster")
    addresses = [] if on_spark else _choose_cluster(cluster, nodes, sequential)
    _check_request(options, detach=detach, has_cluster=bool(addresses))
    if sequential:
        _take_the_workers_hash_seed()
    with ExitStack() as stack:
        embedded = None
        if not (addresses or sequential or on_spark):
            embedded = stack.enter_context(EmbeddedCluster(1 if nodes is None else nodes))
        # Imported only now, while the nodes start.
        from peermr.cli.execution import Launch, run_job

        where = Launch(addresses, embedded, detach, json, nodes is not None, on_spark, master)
        run_job(job, all_inputs, options, where)


def with_launch_flags(without: Container[str] = ()) -> Callable[[Command], Command]:
    """Show typer the flags of `launch` in the place of a command's `**flags`."""

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        _, *shared = inspect.signature(launch).parameters.values()
        parameters = own + [each for each in shared if each.name not in without]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


@with_launch_flags()
def run(
    job: Annotated[str, typer.Argument(
        metavar="JOB.py", help="A Python file that defines mapper, reducer and so on.")],
    **flags: Any,
) -> None:
    """Run a job.

    It runs on a cluster if you name one or have started one, and else on every core of this
    machine. Progress goes to stderr. Ctrl-C cancels the job, and leaves no partial output.

    \b
      peermr run wordcount.py books/                 print the result
      peermr run wordcount.py books/ -o counts -r 4  write it in four parts
    """
    launch(job, **flags)
# fmt: on


def _split_pair(text: str, flag: str, shape: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise Refused(f"{flag} takes {shape}, not {text!r}")
    return name, value


def _refuse_on_spark(**flags: object) -> None:
    for name, value in flags.items():
        if value is not None and value is not False:
            raise Refused(
                f"--{name.replace('_', '-')} does not work with --engine spark, "
                "where Spark decides where and when tasks run"
            )


def _choose_cluster(flag: str | None, nodes: int | None, sequential: bool) -> list[str]:
    """The addresses of the running cluster to use, if any."""
    wishes = {
        "--cluster": flag is not None,
        "--nodes": nodes is not None,
        "--sequential": sequential,
    }
    given = [name for name, is_given in wishes.items() if is_given]
    if len(given) > 1:
        raise Refused(f"{' and '.join(given)} each say where the job runs; choose one")
    if nodes is not None or sequential:
        return []
    if addresses := named_addresses(flag):
        return addresses
    if standing := live_cluster():
        say(f"using the cluster of `peermr cluster up`, at {','.join(standing.addresses)}")
        return standing.addresses
    return []


def _check_request(options: RunOptions, *, detach: bool, has_cluster: bool) -> None:
    if detach and not has_cluster:
        raise Refused(
            "--detach needs a cluster that outlives this command: "
            "name one with --cluster, or start one with `peermr cluster up`"
        )
    if options["output"] is None:
        if detach:
            raise Refused("--detach needs -o, since nobody would be there to print the result")
        if options["output_format"] == "records":
            raise Refused("--output-format records needs -o: it is for the next job, not to print")
        if options["output_compression"] not in (None, "none"):
            raise Refused("--output-compression needs -o")


def _take_the_workers_hash_seed() -> None:
    """Start again under that seed, so that the job can run in this very process."""
    if not sys.flags.hash_randomization:
        return
    if sys.flags.ignore_environment:
        raise Refused("--sequential must set PYTHONHASHSEED=0, which python -E and -I ignore")
    os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONHASHSEED": "0"})
