"""Making a client's calls, one at a time, in the process that may run its code."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr
from pathlib import Path
from typing import Any

from peermr.engine.calls.awaiting import result_of
from peermr.engine.calls.bundles import BundleRun, BundleWatch
from peermr.engine.calls.forms import BUNDLE, Bundle, PackedSetup, unpacked, unpickled
from peermr.engine.calls.outcomes import raised, returned
from peermr.engine.calls.seeding import SharedSeeds
from peermr.engine.calls.setups import InitializerError, LoadedSetup
from peermr.engine.calls.telling import Tell, workers_teller
from peermr.errors import CallFailed, NodeError, Unfit
from peermr.job.environment import Environment
from peermr.job.tracebacks import summarize
from peermr_protocol import wire

_KEPT = 4  # setups, and functions of sweeps, so that those of a pipeline can take turns


class CallRunner:
    def __init__(self, scratch: Path, slot: int, environment: Environment) -> None:
        self._loaded = LoadedSetup(scratch, slot, environment)
        self._setups: dict[str, PackedSetup] = {}
        self._unloaded: PackedSetup | None = None  # that of the batch, until a call has loaded it
        self._functions: dict[str, Callable[..., Any]] = {}
        self._seeds = SharedSeeds()
        self._teller = workers_teller()
        self._watch: BundleWatch | None = None
        self._undo = ExitStack()
        self._undo.enter_context(redirect_stderr(self._teller.as_text()))
        self._undo.callback(self._loaded.close)

    def has(self, setup_id: str) -> bool:
        return setup_id in self._setups

    def use(self, setup_id: str, data: bytes | None) -> None:
        """Name the setup of the next calls. `data` may be None if the runner `has` it."""
        setup = self._setups.pop(setup_id) if data is None else wire.unpack(data, PackedSetup)
        _keep(self._setups, setup_id, setup)
        self._unloaded = None if self._loaded.covers(setup) else setup

    def run(self, payload: bytes, tell: Tell) -> bytes:
        """The call's outcome. Raises Unfit if another node might do better."""
        teller = self._teller
        teller.tell_client = tell
        try:
            return self._run(payload)
        finally:
            self._seeds.after_call()
            try:  # noqa: SIM105 (`suppress` takes a microsecond)
                sys.stderr.flush()
            except (OSError, ValueError, AttributeError):  # the call has closed or replaced it
                pass
            with teller.lock:
                teller.tell_client = None

    def close(self) -> None:
        self._functions.clear()
        self._undo.close()

    def _run(self, payload: bytes) -> bytes:
        try:
            if self._unloaded is not None:
                self._load(self._unloaded)
            if payload.startswith(BUNDLE):
                return self._run_bundle(Bundle(*unpacked(payload)))
            function, args, kwargs = unpickled(payload)
        except Unfit:
            raise
        except InitializerError as error:
            cause = error.__cause__ or error
            failed = CallFailed(f"the executor's initializer raised {summarize(cause)}")
            failed.__cause__ = cause
            return _outcome_of(failed, is_unfit=isinstance(cause, ModuleNotFoundError))
        except BaseException as error:
            error.add_note("A worker could not unpickle the call's function or its arguments.")
            return _outcome_of(error, is_unfit=isinstance(error, ImportError | NodeError))
        try:
            result = result_of(function(*args, **kwargs))
        except BaseException as error:
            return _outcome_of(error, is_unfit=isinstance(error, ModuleNotFoundError))
        return returned(result)

    def _load(self, setup: PackedSetup) -> None:
        self._functions.clear()
        self._loaded.load(setup)
        self._unloaded = None
        self._seeds.renew()

    def _run_bundle(self, bundle: Bundle) -> bytes:
        if bundle.sweep not in self._functions:
            _keep(self._functions, bundle.sweep, unpickled(bundle.function))
        run = BundleRun(bundle, self._functions[bundle.sweep], self._seeds)
        if len(bundle.entries) == 1:
            return run.run()
        if self._watch is None:
            self._watch = BundleWatch(self._teller)
            self._undo.callback(self._watch.close)
        with self._watch.watching(run):
            return run.run()


def _outcome_of(error: BaseException, *, is_unfit: bool) -> bytes:
    if is_unfit:
        raise Unfit(raised(error)) from None
    return raised(error)


def _keep(recent: dict[str, Any], key: str, value: object) -> None:
    recent[key] = value
    if len(recent) > _KEPT:
        del recent[next(iter(recent))]
