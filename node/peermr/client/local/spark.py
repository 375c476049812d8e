"""Running a planned job on Spark: the driver's side. Spark schedules and shuffles, and no more."""

import importlib.util
import os
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from peermr.client.claiming import run_plan
from peermr.client.local import spark_tasks
from peermr.client.local.stage_loop import run_stages
from peermr.client.planning import PlannedJob
from peermr.errors import Refused
from peermr.job.sharing.stored import Stored, blocks_of, own_block
from peermr_protocol.records.attempts import Failure, Receipt, Verdict
from peermr_protocol.records.lineage import Basis
from peermr_protocol.records.needs import declared_needs
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.status import JobStatus

_SHOWN_CHARACTERS = 500
_CANCEL_SECONDS = 0.1


@contextmanager
def spark_context(
    master: str | None, name: str, *, backups: bool = True, cpus: int = 1
) -> Iterator[Any]:
    """A SparkContext. With no `master`, that of the program's SparkSession, if it has one.

    Otherwise Spark's own configuration names the master.
    """
    _check_installed()
    from pyspark import SparkConf, SparkContext
    from pyspark.sql import SparkSession

    if master is None and (session := SparkSession.getActiveSession()) is not None:
        yield session.sparkContext
        return
    settings = SparkConf().set("spark.ui.showConsoleProgress", str(sys.stderr.isatty()).lower())
    if not backups:
        settings.set("spark.speculation", "false")
    if cpus > 1:  # Spark would give that many threads also to the tasks that ask for one
        settings.set("spark.task.cpus", str(cpus)).setExecutorEnv("OMP_NUM_THREADS", "1")
    errors: tuple[type[Exception], ...] = (*_spark_errors(), ValueError)  # a second context
    try:
        context = SparkContext(master, f"peermr {name}", conf=settings)
    except errors as error:
        setting = f" with spark.task.cpus={cpus}, for CPUS" * (cpus > 1)
        raise Refused(f"Spark did not start{setting}: {_gist(error)}") from None
    try:
        if not context.getConf().contains("spark.log.level"):
            context.setLogLevel("OFF")  # or each failed task buries its error in Java's frames
        if is_local(context) and "PYSPARK_PYTHON" not in os.environ:
            context.pythonExec = sys.executable  # the one that is known to have peermr
        context.environment["PYTHONHASHSEED"] = "0"
        yield context
    finally:
        context.stop()


def cpus_on_spark(spec: JobSpec) -> int:
    """The most that a task needs. Raises Refused for the needs that Spark would not honour."""
    for needs in (declared := declared_needs(spec)):
        if needs.gpus or needs.memory_bytes:
            name = "gpus" if needs.gpus else "task_memory"
            raise Refused(
                f"{name.upper()}, or `{name}=`, does not work on Spark, which gives memory and "
                "GPUs to executors by its own configuration"
            )
    return max((needs.cpus for needs in declared), default=1)


def is_local(context: Any) -> bool:
    return bool(context.master.startswith("local"))


class SparkRun:
    """One job on Spark. `stored` are the shared and large values that its pickles refer to."""

    def __init__(self, plan: PlannedJob, context: Any, stored: Iterable[Stored] = ()) -> None:
        self._plan, self._context, self._stored = plan, context, stored
        self._is_cancelled = False
        self._has_ended = threading.Event()

    def run(self) -> JobStatus:
        try:
            if reason := spark_tasks.unmet_packages(self._plan.draft):
                raise Refused(reason)
            self._check_what_executors_see()
            self._check_cpus()
            for path in filter(None, map(own_block, blocks_of(self._stored))):
                self._context.addFile(str(path))  # which each executor fetches once
            return run_plan(self._plan, self._run_stages)
        finally:
            self._has_ended.set()

    def cancel(self) -> None:
        """Make `run` return soon. Any thread may call this."""
        self._is_cancelled = True
        threading.Thread(target=self._cancel_until_ended, daemon=True).start()

    def _cancel_until_ended(self) -> None:
        """Spark cancels only the stage that it has, and the next may be on its way there."""
        while not self._has_ended.wait(_CANCEL_SECONDS):
            self._context.cancelJobsWithTag(self._plan.draft.id)

    def _check_cpus(self) -> None:
        given = int(self._context.getConf().get("spark.task.cpus", "1"))
        if (cpus := cpus_on_spark(self._plan.draft)) > given:
            raise Refused(
                f"CPUS is more than Spark gives a task: one needs cpus={cpus}, and "
                f"spark.task.cpus is {given}; set that in the SparkSession, before `connect`"
            )

    def _check_what_executors_see(self) -> None:
        spec, master = self._plan.draft, self._context.master
        if is_local(self._context):
            return
        if spec.claim.is_temporary:
            raise Refused(f"on {master}, a job needs -o: a place that executors see")
        if any(source.spooled for source in spec.sources):
            raise Refused(
                f"on {master}, items, --range and stdin do not work: executors cannot see "
                "this machine's temp folder"
            )

    def _run_stages(self, spec: JobSpec) -> Verdict:
        self._context.addJobTag(spec.id)  # for this thread
        shared_spec = self._context.broadcast(spec)
        try:
            return run_stages(spec, partial(_run_stage, self._context, shared_spec))
        except _spark_errors() as error:
            if self._is_cancelled:
                return Verdict("cancelled")
            return Verdict("failed", failure=_failure_of(error))
        finally:
            self._context.removeJobTag(spec.id)
            shared_spec.destroy()


def _run_stage(
    context: Any, shared_spec: Any, number: int, basis: Basis, kept: dict[int, Receipt]
) -> list[Receipt] | Failure:
    stage = shared_spec.value.stages[number]
    tasks = spark_tasks.StageTasks(shared_spec, number, basis)
    kept = {} if stage.reducers else kept  # only a reducer learns what the maps add up to
    due = [index for index in range(stage.maps) if index not in kept]
    results = context.parallelize(due, len(due)).flatMap(tasks.map)
    if stage.reducers:
        shuffled = results.partitionBy(stage.reducers, int)  # the key is the reducer's number
        results = shuffled.mapPartitionsWithIndex(tasks.reduce)
    receipts: list[Receipt] = [*kept.values(), *results.collect()]
    if len({receipt.digest for receipt in receipts}) > 1:
        cause = (
            "Spark ran a map again and it gave other pairs, so the reducers saw different "
            "inputs; run the job again, or make its mapper deterministic"
        )
        return Failure("region", cause)
    return sorted(receipts, key=lambda receipt: receipt.attempt.index)


def _check_installed() -> None:
    if importlib.util.find_spec("pyspark") is None:
        raise Refused("--engine spark needs pyspark: install peermr with its extra, peermr[spark]")
    home = os.environ.get("JAVA_HOME")
    if shutil.which("java", path=os.path.join(home, "bin") if home else None) is None:
        place = f"JAVA_HOME ({home})" if home else "PATH, and JAVA_HOME is not set"
        raise Refused(f"--engine spark needs Java 17 or later, but there is no java in {place}")


def _spark_errors() -> tuple[type[Exception], ...]:
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    return Py4JError, PySparkException


def _failure_of(error: Exception) -> Failure:
    if failure := spark_tasks.failure_in(str(error)):
        return failure
    message = f"Spark gave up: {_gist(error)}"
    if "No module named 'peermr" in message:
        message += " (install peermr for the Python that the executors run)"
    return Failure("node", message)


def _gist(error: Exception) -> str:
    """The line that says most: an executor's Python error if there is one, else Java's."""
    lines = [line for line in str(error).splitlines() if line and not line[0].isspace()]
    python = [line for line in lines if line.partition(":")[0].isidentifier() and "Error" in line]
    java = [line.removeprefix(": ") for line in lines if line.startswith(": ")]
    return next(iter(python + java + lines), type(error).__name__)[:_SHOWN_CHARACTERS]
