"""Importing libraries in a template, and observing whether it is still safe to fork.

Each fork must be as if it had done the imports itself. So they may leave nothing that a fork loses
(a thread, a timer, a child) or that forks would share (an open file or socket, shared memory, a
random name). CUDA, and every lock between processes, show as one of those. This needs Linux.
"""

import gc
import importlib
import os
import random
import signal
import sys
import tempfile
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

from peermr.job import scopes
from peermr.job.environment import Environment, applied
from peermr.job.travel.modules import is_reserved
from peermr.job.variables.generators import controls, generator_kind
from peermr.storage.files import unique_name
from peermr.storage.folders import sees_folder
from peermr_protocol.records.spec import Folder

# Arrow's allocator has this one on some machines, and does without it in a fork.
_HARMLESS_THREAD = "jemalloc_bg_thd\n"
_DIFFER_IN_EACH_WORKER = (
    *((os, "urandom"), (random.SystemRandom, "randbytes")),  # as for a UUID
    *((tempfile, "mkdtemp"), (tempfile, "mkstemp")),
    (scopes, "callers_info"),  # `peermr.task()`
)


class NotShared(Exception):
    """Each worker must do these imports itself."""


@contextmanager
def import_for_forks(
    modules: Iterable[str],
    environment: Environment,
    own_modules: Container[str],
    folder: Folder | None,
    spare_folder: Path,
) -> Iterator[Callable[[], None]]:
    """Gives a function that each fork must call. Raises NotShared, or what an import raises."""
    with applied(environment):
        before, watch = _held(), _Watch(own_modules)
        with watch.watching(), _working_folder(folder, spare_folder):
            for name in modules:
                module, _, last = name.rpartition(".")
                __import__(module, fromlist=[last]) if module else importlib.import_module(name)
        generators = watch.unseeded_generators()
        _try_a_fork()  # first, since a library may end its threads for a fork, as OpenBLAS does
        if left := watch.hindrances | (_held() - before):
            raise NotShared(", ".join(sorted(left)))

        def reseed() -> None:
            for generator in generators:
                controls(generator).seed(int.from_bytes(os.urandom(16)))

        yield reseed


def _held() -> set[str]:
    """What this process holds that a fork would lose or share."""
    held = {f"descriptor {each}" for each in os.listdir("/proc/self/fd") if _is_open(each)}
    for thread in Path("/proc/self/task").iterdir():
        if (thread / "comm").read_text() != _HARMLESS_THREAD:
            held.add(f"thread {thread.name}")
    with open("/proc/self/maps", "rb") as maps:
        held |= {f"memory {line!r}" for line in maps if b" rw-s " in line or b" rwxs " in line}
    timers = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
    held |= {f"timer {timer}" for timer in timers if any(signal.getitimer(timer))}
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        held.add("a child")
    return held


def _is_open(descriptor: str) -> bool:
    return os.path.lexists(f"/proc/self/fd/{descriptor}")  # that of the listing is not


def _try_a_fork() -> None:
    if (pid := os.fork()) == 0:
        os._exit(0)
    if os.waitpid(pid, 0)[1]:
        raise NotShared("a fork fails")


@contextmanager
def _working_folder(folder: Folder | None, spare_folder: Path) -> Iterator[None]:
    if folder is not None:
        if not sees_folder(folder, may_have_restarted=True):
            raise NotShared("the caller's folder is out of sight")
        with chdir(folder.path):
            yield
        return
    # Each worker will have a folder of its own. This one holds nothing and takes nothing, and a
    # library that keeps its path gets one that leads to the current folder of whoever asks.
    (empty := spare_folder / f".{unique_name()}").mkdir()
    with chdir(empty), _replaced(os, "getcwd", lambda _: "/proc/self/cwd"):
        empty.rmdir()
        yield


class _Watch:
    """Sees imports ask for what differs between workers, or for a module that the job brings."""

    def __init__(self, own_modules: Container[str]) -> None:
        self.hindrances: set[str] = set()
        self._own_modules = own_modules
        self._unseeded: dict[int, random.Random] = {}
        self._entropy: list[int] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            for owner, name in _DIFFER_IN_EACH_WORKER:
                stack.enter_context(_replaced(owner, name, self._hinder))
            stack.enter_context(_replaced(random, "_urandom", self._draw))
            stack.enter_context(_replaced(random.Random, "seed", self._seed))
            sys.meta_path.insert(0, self)
            stack.callback(sys.meta_path.remove, self)
            yield

    def find_spec(self, name: str, *_: object) -> None:
        if name in self._own_modules:
            self.hindrances.add(f"the job's module {name}")

    def unseeded_generators(self) -> list[object]:
        """The new generators that began from the system's randomness, and so differ in workers."""
        found: list[object] = [*self._unseeded.values()]
        if "numpy.random" in sys.modules:
            new = gc.get_objects()  # all earlier ones are frozen
            kinds = {id(kind): kind for kind in map(type, new)}  # not all are hashable
            wanted = {number for number, kind in kinds.items() if generator_kind(kind)}
            for each in (each for each in new if id(type(each)) in wanted):
                entropy = getattr(getattr(each, "seed_seq", None), "entropy", None)
                if type(entropy) is int and entropy in self._entropy:
                    found.append(each)
        return found

    def _hinder(self, make: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        if frame is not None and not is_reserved(module := frame.f_globals.get("__name__", "")):
            self.hindrances.add(f"{make.__name__} in {module}")
        return make(*arguments, **keywords)

    def _draw(self, urandom: Callable[[int], bytes], size: int) -> bytes:
        self._entropy.append(int.from_bytes(drawn := urandom(size)))
        return drawn

    def _seed(
        self, seed: Callable[..., None], generator: random.Random, a: Any = None, version: int = 2
    ) -> None:
        self._unseeded.pop(id(generator), None)
        if a is None and generator_kind(type(generator)):
            self._unseeded[id(generator)] = generator
        seed(generator, a, version)


@contextmanager
def _replaced(owner: object, name: str, stand_in: Callable[..., Any]) -> Iterator[None]:
    """`stand_in` gets the real function first. A library that keeps it has the real one later."""
    real, is_on = getattr(owner, name), True

    def call(*arguments: Any, **keywords: Any) -> Any:
        return stand_in(real, *arguments, **keywords) if is_on else real(*arguments, **keywords)

    setattr(owner, name, call)
    try:
        yield
    finally:
        is_on = False
        if getattr(owner, name) is call:
            setattr(owner, name, real)
