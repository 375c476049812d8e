"""Plan and read files that lie in memory, as the map tasks of a job would."""

import io
from dataclasses import replace

from peermr.client.finished_outputs import output_parts
from peermr.formats.interface import raise_error
from peermr.formats.job_inputs import JobInputs
from peermr.formats.registry import input_format
from peermr.formats.unpacking.files import format_of, unpack
from peermr.plan.splits import plan_splits
from peermr_protocol.records.spec import ReadOptions, Source

MB = 1 << 20


def sources_of(sizes, suffix=""):
    return [Source(f"/{index}{suffix}", size, "1") for index, size in enumerate(sizes)]


def plan_sizes(sources, maps=None):
    return plan_splits(sources, ReadOptions(), maps, lambda source: io.BytesIO())


def plan(files, format="lines", maps=None, layout=None, **options):
    """`files` maps paths to their bytes. Returns the sources and each task's splits."""
    sources = [Source(path, len(data), "1", format, layout=layout) for path, data in files.items()]
    tasks = plan_splits(sources, ReadOptions(**options), maps, lambda s: io.BytesIO(files[s.path]))
    return sources, tasks


def read_files(files, format="lines", maps=1, on_bad=raise_error, layout=None, **options):
    sources, tasks = plan(files, format, maps, layout, **options)
    inputs, reader = JobInputs(sources, ReadOptions(**options)), input_format(format)
    records = []
    for task in tasks:
        for split in task:
            source = sources[split.source]
            file = io.BytesIO(files[source.path])
            given = replace(inputs.describe(source, file), on_bad=on_bad)
            for unpacked in unpack(reader, given, split.start, split.end):
                for keys, values in format_of(unpacked.given, reader).read(*unpacked):
                    records += zip(keys, values, strict=True)
    return records


def read(data, format="lines", maps=1, path="/in", **options):
    return read_files({path: data}, format, maps, **options)


def values(data, format="lines", **options):
    return [value for _, value in read(data, format, **options)]


def part_paths(output):
    return [part.path for part in output_parts(output)]
