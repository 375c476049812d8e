"""Running a bundle: many items of an `imap` in one call, which saves most of the cost of each.

The client sizes a bundle by the items before it, and so one may turn out slow. A thread watches for
that. It reports the results so far and gives back the items that have not begun, so that neither
waits for the slow item.
"""

import pickle
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CoroutineType
from typing import Any

from peermr.engine.calls.awaiting import result_of, run_all
from peermr.engine.calls.forms import (
    ASYNC_BUNDLE_SECONDS,
    BUNDLE_BYTES,
    BUNDLE_SECONDS,
    LOST,
    NUMBERS,
    REPORT,
    STRINGS,
    Bundle,
    packed,
)
from peermr.engine.calls.outcomes import raised, returned
from peermr.engine.calls.seeding import SharedSeeds
from peermr.engine.calls.telling import Teller
from peermr.errors import Unfit


class BundleRun:
    """One run of a bundle, with its results so far."""

    def __init__(self, bundle: Bundle, function: Callable[..., Any], seeds: SharedSeeds) -> None:
        self._bundle = bundle
        self._function: Callable[[Any], Any] = (
            (lambda item: function(*item)) if bundle.takes_tuples else function
        )
        self._seeds = seeds
        self._waiting: Iterator[Any] = iter(bundle.entries)
        self._begun = len(bundle.entries)  # once the others have been given back
        self._results: list[Any] = []
        self._told: list[Any] = []
        self._bytes = 0
        self._has_lost = False  # a block, for which the client has to send the bundle again
        self._lacks_a_module = False
        self._started = time.monotonic()

    def run(self) -> bytes:
        """Run it, and give its outcome. Raises Unfit if another node might do better."""
        if self._bundle.concurrency:
            self._waiting = enumerate(self._bundle.entries)
            self._results = [...] * self._begun
            calls = min(self._bundle.concurrency, self._begun)
            run_all([self._await_in_turn() for _ in range(calls)])
        else:
            self._call_in_turn()
        if self._has_lost:
            return LOST
        if self._lacks_a_module:
            raise Unfit(self._report(self._results))
        return self._report(self._results)

    def news(self) -> bytes | None:
        """A report for the client, if the bundle is late. The watching thread calls this."""
        expected = ASYNC_BUNDLE_SECONDS if self._bundle.concurrency else BUNDLE_SECONDS
        seconds = time.monotonic() - self._started
        if seconds < 2 * BUNDLE_SECONDS:
            return None
        has_given_back = seconds > 2 * expected and self._give_back()
        results = self._results + [...] * (self._begun - len(self._results))
        told, self._told = self._told or [...] * len(results), results
        fresh = [now if before is ... else ... for now, before in zip(results, told, strict=False)]
        has_results = any(each is not ... for each in fresh)
        return self._report(fresh) if has_given_back or has_results else None

    def _call_in_turn(self) -> None:
        function, append, after_call = self._function, self._results.append, self._seeds.after_call
        loads, entry_of = pickle.loads, self._entry_of
        for entry in self._waiting:
            try:
                is_pickled = type(entry) is tuple and len(entry) == 1
                result = function(loads(entry[0]) if is_pickled else entry)
                if type(result) not in NUMBERS:
                    result = entry_of(
                        result_of(result) if type(result) is CoroutineType else result
                    )
            except BaseException as error:
                result = self._entry_of_error(error)
            append(result)
            after_call()

    async def _await_in_turn(self) -> None:
        for index, entry in self._waiting:
            try:
                item = pickle.loads(entry[0]) if type(entry) is tuple and len(entry) == 1 else entry
                self._results[index] = self._entry_of(await self._function(item))
            except BaseException as error:
                self._results[index] = self._entry_of_error(error)
            self._seeds.after_call()

    def _entry_of(self, result: Any) -> Any:
        if type(result) in STRINGS:
            entry = data = result
        elif type(result) in NUMBERS:
            return result
        else:
            entry = (data := returned(result),)
        self._bytes += len(data)
        if self._bytes > 4 * BUNDLE_BYTES:
            self._give_back()
        return entry

    def _entry_of_error(self, error: BaseException) -> tuple[bytes]:
        self._has_lost |= (outcome := raised(error)) == LOST
        self._lacks_a_module |= isinstance(error, ModuleNotFoundError)
        if self._has_lost or self._lacks_a_module:
            self._give_back()
        return (outcome,)

    def _give_back(self) -> bool:
        rest = len(list(self._waiting))  # no other thread runs in the middle of `list`
        self._begun -= rest
        return rest > 0

    def _report(self, results: list[Any]) -> bytes:
        begun = len(results) if not self._bundle.concurrency else self._begun
        return packed(REPORT, (results[:begun], time.monotonic() - self._started))


class BundleWatch:
    """The thread that watches a worker's bundles. It sleeps while there are none."""

    def __init__(self, teller: Teller) -> None:
        self._teller = teller
        self._run: BundleRun | None = None
        self._is_needed, self._is_closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._watch, name="peermr-bundles", daemon=True)
        self._thread.start()

    @contextmanager
    def watching(self, run: BundleRun) -> Iterator[None]:
        self._run = run
        if not self._is_needed.is_set():
            self._is_needed.set()
        try:
            yield
        finally:
            with self._teller.lock:
                self._run = None

    def close(self) -> None:
        self._is_closed.set()
        self._is_needed.set()
        self._thread.join()

    def _watch(self) -> None:
        while self._is_needed.wait() and not self._is_closed.wait(BUNDLE_SECONDS / 2):
            with self._teller.lock:
                if self._run is not None and (report := self._run.news()):
                    self._teller.send(report)
            if self._run is None:
                self._is_needed.clear()
                if self._run is not None or self._is_closed.is_set():  # it came just then
                    self._is_needed.set()
