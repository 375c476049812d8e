"""Checking the names in a dataset's `types` against its files."""

from collections.abc import Collection, Sequence

from peermr.errors import InputError, NodeError, Refused, shorten
from peermr.formats.job_inputs import JobInputs
from peermr.formats.registry import input_format
from peermr.formats.unpacking.files import first_file, format_of
from peermr.notes import taking_notes
from peermr.storage.input.sources import open_source
from peermr_protocol.records.spec import ReadOptions, Source


def has_cells(typed: Collection[str], sources: Sequence[Source], options: ReadOptions) -> bool:
    """Whether any file has cells for `types` to convert.

    Some files may lack a column. One that all lack is misspelt, which would leave its cells as
    text, so that is refused.
    """
    inputs, lacking = JobInputs(sources, options), set(typed)
    example: Sequence[str] | None = None
    for source in [sources[0], *reversed(sources[1:])]:  # a new column is likeliest in the last
        try:
            with taking_notes(), open_source(source) as file:
                format = input_format(source.format)
                first = first_file(format, inputs.describe(source, file), source.size)
                names = format_of(first, format).text_columns(first) if first else None
        except (InputError, NodeError):
            return True  # its check or its map says what is wrong
        lacking.difference_update(names or ())
        if not lacking or (first and first.in_archive):
            return True
        example = example or (example if names is None else names)
    if example:
        raise Refused(
            f"`types` names the column {min(lacking)!r}, which no file has; "
            f"the columns are {shorten(', '.join(map(repr, example)), 300)}"
        )
    return example is not None
