"""Plan and read files that lie in memory, as the map tasks of a job would."""

import io
import tarfile
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import peermr
from peermr.client.finished_outputs import output_parts
from peermr.formats.interface import raise_error
from peermr.formats.job_inputs import JobInputs
from peermr.formats.registry import input_format
from peermr.formats.scans.scanning import Scan, files_of_split, scan
from peermr.formats.unpacking.files import format_of
from peermr.plan.splits import plan_splits
from peermr_protocol.records.spec import ReadOptions, Source

MB = 1 << 20


class CountingFile(io.BytesIO):
    count = 0  # of the bytes read

    def read(self, size=-1):
        data = super().read(size)
        self.count += len(data)
        return data


def sources_of(sizes, suffix=""):
    return [Source(f"/{index}{suffix}", size, "1") for index, size in enumerate(sizes)]


def plan_sizes(sources, maps=None):
    return plan_splits(sources, ReadOptions(), maps, lambda _: io.BytesIO(), copies=False).splits


def archive_of(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def divide(files, format="lines", maps=None, layout=None, **options):
    """`files` maps paths to their bytes. Returns the sources, each task's splits, and the scans."""
    sources = [Source(path, len(data), "1", format, layout=layout) for path, data in files.items()]
    read = ReadOptions(**options)
    return sources, *plan_splits(
        sources, read, maps, lambda s: io.BytesIO(files[s.path]), many=True
    )


def plan(*arguments, **options):
    return divide(*arguments, **options)[:2]


def scan_files(files, sources, tasks, scans, **options):
    """The part of each scan."""
    inputs, parts = JobInputs(sources, ReadOptions(**options)), []
    for scanned in scans:
        source, part = sources[scanned.source], io.BytesIO()
        stored = inputs.describe(source, io.BytesIO(files[source.path]))
        scan(input_format(source.format), stored, scanned, chain(*tasks), part.write)
        parts.append(part.getvalue())
    return parts


def records_in(format, given, start, end):
    return format.read(given, start, end)


def rows_of_tables(format, given, start, end):
    """For `how`: the records, by way of Arrow batches where the format has them."""
    for keys, batch in format.read_tables(given, start, end):
        if not isinstance(batch, list):
            from peermr.formats.arrow.to_python import to_rows

            batch = to_rows(batch)
        yield keys, batch


def read_tasks(
    files, format="lines", maps=1, on_bad=raise_error, layout=None, how=records_in, **options
):
    """The records of each task, as one worker that runs them all would read them."""
    sources, tasks, scans = divide(files, format, maps, layout, **options)
    inputs, reader = JobInputs(sources, ReadOptions(**options)), input_format(format)
    parts = scan_files(files, sources, tasks, scans, **options)

    def read_split(split):
        source = sources[split.source]
        own = [
            Scan(range(scanned.start, scanned.end), str(scanned), partial(io.BytesIO, part))
            for scanned, part in zip(scans, parts, strict=True)
            if scanned.source == split.source
        ]
        open = partial(io.BytesIO, files[source.path])
        describe = partial(inputs.describe, source)
        ends = range(split.start, split.end)
        with files_of_split(reader, open, describe, ends, own, inputs.kept_for(source)) as found:
            for given, start, end in found:
                own_format = format_of(given, reader)
                for batch in how(own_format, replace(given, on_bad=on_bad), start, end):
                    yield from zip(*batch, strict=True)

    return [[record for split in task for record in read_split(split)] for task in tasks]


def read_files(*arguments, **options):
    return list(chain.from_iterable(read_tasks(*arguments, **options)))


def read(data, format="lines", maps=1, path="/in", **options):
    return read_files({path: data}, format, maps, **options)


def values(data, format="lines", **options):
    return [value for _, value in read(data, format, **options)]


def rows_of(given):
    """What a job gets of `peermr.items(given)`."""
    saved = peermr.items(given)
    return values(Path(saved).read_bytes(), "items", maps=2)


def part_paths(output):
    return [part.path for part in output_parts(output)]
