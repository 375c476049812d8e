"""Running a job over a list, with no cluster, for a job's own unit tests."""

import copy
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, chdir
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from peermr.client.local.sequential import ChildRun, run_here
from peermr.client.options import Input, RunOptions, StrPath, check_options
from peermr.client.planning import PackedJob, Plan, plan_job
from peermr.client.result import Result
from peermr.engine.sort import as_pair
from peermr.errors import InputError, JobFailed, Refused
from peermr.formats.records import RecordsWriter
from peermr.formats.registry import EXACT
from peermr.job.definition import Job, job_from_module
from peermr.job.imports import compile_file
from peermr.job.loading import LoadedJob
from peermr.job.packing import imported_job, pack_job, pack_job_file
from peermr.job.params import pack_params
from peermr.job.pickled import PickledJob, pickle_job
from peermr.job.stages import plan_stages
from peermr.job.state.leftovers import Leftovers
from peermr.job.state.randomness import draw_shared_seeds, seed_shared
from peermr.job.state.sets import function_may_iterate_a_set, holds_a_set, may_iterate_a_set
from peermr_protocol.records.attempts import Counters
from peermr_protocol.records.spec import Code, Split

__all__ = ["Output", "run"]

_NAME = "test"
_DEFAULT_REDUCERS = 3

Pair = tuple[Any, Any]
OneInput = Iterable[Pair] | bytes | StrPath


class Output(list[Pair]):
    """A job's pairs, part after part, with their types intact."""

    counters: Counters
    folders: dict[str, list[Pair]]
    """What `peermr.emit` wrote, by folder."""


def run(
    job: Job | ModuleType | StrPath,
    pairs: OneInput | Mapping[str, OneInput],
    *,
    maps: int = 3,
    reducers: int | None = None,
    params: Mapping[str, object] | None = None,
    skip_bad_records: int = 0,
) -> Output:
    """Run a `peermr.Job`, a job file or its imported module over `(key, value)` pairs.

    The pairs are cut among several maps, encoded, shuffled to several reducers (3, unless the job
    or `reducers` says otherwise) and decoded as on a cluster, so that wrong assumptions show.
    In the place of pairs, a path or a file's bytes are read as a real run reads them. A dict stands
    for named inputs. Raises `peermr.JobFailed`.
    """
    options = RunOptions(maps=maps, reducers=reducers, skip_bad_records=skip_bad_records)
    check_options({**options, "params": params}, "testing")
    named: dict[Any, Any] = dict(pairs) if isinstance(pairs, Mapping) and pairs else {None: pairs}
    named = {name: _checked(given) for name, given in named.items()}
    with tempfile.TemporaryDirectory(prefix="peermr-") as name, ExitStack() as stack:
        folder = Path(name)
        path = None if isinstance(job, Job | ModuleType) else os.path.abspath(job)
        loaded = _load(job, params or {}, stack)
        pickled = None if path else _pickled(loaded.job)
        if (path or pickled) and _needs_a_process(loaded, named, pickled):
            code = pack_job_file(path, loaded.job) if path else pack_job(loaded.job)
            packed = PackedJob(_NAME, loaded.job, *code, pack_params(params, path))
            status = ChildRun(_plan(packed, named, folder, options)).run()
        else:
            if isinstance(job, Job) and pickled and pickled.draws:
                seed_shared(draw_shared_seeds())  # as when it travels
            loaded.generators.add([loaded.job, loaded.params])
            packed = PackedJob(_NAME, loaded.job, Code("pickle", "", {}), {}, pack_params({}))
            status = run_here(_plan(packed, named, folder, options), loaded)
        if (failure := status.failure) and (failure.path or "").startswith(name):
            # The input file is a temporary one, and would tell the user nothing.
            raise JobFailed(status.id, replace(failure, path=None))
        output = Output(result := Result(status))
        output.folders = {name: list(result.folder(name)) for name in result.folders}
        output.counters = status.tally.counters
        return output


def _checked(given: Any) -> list[Pair] | bytes | str:
    if isinstance(given, str | os.PathLike):
        path = os.fsdecode(given)
        return path if "://" in path else os.path.abspath(path)  # before the job enters its folder
    try:
        return given if isinstance(given, bytes) else list(map(as_pair, given))
    except InputError:
        raise Refused(
            "the input must be (key, value) pairs; for lines, pass enumerate(lines)"
        ) from None


def _load(
    job: Job | ModuleType | StrPath, params: Mapping[str, object], stack: ExitStack
) -> LoadedJob:
    if isinstance(job, Job):
        loaded = LoadedJob(copy.copy(job), dict(params))
    elif isinstance(job, ModuleType):
        loaded = LoadedJob(job_from_module(job), dict(params))
        if loaded.job.files and job.__file__:
            stack.enter_context(chdir(Path(job.__file__).parent))
    else:
        loaded = LoadedJob(*stack.enter_context(imported_job(job, pack_params(params, job))))
    return loaded


def _pickled(job: Job) -> PickledJob | None:
    """None for a job that holds something like a mock, and so is for this process only."""
    try:
        pickled = pickle_job(job, seeds=False)
    except Refused:
        return None
    return None if b"unittest.mock" in pickled.data else pickled


def _needs_a_process(loaded: LoadedJob, named: dict[Any, Any], pickled: PickledJob | None) -> bool:
    """Whether the job could give another result in this process than in a worker.

    Most jobs stay in this one, where a test's mocks, coverage and debugger reach them.
    """
    job = loaded.job
    if pickled is None:
        modules = job.own_modules.beside | job.own_modules.elsewhere
        files = [*modules.values(), *(Path(m.__file__ or "") for m in job.modules.values())]
        uses_sets = any(may_iterate_a_set(compile_file(f)) for f in files if f.suffix == ".py")
    else:
        uses_sets = any(map(function_may_iterate_a_set, pickled.functions))
    uses_sets = uses_sets or holds_a_set([named, loaded.params])
    return Leftovers(job).are_likely or (uses_sets and bool(sys.flags.hash_randomization))


def _plan(packed: PackedJob, named: dict[Any, Any], folder: Path, options: RunOptions) -> Plan:
    maps = options["maps"] or 1
    inputs: list[Input] = []
    for name, given in named.items():
        if isinstance(given, list) and packed.job.reader is not None:
            raise Refused(
                "this job has a reader, which a list of pairs would not go through; "
                "pass a file's bytes or its path"
            )
        for piece in _pieces(given, maps):
            path = folder / f"input-{len(inputs)}"
            if isinstance(piece, list):
                _write_pairs(path, piece)
            elif isinstance(piece, bytes):
                path.write_bytes(piece)
            format = EXACT if isinstance(piece, list) else None
            inputs.append(Input(piece if isinstance(piece, str) else path, name, format))
    options = {**options, "output_format": EXACT, "output_compression": "none"}
    plan = plan_job(packed, inputs, folder / "output", options)
    splits = plan.draft.splits
    if all(isinstance(given, list) for given in named.values()):
        pieces = plan.draft.sources[: len(inputs)]
        splits = tuple((Split(i, 0, source.size),) for i, source in enumerate(pieces))
    stages = plan_stages(packed.job, len(splits), _DEFAULT_REDUCERS, options["reducers"])
    return Plan(replace(plan.draft, splits=splits, stages=stages), overwrite=False)


def _pieces(given: list[Pair] | bytes | str, maps: int) -> list[list[Pair] | bytes | str]:
    if not isinstance(given, list):
        return [given]
    return [
        given[start:end] for start, end in pairwise(len(given) * n // maps for n in range(maps + 1))
    ]


def _write_pairs(path: Path, pairs: list[Pair]) -> None:
    with path.open("wb") as file:
        writer = RecordsWriter(file.write)
        writer.write([key for key, _ in pairs], [value for _, value in pairs])
        writer.close()
