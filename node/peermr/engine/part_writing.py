"""How a task's part is written: in the job's format in the last stage, and as records before."""

from collections.abc import Sequence

from peermr.engine.sort import Region
from peermr.engine.task import Task
from peermr.formats.interface import Write, WriteOptions
from peermr.formats.null_keys import null_keys_of
from peermr.formats.outputs import PairWriter
from peermr.formats.registry import EXACT
from peermr.job.definition import Job


def pair_writer(task: Task[Job], write: Write, regions: Sequence[Region]) -> PairWriter:
    """`regions` are a reduce's input."""
    spec, step, order = task.spec, task.step, task.order
    if task.attempt.stage < len(spec.stages) - 1:
        return PairWriter(write, EXACT)
    if step.reducer is None:
        function = step.mapper or step.batch_mapper
        null_keys = null_keys_of(function, reduces=False, others=order.has_keys)
    else:
        others = sum(region.size for region in regions) < order.shuffled_bytes
        null_keys = null_keys_of(step.reducer, reduces=True, others=others)
    options = WriteOptions(raw_csv=spec.raw_csv)
    scratch = task.workspace.scratch
    return PairWriter(
        write, task.output_format, spec.output_compression, options, null_keys, scratch
    )
