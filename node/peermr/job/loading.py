"""A worker's side of a job's code: putting its files on disk, and loading it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peermr.core.pickling import note_key_classes
from peermr.errors import InputError, NodeError
from peermr.job.definition import Job, job_from_module
from peermr.job.modules import inside
from peermr.job.own_modules import PACKAGE_NOTE, AroundImport, own_modules_first
from peermr.job.packing import python_version, run_job_file
from peermr.job.params import PackedParams, unpack_params
from peermr.job.stream_job import load_stream_job
from peermr.job.task_context import TaskInfo, running
from peermr.storage.blocks import BlockPath
from peermr.storage.input.sources import open_source
from peermr_protocol.records.spec import JobSpec

_MAX_COPIED_BYTES = 64 << 10


@dataclass
class LoadedJob:
    job: Job
    params: dict[str, Any]

    def __post_init__(self) -> None:
        note_key_classes()


def copy_job_files(spec: JobSpec, shared: Path, own: Path, block_path: BlockPath | None) -> None:
    """Give a worker a folder of its own, so that no two running tasks share a relative name."""
    if not _place(shared, spec.code.entry).exists():
        _unpack(spec, shared, block_path)
    shutil.rmtree(own, ignore_errors=True)
    shutil.copytree(shared, own, copy_function=_copy)


def _copy(source: str, copy: str) -> None:
    """A large file is only linked. A small one is copied, as a task may write to it."""
    if os.path.getsize(source) > _MAX_COPIED_BYTES:
        with suppress(OSError):  # not every file system has links
            os.link(source, copy)
            return
    shutil.copy(source, copy)


@contextmanager
def loaded_job(
    spec: JobSpec, folder: Path, slot: int, around_import: AroundImport
) -> Iterator[LoadedJob]:
    """The job in `folder`, which is current meanwhile, with its modules importable."""
    if spec.code.python not in (None, python_version()):
        raise NodeError(
            f"the job's functions were pickled by Python {spec.code.python}, and this node runs "
            f"{python_version()}; a job file runs on any version"
        )
    entry = _place(folder, spec.code.entry)
    packed = PackedParams(spec.params, spec.pickled_params)
    if spec.code.kind == "stream":
        with chdir(entry.parent):
            yield LoadedJob(load_stream_job(entry), dict(spec.params))
        return
    with (
        inside(entry.parent),
        own_modules_first(entry.parent, around_import),
        ExitStack() as undo,
    ):
        if spec.code.kind == "file":
            note = entry.with_name(PACKAGE_NOTE)
            package = note.read_text("utf-8") if note.exists() else ""
            module, params = run_job_file(entry, package, packed, undo, slot)
            job = job_from_module(module)
            if spec.code.input_classes:
                from peermr.job.pickled import unpickle_param

                unpickle_param(spec.code.input_classes, module, undo)
        else:
            from peermr.job.pickled import unpickle_job

            params = {}
            unpack_params(packed, params, None, undo)
            with running(TaskInfo(params=params, slot=slot)):
                job = unpickle_job(entry, undo)
        yield LoadedJob(job, params)


def _unpack(spec: JobSpec, folder: Path, block_path: BlockPath | None) -> None:
    """Several workers may do this at once. The first to rename its copy wins."""
    code = spec.code
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
    try:
        for name in (*code.files, *code.large_files):
            _place(draft, name).parent.mkdir(parents=True, exist_ok=True)
        for name, data in code.files.items():
            (draft / name).write_bytes(data)
        for name, index in code.large_files.items():
            with open_source(spec.sources[index], block_path) as source:  # noqa: SIM117
                with open(draft / name, "wb") as copy:
                    shutil.copyfileobj(source, copy)
        for name in code.executables:
            _place(draft, name).chmod(0o755)
        try:
            draft.rename(folder)
        except OSError:
            if not (folder / code.entry).exists():
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _place(folder: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"the job's file {name} would lie outside its folder")
    return folder / name
