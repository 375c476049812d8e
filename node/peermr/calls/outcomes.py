"""Turning an outcome into the call's result, or its exception."""

import io
import pickle
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import Any

from peermr.calls.setups import ClientsSetup
from peermr.engine.calls.forms import RAISED, Raised, unpacked
from peermr.errors import CallFailed, RemoteTraceback, printable, with_source_lines
from peermr.job.travel.class_names import Names


class BrokenCall(CallFailed, BrokenProcessPool):
    """A `CallFailed` that code written for a process pool catches too. Other calls go on."""


def as_callers_expect(error: BaseException) -> BaseException:
    return BrokenCall(*error.args) if type(error) is CallFailed else error


def opened(outcome: bytes, setup: ClientsSetup) -> tuple[Any, BaseException | None]:
    """The result and None, or None and the exception."""
    if outcome.startswith(RAISED):
        return None, _exception_of(Raised(*unpacked(outcome)), setup)
    try:
        return _unpickled(outcome, setup), None
    except BaseException as error:
        error.add_note("The call ran, but its result cannot be unpickled here.")
        return None, error


def all_returned(outcomes: list[bytes], renamed: Names) -> list[Any] | None:
    """A quick way to the results of many calls. None if any has to be `opened`."""
    with suppress(Exception):
        if not renamed and min(outcomes).startswith(pickle.PROTO):  # the letters sort before it
            return list(map(pickle.loads, outcomes))
    return None


def _exception_of(raised: Raised, setup: ClientsSetup) -> BaseException:
    error: BaseException
    try:
        error = as_callers_expect(_unpickled(raised.pickle, setup))
    except BaseException as why:
        error = pickle.UnpicklingError(
            printable(f"the call raised {raised.line}, which cannot be unpickled here: {why}")
        )
    cause = RemoteTraceback(f"\n{printable(with_source_lines(raised.traceback))}")
    object.__setattr__(error, "__cause__", cause)  # its class may be frozen
    return error


def _unpickled(data: bytes, setup: ClientsSetup) -> Any:
    try:
        if not setup.renamed or pickle.STACK_GLOBAL not in data:
            return pickle.loads(data)
        unpickler = _Unpickler(io.BytesIO(data))
        unpickler.renamed = setup.renamed
        return unpickler.load()
    except ModuleNotFoundError as error:
        if not setup.requirements.borrow(error.name or ""):
            raise
    return _unpickled(data, setup)


class _Unpickler(pickle.Unpickler):
    """Finds the user's classes under the names that they have in a worker."""

    renamed: Names

    def find_class(self, module: str, name: str, /) -> Any:
        if (module, name) in self.renamed:
            return self.renamed[module, name]
        return super().find_class(module, name)
