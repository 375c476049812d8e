"""Whole jobs, from real files to a real output, in the test's own process."""

import os
from pathlib import Path

import peermr
from peermr.client.local.sequential import run_here
from peermr.client.planning import pack, plan_job
from peermr.formats.records import RecordsWriter

COPY = peermr.Job(steps=[peermr.Step()])


def run(job, *inputs, output=None, for_one=None, **options):
    """Writes to a new name in the current folder, as records unless the options say otherwise."""
    options = {"output_format": "records", **options}
    output = output or f"out-{os.urandom(4).hex()}"
    plan = plan_job(pack(job, options, inputs), inputs, output, options, for_one)
    return peermr.Result(run_here(plan))


def values_of(*inputs, **options):
    """The values that a job gets from these inputs."""
    return [value for _, value in run(COPY, *inputs, **options)]


def pairs_input(pairs):
    path = Path(f"in-{os.urandom(4).hex()}")
    with path.open("wb") as file:
        writer = RecordsWriter(file.write)
        writer.write([key for key, _ in pairs], [value for _, value in pairs])
        writer.close()
    return peermr.Input(path, format="records")


def text_of(result):
    return "".join(Path(part).read_bytes().decode() for part in result.parts)


def counts(result):
    return {kind: note.count for kind, note in result.notes.items()}
