"""The second half of `run` and `stream`: plan the job, run it, and show the outcome."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext

from msgspec import Struct

from peermr.cli.common import run_interruptibly
from peermr.cli.job_flags import CommandOptions, Request
from peermr.cli.output.outcome import exit_unless_succeeded, report
from peermr.cli.output.printing import print_result, print_result_as_json
from peermr.cli.output.terminal import emit_lines, reserve_stdout
from peermr.cli.output.to_json import job_json, print_json
from peermr.client.ahead.previews import Announce
from peermr.client.finished_outputs import with_unprinted_files_noted
from peermr.client.options import Engine
from peermr.client.planning import PlannedJob, pack, plan_job
from peermr.client.reporting.screen import Screen
from peermr.client.reporting.terminal import say
from peermr.formats import registry
from peermr.job.definition import Job
from peermr.launch.embedded import EmbeddedCluster
from peermr.net.token import load_token
from peermr.storage.temporary import TemporaryPlace
from peermr_protocol.records.status import JobStatus


class Destination(Struct, frozen=True):
    """Where a job runs. A cluster is either at `addresses`, or the command's own."""

    engine: Engine
    addresses: Sequence[str]
    embedded: EmbeddedCluster | None


def run_and_report(code: str | Job, request: Request, destination: Destination) -> None:
    options, command = request.options, request.command
    reserve_stdout()
    output = options.get("output")
    prints, detach = output is None, command.get("detach")
    with ExitStack() as stack:
        announce = stack.enter_context(_announcing(destination))
        packed = pack(code, options, owns_process=True, announce=announce)
        if output is None:
            temporary = TemporaryPlace()
            stack.callback(temporary.remove)
            output = temporary.path
            format = options.get("output_format") or packed.plan.output_format
            if format and not registry.output_format(format, chosen=True).printable:
                format = registry.DEFAULT_OUTPUT
            options = {**options, "output_format": format, "output_compression": "none"}
        plan = plan_job(packed, request.inputs, output, options, request.for_one)
        with Screen(shows_progress=not detach and options.get("progress") is not False) as screen:
            job = _execute(screen.announce(plan), command, destination, screen, outlives=not prints)
        if prints and job.state == "succeeded":
            job = with_unprinted_files_noted(job)
            (print_result_as_json if command.get("json") else print_result)(job)
        elif command.get("json"):
            print_json(job_json(job, has_output=not prints))
        elif detach:
            emit_lines([job.id])
    if detach:
        say(f"job {job.id} is with the cluster; `peermr wait {job.id}` follows it")
    else:
        report(job, has_output=not prints, cluster=screen.cluster)
        exit_unless_succeeded(job)


def _announcing(destination: Destination) -> AbstractContextManager[Announce | None]:
    if destination.engine != "cluster":
        return nullcontext()
    from peermr.net.quick_import import import_aiohttp

    import_aiohttp()
    from peermr.client.ahead.announcing import announcing_from_a_fork

    if own := destination.embedded:
        return announcing_from_a_fork(own.addresses, own.token, are_all=True)
    return announcing_from_a_fork(destination.addresses, load_token(), are_all=False)


def _execute(
    plan: PlannedJob,
    command: CommandOptions,
    destination: Destination,
    screen: Screen,
    *,
    outlives: bool,
) -> JobStatus:
    if destination.engine == "spark":
        import logging

        from peermr.client.local import spark

        spec = plan.draft
        master, cpus = command.get("master"), spark.cpus_on_spark(spec)
        with spark.spark_context(master, spec.name, backups=spec.backups, cpus=cpus) as context:
            logging.disable(logging.ERROR)  # py4j would log its own traceback at Ctrl-C
            return spark.SparkRun(plan, context).run()

    if destination.engine == "sequential":
        from peermr.client.local.sequential import run_here

        return run_here(plan)

    from peermr.client.cluster.cluster_runner import ClusterRunner

    embedded, detach = destination.embedded, command.get("detach", False)
    if embedded is None:
        runner = ClusterRunner(destination.addresses, load_token())
    else:
        runner = ClusterRunner(embedded.addresses, embedded.token, embedded)
        if "nodes" in command:
            for address, process in zip(embedded.addresses, embedded.processes, strict=True):
                say(f"node {address} has pid {process.pid}")

    async def run() -> JobStatus:
        async with runner:
            return await runner.run(plan, screen, detach=detach, outlives=outlives)

    return run_interruptibly(run())
