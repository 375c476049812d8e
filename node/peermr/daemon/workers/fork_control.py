"""How a node starts its fork server, and the fixed-size notes that the two exchange."""

import gc
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import IO

from msgspec import Struct

from peermr.daemon.forked import Forked, redirect
from peermr.net.token import TOKEN_VARIABLE
from peermr_protocol.records.spec import Folder, Record

NOTE = struct.Struct("<BQi")  # kind, the worker's number, value


class NoteKind(IntEnum):
    # To the server
    FORK = 1  # comes with two descriptors: the worker's channel and its log
    KILL = 2
    BRANCH = 6  # for a template; comes with its socket, and a file that holds its `Imports`
    ENTER = 8  # the same for a job's environment, with a file that holds its folder's name
    # To the node
    FORKED = 3  # value: the pid
    NOT_FORKED = 4  # value: errno
    EXITED = 5  # value: the exit status, or minus the signal
    READY = 7  # a template's first note


class Imports(Record, frozen=True):
    """What a template imports, and the surroundings in which a worker would do that."""

    modules: tuple[str, ...]  # each may end in a name from its module, as in `from a import b`
    environment: dict[str, str]
    own_modules: tuple[str, ...]  # the top-level names that the job brings along
    folder: Folder | None  # the current one; None: each worker has its own


class ServerProcess(Struct, frozen=True):
    process: subprocess.Popen[bytes] | Forked
    control: socket.socket

    def end(self, timeout_seconds: float) -> None:
        """Hang up, and wait until the server has killed its workers. It may be another's child."""
        with self.control, suppress(OSError):
            self.control.settimeout(timeout_seconds)
            self.control.shutdown(socket.SHUT_WR)
            while self.control.recv(4096):
                pass
            self.process.wait()  # only its exit closes the socket


# Imports make no garbage, and looking for it slows them.
RUN_FORK_SERVER = (
    "import gc; gc.disable(); from peermr.daemon.workers.fork_server import main; main()"
)


def start_fork_server(data_dir: Path, log: IO[bytes] | None = None) -> ServerProcess:
    environment = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", RUN_FORK_SERVER, str(data_dir)],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=log,
            env=environment | {"PYTHONHASHSEED": "0"},
            # It must outlive a signal to the node's process group, to kill the workers.
            start_new_session=True,
        )
    return ServerProcess(process, ours)


def fork_fork_server(
    data_dir: Path, log: IO[bytes] | None = None, *, for_one_job: bool = False
) -> ServerProcess:
    """Start a fork server as a fork of this process, which must have no threads and no job."""
    # The node and the fork server both need these.
    import concurrent.futures  # noqa: F401 (and so logging)

    ours, theirs = socket.socketpair()
    streams = theirs.fileno(), None, 2 if log is None else log.fileno()

    def life() -> None:
        redirect(*streams)
        theirs.close()
        if log is not None:
            log.close()
        os.environ.pop(TOKEN_VARIABLE, None)
        sys.argv[:] = ["-c", str(data_dir)]
        del sys.path[: not sys.flags.safe_path]
        tempfile.tempdir = None  # a job's TMPDIR may name another
        gc.disable()
        gc.set_threshold(700)  # the command has raised it
        from peermr.daemon.workers.fork_server import main

        main(for_one_job=for_one_job)

    with theirs:
        return ServerProcess(Forked(life, streams), ours)


def memory_file() -> int:
    """A file in memory, for what may hold `--env`. Some Pythons lack `memfd_create`."""
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        return os.dup(file.fileno())


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
