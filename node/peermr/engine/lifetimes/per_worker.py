"""`peermr.per_worker`: a function whose result outlasts tasks, and fresh loads of the job."""

import functools
import gc
import inspect
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeVar, cast

from peermr.engine.lifetimes import lasting
from peermr.engine.lifetimes.digests import Digest
from peermr.job.scopes import outlasting_tasks
from peermr.job.tracebacks import is_library
from peermr.job.variables.looking import attributes_of, globals_in, is_a
from peermr.showing import show

F = TypeVar("F", bound=Callable[..., Any])

_FAILED = object()
_MISSING = object()
_lock = threading.RLock()


def per_worker(function: F) -> F:
    """Make a function run once in each worker, for example to load a model.

        @peermr.per_worker
        def model(name):
            return load(name)

    Its result is kept for the connection's later jobs and calls too. It runs again only for other
    arguments, or if its code, a global that it uses or a file that it has read has changed.
    Threads and coroutines that call it meanwhile wait for the first. An error is not kept.
    """
    if not callable(function) or is_a(function, type):
        raise TypeError(f"per_worker goes on a function, not on {show(function)}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("per_worker goes on a function that returns: a generator would be used up")
    return cast(F, PerWorker(function))


class _Known(NamedTuple):
    """What spares later calls from making digests."""

    load: object
    names: tuple[str, ...]  # of the function's own globals
    values: list[object]  # those, and its closure
    results: dict[object, object]  # by arguments


class PerWorker:
    def __init__(self, function: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)
        self._globals = getattr(function, "__globals__", {})
        self._cells = getattr(function, "__closure__", None) or ()
        self._known = _Known(None, (), [], {})
        self._results = lasting.Results("", None)
        self._digest: Any = None

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if self._is_async:
            return self._awaited(args, keywords)
        result = self._recall(args, keywords)
        while result is _MISSING or result is _FAILED:
            with self._claim(args, keywords) as (future, seed):
                if seed is not None:
                    with lasting.drawing_aside(seed), outlasting_tasks():
                        future.set_result(self._function(*args, **keywords))
            result = self._remember(args, keywords, future.result())
        return result

    async def _awaited(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        asyncio = sys.modules["asyncio"]  # it runs this coroutine
        result = self._recall(args, keywords)
        while result is _MISSING or result is _FAILED:
            with self._claim(args, keywords) as (future, seed):
                if seed is not None:
                    with outlasting_tasks():
                        future.set_result(await self._function(*args, **keywords))
            result = self._remember(args, keywords, await asyncio.wrap_future(future))
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self._function, "__qualname__", "<")
        if "<" not in name and is_library(str(self._globals.get("__file__"))):
            return name if _named(self._function) is self else (per_worker, (self._function,))
        return per_worker, (self._function,)

    def _recall(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if not self._is_unchanged():
            return _MISSING
        try:
            return self._known.results.get(_key(args, keywords), _MISSING)
        except TypeError:  # an argument has no hash
            return _MISSING

    def _remember(self, args: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> Any:
        with suppress(TypeError):
            self._known.results[_key(args, keywords)] = result
        return result

    def _is_unchanged(self) -> bool:
        known = self._known
        return known.load is lasting.load and all(
            map(operator.is_, self._values(known.names), known.values)
        )

    def _values(self, names: tuple[str, ...]) -> list[object]:
        return [*map(self._globals.get, names), *gc.get_referents(*self._cells)]

    @contextmanager
    def _claim(
        self, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Iterator[tuple["Future[Any]", int | None]]:
        """The future of this call's result, and a seed if it falls to the caller to set it."""
        with _lock:
            if not self._is_unchanged():
                self._find_results()
            results, arguments = self._results, Digest((args, sorted(keywords.items())))
            kept, used = results.by_arguments.pop(arguments.bytes, None), self._digest
            if kept and kept.future.done() and kept.load is not lasting.load:
                has_classes = (
                    used.has_classes or arguments.has_classes or kept.origins.has_own_modules
                )
                is_usable = not has_classes or _adopt_classes(kept.future.result())
                kept = kept if is_usable and kept.origins.still_hold() else None
            if is_ours := kept is None:
                kept = lasting.Kept(Future(), lasting.load, arguments.held)
                kept.future.set_running_or_notify_cancel()  # so that no waiter can cancel it
            assert kept is not None
            kept.load, results.by_arguments[arguments.bytes] = lasting.load, kept
        if not is_ours:
            yield kept.future, None
            return
        given = (each for each in (*args, *keywords.values()) if type(each) is str)
        try:
            with kept.origins.observing(used.imports, {*used.texts, *arguments.texts, *given}):
                yield kept.future, int.from_bytes(arguments.bytes[:4])
        finally:
            with _lock:
                self._find_results(results)
                for other in used.per_workers:  # which may have read its files earlier
                    for each in other._results.by_arguments.values():
                        kept.origins.add(each.origins)
                if not kept.future.done():
                    results.by_arguments.pop(arguments.bytes, None)
                    kept.future.set_result(_FAILED)

    def _find_results(self, own: lasting.Results | None = None) -> None:
        """Find the results that are kept for the function as it is now.

        After a call, `own` are its results: what it did to its globals is no reason to run again.
        """
        with lasting.drawing_aside():
            digest = Digest(self._function)
        name = f"{self.__module__}.{getattr(self, '__qualname__', '')}"
        results = own or lasting.kept.get(digest.bytes)
        if results is None:
            # An older version's model must be gone before this one's is loaded.
            for key, each in list(lasting.kept.items()):
                if each.name == name and each.load is not lasting.load:
                    del lasting.kept[key]
            results = lasting.Results(name, lasting.load)
        if results.load is not lasting.load:
            results.forget_oldest()
        results.load, lasting.kept[digest.bytes] = lasting.load, results
        results.held |= {id(each): each for each in digest.held}
        code = getattr(self._function, "__code__", None)
        names = tuple(self._globals.keys() & globals_in(code)) if code else ()
        recalled = self._known.results if own is self._results else {}
        self._results, self._digest = results, digest
        self._known = _Known(lasting.load, names, self._values(names), recalled)


def _key(args: tuple[Any, ...], keywords: dict[str, Any]) -> object:
    return (args, *map(type, args), *keywords.items()) if args or keywords else None


def _named(definition: Any) -> Any:
    """What its module now has under the name of a class or function."""
    found: Any = sys.modules.get(definition.__module__)
    for name in definition.__qualname__.split("."):
        found = attributes_of(found).get(name)
    return found


def _adopt_classes(result: object) -> bool:
    """Make the objects in an earlier load's result instances of this load's classes, if all can be.

    Otherwise they would fail `isinstance`, could not be pickled, and would use the old globals.
    """
    layer, seen, successors = [result], set[int](), dict[int, Any]()
    while layer:
        fresh = {id(each): each for each in filter(gc.is_tracked, layer) if id(each) not in seen}
        seen.update(fresh)
        data = [each for each in fresh.values() if not is_a(each, type | ModuleType | FunctionType)]
        for each in data:
            if id(kind := type(each)) not in successors:
                successors[id(kind)] = _named(kind)
            if is_a(successor := successors[id(kind)], type) and successor is not kind:
                if is_a(each, Enum):  # its members are compared by identity
                    return False
                try:
                    object.__setattr__(each, "__class__", successor)
                except TypeError:
                    return False
        layer = gc.get_referents(*data)
    return True


# Stored pickles name it by its public place, which outlasts any move.
per_worker.__module__ = "peermr"
