"""Giving each task random numbers of its own.

Every worker loads the same job, so each would draw the same sequence from a generator that the job
seeded or pickled. Before each task, a generator therefore gets a state that follows from the one it
had at loading and from the task. That is the same on every worker, and different in every task.
"""

import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from peermr.job.state.reachable import reachable


def shared_generators() -> dict[str, Any]:
    """The generators behind the functions of `random`, `numpy.random` and `torch`, by module."""
    found = {"random": vars(random)["_inst"]}
    if legacy := sys.modules.get("numpy.random.mtrand"):
        found["numpy.random"] = legacy._rand
    if default := getattr(sys.modules.get("torch"), "default_generator", None):
        found["torch"] = default
    return found


def draw_shared_seeds() -> dict[str, int]:
    """Seeds with which a script's shared generators go on in a job that it starts.

    They are drawn, not copied, so that two runs differ, as two calls of a function would.
    """
    return {name: _wrap(each).draw() for name, each in shared_generators().items()}


def seed_shared(seeds: dict[str, int]) -> None:
    for name, seed in seeds.items():
        if generator := shared_generators().get(name):
            _wrap(generator).seed(seed)


class _Python:
    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def get(self) -> Any:
        return self._generator.getstate()

    def set(self, state: Any) -> None:
        self._generator.setstate(state)

    def draw(self) -> int:
        return int(self._generator.getrandbits(128))

    def seed(self, seed: int) -> None:
        self._generator.seed(seed)


class _NumpyBits(_Python):
    """A BitGenerator, which holds all the state of a Generator."""

    def get(self) -> Any:
        return self._generator.__getstate__()

    def set(self, state: Any) -> None:
        self._generator.__setstate__(state)

    def draw(self) -> int:
        return sum(int(self._generator.random_raw()) << 64 * n for n in range(4))

    def seed(self, seed: int) -> None:
        self._generator.__init__(seed)  # and not only its state, from which `spawn` does not draw


class _NumpyLegacy(_NumpyBits):
    """A RandomState. It holds a spare normal number beside its BitGenerator."""

    def draw(self) -> int:
        return int.from_bytes(self._generator.bytes(16))

    def seed(self, seed: int) -> None:
        self._generator._bit_generator.__init__(seed)
        self.set({**self._generator.get_state(legacy=False), "has_gauss": 0, "gauss": 0.0})


class _Torch(_Python):
    def get(self) -> Any:
        return self._generator.get_state()

    def set(self, state: Any) -> None:
        self._generator.set_state(state)

    def draw(self) -> int:
        generator, torch = self._generator, sys.modules["torch"]
        return int(torch.randint(1 << 62, (), generator=generator, device=generator.device))

    def seed(self, seed: int) -> None:
        self._generator.manual_seed((seed + (seed >> 32)) % (1 << 32))  # it uses no higher bits


def _torch_generator() -> type | None:
    return getattr(sys.modules.get("torch"), "Generator", None)


def _wrapper_for(kind: type) -> type[_Python] | None:
    if issubclass(kind, random.Random):
        # A subclass with a generator of its own, as SystemRandom is, has no state that we know.
        return _Python if kind.random is random.Random.random else None
    if kind is _torch_generator():
        return _Torch
    numpy = sys.modules.get("numpy.random")
    if issubclass(kind, getattr(numpy, "RandomState", ())):
        return _NumpyLegacy
    return _NumpyBits if issubclass(kind, getattr(numpy, "BitGenerator", ())) else None


def _wrap(generator: object) -> _Python:
    wrapper = _wrapper_for(type(generator))
    assert wrapper is not None
    return wrapper(generator)


class Generators:
    """The generators that a job holds."""

    def __init__(self) -> None:
        # By id: each with its state at loading, and a number drawn from that state.
        self._known: dict[int, tuple[_Python, Any, int]] = {}
        self._task_seed: int | None = None
        self._imported: list[ModuleType] | None = None

    def add(self, roots: Iterable[object]) -> None:
        """Take in the shared generators, and all that these objects lead to."""
        held = reachable(roots, _wrapper_for, _torch_generator())
        found = {id(each): each for each in [*shared_generators().values(), *held]}
        # A RandomState answers for the BitGenerator inside it.
        inner = {id(getattr(each, "_bit_generator", None)) for each in found.values()}
        for each in found.values():
            if id(each) not in inner and id(each) not in self._known:
                generator = _wrap(each)
                state = generator.get()
                self._known[id(each)] = generator, state, generator.draw()
                generator.set(state)

    @contextmanager
    def in_task(self, task_seed: int) -> Iterator[None]:
        self._task_seed = task_seed
        self._seed(self._known)
        try:
            yield
        finally:
            self._task_seed = None
            self._rewind()

    @contextmanager
    def importing(self, module: ModuleType) -> Iterator[None]:
        """Around the import of one of the job's own modules, which may come in any task.

        The module sees the generators as they were at loading, and the task's draws then go on as
        if the module had been there all along.
        """
        if self._task_seed is None or self._imported is not None:
            yield
            if self._imported is not None:
                self._imported.append(module)
            return
        in_the_task = {number: each.get() for number, (each, _, _) in self._known.items()}
        self._rewind()
        self._imported = [module]
        try:
            yield
            self.add(self._imported)
        finally:
            self._imported = None
            self._seed(self._known.keys() - in_the_task.keys())
            for number, state in in_the_task.items():
                self._known[number][0].set(state)

    def _seed(self, numbers: Iterable[int]) -> None:
        assert self._task_seed is not None
        for number in numbers:
            generator, _, drawn = self._known[number]
            generator.seed(drawn << 32 | self._task_seed)

    def _rewind(self) -> None:
        for generator, state, _ in self._known.values():
            generator.set(state)
