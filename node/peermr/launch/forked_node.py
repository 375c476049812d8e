"""A node that is a fork of its client. Importing is most of a start, and they then do it once."""

import functools
import gc
import os
import signal
import socket
import sys
import traceback
from collections.abc import Container
from contextlib import suppress
from typing import IO, NoReturn

from peermr.daemon.config import NodeConfig
from peermr.daemon.workers.fork_control import ServerProcess
from peermr.errors import Refused
from peermr.launch.node_process import on_listener
from peermr.net.quick_import import import_aiohttp
from peermr.net.token import TOKEN_VARIABLE


class ForkedNode:
    """Starts the node, and is the part of `subprocess.Popen` that its owner needs."""

    def __init__(
        self,
        config: NodeConfig,
        listener: socket.socket,
        token: str,
        log: IO[bytes],
        fork_server: ServerProcess,
    ) -> None:
        _load_what_is_shared(token, is_alone=not config.join)
        self._status: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            _become_node(on_listener(config, listener), token, log, fork_server)
        fork_server.control.close()  # the server must notice when the node dies

    def poll(self) -> int | None:
        return self._collect(os.WNOHANG)

    def wait(self) -> None:
        self._collect(0)

    def kill(self) -> None:
        if self._status is None:  # until it is collected, the pid is nobody else's
            os.kill(self.pid, signal.SIGKILL)

    def _collect(self, options: int) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self.pid, options)
            except ChildProcessError:  # SIGCHLD is ignored, so the system has collected it
                pid, status = self.pid, 0
            if pid:
                self._status = status
        return self._status


@functools.cache
def _load_what_is_shared(token: str, *, is_alone: bool) -> None:
    """A lone node imports the rest by itself, on another core, while its client plans the job."""
    gc.disable()  # imports make no garbage, and looking for it slows them
    import_aiohttp()
    import peermr.net.remote  # noqa: F401
    from peermr.net.tls import client_context

    client_context(token)  # kept, so the nodes and their client make it once between them
    if not is_alone:
        from peermr.daemon.main import import_the_rest

        import_the_rest()
    gc.freeze()
    gc.enable()


def _become_node(
    config: NodeConfig, token: str, log: IO[bytes], fork_server: ServerProcess
) -> NoReturn:
    """Never returns into the client's code, whose clean-up is not the node's to run."""
    status = 1
    try:
        os.setsid()  # Ctrl-C is for the client, which still needs the nodes to cancel
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        _close_all_but(
            {0, 1, 2, config.listen_fd, config.lifeline_fd, fork_server.control.fileno()}
        )
        os.environ[TOKEN_VARIABLE] = token
        from peermr.daemon.main import run_node

        run_node(config, fork_server)
        status = 0
    except Refused as error:
        print(f"peermr: {error}", file=sys.stderr, flush=True)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _close_all_but(kept: Container[int | None]) -> None:
    """Those that are open. Trying every number up to the limit, which may be 2³⁰, takes minutes."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor not in kept:
            with suppress(OSError):  # that of the listing itself is closed already
                os.close(descriptor)
