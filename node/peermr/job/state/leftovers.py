"""Telling when one task has left data behind that the next would yield again.

A job may gather a task's pairs in a global and yield them in `mapper_final`. With no `mapper_init`
to empty it, a worker's second task would yield the first one's pairs too. Such a job is loaded anew
after each task that changed what a final hook reads. Other globals last, so a model loads once.
"""

import io
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from peermr.job.definition import Job
from peermr.job.imports import names_in
from peermr.job.tracebacks import is_users_code

# What gathers a task's data starts out small. What is larger at loading is a table or a model.
_MAX_BYTES = 64 << 10
_DATA = (str, bytes, int, float, tuple, list, set, dict)

Getter = Callable[[], Any]


class Leftovers:
    def __init__(self, job: Job) -> None:
        hooks = [
            final
            for step in job.steps
            for init, final in (
                (step.mapper_init, step.mapper_final),
                (step.reducer_init, step.reducer_final),
            )
            if final is not None and init is None
        ]
        seen: set[int] = set()
        self._watched = [
            (get, get() is None, before)
            for hook in hooks
            for get in _variables_read(hook, seen)
            # A flag says that something has been loaded, and is no task's data.
            if not isinstance(get(), bool) and (before := small_pickle(get(), _MAX_BYTES))
        ]

    @property
    def possible(self) -> bool:
        return bool(self._watched)

    def exist(self) -> bool:
        return any(
            isinstance(get(), _DATA) if was_none else small_pickle(get(), _MAX_BYTES) != before
            for get, was_none, before in self._watched
        )


def _variables_read(function: object, seen: set[int]) -> Iterator[Getter]:
    """The lasting variables of a function, and of the user's functions that it calls."""
    if id(function) in seen:
        return
    seen.add(id(function))
    if isinstance(function, partial):
        yield lambda: (function.args, function.keywords)
        yield from _variables_read(function.func, seen)
    elif isinstance(function, MethodType | FunctionType):
        plain: Any = getattr(function, "__func__", function)
        if not is_users_code(plain.__code__.co_filename):
            return
        names = sorted(names_in(plain.__code__))
        holders = [plain.__globals__, getattr(getattr(function, "__self__", None), "__dict__", {})]
        holders += [vars(each) for each in map(plain.__globals__.get, names) if _is_own(each)]
        getters = [
            partial(holder.get, name) for holder in holders for name in names if name in holder
        ]
        getters += [partial(_content, cell) for cell in plain.__closure__ or ()]
        for get in getters:
            if isinstance(value := get(), MethodType | FunctionType | partial):
                yield from _variables_read(value, seen)
            else:
                yield get


def _is_own(holder: object) -> bool:
    """Whether this is one of the user's modules or classes, whose attributes are variables too."""
    if isinstance(holder, ModuleType):
        file = vars(holder).get("__file__")
        return isinstance(file, str) and is_users_code(file)
    return isinstance(holder, type)


def _content(cell: Any) -> Any:
    with suppress(ValueError):  # it has no value yet
        return cell.cell_contents


class _SmallFile(io.BytesIO):
    def __init__(self, most_bytes: int) -> None:
        super().__init__()
        self._most_bytes = most_bytes

    def write(self, data: Any, /) -> int:
        if self.tell() + memoryview(data).nbytes > self._most_bytes:
            raise OverflowError
        return super().write(data)


def small_pickle(value: object, most_bytes: int) -> bytes | None:
    """None if the value is larger, which takes no longer to find out, or cannot be pickled."""
    import cloudpickle

    file = _SmallFile(most_bytes)
    try:
        cloudpickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    except Exception:  # a class's own way of pickling may raise anything
        return None
    return file.getvalue()
