"""Importing libraries in a template, and observing whether it is still safe to fork.

Each fork must be as if it had done the imports itself. So they may leave nothing that a fork loses
(a thread, a timer, a child) or that forks would share (an open file or socket, shared memory, a
random number, a pid). CUDA, and every lock between processes, show as one of those. It needs Linux.
"""

import gc
import importlib
import os
import random
import re
import signal
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path, PurePath
from traceback import walk_stack
from typing import Any

from peermr.job import scopes
from peermr.job.environment import Environment, applied
from peermr.job.travel.modules import is_reserved
from peermr.job.variables.generators import controls, generator_kind, shared_generators
from peermr.storage.files import unique_name
from peermr.storage.folders import sees_folder
from peermr_protocol.records.spec import Folder

# Arrow's allocator has this one on some machines, and does without it in a fork.
_HARMLESS_THREAD = "jemalloc_bg_thd\n"
# These draw examples for their docstrings, or name a probe, and never use that again.
_DISCARDING = ("scipy.stats.", "joblib.")

_unseeded: list[object] = []  # of the libraries in this template, also those that it began with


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
        watch.check_generators()
        watch.check_pids()
        _try_a_fork()  # first, since a library may end its threads for a fork, as OpenBLAS does
        if left := watch.hindrances | (_held() - before):
            raise NotShared(", ".join(sorted(left)))
        yield _reseed


def _reseed() -> None:
    for generator in _unseeded:
        controls(generator).seed(int.from_bytes(os.urandom(16)))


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
        self._earlier = [(g, _next_draw(g)) for g in _unseeded]
        self._new: dict[int, tuple[object, int]] = {}  # unseeded, with their first draws
        self._entropy: dict[int, str] = {}  # each number, and the library that drew it
        self._asked_for_pid: set[str] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            _replaced(os, "urandom", self._hinder),  # as for a UUID
            _replaced(scopes, "callers_info", self._hinder),  # `peermr.task()`
            _replaced(os, "getpid", self._give_pid),
            _replaced(random, "_urandom", self._draw),
            _replaced(random.Random, "seed", self._seed),
        ):
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)

    def find_spec(self, name: str, *_: object) -> None:
        if name in self._own_modules:
            self.hindrances.add(f"the job's module {name}")

    def check_generators(self) -> None:
        """Imports may make unseeded generators, which each fork seeds anew, but draw from none."""
        drawn = {number for number, by in self._entropy.items() if not by.startswith(_DISCARDING)}
        overwritten = 0
        shared = getattr(shared_generators().get("numpy.random"), "_bit_generator", None)
        for each in _new_bit_generators():  # NumPy has `seed_seq` only since 1.25
            if each._seed_seq is None:  # `RandomState(7)` draws before it seeds
                overwritten += 1
            elif type(entropy := each._seed_seq.entropy) is int and entropy in self._entropy:
                drawn.discard(entropy)
                if each is not shared:  # which each job seeds
                    self._new[id(each)] = each, _next_draw(type(each)(each._seed_seq))
        firsts = (*self._earlier, *self._new.values())
        if len(drawn) > overwritten or any(_next_draw(each) != first for each, first in firsts):
            self.hindrances.add("a random number")
        _unseeded.extend(generator for generator, _ in self._new.values())

    def check_pids(self) -> None:
        """Many ask for the pid only to notice a fork. Others keep it, or a name that holds it."""
        for module in self._asked_for_pid & sys.modules.keys():
            values = (*vars(sys.modules[module]).values(), *os.environ.values())
            texts = (str(each) for each in values if issubclass(type(each), int | str | PurePath))
            if any(str(os.getpid()) in re.findall(r"\d+", text) for text in texts):
                self.hindrances.add(f"the pid in {module}")

    def _hinder(self, make: Callable[..., Any], *arguments: Any) -> Any:
        if module := _importing_library():
            self.hindrances.add(f"{make.__name__} in {module}")
        return make(*arguments)

    def _give_pid(self, getpid: Callable[[], int]) -> int:
        module, caller = _importing_library(), sys._getframe(2).f_globals.get("__name__")
        if not (module.startswith(_DISCARDING) or is_reserved(str(caller))):
            self._asked_for_pid.add(module)
        return getpid()

    def _draw(self, urandom: Callable[[int], bytes], size: int) -> bytes:
        drawn = urandom(size)
        if module := _importing_library():
            self._entropy[int.from_bytes(drawn)] = module
        return drawn

    def _seed(
        self, seed: Callable[..., None], generator: random.Random, a: Any = None, version: int = 2
    ) -> None:
        seed(generator, a, version)
        self._new.pop(id(generator), None)
        # To find the temp folder, Python tries a file of a random name there.
        callers = (frame.f_code.co_name for frame, _ in walk_stack(sys._getframe()))
        is_probe = "gettempdir" in callers or _importing_library().startswith(_DISCARDING)
        if a is None and generator_kind(type(generator)) and not is_probe:
            self._new[id(generator)] = generator, _next_draw(generator)


def _new_bit_generators() -> list[Any]:
    """Each of NumPy's generators has one. The collector lists none from before the last freeze."""
    kind = getattr(sys.modules.get("numpy.random"), "BitGenerator", None)
    return [each for each in gc.get_objects() if issubclass(type(each), kind)] if kind else []


def _next_draw(generator: object) -> int:
    state = (each := controls(generator)).get()
    drawn = each.draw()
    each.set(state)
    return drawn


def _importing_library() -> str:
    """The innermost module whose top level is running, unless it is Python's or peermr's."""
    tops = (frame for frame, _ in walk_stack(sys._getframe()) if frame.f_code.co_name == "<module>")
    module = next((str(frame.f_globals.get("__name__")) for frame in tops), "__main__")
    return "" if is_reserved(module) else module


@contextmanager
def _replaced(owner: object, name: str, stand_in: Callable[..., Any]) -> Iterator[None]:
    """`stand_in` gets the real function first. A library that keeps it has the real one later."""
    real, is_on = getattr(owner, name), True

    def call(*arguments: Any, **keywords: Any) -> Any:
        return stand_in(real, *arguments, **keywords) if is_on else real(*arguments, **keywords)

    # A built-in function does not become a method in a class that keeps it.
    setattr(owner, name, put := call if isinstance(owner, type) else staticmethod(call))
    try:
        yield
    finally:
        is_on = False
        if getattr(owner, name) is put:
            setattr(owner, name, real)
