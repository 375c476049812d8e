"""The process that forks a node's workers, and kills them all when the node is gone.

It has the engine imported and no threads, so a fork is safe and takes a few milliseconds.
Its standard input is the socket to the node. A fork of it may import some libraries, and then be a
fork server too: a template. Or it may enter a job's environment, and fork that job's workers.
"""

import ctypes
import faulthandler
import gc
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from msgspec.structs import asdict

# Nearly every job needs these two, so they load once here, and not in each worker.
import peermr.formats.text
import peermr.job.travel.pickled_params  # noqa: F401
from peermr.daemon.allocator import keep_free_memory
from peermr.daemon.data.data_folder import DataFolder
from peermr.daemon.workers.fork_control import (
    NOTE,
    RUN_FORK_SERVER,
    Imports,
    NoteKind,
    kill_group,
    memory_file,
)
from peermr.daemon.workers.worker import Worker, flush_output
from peermr.engine.warm import patches
from peermr_protocol import wire

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_HANDLED = (signal.SIGCHLD, signal.SIGTERM)
_STRAY_SECONDS = 0.25  # looking for strays reads the whole process table, so do it once for many
_EXIT_SECONDS = 5.0
_MAX_PRINTED_BYTES = 16 << 10

_Life = Callable[[int, socket.socket, int], None]  # takes a fork's number and its descriptors


class ForkServer:
    def __init__(
        self,
        control: socket.socket,
        folder: DataFolder,
        for_one_job: bool,
        prepare: Callable[[], None] = lambda: None,
    ) -> None:
        """Each fork calls `prepare`, to become as if it had done the imports itself."""
        self._control = control
        self._folder = folder
        self._for_one_job = for_one_job
        self._prepare = prepare
        self._handlers = {each: signal.getsignal(each) for each in _HANDLED}
        self._pids: dict[int, int] = {}  # by the worker's number
        self._strays_due: float | None = None
        self._signals, self._wakeup = socket.socketpair()

    def run(self) -> None:
        # A process that leaves its worker's group comes back to us when that worker dies.
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self._wakeup.setblocking(False)
        signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
        # Only the node's end ends us, also when a service manager signals every process.
        for each in _HANDLED:
            signal.signal(each, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        if not self._for_one_job:
            patches.of_this_process.add_new_modules()
        gc.freeze()  # the collector then leaves these pages shared, and skips them in every worker
        gc.enable()
        try:
            with suppress(ConnectionError, EOFError):
                while True:
                    self._step()
        finally:
            self._kill_all()

    def _step(self) -> None:
        timeout = None if self._strays_due is None else _STRAY_SECONDS
        ready, _, _ = select.select([self._control, self._signals], [], [], timeout)
        if self._signals in ready:
            self._signals.recv(4096)
            self._reap()
        if self._control in ready:
            data, descriptors, _, _ = socket.recv_fds(self._control, NOTE.size, 2)
            if not data:
                raise EOFError
            kind, number, _ = NOTE.unpack(data)
            if kind == NoteKind.FORK:
                self._fork(self._be_worker, number, *descriptors)
            elif kind == NoteKind.BRANCH:
                self._fork(self._be_template, number, *descriptors)
            elif kind == NoteKind.ENTER:
                self._fork(self._be_in_environment, number, *descriptors)
            elif number in self._pids:
                _kill_worker(self._pids[number])
        if self._strays_due is not None and time.monotonic() >= self._strays_due:
            self._kill_strays()

    def _fork(self, life: _Life, number: int, channel: int, file: int) -> None:
        try:
            pid = os.fork()
        except OSError as error:
            note = NOTE.pack(NoteKind.NOT_FORKED, number, error.errno)
        else:
            if pid == 0:
                self._live(life, number, channel, file)
            self._pids[number] = pid
            note = NOTE.pack(NoteKind.FORKED, number, pid)
        os.close(channel)
        os.close(file)
        self._control.sendall(note)

    def _live(self, life: _Life, number: int, channel: int, file: int) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            for each, handler in self._handlers.items():
                signal.signal(each, handler)
            for inherited in (self._control, self._signals, self._wakeup):
                inherited.close()
            _isolate()
            os.set_inheritable(channel, False)
            life(number, socket.socket(fileno=channel), file)
        except BaseException:
            traceback.print_exc()
            flush_output()
        finally:
            os._exit(1)

    def _be_worker(self, number: int, channel: socket.socket, log: int) -> None:
        _print_to(log)
        self._prepare()
        keep_free_memory()
        Worker(channel, self._folder).serve()

    def _be_template(self, number: int, control: socket.socket, order: int) -> None:
        """Import libraries and serve forks. If that fails it ends, and workers import them."""
        from peermr.job.shared_imports import import_for_forks

        imports: Imports = wire.unpack(os.pread(order, os.fstat(order).st_size, 0), Imports)
        os.close(order)
        _print_to(memory_file())
        self._prepare()
        gc.disable()  # imports make no garbage, and looking for it slows them
        with import_for_forks(**asdict(imports), spare_folder=self._folder.root) as reseed:
            flush_output()
            printed = os.pread(1, _MAX_PRINTED_BYTES, 0)

            def prepare() -> None:
                reseed()
                os.write(2, printed)

            control.sendall(NOTE.pack(NoteKind.READY, number, 0))
            ForkServer(control, self._folder, self._for_one_job, prepare).run()

    def _be_in_environment(self, number: int, control: socket.socket, file: int) -> None:
        """Enter an environment and serve forks. If that fails, the traceback is in the file."""
        from peermr.packages import entering
        from peermr.packages.cache import hold

        site = os.fsdecode(os.pread(file, os.fstat(file).st_size, 0))
        _print_to(file)
        if (held := hold(Path(site).parent)) is None:
            raise FileNotFoundError(f"{site} has been deleted")
        if entering.can_enter(site):
            entering.enter(site)
            ForkServer(control, self._folder, self._for_one_job).run()
            os._exit(0)
        os.set_inheritable(held.fileno(), True)
        os.dup2(control.fileno(), 0)
        command = [*entering.python_command(site, RUN_FORK_SERVER), str(self._folder.root)]
        os.execve(sys.executable, command, {**os.environ, "PYTHONHASHSEED": "0"})

    def _reap(self) -> bool:
        """Collect the children that have ended. Returns whether any child is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                self._strays_due = None
                return False
            if pid == 0:
                return True
            self._strays_due = self._strays_due or time.monotonic() + _STRAY_SECONDS
            for number in [number for number, known in self._pids.items() if known == pid]:
                del self._pids[number]
                kill_group(pid)
                with suppress(ConnectionError):
                    code = os.waitstatus_to_exitcode(status)
                    self._control.sendall(NOTE.pack(NoteKind.EXITED, number, code))

    def _kill_strays(self) -> None:
        self._strays_due = None
        if sys.platform != "linux":
            return  # none come back to us, and on macOS psutil loads what is unsafe in a fork
        import psutil

        for child in psutil.Process().children():
            if child.pid not in self._pids.values():
                with suppress(psutil.Error):
                    for process in [child, *child.children(recursive=True)]:
                        process.kill()

    def _kill_all(self) -> None:
        for pid in self._pids.values():
            _kill_worker(pid)
        deadline = time.monotonic() + _EXIT_SECONDS
        while self._reap() and time.monotonic() < deadline:
            if select.select([self._signals], [], [], _STRAY_SECONDS)[0]:
                self._signals.recv(4096)
            else:
                self._kill_strays()


def _isolate() -> None:
    """Give a new fork its own process group. `random` reseeds itself in a fork."""
    os.setpgid(0, 0)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _print_to(file: int) -> None:
    os.dup2(file, 1)
    os.dup2(file, 2)
    os.close(file)


def _kill_worker(pid: int) -> None:
    # Its group goes when it is reaped; just after the fork it has none yet.
    os.kill(pid, signal.SIGKILL)
    kill_group(pid)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def main(*, for_one_job: bool = False) -> None:
    control = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    # By lines, so that a worker's log can be followed, and is whole after a crash.
    sys.stdout, sys.stderr = (
        open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        for descriptor in (1, 2)
    )
    if sys.version_info >= (3, 14):  # the C stack would push the job's own out of the log's end
        faulthandler.enable(all_threads=False, c_stack=False)
    else:
        faulthandler.enable(all_threads=False)
    for each in _HANDLED:
        signal.signal(each, signal.SIG_DFL)
    ForkServer(control, DataFolder(Path(sys.argv[1])), for_one_job).run()
    os._exit(0)  # the node waits for this, and there is nothing to tidy
