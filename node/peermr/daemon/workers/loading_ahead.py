"""Loading a job from its preview, while its client still imports it.

The load must come out as if it had begun after that import, and must not disturb it. So it runs
only as far as it just reads. Before anything else it waits for the job itself: before it writes,
connects, starts a process, lists a folder or misses a file. When the job has come, all that the
load has read must still be as it was.
"""

import fcntl
import filecmp
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any

from peermr.engine.runner import TaskRunner, Workspace
from peermr.engine.warm import origins
from peermr.engine.working_folder import copy_file, note_what_is_brought, unpack_once
from peermr.job.tracebacks import is_users_code
from peermr.job.travel.finder import ELSEWHERE
from peermr.job.travel.opened_files import (
    EFFECTS,
    is_in_a_librarys_import,
    is_the_users_listing,
    is_the_users_test,
    listening,
)
from peermr.storage.folders import sees_folder
from peermr_protocol.records.spec import Folder, JobSpec

_NO_FILES = ("/proc/", "/sys/", os.devnull, "/dev/urandom")
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT


class RunnerAhead(TaskRunner):
    """A task runner that begins with a job's preview, and goes on with the job.

    `origin` is the job file's folder. `await_job` returns once `take_job` has succeeded.
    """

    def __init__(
        self, preview: JobSpec, workspace: Workspace, origin: Folder, await_job: Callable[[], None]
    ) -> None:
        super().__init__(preview, workspace)
        self._watch = _Watch(preview, workspace, origin, await_job)
        self._has_failed = False

    def load(self) -> bool:
        """Load the preview. False if that fails, but only once the job has come."""
        try:
            with self._watch.watching():
                self._loads.load_ahead()
        except (Exception, SystemExit):
            self._has_failed = True
            self._watch.wait()
        return not self._has_failed

    def take_job(self, spec: JobSpec, workspace: Workspace) -> bool:
        """Go on with the job. False if the load so far does not fit it."""
        if self._has_failed or not self._watch.fits(spec, workspace):
            return False
        self._spec, self._workspace = spec, workspace
        self._loads.take_spec(spec)
        if self._left_files is not None:
            self._left_files.accept()
        return True


class _Watch:
    """Hears what a load is about to do, and notes what it has read."""

    def __init__(
        self, preview: JobSpec, workspace: Workspace, origin: Folder, await_job: Callable[[], None]
    ) -> None:
        self._preview = preview
        self._own = workspace.scratch / "working" / "job"
        self._copies = workspace.job_folder.with_name("fetched")  # all workers share them
        self._origin = Path(origin.path) if sees_folder(origin) else None
        self._await_job = await_job
        self._stamps: dict[str, tuple[int, ...] | None] = {}  # of files outside its own folder
        self._fetched: set[str] = set()  # by their names in its folder
        self._missed: set[str] = set()
        self._has_waited = self._is_hearing = False
        self._lock = threading.RLock()

    @contextmanager
    def watching(self) -> Iterator[None]:
        origins.brought = _Previewed(self._preview.code, self._own, {})
        vars(origins.brought)["wait"] = self.wait
        with listening(self._hear):
            yield

    def wait(self) -> None:
        with self._lock:
            if not self._has_waited:
                self._has_waited = True
                self._await_job()

    def fits(self, spec: JobSpec, workspace: Workspace) -> bool:
        """Whether the load so far is also the job's. If so, the folder now has the job's files."""
        code, previewed = spec.code, self._preview.code
        real, guessed = _files_of(spec), _files_of(self._preview)
        opened = {*code.sealed, *(name for name in real if name.endswith("/"))}
        if (
            (code.entry, code.origins, code.input_classes)
            != (previewed.entry, previewed.origins, b"")
            or any(real.get(name) != guessed.get(name) for name in (real | guessed).keys() - opened)
            or spec.seeds != self._preview.seeds
            or code.libraries[: len(previewed.libraries)] != previewed.libraries
            or not self._fetched <= real.keys()
            or any(name.rstrip("/") in self._missed for name in real)
            or any(origins.stamp_of(path) != stamp for path, stamp in self._stamps.items())
        ):
            return False
        for name in opened - self._fetched:
            unpack_once(spec, workspace)
            source, copy = workspace.job_folder / name, self._own / name
            (copy if name.endswith("/") else copy.parent).mkdir(parents=True, exist_ok=True)
            if not copy.exists():
                copy_file(str(source), str(copy))
            elif copy.is_file() and not filecmp.cmp(source, copy, shallow=False):
                return False
        note_what_is_brought(spec, self._own)
        return True

    def _hear(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> None:
        with self._lock:
            if self._has_waited or self._is_hearing:
                return
            self._is_hearing = True
            try:
                may_go_on = self._may_go_on(event, arguments, caller)
            except OSError:
                may_go_on = False
            finally:
                self._is_hearing = False
        if not may_go_on:
            self.wait()

    def _may_go_on(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> bool:
        if _is_ours(caller):
            return True
        # A library is made to be imported by many processes at once.
        is_librarys = is_in_a_librarys_import(caller)
        if event in EFFECTS:
            return is_librarys
        if arguments[0] is not None and not isinstance(arguments[0], str | bytes | os.PathLike):
            return True  # a descriptor
        path = os.path.abspath(os.fsdecode(arguments[0] or "."))
        is_near = path.startswith(f"{self._own.parent}/")
        if path.startswith(_NO_FILES) or "/__pycache__/" in path or (is_librarys and not is_near):
            return True
        if event == "open" and arguments[2] & _WRITES:
            return False
        if event not in ("open", "stat", "ctypes.dlopen"):
            is_glob = not event.startswith("os.")
            is_imports = caller.f_code.co_filename.startswith("<frozen importlib")
            return is_imports or not (is_near or is_glob or is_the_users_listing(caller))
        is_tested = event == "stat" and is_the_users_test(caller)
        if is_near:
            return self._has(path, is_tested=is_tested)
        if is_users_code(path) and (is_tested or not os.path.isdir(path)):
            if is_tested and not os.path.exists(path):
                return False  # it may be about to make the file, in a way that goes unheard
            self._stamps.setdefault(path, origins.stamp_of(path))
        return True

    def _has(self, path: str, *, is_tested: bool) -> bool:
        """Whether the path is as it will be in the job's folder, once its file is fetched."""
        name = os.path.relpath(path, self._own)
        if os.path.isdir(path):
            return name == "." or not is_tested  # a folder that is tested for travels whole
        if os.path.exists(path):
            return True
        if self._origin is None or name.startswith(("..", ELSEWHERE)):
            return False
        source = self._origin / name
        stamp = self._stamps.setdefault(str(source), origins.stamp_of(str(source)))
        if stamp is None:
            self._missed.add(name)
        elif source.is_file():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            copy_file(str(self._shared_copy(source, stamp)), path)
            self._fetched.add(name)
        return stamp is None or name in self._fetched

    def _shared_copy(self, source: Path, stamp: tuple[int, ...]) -> Path:
        self._copies.mkdir(exist_ok=True)
        copy = self._copies / "-".join(map(str, stamp))
        with open(copy.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not copy.exists():
                Path(shutil.copy(source, copy.with_suffix(".part"))).rename(copy)
        return copy


class _Previewed(origins.Brought):
    """A preview's files. A `per_worker` function that needs their stamps waits for the job."""

    @cached_property
    def stamps(self) -> dict[str, object]:
        vars(self)["wait"]()
        assert origins.brought is not None and origins.brought is not self
        return origins.brought.stamps


def _is_ours(caller: FrameType) -> bool:
    """Whether it is peermr that asks, as it does to find the job's modules."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(caller))
    tops = (module.partition(".")[0] for module in modules)
    return next((top for top in tops if top not in sys.stdlib_module_names), "") == "peermr"


def _files_of(spec: JobSpec) -> dict[str, object]:
    """Each file's content or pin, and whether it is executable."""
    code = spec.code
    pins = {name: spec.sources[index] for name, index in code.large_files.items()}
    large = {name: (each.path, each.size, each.version) for name, each in pins.items()}
    return {name: (each, name in code.executables) for name, each in (code.files | large).items()}
