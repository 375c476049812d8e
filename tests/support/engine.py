"""Running jobs through the engine alone, with no cluster."""

import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from peermr.client.local.stage_loop import run_sequentially
from peermr.formats.records import RecordsWriter, read_records
from peermr.job.as_plan import plan_of
from peermr.job.definition import Job
from peermr.job.travel.job_file import load_job_file
from peermr.job.travel.packing import pack_job_file
from peermr.plan.scans import with_scans
from peermr.plan.splits import plan_splits
from peermr.plan.stages import plan_stages
from peermr.storage.blocks import BlockStaging, BlockStore
from peermr.storage.input.sources import open_source, pin
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.spec import Claim, Code, JobSpec, ReadOptions


@dataclass
class Ran:
    verdict: Verdict
    contents: list[bytes]
    parts: list[list[tuple]]

    @property
    def pairs(self):
        assert self.verdict.state == "succeeded", self.verdict.failure
        return [pair for part in self.parts for pair in part]

    @property
    def failure(self):
        assert self.verdict.state == "failed"
        return self.verdict.failure


def write_job(folder, text, name="job.py"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def write_input(path, data):
    """Text becomes a file of lines, and a list of pairs a records file."""
    if isinstance(data, str):
        path.write_bytes(data.encode())
        return pin(str(path))
    with path.open("wb") as file:
        writer = RecordsWriter(file.write)
        writer.write([key for key, _ in data], [value for _, value in data])
        writer.close()
    return replace(pin(str(path)), format="records")


def make_staging(folder):
    store = BlockStore(folder / "blocks")
    return BlockStaging(store, store.path)


def stages_of(job, maps, *arguments, **options):
    return plan_stages(plan_of(job), {(0, None): (0, maps)}, *arguments, **options)


def make_spec(job, sources, *, maps=None, reducers=None, packed=None, **settings):
    code, large = packed or (Code("pickle", "", {}), {})
    splits, scans = plan_splits(sources, ReadOptions(), maps or len(sources), open_source)
    splits, stages = with_scans(splits, stages_of(job, len(splits), 1, reducers), scans)
    return JobSpec(
        id="job",
        name="job",
        submitted_at=0,
        code=replace(code, large_files={name: len(sources) + i for i, name in enumerate(large)}),
        sources=(*sources, *(pin(str(path)) for path in large.values())),
        splits=splits,
        stages=stages,
        claim=Claim("job", "", 0, ""),
        **{"output_format": "records", **settings},
    )


def run(job, *inputs, input_format=None, **settings):
    """Run a Job as it is, or a job file as it would travel. Inputs are in-0, in-1, ..."""
    if not isinstance(job, Job):
        path, job = job, load_job_file(job, settings.get("params", {}))
        settings["packed"] = pack_job_file(path, job)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sources = [write_input(folder / f"in-{i}", data) for i, data in enumerate(inputs)]
        if input_format := "reader" if job.reader else input_format:
            sources = [replace(source, format=input_format) for source in sources]
        spec, staging = make_spec(job, sources, **settings), make_staging(folder)
        verdict = run_sequentially(spec, staging, folder, None if "packed" in settings else job)
        ran = Ran(verdict, [], [])
        for part in verdict.parts:
            with staging.open_part(part) as file:
                ran.contents.append(file.read())
                if spec.output_format == "records":
                    file.seek(0)
                    batches = read_records(file, part.name, job.modules)
                    ran.parts.append([p for batch in batches for p in zip(*batch, strict=True)])
        return ran


def listed(key, values):
    yield key, list(values)


def summed(key, values):
    yield key, sum(values)


def each(key, values):
    for value in values:
        yield key, value
