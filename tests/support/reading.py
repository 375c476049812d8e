"""Plan and read files that lie in memory, as the map tasks of a job would."""

import io

from peermr.formats.inputs import read_split
from peermr.formats.splits import plan_splits
from peermr_protocol.records.spec import ReadOptions, Source


def plan(files, format="lines", maps=None, **options):
    """`files` maps paths to their bytes. Returns the sources and each task's splits."""
    sources = [Source(path, len(data), "1", format) for path, data in files.items()]
    tasks = plan_splits(sources, ReadOptions(**options), maps, lambda s: io.BytesIO(files[s.path]))
    return sources, tasks


def read_files(files, format="lines", maps=1, on_bad=None, **options):
    sources, tasks = plan(files, format, maps, **options)
    records = []
    for task in tasks:
        for split in task:
            source = sources[split.source]
            file = io.BytesIO(files[source.path])
            for keys, values in read_split(file, source, split, ReadOptions(**options), on_bad):
                records += zip(keys, values, strict=True)
    return records


def read(data, format="lines", maps=1, path="/in", **options):
    return read_files({path: data}, format, maps, **options)


def values(data, format="lines", **options):
    return [value for _, value in read(data, format, **options)]
