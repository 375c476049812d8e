"""A thread that does something again and again beside a job's code, unnoticed by it."""

import _thread
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_ALL_SIGNALS = signal.valid_signals()


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `action` at this interval while the context lasts, and ignore its errors.

    `threading` does not know of the thread, so a job that lists its threads never meets it. It
    blocks all signals, so it takes none that the job waits for.
    """
    running = _thread.allocate_lock()

    def repeat() -> None:
        while not running.acquire(timeout=seconds):
            with suppress(Exception):
                action()

    with running:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS)
        try:
            _thread.start_new_thread(repeat, ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield
