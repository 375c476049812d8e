"""A job as its author describes it, checked for the mistakes that can be seen before it runs."""

import dataclasses
import inspect
import os
import re
import sys
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import dataclass
from functools import cached_property, partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeGuard

from peermr.errors import Refused
from peermr.job.travel.imports import OwnModules
from peermr.plan.needs import NEEDS_KEYWORDS, parse_needs, whole_number
from peermr.showing import show
from peermr_protocol.records.spec import MAX_REDUCERS, MAX_STAGES, Needs

if TYPE_CHECKING:
    from peermr.job.operations.steps import DatasetJob

Yielded = Iterable[Any] | None
MaybeAsync = Yielded | Awaitable[Yielded] | AsyncIterable[Any]

_ARGUMENTS = {
    "mapper": ("key", "value"),
    "batch_mapper": ("keys", "values"),
    "combiner": ("key", "values"),
    "reducer": ("key", "values"),
    "partitioner": ("key", "reducers"),
    "mapper_init": (),
    "mapper_final": (),
    "reducer_init": (),
    "reducer_final": (),
}
_STEP_SETTINGS = ("total_order", "sort_values", "batch_size", "concurrency", *NEEDS_KEYWORDS)
_JOB_SETTINGS = (
    "reducers",
    "input_format",
    "output_format",
    "output_compression",
    "output_suffix",
    "output_schema",
    "files",
)
FUNCTION_NAMES = (*_ARGUMENTS, "reader", "writer")
SETTING_NAMES = tuple(name.upper() for name in ("steps", *_JOB_SETTINGS, *_STEP_SETTINGS))
_NEED_A_REDUCER = (
    "combiner",
    "partitioner",
    "reducer_init",
    "reducer_final",
    "reducers",
    "total_order",
    "sort_values",
)
_MAP_SIDE = ("mapper", "batch_mapper", "mapper_init", "mapper_final")
DEFAULT_ASYNC_CONCURRENCY = 32
MAX_CONCURRENCY = {True: 100_000, False: 2_000}  # coroutines, and threads


@dataclass(frozen=True, kw_only=True)
class Step:
    """One round of map and reduce. Each field is the job file's name of the same spelling.

    >>> count = peermr.Step(
    ...     mapper=lambda index, word: [(word, 1)], reducer=lambda word, ones: [(word, sum(ones))]
    ... )
    >>> swap = peermr.Step(mapper=lambda word, total: [(total, word)])
    >>> sorted(peermr.testing.run(peermr.Job(steps=[count, swap]), enumerate("aba")))
    [(1, 'b'), (2, 'a')]
    """

    mapper: Callable[[Any, Any], MaybeAsync] | None = None
    batch_mapper: Callable[[list[Any], list[Any]], MaybeAsync] | None = None
    combiner: Callable[[Any, Any], Yielded] | None = None
    reducer: Callable[[Any, Any], Yielded] | None = None
    partitioner: Callable[[Any, int], int] | None = None
    mapper_init: Callable[[], MaybeAsync] | None = None
    mapper_final: Callable[[], MaybeAsync] | None = None
    reducer_init: Callable[[], Yielded] | None = None
    reducer_final: Callable[[], Yielded] | None = None
    reducers: int | None = None
    total_order: bool = False
    sort_values: bool | Callable[[Any], Any] = False
    batch_size: int = 4096
    concurrency: int | None = None
    cpus: int | None = None
    task_memory: int | str | None = None
    gpus: int | None = None

    @property
    def needs(self) -> Needs:
        """What a task holds while it runs the step's functions."""
        return parse_needs(self.cpus, self.task_memory, self.gpus, spelling=str.upper)

    @cached_property
    def is_async(self) -> bool:
        return is_async(self.mapper or self.batch_mapper)

    @property
    def has_final(self) -> bool:
        return self.mapper_final is not None or self.reducer_final is not None

    @property
    def calls_at_once(self) -> int:
        """How many calls of the mapper a task has in flight."""
        return self.concurrency or (DEFAULT_ASYNC_CONCURRENCY if self.is_async else 1)

    def __post_init__(self) -> None:
        for name, arguments in _ARGUMENTS.items():
            _check_function(name, getattr(self, name), arguments, may_be_async=name in _MAP_SIDE)
        if self.concurrency is not None:
            whole_number("CONCURRENCY", self.concurrency, 1, MAX_CONCURRENCY[self.is_async])
            if self.mapper is None and self.batch_mapper is None:
                raise Refused("CONCURRENCY needs a mapper: a reducer gets one key at a time")
        if not isinstance(self.sort_values, bool):
            _check_function("SORT_VALUES", self.sort_values, ("value",))
        if not isinstance(self.total_order, bool):
            raise Refused(f"TOTAL_ORDER must be True or False, not {show(self.total_order)}")
        _ = self.needs
        whole_number("BATCH_SIZE", self.batch_size, 1, 1 << 30)
        if self.reducers is not None:
            whole_number("REDUCERS", self.reducers, int(self.reducer is not None), MAX_REDUCERS)
        if self.mapper is not None and self.batch_mapper is not None:
            raise Refused("a step has either a mapper or a batch_mapper, not both")
        if self.partitioner is not None and self.total_order:
            raise Refused("TOTAL_ORDER chooses the partitions itself: drop it or the partitioner")
        if self.reducer is None:
            for name in _NEED_A_REDUCER:
                if getattr(self, name):
                    raise Refused(
                        f"{_in_file(name)} needs a reducer: without one, nothing is shuffled. "
                        "To keep every pair, use\n"
                        "    def reducer(key, values):\n"
                        "        for value in values:\n"
                        "            yield key, value"
                    )


class Memory(NamedTuple):
    """What a job's functions carry from one call to the next, as far as their source shows."""

    mappers: Mapping[int, str] = {}  # by step: a variable in which its mapper remembers
    steps: tuple[int, ...] = ()  # those in which any function does
    constants: tuple[str, ...] = ()  # the names of the variables that seem never to change
    scattering: tuple[int, ...] = ()  # the steps with no reducer that may emit to many folders


class Job:
    """A job made of functions: `Job(mapper=f, reducer=g)`, or `Job(steps=[Step(...), ...])`.

    It takes every field of `Step`. With `steps`, each of `reducers`, `cpus`, `task_memory` and
    `gpus` is for those that set none. `files` are side files, relative to the current folder.

    >>> def mapper(index, number):
    ...     yield "odd" if number % 2 else "even", number
    >>> def reducer(kind, numbers):
    ...     yield kind, sum(numbers)
    >>> dict(cluster.run(peermr.Job(mapper=mapper, reducer=reducer), range=5))
    {'even': 6, 'odd': 4}
    """

    def __init__(
        self,
        *,
        steps: Sequence[Step] | None = None,
        reducers: int | None = None,
        reader: Callable[[BinaryIO], Yielded] | None = None,
        writer: Callable[[BinaryIO, Iterator[tuple[Any, Any]]], object] | None = None,
        input_format: str | None = None,
        output_format: str | None = None,
        output_compression: str | None = None,
        output_suffix: str | None = None,
        output_schema: Any = None,
        files: Sequence[str | os.PathLike[str]] = (),
        **step: Any,
    ) -> None:
        known = [field.name for field in dataclasses.fields(Step)]
        if unknown := [name for name in step if name not in known]:
            raise Refused(f"a job has no {unknown[0]!r}; a step takes {', '.join(known)}")
        needs = {name: step.pop(name) for name in NEEDS_KEYWORDS if name in step}
        if steps is None:
            if not (
                step or reader or writer or input_format or output_format or output_compression
            ):
                raise Refused("the job defines no mapper, batch_mapper, reducer or STEPS")
            steps = [Step(reducers=reducers, **step)]
        elif step:
            raise Refused(f"{_in_file(next(iter(step)))} belongs in one of the STEPS")
        _check_steps(steps)
        if needs:
            parse_needs(**needs, spelling=str.upper)
            steps = [_with_defaults(each, needs) for each in steps]
        if reducers is not None:
            fewest = int(any(each.reducer is not None for each in steps))
            whole_number("REDUCERS", reducers, fewest, MAX_REDUCERS)
        _check_function("reader", reader, ("file",))
        if reader is not None and input_format is not None:
            raise Refused("a job has either a reader or an INPUT_FORMAT, not both")
        _check_function("writer", writer, ("file", "pairs"))
        if writer is not None and output_format is not None:
            raise Refused("a job has either a writer or an OUTPUT_FORMAT, not both")
        if writer is None and output_suffix is not None:
            raise Refused("OUTPUT_SUFFIX needs a writer: each format has a suffix of its own")
        if not isinstance(files, list | tuple) or not all(
            isinstance(name, str | os.PathLike) for name in files
        ):
            raise Refused(f"FILES must be a list of file names, not {show(files)}")

        self.steps = tuple(steps)
        self.reducers = reducers
        self.reader = reader
        self.writer = writer
        self.input_format = _checked_name("INPUT_FORMAT", input_format)
        self.output_format = _checked_name("OUTPUT_FORMAT", output_format)
        self.output_compression = _checked_name("OUTPUT_COMPRESSION", output_compression)
        self.output_suffix = _checked_name("OUTPUT_SUFFIX", output_suffix)
        self.output_schema = output_schema
        self.files = tuple(map(os.fspath, files))
        self.modules: Mapping[str, ModuleType] = {}
        """For a job file: itself, and the modules that it imported from its folder."""
        self.own_modules = OwnModules()
        """For a job file: the files of all the user's modules that it may import."""
        self.memory = Memory()
        self.classes: tuple[Any, ...] = ()
        """For functions: the user's classes and functions, which its pairs may hold."""

    def functions(self) -> list[object]:
        values = [value for step in self.steps for value in vars(step).values()]
        return list(filter(callable, [*values, self.reader, self.writer]))


# Stored pickles name these by their public place, which outlasts any move.
Step.__module__ = Job.__module__ = "peermr"


def is_dataset(job: object) -> TypeGuard["DatasetJob"]:
    """Whether it is a dataset's job. `isinstance` would have every job import the operations."""
    return hasattr(job, "dataset_steps")


def job_from_module(module: ModuleType) -> Job:
    """Gather what a job file defines. Nothing from the standard library is one of its functions."""
    names = {name: value for name, value in vars(module).items() if value is not None}
    fields = ["steps", "reader", "writer", *_JOB_SETTINGS, *_STEP_SETTINGS]
    if "STEPS" not in names:  # else, functions of these names are there for the steps to use
        fields += _ARGUMENTS
    given = {name: names[_in_file(name)] for name in fields if _in_file(name) in names}
    given = {k: v for k, v in given.items() if k not in FUNCTION_NAMES or not is_pythons(v)}
    try:
        return Job(**given)
    except Refused as error:
        words = re.findall(r"\w+", str(error))
        if name := next((word for word in words if word in map(_in_file, given)), None):
            raise Refused(f"{error}\n(If `{name}` is not for peermr, call it `_{name}`.)") from None
        raise


def is_pythons(value: object) -> bool:
    """Whether it is from the standard library, as `csv.reader` and `csv.writer(file)` are."""
    value = value.func if isinstance(value, partial) else value
    module = str(getattr(value if callable(value) else type(value), "__module__", None))
    is_of_an_object = inspect.ismethod(value) or module == "builtins"
    return not is_of_an_object and module.partition(".")[0] in sys.stdlib_module_names


def _in_file(field: str) -> str:
    return field if field in FUNCTION_NAMES else field.upper()


def _with_defaults(step: Step, defaults: Mapping[str, Any]) -> Step:
    unset = {name: value for name, value in defaults.items() if getattr(step, name) is None}
    return dataclasses.replace(step, **unset)


def _check_steps(steps: object) -> None:
    most = MAX_STAGES // 2  # a step may need a sampling stage too
    if (
        not isinstance(steps, list | tuple)
        or not 1 <= len(steps) <= most
        or not all(isinstance(step, Step) for step in steps)
    ):
        raise Refused(f"STEPS must be a list of 1 to {most} peermr.Step(...)")


def _checked_name(setting: str, name: str | None) -> str | None:
    if not isinstance(name, str | None):
        raise Refused(f"{setting} must be a str, not {show(name)}")
    return name


def is_async(function: object) -> bool:
    candidates = (function, vars(type(function)).get("__call__"))
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in candidates)


def _check_function(
    name: str, function: object, arguments: tuple[str, ...], *, may_be_async: bool = False
) -> None:
    if function is None:
        return
    if not callable(function):
        raise Refused(f"{name} must be a function, not {show(function)}")
    if is_async(function) and not may_be_async:
        raise Refused(
            f"{name} must be a plain function, not `async def`; only a mapper and its hooks may be"
        )
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # some built-ins do not tell
        return
    try:
        signature.bind(*arguments)
    except TypeError:
        raise Refused(
            f"{name} is called as {name}({', '.join(arguments)}), but it takes {signature}"
        ) from None
