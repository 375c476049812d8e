"""Giving each task random numbers of its own.

Every worker loads the same job, so each would draw the same sequence from a generator that the job
seeded or pickled. Before each task, a generator therefore gets a state that follows from the one it
had at loading and from the task. That is the same on every worker, and different in every task.
"""

import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any

from peermr.engine.lifetimes.library_imports import around_imports
from peermr.engine.lifetimes.reachable import reachable
from peermr.job.variables.generators import Controls, controls, generator_kind, shared_generators

_SPARE = 0.0  # as `random`'s spare normal number, which `seed` drops


def _take_back(name: str, state: Any) -> int | None:
    """Give a shared generator its earlier state. If it was seeded since, give a draw from that."""
    generator = shared_generators()[name]
    own, torch_seed = controls(generator), getattr(generator, "initial_seed", int)
    seed, is_seeded = torch_seed(), getattr(generator, "gauss_next", _SPARE) is not _SPARE
    is_seeded |= name == "numpy.random" and generator._bit_generator._seed_seq is None
    drawn = own.draw()
    own.set(state)
    is_seeded = (is_seeded or seed != torch_seed()) and drawn != own.draw()
    own.set(state)
    return drawn % (1 << 63) if is_seeded else None


def _shared_states() -> dict[str, Any]:
    return {name: controls(each).get() for name, each in shared_generators().items()}


def _position(generator: object) -> object:
    """What differs once a generator has been drawn from or seeded."""
    own = controls(generator)
    if type(state := own.get()) is tuple:  # the others hold arrays, which `==` cannot compare
        return state[:-1]  # without the spare normal number, which an import sets
    drawn = own.draw()
    own.set(state)
    return drawn


class Draws:
    """Sees which of the shared generators a job uses. Only such work depends on their seeds."""

    def __init__(self, watched: Iterable[str] = ()) -> None:
        self.of_worker: set[str] = set()  # in what it does once, which any later task may use
        self.of_task: set[str] = set()
        self._watched = set(watched)
        self._positions: dict[str, object] = {}

    def mark(self, *names: str) -> None:
        """Note where these generators stand, or all, after a change that is not the job's."""
        for name, generator in shared_generators().items() if self._watched else ():
            if name in self._watched and name in (names or self._watched):
                self._positions[name] = _position(generator)

    def moved(self) -> set[str]:
        """The generators that have been drawn from or seeded since they were marked."""
        return {n for n, at in self._positions.items() if at != _position(shared_generators()[n])}


class Generators:
    """The generators that a job holds."""

    def __init__(self, draws: Draws | None = None) -> None:
        self._draws = draws or Draws()
        # By id: each with its state at loading, and a number drawn from that state.
        self._known: dict[int, tuple[Controls, Any, int]] = {}
        self.library_seeds: dict[str, int] = {}
        """For each generator that a library's import has seeded, a number drawn from that."""
        self._task_seed: int | None = None
        self._imported: list[ModuleType] | None = None

    def add(self, roots: Iterable[object]) -> None:
        """Take in the shared generators, and all that these objects lead to."""
        untracked = getattr(sys.modules.get("torch"), "Generator", None)
        held = reachable(roots, generator_kind, untracked)
        found = {id(each): each for each in [*shared_generators().values(), *held]}
        # A RandomState answers for the BitGenerator inside it.
        inner = {id(getattr(each, "_bit_generator", None)) for each in found.values()}
        for each in found.values():
            if id(each) not in inner and id(each) not in self._known:
                generator = controls(each)
                state = generator.get()
                self._known[id(each)] = generator, state, generator.draw()
                generator.set(state)

    @contextmanager
    def seeded(self, seeds: Mapping[str, int]) -> Iterator[None]:
        """Seed the shared generators, each as soon as its module is imported."""
        shared = shared_generators()
        for name in seeds.keys() & shared.keys():
            controls(shared[name]).seed(seeds[name])
        self._draws.mark()
        later = {name: seed for name, seed in seeds.items() if name not in shared}
        thread = threading.get_ident()
        states: list[dict[str, Any]] = []  # for each library whose import is under way

        @contextmanager
        def importing(module: ModuleType) -> Iterator[None]:
            """Undo the import's draws and seeds, since another worker may have it already."""
            name = module.__name__
            states.append(saved := _shared_states() if threading.get_ident() == thread else {})
            if saved:
                shared["random"].gauss_next = _SPARE
            try:
                with self.importing(module) if name in later else nullcontext():
                    yield
                    if name in later and (generator := shared_generators().get(name)):
                        controls(generator).seed(later[name])
                        self._draws.mark(name)
            finally:
                states.pop()
                for each, state in saved.items():
                    if (seed := _take_back(each, state)) is not None:
                        self.library_seeds[each] = seed
            for outer in filter(None, states):
                outer |= _shared_states() | outer

        with around_imports(importing, later.__contains__):
            yield

    def reseed(self, task_seed: int) -> None:
        self._task_seed = task_seed
        self._seed(self._known)

    @contextmanager
    def in_task(self, task_seed: int) -> Iterator[None]:
        self._draws.of_worker |= self._draws.moved()  # by the job's loading
        self.reseed(task_seed)
        try:
            yield
        finally:
            self._task_seed = None
            self._rewind()
            self._draws.of_task.clear()
            self._draws.mark()

    @contextmanager
    def importing(self, module: ModuleType) -> Iterator[None]:
        """Take in and seed the generators of a module that a task imports."""
        if self._task_seed is None or self._imported is not None:
            yield
            if self._imported is not None:
                self._imported.append(module)
            return
        before = set(self._known)
        self._imported = [module]
        try:
            with self.aside():
                yield
                self.add(self._imported)
        finally:
            self._imported = None
            self._seed(self._known.keys() - before)

    @contextmanager
    def aside(self, seed: int | None = None) -> Iterator[None]:
        """Keep what a worker does once, in whichever task comes first, out of that task's draws.

        It finds the generators as they were at loading, or seeded from that and `seed`. The draws
        around it go on as if it had not run.
        """
        every = [each for each, _, _ in self._known.values()]
        every = every or [controls(each) for each in shared_generators().values()]  # in loading
        states, draws = [each.get() for each in every], self._draws
        (draws.of_worker if self._task_seed is None else draws.of_task).update(draws.moved())
        self._rewind()
        for each in every if seed is not None else ():
            each.seed(each.draw() << 32 | (seed or 0))
        draws.mark()
        try:
            yield
        finally:
            draws.of_worker |= draws.moved()
            for each, state in zip(every, states, strict=True):
                each.set(state)
            draws.mark()

    def _seed(self, numbers: Iterable[int]) -> None:
        assert self._task_seed is not None
        self._draws.of_task |= self._draws.moved()
        for number in numbers:
            generator, _, drawn = self._known[number]
            generator.seed(drawn << 32 | self._task_seed)
        self._draws.mark()

    def _rewind(self) -> None:
        for generator, state, _ in self._known.values():
            generator.set(state)
