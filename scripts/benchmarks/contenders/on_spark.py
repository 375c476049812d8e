"""PySpark's RDDs on `local[2]`, already up and warm, with the job's own per-record functions."""

import os
import sys
from functools import partial
from operator import add
from pathlib import Path

from pyspark import SparkConf, SparkContext

from scripts.benchmarks.contenders.common import as_line, files_of, job_of, time_runs

PARTITIONS = 4


def _add_pairs(left: tuple[int, int], right: tuple[int, int]) -> tuple[int, int]:
    return left[0] + right[0], left[1] + right[1]


def run(spark: SparkContext, workload: str, source: Path, output: Path) -> None:
    job = job_of(workload)
    if source.is_dir():  # textFile and wholeTextFiles take minutes over so many files
        paths = spark.parallelize(files_of(source), PARTITIONS)
        lines = paths.flatMap(lambda path: path.read_text("utf-8").splitlines())
    else:
        lines = spark.textFile(str(source), PARTITIONS)
    pairs = lines.flatMap(partial(job.mapper, None))
    if workload == "sort":
        pairs = pairs.sortByKey(numPartitions=PARTITIONS)
    elif workload == "group":
        reducer = job.reducer
        pairs = pairs.groupByKey(PARTITIONS).flatMap(lambda group: reducer(*group))
    elif workload != "grep":
        pairs = pairs.reduceByKey(_add_pairs if workload == "tuples" else add, PARTITIONS)
    pairs.map(lambda pair: as_line(*pair)).saveAsTextFile(str(output))


if __name__ == "__main__":
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.python.worker.memory": "1g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with SparkContext("local[2]", "race", conf=SparkConf().setAll(settings.items())) as context:
        context.parallelize(range(10_000), 4).map(lambda n: (n % 7, n)).reduceByKey(add).collect()
        time_runs(partial(run, context))
