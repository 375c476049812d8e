"""A worker's side of a job's code: putting its files on disk, and loading it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from peermr.errors import InputError, NodeError
from peermr.job.definition import Job, job_from_module
from peermr.job.modules import import_job_file, inside
from peermr.job.packing import python_version
from peermr.job.stream_job import load_stream_job
from peermr.job.task_context import TaskInfo, running
from peermr.storage.blocks import BlockPath
from peermr.storage.input.sources import open_source
from peermr_protocol.records.spec import JobSpec


@contextmanager
def loaded_job(spec: JobSpec, folder: Path, block_path: BlockPath | None) -> Iterator[Job]:
    """The job, with its folder current and its modules importable meanwhile."""
    if spec.code.python not in (None, python_version()):
        raise NodeError(
            f"the job's functions were pickled by Python {spec.code.python}, and this node runs "
            f"{python_version()}; a job file runs on any version"
        )
    entry = _place(folder, spec.code.entry)
    if not entry.exists():
        _unpack(spec, folder, block_path)
    with inside(entry.parent), ExitStack() as undo:
        with running(TaskInfo(params=dict(spec.params))):
            if spec.code.kind == "file":
                job = job_from_module(import_job_file(entry))
            elif spec.code.kind == "stream":
                job = load_stream_job(entry)
            else:
                from peermr.job.pickled import unpickle_job

                job = unpickle_job(entry, undo)
        yield job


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
