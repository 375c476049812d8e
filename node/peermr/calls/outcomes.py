"""Turning an outcome into the call's result, or its exception."""

import io
import pickle
from collections.abc import Mapping
from concurrent.futures.process import BrokenProcessPool
from types import ModuleType
from typing import Any

from peermr.engine.calls.forms import RAISED, Raised, unpacked
from peermr.errors import CallFailed, RemoteTraceback, printable, with_source_lines


class BrokenCall(CallFailed, BrokenProcessPool):
    """A `CallFailed` that code written for a process pool catches too. Other calls go on."""


def as_callers_expect(error: BaseException) -> BaseException:
    return BrokenCall(*error.args) if type(error) is CallFailed else error


def opened(outcome: bytes, modules: Mapping[str, ModuleType]) -> tuple[Any, BaseException | None]:
    """The result and None, or None and the exception."""
    if outcome.startswith(RAISED):
        return None, _exception_of(Raised(*unpacked(outcome)), modules)
    try:
        return _unpickled(outcome, modules), None
    except BaseException as error:
        error.add_note("The call ran, but its result cannot be unpickled here.")
        return None, error


def _exception_of(raised: Raised, modules: Mapping[str, ModuleType]) -> BaseException:
    error: BaseException
    try:
        error = as_callers_expect(_unpickled(raised.pickle, modules))
    except BaseException as cause:
        error = pickle.UnpicklingError(
            printable(f"the call raised {raised.line}, which cannot be unpickled here: {cause}")
        )
    cause = RemoteTraceback(f"\n{printable(with_source_lines(raised.traceback))}")
    object.__setattr__(error, "__cause__", cause)  # its class may be frozen
    return error


def _unpickled(data: bytes, modules: Mapping[str, ModuleType]) -> Any:
    if pickle.STACK_GLOBAL not in data:  # it names no class
        return pickle.loads(data)
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.modules = modules
    return unpickler.load()


class _Unpickler(pickle.Unpickler):
    """Finds the user's classes under the names that they have in a worker."""

    modules: Mapping[str, ModuleType]

    def find_class(self, module: str, name: str, /) -> Any:
        if module in self.modules and name in (names := vars(self.modules[module])):
            return names[name]
        return super().find_class(module, name)
