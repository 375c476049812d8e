"""Putting a worker's process back as it was, after each program, for the client's next one.

What the import of a library does is part of "as it was", since that import is not repeated. What a
`per_worker` function does is undone too, and done again when its result is next used.
"""

import gc
import math
import mmap
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from traceback import walk_stack
from types import FunctionType, ModuleType
from weakref import WeakSet

from peermr.engine.lifetimes.library_imports import around_imports
from peermr.engine.warm.patches import has_stand_in, of_this_process
from peermr.engine.warm.settings import (
    UNSET,
    Settings,
    changes,
    read_settings,
    read_variables,
    write_settings,
)
from peermr.job.environment import Environment, thread_counts
from peermr.job.sharing.shared import close_values
from peermr.job.sharing.stored import forget_freed
from peermr.job.tracebacks import is_users_code
from peermr.job.travel.finder import forget_loads
from peermr.job.travel.modules import is_own_module, modules_since
from peermr.job.variables.generators import controls, shared_generators

_COLLECTING_SHARE = 0.01  # of a worker's time, unless its memory grows by this much:
_GARBAGE_BYTES = 32 << 20
_MAX_SOURCE_BYTES = 256 << 10
_OF_ONE_PROGRAM = {"finders", "streams", "alarm"}


class WarmProcess:
    """A process that runs one program after another. `start_over` must end it, and not return."""

    def __init__(self, start_over: Callable[[], object]) -> None:
        global current
        current = self
        self._start_over = start_over
        self._for_good = ExitStack()
        self._for_good.enter_context(around_imports(self._importing))
        self._settings = read_settings()
        self._patches = of_this_process
        self._patches.add_new_modules()
        self._modules: dict[str, object] = {}
        self._given: Environment = {}
        self._set_by_loads: Settings | None = None  # the variables that earlier programs set
        self._source = b""
        self._is_patched = False
        self._is_loaded = True
        self._lasting_threads: WeakSet[threading.Thread] = WeakSet()
        self._has_lasting_children = False
        self._has_garbage = False
        self._collected_at, self._collect_seconds = time.monotonic(), 0.0
        self._collected_bytes, self._collected_descriptors = 0.0, count_descriptors()
        self._is_used = False

    def begin(self, environment: Environment) -> None:
        self._modules, self._is_loaded = dict(sys.modules), False
        self._given = environment | thread_counts(environment)

    def check_load(self) -> None:
        """Start over if the load set other variables than those that libraries have read."""
        if self._is_loaded:
            return
        given = {os.fsencode(name): os.fsencode(value) for name, value in self._given.items()}
        own = changes(
            {"environ": {**self._settings["environ"], **given}}, {"environ": read_variables()}
        )
        if self._set_by_loads not in (None, own):
            self._start_over()
        self._set_by_loads, self._is_loaded = own, True

    def doubt_error(self) -> None:
        """Start over after a failed load, if an earlier program may have caused that."""
        if self._is_used:
            self._start_over()

    def has_run(self, source: bytes) -> None:
        """Note code that has been unloaded. Calls may bring other code any number of times."""
        self._source += source
        if len(self._source) > _MAX_SOURCE_BYTES:
            self._look_for_patches()

    def end(self) -> bool:
        """Undo what the unloaded program did. False if some of that cannot be undone."""
        self._set_by_loads, self._is_used = self._set_by_loads or {}, True
        try:
            write_settings(changes(read_settings(), self._settings))
        except Exception:  # such as a limit that cannot be raised again
            return False
        self._look_for_patches()
        own = {n: m for n, m in modules_since(self._modules).items() if is_own_module(n, m)}
        if (
            any(str(getattr(each, "__file__", "")).endswith(".so") for each in own.values())
            or self._has_users_thread()
            or (_has_children() and not self._has_lasting_children)
            or self._is_patched
        ):
            return False
        for name in own:
            del sys.modules[name]
        for generator in shared_generators().values():
            controls(generator).seed(int.from_bytes(os.urandom(16)))
        close_values()
        forget_freed()
        forget_loads()
        self._has_garbage = True
        affordable = _COLLECTING_SHARE * (time.monotonic() - self._collected_at)
        if (
            self._collect_seconds <= affordable
            or _own_bytes() >= self._collected_bytes + _GARBAGE_BYTES
            or count_descriptors() > self._collected_descriptors  # which may hold a lock or a port
        ):
            self.collect()
        return not (sys.stdout.closed or sys.stderr.closed)

    def collect(self) -> None:
        """Free the programs that have ended. Their modules are cycles, and may hold much."""
        if self._has_garbage:
            started, self._has_garbage = time.monotonic(), False
            gc.collect()
            self._collected_at = time.monotonic()
            self._collect_seconds = self._collected_at - started
            self._collected_bytes, self._collected_descriptors = _own_bytes(), count_descriptors()

    @contextmanager
    def making_what_lasts(self) -> Iterator[Settings]:
        """Let a `per_worker` function leave threads and children. Gives the settings it changes."""
        threads, had_children, made = threading.enumerate(), _has_children(), Settings()
        before = changes(self._settings, read_settings())
        yield made
        after = changes(self._settings, read_settings())
        for name in after.keys() - _OF_ONE_PROGRAM:
            old = before.get(name, {})
            made[name] = {k: v for k, v in after[name].items() if k not in old or old[k] != v}
        self._lasting_threads.update(set(threading.enumerate()).difference(threads))
        self._has_lasting_children |= _has_children() and not had_children

    @contextmanager
    def _importing(self, module: ModuleType) -> Iterator[None]:
        before, modules = read_settings(), set(sys.modules)
        try:
            yield
        finally:
            made = modules_since(modules - {module.__name__}).items()
            self._modules |= {name: each for name, each in made if not is_own_module(name, each)}
            self._adopt(before, read_settings())
            self._patches.add_new_modules()

    def _look_for_patches(self) -> None:
        source, self._source = self._source, b""
        self._is_patched |= self._patches.has_any(source) or has_stand_in(self._modules, source)

    def _adopt(self, before: Settings, after: Settings) -> None:
        self._settings = after | self._settings
        for name, changed in changes(before, after).items():
            values = {**self._settings[name], **changed}
            if name in ("finders", "warnings"):  # lists, to which the program may have added
                added = [v for v in before[name][None] if v not in self._settings[name][None]]
                values[None] = tuple(v for v in values[None] if v not in added)
            self._settings[name] = {k: v for k, v in values.items() if v is not UNSET}

    def _has_users_thread(self) -> bool:
        frames = sys._current_frames()
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            if thread not in self._lasting_threads and (top := frames.get(thread.ident or 0)):
                codes = [frame.f_code for frame, _ in walk_stack(top)]
                codes += [f.__code__ for f in vars(thread).values() if type(f) is FunctionType]
                if any(is_users_code(code.co_filename) for code in codes):
                    return True
        return False


current: WarmProcess | None = None


def count_descriptors() -> int:
    return len(os.listdir("/dev/fd"))


def _own_bytes() -> float:
    """The memory of this process, without that of mapped files."""
    if sys.platform != "linux":
        return math.inf
    with open("/proc/self/statm", "rb") as file:
        _, resident, shared, *_ = map(int, file.read().split())
    return (resident - shared) * mmap.PAGESIZE


def _has_children() -> bool:
    try:
        if hasattr(os, "waitid"):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            return True
        import psutil  # on macOS, before Python 3.13

        return bool(psutil.Process().children())
    except ChildProcessError:
        return False
