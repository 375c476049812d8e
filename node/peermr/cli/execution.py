"""What `peermr run` does once it knows where: plan, run, and show the outcome."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from peermr.cli.common import run_interruptibly
from peermr.cli.output.printing import print_result, print_result_as_json
from peermr.cli.output.screen import Screen
from peermr.cli.output.summary import exit_unless_succeeded, report
from peermr.cli.output.terminal import emit_lines, reserve_stdout, say
from peermr.cli.output.to_json import job_json, print_json
from peermr.client.options import Input, RunOptions
from peermr.client.planning import Plan, pack, plan_job
from peermr.client.temporary import TemporaryPlace
from peermr.errors import Refused
from peermr.job.definition import Job
from peermr.launch.embedded import EmbeddedCluster
from peermr.net.token import load_token
from peermr_protocol.records.status import JobStatus


@dataclass(frozen=True)
class Launch:
    """Where and how a job runs. With no addresses, nodes or Spark, it runs in this process."""

    addresses: Sequence[str]
    embedded: EmbeddedCluster | None
    detach: bool
    as_json: bool
    shows_pids: bool
    on_spark: bool
    spark_master: str | None


def run_job(code: str | Job, inputs: Sequence[Input], options: RunOptions, launch: Launch) -> None:
    reserve_stdout()
    packed = pack(code, options)
    output = options.get("output")
    prints = output is None
    with ExitStack() as stack:
        if output is None:
            temporary = TemporaryPlace()
            stack.callback(temporary.remove)
            output = temporary.path
            format = options.get("output_format") or packed.job.output_format
            format = "text" if format == "records" else format
            options = {**options, "output_format": format, "output_compression": "none"}
        job = _execute(plan_job(packed, inputs, output, options), launch, outlives=not prints)
        if prints and job.state == "succeeded":
            (print_result_as_json if launch.as_json else print_result)(job)
        elif launch.as_json:
            print_json(job_json(job, has_output=not prints))
        elif launch.detach:
            emit_lines([job.id])
    if launch.detach:
        say(f"job {job.id} is with the cluster; `peermr wait {job.id}` follows it")
    else:
        report(job, has_output=not prints)
        exit_unless_succeeded(job)


def _execute(plan: Plan, launch: Launch, *, outlives: bool) -> JobStatus:
    if launch.on_spark:
        from peermr.client.local import spark

        spec = plan.draft
        with spark.spark_context(launch.spark_master, spec.name, backups=spec.backups) as context:
            if not outlives and not spark.is_local(context):
                raise Refused(f"on {context.master}, a job needs -o: a place that executors see")
            return spark.run_on_spark(plan, context)

    embedded = launch.embedded
    if embedded is None and not launch.addresses:
        from peermr.client.local.sequential import run_here

        return run_here(plan)

    from peermr.client.cluster.cluster_runner import ClusterRunner

    if embedded is None:
        runner = ClusterRunner(launch.addresses, load_token())
    else:
        runner = ClusterRunner(embedded.addresses, embedded.token, embedded)
        if launch.shows_pids:
            for address, process in zip(embedded.addresses, embedded.processes, strict=True):
                say(f"node {address} has pid {process.pid}")

    async def run(screen: Screen) -> JobStatus:
        async with runner:
            return await runner.run(plan, screen, detach=launch.detach, outlives=outlives)

    with Screen(shows_progress=not launch.detach) as screen:
        return run_interruptibly(run(screen))
