"""A job's outcome in a few lines."""

from itertools import pairwise

from peermr import core
from peermr.cli.common import FAILED
from peermr.cli.output.left_out import describe_notes
from peermr.cli.output.terminal import counted, duration, one_line, say, size, table
from peermr.client.outputs.resuming import describe_kept
from peermr.errors import JobFailed, describe_place, shorten
from peermr_protocol.records.messages import Status
from peermr_protocol.records.status import IdleSlots, JobStatus

_SHOWN_COUNTERS = 30
_SHOWN_SKIPPED = 10
_SHOWN_FUNCTIONS = 10


def report(job: JobStatus, *, has_output: bool = True, cluster: Status | None = None) -> None:
    """`cluster` is the last view of the nodes; None if the job ran without any."""
    if job.state == "succeeded":
        lines = summary_lines(job, has_output=has_output)
        say("\n".join(lines + [f"  {line}" for line in describe_plain_core(cluster)]), "good")
    else:
        say(
            str(JobFailed(job.id, job.failure, describe_kept(job))),
            "error" if job.failure else "warning",
        )


def exit_unless_succeeded(job: JobStatus) -> None:
    if job.state != "succeeded":
        raise SystemExit(FAILED)


def summary_lines(job: JobStatus, *, has_output: bool) -> list[str]:
    seconds = (job.finished_at or job.submitted_at) - job.submitted_at
    tally, attempts = job.tally, job.attempts
    read = counted(tally.input_records, "record")
    read += f"{' out of' if 'limit' in tally.notes else ','} {size(tally.input_bytes)}"
    wrote = f"{counted(job.output_records, 'record')}, {size(job.output_bytes)}"
    rows = [("read", read), ("tasks", _describe_tasks(job))]
    rows += _describe_steps(job)
    if attempts.block_maps:
        share = attempts.local_maps / attempts.block_maps
        rows.append(("local", f"{share:.0%} of maps ran on a node that held their block"))
    if job.skew is not None:
        sizes = f"{size(job.skew.size)}, and the median reducer {size(job.skew.median_size)}"
        rows.append(("skew", f"{job.skew.task} received {sizes}"))
    if job.idle is not None and "limit" not in tally.notes:  # which allows no more maps
        rows.append(("idle", _describe_idle(job.idle, job.steps)))
    if attempts.printed:
        rows.append(("logs", f"tasks printed something; `peermr logs {job.id}` shows it"))
    rows.append(("wrote", f"{wrote}, in {job.claim.output}" if has_output else wrote))
    return [
        f"job {job.id} succeeded in {duration(seconds)}",
        *table(rows, indent="  "),
        *_describe_counters(job),
        *_describe_profile(job),
        *_describe_skipped(job),
        *describe_notes(tally.notes),
    ]


def describe_plain_core(cluster: Status | None) -> list[str]:
    """A line if the work is done without the compiled core."""
    if cluster is None:
        return [] if core.COMPILED else [f"ran on the {core.describe()}"]
    alive = [node.info for node in cluster.nodes if node.alive and node.info]
    plain = [info.address for info in alive if info.plain_core]
    if not plain:
        return []
    return [
        f"the slower, plain Python core runs on {len(plain)} of {counted(len(alive), 'node')} "
        f"({one_line(shorten(', '.join(plain), 100))}); `peermr --version` there says why"
    ]


def _describe_tasks(job: JobStatus) -> str:
    tasks = [counted(job.maps.total, "map")]
    if job.reduces.total:
        tasks.append(counted(job.reduces.total, "reduce"))
    if job.steps > 1:
        tasks.append(f"in {job.steps} steps")
    if job.shuffle_bytes:
        tasks.append(f"{size(job.shuffle_bytes)} shuffled")
    attempts = job.attempts
    extra = {"failed": attempts.failed, "lost": attempts.lost, "backup": attempts.backups}
    return ", ".join(tasks + [counted(n, f"{kind} attempt") for kind, n in extra.items() if n])


def _describe_steps(job: JobStatus) -> list[tuple[str, str]]:
    if job.steps == 1:
        return []
    ends = [job.submitted_at, *(step.finished_at for step in job.finished_steps)]
    return [
        (f"step {number}", f"{duration(end - start)}, wrote {counted(step.records, 'record')}")
        for number, (step, (start, end)) in enumerate(
            zip(job.finished_steps, pairwise(ends), strict=True), 1
        )
    ]


def _describe_idle(idle: IdleSlots, steps: int) -> str:
    tasks = counted(idle.tasks, idle.kind) + (f" of step {idle.step + 1}" if steps > 1 else "")
    if idle.kind == "reduce":
        advice = f"-r {idle.slots} would use them all, if there are that many keys"
    else:
        advice = f"-m {idle.slots} would use them all, but no compressed file is split"
    return f"only {tasks} ran on {idle.slots} slots, for up to {duration(idle.seconds)}; {advice}"


def _describe_counters(job: JobStatus) -> list[str]:
    rows = [(name, f"{amount:,}") for name, amount in job.tally.counters.items()]
    if not rows:
        return []
    return [
        "  counters",
        *table(rows[:_SHOWN_COUNTERS], "    "),
        *_rest(len(rows), _SHOWN_COUNTERS),
    ]


def _describe_profile(job: JobStatus) -> list[str]:
    slowest = sorted(job.tally.profile.items(), key=lambda item: -item[1])[:_SHOWN_FUNCTIONS]
    rows = [(one_line(name), f"{seconds:,.3f} s") for name, seconds in slowest]
    heading = "  time in each function and the libraries that it calls, over all tasks"
    return [heading, *table(rows, "    ")] if rows else []


def _describe_skipped(job: JobStatus) -> list[str]:
    skipped = job.tally.skipped
    if not skipped:
        return []
    lines = [
        "    " + one_line(f"{describe_place(record.path, record.offset)}: {record.error}")
        for record in skipped[:_SHOWN_SKIPPED]
    ]
    heading = f"  skipped {counted(job.skipped_records, 'bad record')}"
    return [heading, *lines, *_rest(job.skipped_records, len(lines))]


def _rest(count: int, shown: int) -> list[str]:
    return [f"    and {count - shown:,} more, listed by --json and in _SUCCESS"] * (count > shown)
