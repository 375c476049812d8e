"""Running a job over a list, with no cluster, for a job's own unit tests."""

import copy
import dis
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from peermr.client.in_memory.spooling import Items
from peermr.client.inputs import classes_in
from peermr.client.local.sequential import ChildRun, run_here
from peermr.client.options import Input, RunOptions, StrPath, check_options
from peermr.client.planning import PackedJob, PlannedJob, plan_job
from peermr.client.reporting.python_caller import PythonScreen, called_from_python
from peermr.client.result import Result
from peermr.engine.lifetimes.copies import on_copies
from peermr.engine.lifetimes.lasting import as_a_new_worker
from peermr.engine.lifetimes.loads import Load
from peermr.engine.lifetimes.reachable import reachable
from peermr.engine.sort import as_pair
from peermr.errors import InputError, JobFailed, Refused
from peermr.formats.records import RecordsWriter
from peermr.formats.registry import EXACT
from peermr.job.as_plan import plan_of
from peermr.job.definition import Job, job_from_module
from peermr.job.loading import LoadedJob
from peermr.job.travel.class_names import has_its_name, name_all, put_in
from peermr.job.travel.finder import AroundImport
from peermr.job.travel.job_file import imported_job
from peermr.job.travel.packing import pack_job, pack_job_file
from peermr.job.travel.params import PackedParams, pack_params
from peermr.job.variables.generators import advance, generator_kind
from peermr.job.variables.looking import codes_in, is_a
from peermr.job.variables.named import Named
from peermr.job.variables.remembering import memory_of
from peermr.plan.scans import splits_and_scans, with_scans
from peermr.plan.stages import plan_stages, single_maps
from peermr_protocol.records.attempts import Counters
from peermr_protocol.records.spec import Code, Split, Stage

__all__ = ["Output", "run"]

_NAME = "test"
_DEFAULT_MAPS = 3
_DEFAULT_REDUCERS = 3

Pair = tuple[Any, Any]
OneInput = Iterable[Pair] | bytes | StrPath
_Given = list[Pair] | bytes | StrPath


class Output(list[Pair]):
    """A job's pairs, part after part, with their types intact."""

    counters: Counters
    folders: dict[str, list[Pair]]
    """What `peermr.emit` wrote, by folder."""


@called_from_python
def run(
    job: Job | ModuleType | StrPath,
    pairs: OneInput | Mapping[str, OneInput],
    *,
    maps: int | None = None,
    reducers: int | None = None,
    params: Mapping[str, object] | None = None,
    skip_bad_records: int = 0,
    own_process: bool = False,
) -> Output:
    """Run a `peermr.Job`, a job file or its imported module over `(key, value)` pairs.

    The pairs are cut among several maps, encoded, shuffled to several reducers (3 of each, unless
    the job or the keywords say otherwise) and decoded as on a cluster, so that wrong assumptions
    show. In the place of pairs, a path, a file's bytes or `peermr.items` are read as a real run
    reads them. A dict stands for named inputs. Raises `peermr.JobFailed`.

    The job runs in this process, where mocks reach it. With `own_process` it runs in one that has
    the workers' hash seed, so that sets iterate as they do on a cluster.

    >>> job = peermr.Job(mapper=lambda number, line: [(word, number) for word in line.split()])
    >>> peermr.testing.run(job, enumerate(["to be", "or"]))
    [('to', 0), ('be', 0), ('or', 1)]
    """
    options = RunOptions(maps=maps, reducers=reducers, skip_bad_records=skip_bad_records)
    check_options({**options, "params": params}, "testing")
    if not isinstance(job, Job | ModuleType | str | os.PathLike):
        raise Refused(f"a job is a peermr.Job, or a job file's path or module, not {job!r:.80}")
    named: dict[Any, Any] = dict(pairs) if isinstance(pairs, Mapping) and pairs else {None: pairs}
    named = {name: _checked(given) for name, given in named.items()}
    screen = PythonScreen()
    with tempfile.TemporaryDirectory(prefix="peermr-") as name, ExitStack() as stack:
        stack.enter_context(as_a_new_worker())
        path = None if isinstance(job, Job | ModuleType) else os.path.abspath(job)
        pickled = pack_params(params if path or own_process else {}, path)
        if isinstance(job, Job | ModuleType):
            loaded = _as_it_is(job, dict(params or {}), stack)
        else:
            loaded = LoadedJob(*stack.enter_context(imported_job(job, pickled)))
        if own_process:
            saved = [given for given in named.values() if isinstance(given, Items | Result)]
            loaded.job.classes += classes_in(saved, for_job_file=False)
            code = pack_job_file(path, loaded.job) if path else pack_job(loaded.job)
            packed = PackedJob(_NAME, plan_of(loaded.job), *code, pickled)
            status = ChildRun(screen.announce(_plan(packed, named, Path(name), options))).run()
        else:
            if isinstance(job, Job):
                _as_if_it_travelled(Named(loaded.job.functions(), loaded.params), stack)
            load = partial(_import_again, path, pickled) if path else _reload(loaded)
            packed = PackedJob(
                _NAME, plan_of(loaded.job), Code("pickle", "", {}), {}, pack_params({})
            )
            status = run_here(screen.announce(_plan(packed, named, Path(name), options)), load)
        screen.on_end(status)
        if (failure := status.failure) and (failure.path or "").startswith(name):
            # The input file is a temporary one, and would tell the user nothing.
            raise JobFailed(status.id, replace(failure, path=None))
        own = (loaded.job.modules, loaded.job.classes) if own_process else ({}, ())
        output = Output(result := Result(status, None, *own))
        output.folders = {name: list(result.folder(name)) for name in result.folders}
        output.counters = status.tally.counters
        return output


def _checked(given: Any) -> _Given:
    if isinstance(given, Items | Result):
        return given
    if isinstance(given, str | os.PathLike):
        path = os.fsdecode(given)
        return path if "://" in path else os.path.abspath(path)  # before the job enters its folder
    try:
        return given if isinstance(given, bytes) else list(map(as_pair, given))
    except InputError:
        raise Refused(
            "the input must be (key, value) pairs; for lines, pass enumerate(lines), and for "
            "a table, peermr.items(table)"
        ) from None


def _as_it_is(job: Job | ModuleType, params: dict[str, Any], stack: ExitStack) -> LoadedJob:
    own = copy.copy(job) if isinstance(job, Job) else job_from_module(job)
    if isinstance(job, ModuleType) and own.files and job.__file__:
        stack.enter_context(chdir(Path(job.__file__).parent))
    own.memory = memory_of(own, params)
    return LoadedJob(own, params)


@contextmanager
def _import_again(path: str, params: PackedParams, _: AroundImport) -> Iterator[LoadedJob]:
    with imported_job(path, params) as loaded:
        yield LoadedJob(*loaded)


def _reload(loaded: LoadedJob) -> Load:
    """How each task gets the job: on copies of its variables if it changes any, else as it is."""
    if loaded.job.memory.steps or any(step.has_final for step in loaded.job.steps):
        shared = _lists_of_calls(Named(loaded.job.functions(), loaded.params))
        return lambda _: on_copies(loaded, shared)
    return lambda _: nullcontext(loaded)


def _lists_of_calls(named: Named) -> list[object]:
    """The lists that the job does nothing with but `append`, and that the test will look at."""
    codes = (code for function in named.functions for code in codes_in(function.__code__))
    pairs = [pair for code in codes for pair in pairwise(dis.get_instructions(code))]
    appended = {this.argrepr for this, following in pairs if following.argval == "append"}
    others = " ".join(this.argrepr for this, following in pairs if following.argval != "append")
    names = appended - set(re.findall(r"\w+", others))
    return [named.values[name] for name in names if type(named.values.get(name)) is list]


def _as_if_it_travelled(named: Named, stack: ExitStack) -> None:
    """Advance its generators, and give its local classes names by which they can be pickled."""
    for generator in reachable([v.value for v in named.variables if not v.is_code], generator_kind):
        advance(generator)
    local = [each for each in named.owners.values() if is_a(each, type) and not has_its_name(each)]
    for (module, name), kind in name_all(local).items():
        if module in sys.modules:
            stack.callback(setattr, kind, "__qualname__", kind.__qualname__)
            put_in(sys.modules[module], name, kind)
            stack.callback(delattr, sys.modules[module], name)


def _plan(
    packed: PackedJob, named: dict[Any, Any], folder: Path, options: RunOptions
) -> PlannedJob:
    chosen = options["maps"]
    single = set() if chosen else single_maps(packed.plan, 0)
    maps = chosen or _DEFAULT_MAPS
    inputs: list[Input] = []
    for name, given in named.items():
        if isinstance(given, list) and packed.plan.has_reader:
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
            inputs.append(Input(path if isinstance(piece, list | bytes) else piece, name, format))
    options = {**options, "maps": None if single else maps}
    options = {**options, "output_format": EXACT, "output_compression": "none"}
    plan = plan_job(packed, inputs, folder / "output", options)
    splits, scans = splits_and_scans(plan.draft)
    if 0 not in single and all(isinstance(given, list) for given in named.values()):
        pieces = plan.draft.sources[: len(inputs)]
        splits = tuple((Split(i, 0, source.size),) for i, source in enumerate(pieces))
    stages = plan_stages(
        packed.plan,
        {(0, None): (0, len(splits))},
        _DEFAULT_REDUCERS,
        options["reducers"],
        single=single,
    )
    # A test may stand in for its model, and so also runs on a machine with no GPU.
    stages = tuple(map(_without_gpus, stages))
    splits, stages = with_scans(splits, stages, scans)
    freshness = replace(plan.draft.freshness, maps_are_chosen=chosen is not None)
    return PlannedJob(
        replace(plan.draft, splits=splits, stages=stages, freshness=freshness), overwrite=False
    )


def _without_gpus(stage: Stage) -> Stage:
    maps, reduces = replace(stage.map_needs, gpus=0), replace(stage.reduce_needs, gpus=0)
    return replace(stage, map_needs=maps, reduce_needs=reduces)


def _pieces(given: _Given, maps: int) -> list[_Given]:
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
