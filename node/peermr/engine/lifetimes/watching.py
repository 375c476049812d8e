"""Checking, after a task, the variables that seemed constant in the job's source."""

import operator
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager

from peermr.job.definition import Step
from peermr.job.loading import LoadedJob
from peermr.job.variables.named import Named
from peermr.job.variables.remembering import memory_of

_SCALARS = (int, float, str, bytes)


class VariableWatch:
    """Which of a loaded job's variables of these names have changed since it was made."""

    def __init__(self, loaded: LoadedJob, names: Container[str]) -> None:
        self._job, self._params = loaded.job, loaded.params
        self._changed: set[str] = set()
        self._imports = 0  # that have begun and not ended
        self._held_whole: list[tuple[str, Callable[[], list[object]], list[object]]]
        self._take(names)

    def changed(self) -> set[str]:
        self._changed |= {each.name for each, held in self._held if not _is_same(each.read(), held)}
        # A thorough look takes too long for every task, and most changes come with the first.
        looks, self._held_whole = self._held_whole, []
        self._changed |= {name for name, read, held in looks if not _is_same(read(), held)}
        return self._changed

    def changed_by_mapper(self, step: Step) -> set[str]:
        """Those that the mapper names, and that its `init` hook cannot have changed."""
        mappers = Named([step.mapper, step.batch_mapper, self._job.reader], self._params).values
        return (
            self._changed & mappers.keys() - Named([step.mapper_init], self._params).values.keys()
        )

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Watch the variables that a task's import brings, and pass over what it changes."""
        if not self._imports:
            self.changed()
        self._imports += 1
        try:
            yield
        finally:
            self._imports -= 1
        if not self._imports:
            self._take(memory_of(self._job, self._params).constants)

    def _take(self, names: Container[str]) -> None:
        variables = Named(self._job.functions(), self._params).variables if names else []
        self._held = [(each, each.read()) for each in variables if each.name in names]
        self._held_whole = [
            (each.name, read, read()) for each, _ in self._held if (read := each.read_thoroughly)
        ]


def _is_same(now: list[object], before: list[object]) -> bool:
    return len(now) == len(before) and (
        all(map(operator.is_, now, before))
        or all(
            a is b or (type(a) is type(b) and type(a) in _SCALARS and a == b)
            for a, b in zip(now, before, strict=True)
        )
    )
