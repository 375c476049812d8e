"""Running a planned job on Spark: the driver's side. Spark schedules and shuffles, and no more."""

import importlib.util
import logging
import os
import shutil
import sys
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
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.status import JobStatus

_SHOWN_CHARACTERS = 500


@contextmanager
def spark_context(master: str | None, name: str, *, backups: bool = True) -> Iterator[Any]:
    """A SparkContext. With no `master`, Spark's own configuration names it."""
    _check_installed()
    from pyspark import SparkConf, SparkContext

    settings = SparkConf().set("spark.ui.showConsoleProgress", str(sys.stderr.isatty()).lower())
    if not backups:
        settings.set("spark.speculation", "false")
    try:
        context = SparkContext(master, f"peermr {name}", conf=settings)
    except _spark_errors() as error:
        raise Refused(f"Spark did not start: {_gist(error)}") from None
    logging.disable(logging.ERROR)  # py4j would log its own traceback at Ctrl-C
    try:
        if not context.getConf().contains("spark.log.level"):
            context.setLogLevel("OFF")  # or each failed task buries its error in Java's frames
        if is_local(context) and "PYSPARK_PYTHON" not in os.environ:
            context.pythonExec = sys.executable  # the one that is known to have peermr
        context.environment["PYTHONHASHSEED"] = "0"
        yield context
    finally:
        context.stop()
        logging.disable(logging.NOTSET)


def is_local(context: Any) -> bool:
    return bool(context.master.startswith("local"))


def run_on_spark(plan: PlannedJob, context: Any, stored: Iterable[Stored] = ()) -> JobStatus:
    """`stored` are the shared and large values that the job's pickles refer to."""
    for path in filter(None, map(own_block, blocks_of(stored))):
        context.addFile(str(path))  # which each executor fetches once
    return run_plan(plan, partial(_run_job, context))


def _run_job(context: Any, spec: JobSpec) -> Verdict:
    try:
        return run_stages(spec, partial(_run_stage, context, context.broadcast(spec)))
    except _spark_errors() as error:
        return Verdict("failed", failure=_failure_of(error))


def _run_stage(
    context: Any, shared_spec: Any, number: int, basis: Basis
) -> list[Receipt] | Failure:
    stage = shared_spec.value.stages[number]
    tasks = spark_tasks.StageTasks(shared_spec, number, basis)
    results = context.parallelize(range(stage.maps), stage.maps).flatMap(tasks.map)
    if stage.reducers:
        shuffled = results.partitionBy(stage.reducers, int)  # the key is the reducer's number
        results = shuffled.mapPartitionsWithIndex(tasks.reduce)
    receipts: list[Receipt] = results.collect()
    if len({receipt.digest for receipt in receipts}) > 1:
        cause = (
            "Spark ran a map again and it gave other pairs, so the reducers saw different "
            "inputs; run the job again, or make its mapper deterministic"
        )
        return Failure("region", cause)
    return receipts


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
