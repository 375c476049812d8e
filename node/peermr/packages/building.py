"""Getting a job's environment: from this Python's own packages, from the cache, or by a build."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from peermr.errors import NodeError
from peermr.packages import cache
from peermr.packages.installed import check_python, lacking, own_distributions, stamp_of
from peermr.packages.installers import key_of
from peermr.packages.job_indexes import index_options_for
from peermr_protocol.records.spec import Packages

_TRIES = 3  # another process may trim a new environment away before this one holds it


class PackageEnvironment:
    """A job's packages on this machine. Between `open` and `close`, nothing removes them."""

    def __init__(self, packages: Packages) -> None:
        self.site = ""
        """The folder to import from first. Empty if this Python's own packages fit."""
        self._packages = packages
        self._to_close: list[IO[bytes]] = []
        self._is_closed = False
        self._lock = threading.Lock()

    def open(
        self, on_building: Callable[[], object] | None = None, without_variable: str = ""
    ) -> None:
        """Find or build the environment. This blocks. Raises NodeError."""
        if not (pins := _missing(self._packages)):
            return
        pins += index_options_for(self._packages)
        folder = cache.cache_folder() / key_of(pins)
        try:
            for _ in range(_TRIES):
                if self._hold(folder):
                    self.site = str(folder / cache.SITE)
                    return
                if on_building is not None:
                    on_building()
                if reason := self._build(folder, pins, without_variable):
                    break
            else:
                reason = "the build was killed"
        except OSError as error:
            reason = f"{error}; XDG_CACHE_HOME moves the cache"
        raise NodeError(
            f"cannot install the packages under this machine's index settings: {reason}"
        )

    def close(self) -> None:
        """Let go of the environment, or stop its build. Any thread may call this."""
        with self._lock:
            self._is_closed = True
            while self._to_close:
                self._to_close.pop().close()

    def _keep(self, file: IO[bytes]) -> None:
        with self._lock:
            if self._is_closed:
                file.close()
            else:
                self._to_close.append(file)

    def _hold(self, folder: Path) -> bool:
        if lock := cache.hold(folder):
            if (folder / cache.SITE).exists():
                self._keep(lock)
                return True
            lock.close()
        return False

    def _build(self, folder: Path, pins: list[str], without_variable: str) -> str:
        """Run the builder. Returns why it failed, if it says."""
        if self._is_closed:
            return "the build was stopped"
        builder = subprocess.Popen(
            [sys.executable, "-P", "-m", "peermr.packages.builder", str(folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={name: value for name, value in os.environ.items() if name != without_variable},
            start_new_session=True,  # so that it outlives this process, to end its own group
        )
        assert builder.stdin and builder.stdout
        with builder:
            try:
                builder.stdin.write(json.dumps(pins).encode() + b"\n")
                builder.stdin.flush()
                self._keep(builder.stdin)
                return builder.stdout.read().decode(errors="replace").strip()
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(builder.pid, signal.SIGKILL)


def _missing(packages: Packages) -> list[str]:
    """The pins that this Python lacks. They are cached, since `packaging` is slow to import."""
    installed = own_distributions()
    kept = cache.cache_folder() / cache.RESOLVED / key_of(packages, stamp_of(installed))
    with suppress(OSError, ValueError):
        return list(json.loads(kept.read_bytes()))
    check_python(packages.python)
    pins = lacking(packages.pins, installed)
    cache.keep(kept, json.dumps(pins).encode())
    return pins
