"""A worker's own folder: putting the job's files in it, and noticing what tasks leave there."""

import io
import os
import pickle
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from peermr.engine.task import Workspace
from peermr.engine.warm import origins
from peermr.errors import InputError
from peermr.job.loading import place_in
from peermr.job.travel.child_processes import NOTE_FOR_CHILDREN
from peermr.job.travel.finder import ELSEWHERE
from peermr.job.travel.packing import STORED_NOTE
from peermr.notes import note
from peermr.storage.input.sources import open_source
from peermr.storage.sealed_files import KEY_VARIABLE, unseal_file
from peermr_protocol.records.spec import Code, JobSpec

_MAX_COPIED_BYTES = 64 << 10


def copy_job_files(spec: JobSpec, workspace: Workspace, own: Path) -> None:
    """Give a worker a folder of its own, so that no two running tasks share a relative name."""
    unpack_once(spec, workspace)
    shutil.rmtree(own, ignore_errors=True)
    shutil.copytree(workspace.job_folder, own, copy_function=copy_file)
    note_what_is_brought(spec, own)


def unpack_once(spec: JobSpec, workspace: Workspace) -> None:
    if not place_in(workspace.job_folder, spec.code.entry).exists():
        _unpack(spec, workspace)


def note_what_is_brought(spec: JobSpec, own: Path) -> None:
    if origins.brought is None or origins.brought.code is not spec.code:
        large = {name: spec.sources[index] for name, index in spec.code.large_files.items()}
        pins = {
            name: each.blocks or (each.path, each.size, each.version)
            for name, each in large.items()
        }
        origins.brought = origins.Brought(spec.code, own, pins)


def write_code(code: Code, own: Path) -> None:
    """The same for the code of calls, which holds all its files."""
    shutil.rmtree(own, ignore_errors=True)
    stored = pickle.loads(code.files[STORED_NOTE]) if STORED_NOTE in code.files else {}
    origins.brought = origins.Brought(code, own, {n: each.blocks for n, each in stored.items()})
    for name, content in (code.files | {n: each.view() for n, each in stored.items()}).items():
        path = place_in(own, name)
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(content)
    for name in code.executables:
        place_in(own, name).chmod(0o755)


def copy_file(source: str, copy: str) -> None:
    """A large file is only linked. A small one is copied, as a task may write to it."""
    if os.path.getsize(source) > _MAX_COPIED_BYTES:
        with suppress(OSError):  # not every file system has links
            os.link(source, copy)
            return
    shutil.copy(source, copy)


def _unpack(spec: JobSpec, workspace: Workspace) -> None:
    """Several workers may do this at once. The first to rename its copy wins."""
    code, folder = spec.code, workspace.job_folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
    try:
        for name in (*code.files, *code.large_files):
            _unpack_one(spec, workspace, name, place_in(draft, name))
        for name in code.executables:
            place_in(draft, name).chmod(0o755)
        try:
            draft.rename(folder)
        except OSError:
            if not (folder / code.entry).exists():
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _unpack_one(spec: JobSpec, workspace: Workspace, name: str, path: Path) -> None:
    code = spec.code
    (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
    if name.endswith("/"):
        return
    source = spec.sources[code.large_files[name]] if name in code.large_files else None
    # Only a cluster's files are sealed.
    key = workspace.environment.get(KEY_VARIABLE) if name in code.sealed else None
    with (
        open(path, "wb") as copy,
        (
            open_source(source, workspace.block_path) if source else io.BytesIO(code.files[name])
        ) as content,
    ):
        unseal_file(content, copy, key) if key else shutil.copyfileobj(content, copy)


class LeftFiles:
    """The files that tasks write in a worker's folder, which goes when the job ends."""

    def __init__(self, root: Path, working_folder: Path, *, allowed: bool) -> None:
        self._root = root
        self._working_folder = working_folder
        self._allowed = allowed
        self._before = self._scan()

    def accept(self) -> None:
        """What lies there now came with the job."""
        self._before = self._scan()

    def check(self) -> None:
        """Refuse a new file, unless it is hidden or `allowed`. Note any other change."""
        before, self._before = self._before, self._scan()
        for path in sorted(self._before):
            if self._before[path] == before.get(path) or NOTE_FOR_CHILDREN in path:
                continue
            name = os.path.relpath(path, self._working_folder).removeprefix(f"{ELSEWHERE}/")
            is_hidden = any(part.startswith(".") and part != ".." for part in name.split("/"))
            if not (self._allowed or is_hidden or path in before):
                raise InputError(
                    f"a task left {name!r} in its working folder, which is deleted with the job. "
                    "Write a file that you want to keep in peermr.task().output_dir, and a "
                    "scratch file with tempfile"
                )
            note("left_files", example=name)

    def _scan(self) -> dict[str, tuple[int, int]]:
        found = {}
        folders = [str(self._root)]
        while folders:
            # A process that the job started may still be at work.
            with suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        status = entry.stat(follow_symlinks=False)
                        found[entry.path] = status.st_mtime_ns, status.st_size
                    elif entry.name != "__pycache__":
                        folders.append(entry.path)
        return found
