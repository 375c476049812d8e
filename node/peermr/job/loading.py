"""A worker's side of a job's code: loading it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct

from peermr.core.pickling import note_key_classes
from peermr.errors import InputError, NodeError
from peermr.job.definition import Job, Step, job_from_module
from peermr.job.scopes import running
from peermr.job.stream_job import load_stream_job
from peermr.job.task_info import TaskInfo
from peermr.job.travel.child_processes import MainSpec
from peermr.job.travel.finder import PACKAGE_NOTE, AroundImport, home_of, own_modules_first
from peermr.job.travel.job_file import run_job_file
from peermr.job.travel.modules import inside
from peermr.job.travel.packing import python_version
from peermr.job.travel.params import PackedParams, unpack_params
from peermr.storage.folders import sees_folder
from peermr_protocol.records.spec import Code, JobSpec


class LoadedJob(Struct):
    job: Job
    params: dict[str, Any]

    def __post_init__(self) -> None:
        note_key_classes()


def loaded_job(
    spec: JobSpec, folder: Path, slot: int, around_import: AroundImport
) -> AbstractContextManager[LoadedJob]:
    """The job in `folder`, with its modules importable and its working folder entered."""
    packed = PackedParams(spec.params, spec.pickled_params)
    return _loaded_job(spec.code, packed, folder, slot, around_import)


@contextmanager
def _loaded_job(
    code: Code, packed: PackedParams, folder: Path, slot: int, around_import: AroundImport
) -> Iterator[LoadedJob]:
    if code.kind == "stream":
        entry = place_in(folder, code.entry)
        with chdir(entry.parent):
            yield LoadedJob(load_stream_job(entry), dict(packed.strings))
        return
    with code_in_place(code, packed, folder, slot, around_import) as entry, ExitStack() as undo:
        value, params = run_entry(code, packed, entry, slot, undo)
        if code.kind == "file":
            yield LoadedJob(job_from_module(value), params)
        else:
            steps, reader, *for_output = value  # the first release had only two
            yield LoadedJob(_job_of(steps, reader=reader, **dict(*for_output)), params)


def _job_of(steps: tuple[Any, ...], **settings: Any) -> Job:
    if isinstance(steps[0], Step):
        return Job(steps=steps, **settings)
    from peermr.job.operations.steps import DatasetJob

    return DatasetJob(steps, **settings)


@contextmanager
def code_in_place(
    code: Code, packed: PackedParams, folder: Path, slot: int, around_import: AroundImport
) -> Iterator[Path]:
    """The entry of the code in `folder`, while its modules are importable. Nothing has run yet."""
    if code.python not in (None, python_version()):
        raise NodeError(
            f"the job's functions were pickled by Python {code.python}, and this node runs "
            f"{python_version()}; a job file runs on any version"
        )
    entry = place_in(folder, code.entry)
    with (
        inside(entry.parent),
        own_modules_first(entry.parent, code, around_import),
        ExitStack() as undo,
    ):
        main = home_of("__main__")
        main.__spec__ = MainSpec(main, code, packed, folder, slot)
        if callers := code.folder:
            if not sees_folder(callers, may_have_restarted=True):
                raise NodeError(f"the job runs in {callers.path}, which this node does not see")
            undo.enter_context(chdir(callers.path))
        yield entry


def run_entry(
    code: Code, packed: PackedParams, entry: Path, slot: int, undo: ExitStack
) -> tuple[Any, dict[str, Any]]:
    """The module of a job file, or else what was pickled; and the params."""
    if code.kind == "file":
        note = entry.with_name(PACKAGE_NOTE)
        package = note.read_text("utf-8") if note.exists() else ""
        module, params = run_job_file(entry, package, packed, slot)
        if code.input_classes:
            from peermr.job.travel.pickled_params import unpickle_param

            unpickle_param(code.input_classes, module)
        return module, params
    from peermr.job.travel.pickled_code import unpickle_code

    params = {}
    unpack_params(packed, params, None)
    with running(TaskInfo(params=params, slot=slot)):
        return unpickle_code(entry, undo), params


def place_in(folder: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"the job's file {name} would lie outside its folder")
    return folder / name
