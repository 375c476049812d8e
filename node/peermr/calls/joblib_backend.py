"""The back end that `cluster.joblib_backend()` gives."""

import inspect
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Queue, SimpleQueue
from typing import Any

from joblib.parallel import (
    AutoBatchingMixin,
    FallbackToBackend,
    ParallelBackendBase,
    SequentialBackend,
    ThreadingBackend,
)

from peermr.calls.dispatcher import Dispatcher
from peermr.calls.futures import Submitter
from peermr.engine.calls.threads import with_threads
from peermr.job.sharing.process_objects import reduce_shared_array, writable_memmap_of
from peermr.job.tracebacks import is_users_code
from peermr_protocol.records.spec import Needs


class JoblibBackend(ParallelBackendBase):  # type: ignore[misc]
    """The back end that users hold. It gives each `Parallel` its own, as several may run."""

    default_n_jobs = -1
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True

    def __init__(self, dispatcher: Dispatcher, needs: Needs, **settings: Any) -> None:
        super().__init__(**settings)
        self._needs = needs
        self._dispatcher = dispatcher

    def __reduce__(self) -> Any:
        """A `Parallel` that travels in a call does its work in that call's worker."""
        return SequentialBackend, (self.nesting_level,)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """With 1, joblib calls the functions in the client. So a lone slot counts as 2."""
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        return max(2, self._dispatcher.places(self._needs) + 1 + (n_jobs or -1))

    def configure(self, n_jobs: int = 1, parallel: Any = None, **hints: Any) -> int:
        if hints.get("prefer") == "threads" and _is_called_by_the_user():
            raise FallbackToBackend(ThreadingBackend(nesting_level=self.nesting_level))
        settings = {"nesting_level": self.nesting_level}
        settings["inner_max_num_threads"] = self.inner_max_num_threads
        raise FallbackToBackend(PeermrBackend(self._dispatcher, self._needs, **settings))


class PeermrBackend(AutoBatchingMixin, JoblibBackend):  # type: ignore[misc]
    """The back end of one `Parallel`, which prints this name. Each of its batches is one call."""

    def __init__(self, dispatcher: Dispatcher, needs: Needs, **settings: Any) -> None:
        super().__init__(dispatcher=dispatcher, needs=needs, **settings)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **_: Any) -> int:
        self.parallel, self._n_jobs = parallel, n_jobs
        return self.effective_n_jobs(n_jobs)

    def start_call(self) -> None:
        # joblib keeps the batches that a failed run had prepared, and would mix them into this one.
        self.parallel._ready_batches = Queue()
        dispatcher = self._dispatcher
        self._lane = dispatcher.new_lane(
            None if self._n_jobs == -1 else self.effective_n_jobs(self._n_jobs), self._needs
        )
        self._large = _LargeOnce(dispatcher.payloads.reduce_at_once)
        payloads = dispatcher.payloads.reducing_with(self._large.reduce)
        self._submitter = Submitter(self._lane, payloads, dispatcher.setups)
        # joblib's callback reads the user's generator, which may itself wait for calls.
        self._callbacks = SimpleQueue[Callable[[], object] | None]()
        serving = partial(_call_in_turn, self._callbacks)
        threading.Thread(target=serving, name="peermr-joblib", daemon=True).start()

    def submit(self, func: Any, callback: Callable[..., object]) -> Future[Any]:
        inner = (each for _, args, kwargs in func.items for each in (*args, *kwargs.values()))
        if self.inner_max_num_threads is not None:
            func = partial(with_threads, self.inner_max_num_threads, func)
        try:
            future = self._submitter.submit(func, (), {}, inner)
        except Exception as error:  # in joblib's callback, it would leave `Parallel` waiting
            (future := Future()).set_exception(error)
        put = self._callbacks.put
        future.add_done_callback(lambda done: put(partial(callback, done)))
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def stop_call(self) -> None:
        self._callbacks.put(None)
        self._large.forget()

    def terminate(self) -> None:
        self.reset_batch_stats()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self._dispatcher.post(self._lane.abandon)


def _is_called_by_the_user() -> bool:
    """Whether the user's own code runs this `Parallel`, and not a library's.

    A user who prefers threads may count on their shared memory. A library that does so, as
    scikit-learn's forests do, works with any back end.
    """
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    packages = ("joblib.", "peermr.", "sklearn.utils.parallel")
    caller = next(f for f in frames if not f.f_globals.get("__name__", "").startswith(packages))
    return is_users_code(caller.f_code.co_filename)


def _call_in_turn(callbacks: SimpleQueue[Callable[[], object] | None]) -> None:
    for callback in iter(callbacks.get, None):
        callback()


class _LargeOnce:
    """Looks at a large array only once in a run of `Parallel`, as joblib's own back ends do."""

    def __init__(self, reduce_large: Callable[[Any], Any]) -> None:
        self._reduce_large = reduce_large
        self._known: dict[int, tuple[weakref.ref[Any], Any]] = {}

    def forget(self) -> None:
        self._known.clear()

    def reduce(self, value: Any) -> Any:
        known, number = self._known, id(value)
        if number in known and known[number][0]() is value:
            return known[number][1]
        if writable_memmap_of(value) is not None:
            return reduce_shared_array(value)  # joblib's users collect results so
        plain = value.__array__() if type(value).__name__ == "memmap" else value
        if (reduced := self._reduce_large(plain)) is not None:
            with suppress(TypeError):
                known[number] = weakref.ref(value, lambda _: known.pop(number, None)), reduced
        return reduced
