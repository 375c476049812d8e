"""A cluster on this machine that lives and dies with its client.

This module imports little, so that the nodes can start while the client loads the rest.
"""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from peermr.daemon.config import NodeConfig
from peermr.daemon.forked import Forked
from peermr.daemon.workers.fork_control import ServerProcess, fork_fork_server, start_fork_server
from peermr.errors import Refused
from peermr.interpreter import is_like_a_worker
from peermr.launch.node_process import (
    FOUND,
    NodeSize,
    Portion,
    address_of,
    last_words,
    listen,
    share_machine,
    share_slots,
    start_node,
)
from peermr.net.token import TOKEN_VARIABLE, load_token
from peermr.storage.state_folder import task_log_folder

_EXIT_SECONDS = 3.0  # then a node counts as frozen, and is killed


class EmbeddedCluster:
    """Node processes that hold a lifeline from this one, and clean up and exit when it closes.

    They share `slots` between them, and each has the `size`. With `forks`, they are copies of
    this process, which is quicker, but only for a caller that has no threads and has loaded no user
    code. Without, the first node starts a helper on the socket `helper`, to import job files.
    """

    def __init__(
        self,
        nodes: int = 1,
        slots: int | None = None,
        size: NodeSize = FOUND,
        *,
        forks: bool = False,
        helper: socket.socket | None = None,
    ) -> None:
        self.token = load_token() if TOKEN_VARIABLE in os.environ else os.urandom(32).hex()
        self.addresses: list[str] = []
        self.processes: list[subprocess.Popen[bytes] | Forked] = []
        self.has_worked = False
        """Until a job is submitted, the nodes have nothing to finish and can just be killed."""
        self._resources = ExitStack()
        self._owner = os.getpid()
        try:
            self._start(share_slots(nodes, slots), share_machine([size] * nodes), forks, helper)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise Refused(f"cannot start a node: {error}") from error
            raise

    def _start(
        self, slots: list[int], portions: list[Portion], forks: bool, helper: socket.socket | None
    ) -> None:
        self._log = self._resources.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        # One folder each, with no parent, since each node removes its own if this process dies.
        folders = [tempfile.mkdtemp(prefix="peermr-node-") for _ in slots]
        for folder in folders:
            self._resources.callback(shutil.rmtree, folder, ignore_errors=True)
        # These start while this process imports what the nodes need.
        servers = [self._start_fork_server(folder) for folder in folders] if forks else []
        if forks:
            from peermr.launch.forked_node import fork_node, load_what_is_shared

            load_what_is_shared(self.token, nodes=len(slots))
        our_end, lifeline = socket.socketpair()
        self._resources.callback(self._end_nodes, our_end)
        with lifeline, ExitStack() as inherited:
            listeners = [inherited.enter_context(listen()) for _ in slots]
            self.addresses = [address_of(listener) for listener in listeners]
            log_dir = task_log_folder(create=True)
            for index, listener in enumerate(listeners):
                config = NodeConfig(
                    join=tuple(self.addresses) if len(slots) > 1 else (),
                    data_dir=folders[index],
                    slots=slots[index],
                    memory_bytes=portions[index].memory_bytes,
                    gpus=portions[index].gpus,
                    log_dir=str(log_dir) if log_dir.is_dir() else None,
                    log_level="warning",
                    lifeline_fd=lifeline.fileno(),
                    helper_fd=helper.fileno() if helper and index == 0 else None,
                    owner_pid=self._owner,
                )
                if forks:
                    node = fork_node(config, listener, self.token, self._log, servers[index])
                    self.processes.append(node)
                else:
                    self.processes.append(start_node(config, listener, self.token, self._log))

    def _start_fork_server(self, folder: str) -> ServerProcess:
        if is_like_a_worker():
            server = fork_fork_server(Path(folder).absolute(), self._log, for_one_job=True)
        else:
            server = start_fork_server(Path(folder).absolute(), self._log)
        self._resources.callback(self._end_fork_server, server)
        return server

    def _end_fork_server(self, server: ServerProcess) -> None:
        """Wait for the fork server of an ended node, which may still be killing its workers."""
        server.control.close()
        server.process.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            server.process.wait(_EXIT_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def running(self) -> set[str]:
        """The addresses of the nodes that have not exited."""
        pairs = zip(self.addresses, self.processes, strict=True)
        return {address for address, process in pairs if process.poll() is None}

    def last_words(self) -> str:
        return last_words(self._log)

    def close(self) -> None:
        if os.getpid() == self._owner:  # and not a fork of the client on its way out
            self._resources.close()

    def _end_nodes(self, our_end: socket.socket) -> None:
        try:
            if self.has_worked:
                with suppress(OSError):
                    our_end.shutdown(socket.SHUT_WR)
                    our_end.settimeout(_EXIT_SECONDS)
                    our_end.recv(1)  # returns when the last node has exited
        finally:
            our_end.close()
            for process in self.processes:
                process.kill()
            for process in self.processes:
                process.wait()
