"""Running a job over a list, inside the calling process, for a job's own unit tests."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, chdir
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from peermr.client.local.stage_loop import run_sequentially
from peermr.engine.sort import as_pair
from peermr.errors import InputError, JobFailed, Refused
from peermr.formats.records import RecordsWriter, read_records
from peermr.formats.registry import EXACT
from peermr.job.definition import Job, job_from_module
from peermr.job.packing import imported_job
from peermr.job.params import pack_params
from peermr.job.stages import plan_stages
from peermr.storage.blocks import BlockStaging, BlockStore
from peermr.storage.input.sources import pin
from peermr_protocol.records.attempts import Counters
from peermr_protocol.records.spec import Claim, Code, JobSpec, Source, Split

__all__ = ["Output", "run"]

_JOB_ID = "test"
_DEFAULT_REDUCERS = 3

Pair = tuple[Any, Any]


class Output(list[Pair]):
    """A job's pairs, part after part, with their types intact."""

    counters: Counters


def run(
    job: Job | ModuleType | str | os.PathLike[str],
    pairs: Iterable[Pair] | Mapping[str, Iterable[Pair]],
    *,
    maps: int = 3,
    reducers: int | None = None,
    params: Mapping[str, str] | None = None,
    skip_bad_records: int = 0,
) -> Output:
    """Run a `peermr.Job`, a job file or its imported module over `(key, value)` pairs.

    The pairs are cut among several maps, encoded, shuffled to several reducers (3, unless the job
    or `reducers` says otherwise) and decoded as on a cluster, so that wrong assumptions show.
    A dict of names and pairs stands for named inputs. Raises `peermr.JobFailed`.
    """
    if maps < 1:
        raise Refused(f"maps must be at least 1, not {maps}")
    settings = {str(name): str(value) for name, value in (params or {}).items()}
    with tempfile.TemporaryDirectory(prefix="peermr-") as name, ExitStack() as stack:
        folder = Path(name)
        sources = _write_inputs(pairs, maps, folder)
        loaded = _load(job, settings, stack)
        spec = JobSpec(
            id=_JOB_ID,
            name=_JOB_ID,
            submitted_at=0,
            code=Code("pickle", "", {}),
            sources=tuple(sources),
            splits=tuple((Split(i, 0, source.size),) for i, source in enumerate(sources)),
            stages=plan_stages(loaded, len(sources), _DEFAULT_REDUCERS, reducers),
            claim=Claim(_JOB_ID, name, 0, ""),
            output_format=EXACT,
            params=settings,
            skip_bad_records=skip_bad_records,
        )
        store = BlockStore(folder / "blocks")
        staging = BlockStaging(store, lambda block: _stored(store, block))
        verdict = run_sequentially(spec, staging, folder / "work", loaded)
        if verdict.failure is not None:
            # The input file is a temporary one, and would tell the user nothing.
            raise JobFailed(_JOB_ID, replace(verdict.failure, path=None))
        output = Output()
        output.counters = verdict.tally.counters
        for part in verdict.parts:
            with staging.open_part(part) as file:
                for keys, values in read_records(file, part.name):
                    output += zip(keys, values, strict=True)
        return output


def _load(
    job: Job | ModuleType | str | os.PathLike[str], params: dict[str, str], stack: ExitStack
) -> Job:
    if isinstance(job, Job):
        return job
    if isinstance(job, ModuleType):
        loaded = job_from_module(job)
        if loaded.files and job.__file__:
            stack.enter_context(chdir(Path(job.__file__).parent))
        return loaded
    return stack.enter_context(imported_job(job, pack_params(params, job)))[0]


def _write_inputs(
    pairs: Iterable[Pair] | Mapping[str, Iterable[Pair]], maps: int, folder: Path
) -> list[Source]:
    inputs: list[tuple[Any, Any]] = list(pairs.items()) if isinstance(pairs, Mapping) else []
    sources: list[Source] = []
    for name, given in inputs or [(None, pairs)]:
        try:
            records = list(map(as_pair, given))
        except InputError:
            raise Refused(
                "the input must be (key, value) pairs; for lines, pass enumerate(lines)"
            ) from None
        for start, end in pairwise(len(records) * n // maps for n in range(maps + 1)):
            path = folder / f"input-{len(sources)}"
            with path.open("wb") as file:
                writer = RecordsWriter(file.write)
                piece = records[start:end]
                writer.write([key for key, _ in piece], [value for _, value in piece])
                writer.close()
            sources.append(replace(pin(str(path)), format=EXACT, name=name))
    return sources


def _stored(store: BlockStore, block: str) -> Path:
    path = store.path(block)
    assert path is not None, "nothing evicts this store's blocks"
    return path
