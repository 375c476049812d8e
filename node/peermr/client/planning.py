"""From a job, its inputs and its options to a spec. Planning writes nothing and asks no node."""

import copy
import dataclasses
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from msgspec.structs import replace

from peermr.client.ahead.previews import Announce, Importing
from peermr.client.inputs import (
    AnyInput,
    absolute_place,
    classes_in,
    gather_inputs,
    list_sources,
    modules_in,
)
from peermr.client.options import (
    DEFAULT_MEMORY,
    ForOneInput,
    Input,
    RunOptions,
    StrPath,
    check_options,
)
from peermr.client.outputs.choice import choose_output
from peermr.client.outputs.keys import Fingerprints, Keys
from peermr.client.outputs.resuming import take_over
from peermr.client.reporting.shown_params import shown_params
from peermr.client.reporting.terminal import is_terminal, say
from peermr.engine.lifetimes.randomness import Generators
from peermr.errors import Refused
from peermr.job.as_plan import plan_of
from peermr.job.definition import Job, is_dataset
from peermr.job.environment import Environment, applied, read_environment
from peermr.job.sharing.stored import collected
from peermr.job.stream_job import StreamJob, pack_stream_job
from peermr.job.travel.job_file import load_job_file
from peermr.job.travel.libraries import modules_of_formats, own_top_names, with_format_libraries
from peermr.job.travel.named_modules import naming_modules
from peermr.job.travel.packing import pack_job, pack_job_file
from peermr.job.travel.params import PackedParams, pack_params
from peermr.job.variables.generators import draw_shared_seeds
from peermr.job.variables.remembering import memory_of
from peermr.notes import taking_notes
from peermr.packages.requirements import (
    NO_REQUIREMENTS,
    Requirements,
    of_job_file,
    read_requirements,
)
from peermr.plan.division import divide
from peermr.plan.finishing import with_finishing
from peermr.plan.plans import Plan
from peermr.sizes import parse_size
from peermr.storage.input.sources import pin
from peermr.storage.output.claims import make_claim, open_output
from peermr.storage.owners import this_host
from peermr.storage.urls import is_url, without_file_scheme
from peermr_protocol import wire
from peermr_protocol.records.spec import Claim, Code, Freshness, JobSpec, KeepingMode, Packages

# Leaves room for the message around the spec, and for block ids.
_MAX_SPEC_BYTES = wire.MAX_MESSAGE_BYTES * 3 // 4
_WITH_A_GENERATOR = ("numpy.random", "torch")
# For an incremental run's generators, where they have no seed from a script.
_FIXED_SEEDS = dict.fromkeys(("random", *_WITH_A_GENERATOR), 0)


def _new_id() -> str:
    return os.urandom(6).hex()


@dataclass(frozen=True)
class PackedJob:
    """A job's plan, and its code as it was when packed."""

    name: str
    plan: Plan
    code: Code
    large_files: dict[str, Path]
    params: PackedParams
    environment: Environment = field(default_factory=dict, repr=False)
    # What its result's pairs may be made of: a job file's modules, and the caller's classes.
    modules: Mapping[str, ModuleType] = field(default_factory=dict)
    classes: tuple[Any, ...] = ()
    id: str = field(default_factory=_new_id)
    seeds: dict[str, int] = field(default_factory=draw_shared_seeds)
    requirements: Requirements = NO_REQUIREMENTS
    named: frozenset[str] = frozenset()  # the modules that its code, params and items name
    fingerprints: Fingerprints = field(default_factory=Fingerprints)


@dataclass(frozen=True)
class PlannedJob:
    """A job that lacks only its claim, which is made last because it leaves files behind."""

    draft: JobSpec
    overwrite: bool
    inputs: Sequence[Input] = ()  # a temporary one lasts only as long as something holds it
    environment: Environment = field(default_factory=dict, repr=False)
    on_claim: Callable[[JobSpec], None] = lambda spec: None  # for the notes that a claim adds
    keys: Keys | None = None  # None: it neither keeps work nor uses any

    def claim(self, *, owned: bool, job_states: Mapping[str, str] | None = None) -> JobSpec:
        """Win the output. An `owned` job dies with this process."""
        claim = make_claim(
            self.draft.id,
            self.draft.claim.output,
            sources=self.draft.sources,
            overwrite=self.overwrite,
            owned=owned,
            part_suffix=self.draft.claim.part_suffix,
            job_states=job_states,
            is_temporary=self.draft.claim.is_temporary,
        )
        spec = replace(self.draft, claim=claim)
        if self.keys is not None:
            spec = take_over(spec, self.keys, open_output(claim))
        self.on_claim(spec)
        return spec


def pack(
    job: StrPath | Job,
    options: RunOptions,
    inputs: Iterable[AnyInput] = (),
    *,
    owns_process: bool = False,
    announce: Announce | None = None,
    requirements: Requirements = NO_REQUIREMENTS,
) -> PackedJob:
    """Import a job file, or take a snapshot of a job's functions and their globals.

    The import takes a process of its own, unless this one runs nothing of the user's but the job.
    `announce` hears of it first, so that workers may load the job meanwhile. `requirements` are
    the connection's.
    """
    check_options(options, "sequential" if options.get("sequential") else "cluster")
    if not isinstance(job, str | os.PathLike | Job):
        raise Refused(f"a job is the path of a Python file, or a peermr.Job, not {job!r:.80}")
    job = job if isinstance(job, Job) else os.path.expanduser(job)
    in_block = NO_REQUIREMENTS if isinstance(job, Job) else of_job_file(job)
    if (given := options.get("requirements")) is None:
        requirements = in_block.over(requirements)
    else:
        requirements = read_requirements(given).over(in_block)
    if isinstance(job, StreamJob) and requirements.of_client:
        raise Refused("--requirements client does not work with `peermr stream`; give it a file")
    with naming_modules() as named:
        packed = _pack(job, options, inputs, owns_process, announce, requirements)
    named |= modules_in(inputs)
    named.update(name for each in collected() or () for name in each.modules)
    if is_dataset(job):
        named |= job.modules_of_batches(named)
    own = own_top_names(packed.code)
    libraries = frozenset(name for name in named if name.partition(".")[0] not in own)
    packed = dataclasses.replace(packed, requirements=requirements, named=libraries)
    if options.get("incremental") and isinstance(job, Job):
        return dataclasses.replace(packed, seeds=_FIXED_SEEDS | packed.seeds)
    return packed


def _fingerprints(job: StrPath | Job, options: RunOptions, params: PackedParams) -> Fingerprints:
    """The digests of a job's params and functions, by which its kept work is found again."""
    has_functions = options.get("incremental") and isinstance(job, Job)
    if options.get("output") is None or not (has_functions or params.pickles):
        return Fingerprints()
    from peermr.client.outputs.fingerprints import of_functions, of_param
    from peermr.job.sharing.large import is_large

    of_params = {
        str(name): of_param(value, for_job_file=not isinstance(job, Job))
        for name, value in (options.get("params") or {}).items()
        if (pickled := params.pickles.get(str(name)))
        # A large value takes long to go through, and mostly has the same pickle in each run.
        and (options.get("incremental") or isinstance(value, Set) or not is_large(pickled))
    }
    return Fingerprints(of_params, of_functions(cast(Job, job)) if has_functions else {})


def _pack(
    job: StrPath | Job,
    options: RunOptions,
    inputs: Iterable[AnyInput],
    owns_process: bool,
    announce: Announce | None,
    requirements: Requirements,
) -> PackedJob:
    params = pack_params(options.get("params"), None if isinstance(job, Job) else job)
    environment = read_environment(options.get("env"))
    if isinstance(job, StreamJob):
        return PackedJob(job.name, plan_of(job), *pack_stream_job(job), params, environment)
    classes = classes_in(inputs, for_job_file=not isinstance(job, Job))
    if isinstance(job, Job):
        job = copy.copy(job)
        job.classes = classes
        if not is_dataset(job):  # whose functions depend on their arguments alone
            job.memory = memory_of(job, options.get("params") or {})
        packed = pack_job(job)  # which gives it its modules, and adds to its classes
        plan = plan_of(job)
        if is_dataset(job) and options.get("output") is not None and not options.get("incremental"):
            from peermr.client.outputs.signatures import with_signatures

            plan = with_signatures(plan, job)
        return PackedJob(
            *(_name_of(job), plan, *packed, params, environment, job.modules, job.classes),
            fingerprints=_fingerprints(job, options, params),
        )
    path, job_id = Path(job), _new_id()
    # The job may import a library that has a generator, and all workers must draw alike at loading.
    seeds = {
        name: int.from_bytes(os.urandom(7)) for name in _WITH_A_GENERATOR
    } | draw_shared_seeds()
    seeds = _FIXED_SEEDS if options.get("incremental") else seeds
    maps = 1 if options.get("limit") else options.get("maps")
    most_tasks = min(filter(None, (options.get("max_parallel"), maps)), default=None)
    packages = _resolved(requirements)
    importing = Importing(job_id, path.resolve(), params, environment, seeds, most_tasks, packages)
    with ExitStack() as stack:
        site = ""
        if packages is not None:
            from peermr.packages.on_client import enter_for_good, site_for

            is_shown = options.get("progress") is not False and (owns_process or is_terminal())
            announce_build = partial(say, "building the job's environment here")
            site = stack.enter_context(site_for(packages, announce_build if is_shown else None))
            owns_process = owns_process and enter_for_good(packages)
        if announce is not None and not options.get("sequential") and not classes:
            announce(importing)
        stack.enter_context(closing(importing))
        if owns_process:
            with applied(environment), (generators := Generators()).seeded(seeds):
                loaded = load_job_file(path, options.get("params") or {})
            plan, packed, modules = plan_of(loaded), pack_job_file(path, loaded), loaded.modules
            set_seeds = generators.library_seeds
        else:
            from peermr.engine.warm.apart import pack_job_file_apart

            plan, packed, modules, set_seeds = pack_job_file_apart(
                path, params, environment, seeds, packages, site
            )
    (code, large_files), seeds = packed, seeds | set_seeds
    if classes:
        from peermr.job.travel.pickled_params import pickle_param

        code = replace(code, input_classes=pickle_param("inputs", classes, path))
    return PackedJob(
        *(path.name, plan, code, large_files, params, environment, modules, classes, job_id, seeds),
        fingerprints=_fingerprints(job, options, params),
    )


def plan_job(
    packed: PackedJob,
    inputs: Iterable[AnyInput],
    output: StrPath,
    options: RunOptions,
    for_one: ForOneInput | None = None,
) -> PlannedJob:
    """Pin and split the inputs, and lay out the stages. Raises Refused."""
    plan, maps, limit = packed.plan, options.get("maps"), options.get("limit")
    mode = _keeping_mode(options)
    plan = replace(plan, is_incremental=mode == "incremental")
    output_format, compression, suffix = choose_output(plan, os.fspath(output), options)
    gathered = gather_inputs(inputs, options)
    with taking_notes() as notes:
        listed = list_sources(plan, gathered, options, for_one or {})
        division = divide(plan, listed, maps=maps, reducers=options.get("reducers"), limit=limit)
    sources = listed.sources
    fresh_steps = tuple(n for n, step in enumerate(plan.steps) if step.needs_fresh_loads)
    large_files = {name: len(sources) + i for i, name in enumerate(packed.large_files)}
    timeout, part_size = options.get("task_timeout"), options.get("max_part_size")
    draft = JobSpec(
        id=packed.id,
        name=packed.name,
        submitted_at=time.time(),
        code=replace(packed.code, large_files=large_files),
        sources=(*sources, *(pin(str(path)) for path in packed.large_files.values())),
        splits=division.splits,
        stages=division.stages,
        claim=Claim(packed.id, _absolute(output), 0, this_host(), part_suffix=suffix),
        read=listed.read,
        output_format=output_format,
        partition_by=plan.partition_by,
        output_compression=compression,
        raw_csv=bool(options.get("raw_csv")),
        max_part_bytes=parse_size(part_size, "--max-part-size") if part_size else None,
        params=packed.params.strings,
        pickled_params=packed.params.pickles,
        shown_params=shown_params(options.get("params") or {}, packed.environment),
        memory_bytes=parse_size(options.get("memory") or DEFAULT_MEMORY, "--memory"),
        skip_bad_records=options.get("skip_bad_records") or 0,
        task_timeout_seconds=None if timeout is None else float(timeout),
        max_parallel=options.get("max_parallel"),
        backups=options.get("backups") in (None, True),
        limit=limit,
        notes=notes,
        profile=bool(options.get("profile")),
        freshness=Freshness(fresh_steps, plan.constants, maps is not None),
        seeds=packed.seeds,
    )
    draft = with_format_libraries(with_finishing(draft))
    needed = packed.named | modules_of_formats(draft) if packed.requirements.of_client else ()
    packages = _resolved(packed.requirements, needed)
    draft = replace(draft, code=replace(draft.code, packages=packages))
    _check_size(draft)
    if options.get("output") is None:
        draft = replace(draft, claim=replace(draft.claim, is_temporary=True))
    keys = Keys(draft, plan, packed.environment, mode, packed.fingerprints) if mode else None
    overwrite = bool(options.get("overwrite") or options.get("incremental"))
    return PlannedJob(draft, overwrite, gathered, packed.environment, keys=keys)


def _keeping_mode(options: RunOptions) -> KeepingMode | None:
    """How the job keeps and uses finished work, or None if it does neither. Raises Refused."""
    output, is_incremental = options.get("output"), options.get("incremental")
    if output is None and (is_incremental or options.get("resume")):
        flag = "--incremental" if is_incremental else "--resume"
        raise Refused(f"{flag} needs -o, since work is kept for an output")
    if output is not None and is_incremental and is_url(_absolute(output)):
        raise Refused(
            "--incremental replaces its output, which cannot be done safely on S3; "
            "write to a folder, and copy that to the bucket"
        )
    if output is None or options.get("limit"):  # a trial leaves kept work alone
        return None
    return "incremental" if is_incremental else "resume" if options.get("resume") else "unasked"


def _resolved(requirements: Requirements, modules: Iterable[str] = ()) -> Packages | None:
    if not requirements:
        return None
    from peermr.packages.resolving import resolve

    return resolve(requirements, modules)


def _name_of(job: Job) -> str:
    if is_dataset(job):
        methods = (each.origin.method for step in job.dataset_steps for each in step.operations())
        return ".".join(dict.fromkeys(methods))[:80]
    functions = [f for s in job.steps for f in (s.mapper, s.batch_mapper, s.reducer) if f]
    names = (getattr(function, "__name__", type(function).__name__) for function in functions)
    return "+".join(dict.fromkeys(names))[:80] or "job"


def _absolute(output: StrPath) -> str:
    """An empty name stays empty, for the claim to refuse."""
    path = without_file_scheme(os.fspath(output))
    return path and absolute_place(path)


def _check_size(spec: JobSpec) -> None:
    size = len(wire.pack(spec))
    if size <= _MAX_SPEC_BYTES:
        return
    sizes = {f"its file {name}": len(data) for name, data in spec.code.files.items()}
    sizes[f"the list of its {len(spec.sources):,} input files"] = len(wire.pack(spec.sources))
    sizes["its params"] = len(wire.pack((spec.params, spec.pickled_params)))
    largest = max(sizes, key=sizes.__getitem__)
    raise Refused(
        f"the job takes {size >> 20} MiB to send, and the limit is {_MAX_SPEC_BYTES >> 20} MiB; "
        f"the largest piece is {largest} ({sizes[largest] >> 20} MiB)"
    )
