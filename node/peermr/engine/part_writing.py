"""How a task's part is written: in the job's format in the last step, and as records before."""

from collections.abc import Sequence

from msgspec.structs import replace

from peermr.engine.sort import Region
from peermr.engine.task import Task
from peermr.formats import registry
from peermr.formats.interface import Write, WriteOptions
from peermr.formats.null_keys import null_keys_of
from peermr.formats.outputs import PairWriter, own_codec
from peermr.job.definition import Job
from peermr_protocol.records.attempts import Part


def pair_writer(task: Task[Job], write: Write, regions: Sequence[Region]) -> PairWriter:
    """`regions` are a reduce's input."""
    spec, step, order = task.spec, task.step, task.order
    if task.stage.sampling or task.stage.step < len(task.job.steps) - 1:
        return PairWriter(write, registry.EXACT)
    if step.reducer is None:
        function = step.mapper or step.batch_mapper
        null_keys = null_keys_of(function, reduces=False, others=order.has_keys)
    else:
        others = sum(region.size for region in regions) < order.shuffled_bytes
        null_keys = null_keys_of(step.reducer, reduces=True, others=others)
    format = task.output_format
    return PairWriter(write, format, spec.output_compression, _options(task), null_keys)


def finish_part(task: Task[Job]) -> Part:
    """The work of a finishing stage's task: from one staged draft to the part that is published."""
    format, staging = registry.output_format(task.spec.output_format), task.workspace.staging
    [draft] = task.order.parts
    assert draft.layout is not None
    with staging.open_part(draft) as source, staging.create_part(task.attempt.id) as file:
        format.finish(source, file.write, task.order.schemas, _options(task))
        return replace(file.finish(draft.records), layout=replace(draft.layout, schema=b""))


def _options(task: Task[Job]) -> WriteOptions:
    spec = task.spec
    return WriteOptions(
        raw_csv=spec.raw_csv,
        codec=own_codec(task.output_format, spec.output_compression),
        schema=task.job.output_schema,
        input_types=spec.input_types,
        job_writer=task.job.writer,
        scratch=task.workspace.scratch,
    )
