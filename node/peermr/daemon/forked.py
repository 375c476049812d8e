"""A process of peermr's that is a fork, and so need not import again what its parent has."""

import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Container
from contextlib import suppress

from peermr.errors import Refused

_POLL_SECONDS = 0.001


class Forked:
    """Calls `life` in a fork with a session of its own, and is as much of a `Popen` as is needed.

    The fork has only its standard streams and the `kept` descriptors. The caller must have no
    threads, and none of the user's code loaded.
    """

    def __init__(self, life: Callable[[], object], kept: Container[int | None]) -> None:
        self._status: int | None = None
        self.pid = os.fork()
        if self.pid != 0:
            return
        status = 1
        try:
            os.setsid()
            # Trying every number up to the limit, which may be 2³⁰, takes minutes.
            for descriptor in map(int, os.listdir("/dev/fd")):
                if descriptor > 2 and descriptor not in kept:
                    with suppress(OSError):  # that of the listing itself is closed already
                        os.close(descriptor)
            life()
            status = 0
        except Refused as error:
            print(f"peermr: {error}", file=sys.stderr, flush=True)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)  # the parent's clean-up is not the fork's to run

    def poll(self) -> int | None:
        return self._collect(os.WNOHANG)

    def wait(self, timeout: float | None = None) -> None:
        deadline = time.monotonic() + (timeout or 0)
        while self._collect(0 if timeout is None else os.WNOHANG) is None:
            if time.monotonic() > deadline:
                return
            time.sleep(_POLL_SECONDS)

    def send_signal(self, number: int) -> None:
        if self.poll() is None:  # until it is collected, the pid is nobody else's
            os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def _collect(self, options: int) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self.pid, options)
            except ChildProcessError:  # SIGCHLD is ignored, so the system has collected it
                pid, status = self.pid, 0
            if pid:
                self._status = status
        return self._status


def redirect(stdin: int | None, stdout: int | None, stderr: int | None) -> None:
    """Set the standard streams. None stands for the null device."""
    with open(os.devnull, "r+b", buffering=0) as nothing:
        for stream, descriptor in enumerate((stdin, stdout, stderr)):
            os.dup2(nothing.fileno() if descriptor is None else descriptor, stream)
