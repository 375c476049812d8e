"""What a job needs beyond its steps, if its output's parts must agree on their columns."""

from contextlib import suppress

from msgspec.structs import replace

from peermr.errors import InputError, NodeError
from peermr.formats import registry
from peermr.formats.job_inputs import JobInputs
from peermr.formats.unpacking.files import first_file, format_of
from peermr.notes import taking_notes
from peermr.plan.needs import only_to_load
from peermr.storage.input.sources import open_source
from peermr_protocol.records.spec import JobSpec, Stage, StageInput


def with_finishing(spec: JobSpec) -> JobSpec:
    """If the format's parts may have to be finished, add the stage that does so."""
    if not registry.output_format(spec.output_format).may_need_finishing:
        return spec
    last = spec.stages[-1]
    parts = StageInput((0, last.parts), len(spec.stages) - 1)
    needs = only_to_load(last.reduce_needs if last.reducers else last.map_needs)
    stages = (*spec.stages, Stage(last.step + 1, last.parts, 0, (parts,), "finishing", needs))
    return replace(spec, stages=stages, input_types=_input_types(spec))


def _input_types(spec: JobSpec) -> bytes:
    """The column types of the first input file that has any. At most two files are opened."""
    inputs = JobInputs(spec.sources, spec.read)
    filled = [source for source in spec.sources if source.size]
    typed = [s for s in filled if registry.input_format(s.format).has_column_types][:1]
    unknown = [source for source in filled if source.may_be][:1]
    for source in sorted(typed + unknown, key=filled.index):
        format = registry.input_format(source.format)
        # Its map says what is wrong with it, and what it leaves out.
        with suppress(InputError, NodeError), taking_notes(), open_source(source) as file:
            first = first_file(format, inputs.describe(source, file), source.size)
            if first and format_of(first, format).has_column_types:
                return format_of(first, format).column_types(first)
    return b""
