"""The summary of a job that succeeded. The command prints it, and Python warns of some of it."""

from peermr import core
from peermr.client.reporting.terminal import counted, duration, size, table
from peermr.client.reporting.wordings import Remark, remarks_on
from peermr.errors import describe_place, one_line, shorten
from peermr_protocol.records.messages import Status
from peermr_protocol.records.outcomes import seconds_of
from peermr_protocol.records.status import IdleSlots, JobStatus, Skew

_SHOWN_COUNTERS = 30
_SHOWN_SKIPPED = 10
_SHOWN_FUNCTIONS = 10


def summary_lines(
    job: JobStatus, cluster: Status | None = None, *, has_output: bool = True
) -> list[str]:
    seconds = (job.finished_at or job.submitted_at) - job.submitted_at
    remarks = summary_of(job, cluster, has_output=has_output)
    lines = table([(remark.label, remark.sentence) for remark in remarks if remark.label])
    lines += [line for remark in remarks if not remark.label for line in remark.lines()]
    return [f"job {job.id} succeeded in {duration(seconds)}", *(f"  {line}" for line in lines)]


def summary_of(job: JobStatus, cluster: Status | None, *, has_output: bool = True) -> list[Remark]:
    """`cluster` is the last view of the nodes; None if the job ran without any."""
    tally, attempts = job.tally, job.attempts
    read = counted(tally.input_records, "record")
    read += f"{' out of' if 'limit' in tally.notes else ','} {size(tally.input_bytes)}"
    wrote = f"{counted(job.output_records, 'record')}, {size(job.output_bytes)}"
    ran_again = bool(attempts.failed or attempts.lost)
    remarks = [
        _figure("read", read),
        Remark(_describe_tasks(job), label="tasks", stands_out=ran_again),
        *(_figure(*row) for row in _describe_steps(job)),
    ]
    if attempts.block_maps:
        share = attempts.local_maps / attempts.block_maps
        remarks.append(_figure("local", f"{share:.0%} of maps ran on a node that held their block"))
    if job.skew is not None:
        remarks.append(Remark(describe_skew(job.skew), label="skew"))
    if job.idle is not None and "limit" not in tally.notes:  # which allows no more maps
        remarks.append(Remark(_describe_idle(job.idle, job.steps), label="idle"))
    if attempts.printed:
        printed = f"tasks printed something; `peermr logs {job.id}` shows it"
        remarks.append(Remark(printed, label="logs"))
    return [
        *remarks,
        _figure("wrote", f"{wrote}, in {job.claim.output}" if has_output else wrote),
        *_describe_counters(job),
        *_describe_profile(job),
        *_describe_skipped(job),
        *remarks_on(tally.notes),
        *map(Remark, describe_plain_core(cluster)),
    ]


def _figure(label: str, text: str) -> Remark:
    return Remark(text, label=label, stands_out=False)


def describe_skew(skew: Skew) -> str:
    """For the summary and the dashboard."""

    def work(size_bytes: int, values: int, seconds: float) -> str:
        figures = f"{counted(values, 'value')}, " * bool(skew.values) + duration(seconds)
        took = f" ({figures})" if skew.values or skew.key_seconds else ""
        return size(size_bytes) + took

    own = work(skew.size, skew.values, skew.seconds)
    median = work(skew.median_size, skew.median_values, skew.median_seconds)
    key = "" if skew.key is None else f"; the largest share was for the key {skew.key}"
    key += f" ({duration(skew.key_seconds)})" * bool(skew.key_seconds)
    return f"{skew.task} received {own}, and the median reducer {median}{key}"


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
    seconds = seconds_of(job.finished_steps, job.submitted_at, job.finished_at or 0.0)
    labels = {number: f" ({step.label})" for number, step in enumerate(job.by_step) if step.label}
    return [
        (
            f"step {number + 1}",
            f"{duration(took)}, wrote {counted(step.records, 'record')}{labels.get(number, '')}",
        )
        for number, (step, took) in enumerate(zip(job.finished_steps, seconds, strict=True))
    ]


def _describe_idle(idle: IdleSlots, steps: int) -> str:
    tasks = counted(idle.tasks, idle.kind) + (f" of step {idle.step + 1}" if steps > 1 else "")
    if idle.kind == "reduce":
        advice = f"-r {idle.slots} would use them all, if there are that many keys"
    else:
        advice = f"-m {idle.slots} would use them all, if the input can be cut that finely"
    return f"only {tasks} ran on {idle.slots} slots, for up to {duration(idle.seconds)}; {advice}"


def _describe_counters(job: JobStatus) -> list[Remark]:
    rows = [(name, f"{amount:,}") for name, amount in job.tally.counters.items()]
    shown = tuple(table(rows[:_SHOWN_COUNTERS]))
    rest = _rest(len(rows) - len(shown))
    return [Remark("counters", shown, rest=rest, stands_out=False)] if rows else []


def _describe_profile(job: JobStatus) -> list[Remark]:
    slowest = sorted(job.tally.profile.items(), key=lambda item: -item[1])[:_SHOWN_FUNCTIONS]
    rows = [(name, f"{seconds:,.3f} s") for name, seconds in slowest]
    heading = "time in each function and the libraries that it calls, over all tasks"
    return [Remark(heading, tuple(table(rows)))] if rows else []


def _describe_skipped(job: JobStatus) -> list[Remark]:
    shown = tuple(
        f"{describe_place(record.path, record.offset)}: {record.error}"
        for record in job.tally.skipped[:_SHOWN_SKIPPED]
    )
    heading = f"skipped {counted(job.skipped_records, 'bad record')}"
    return [Remark(heading, shown, rest=_rest(job.skipped_records - len(shown)))] if shown else []


def _rest(count: int) -> str:
    return f"and {count:,} more, listed by --json and in _SUCCESS" if count else ""
