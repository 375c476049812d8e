"""Starting nodes on this machine."""

import os
import socket
import subprocess
import sys
from typing import IO

import msgspec

from peermr.daemon.config import MAX_SLOTS, NodeConfig
from peermr.daemon.machine_limits import default_slots
from peermr.errors import Refused
from peermr.net.addresses import format_address
from peermr.net.token import TOKEN_VARIABLE

LOOPBACK = "127.0.0.1"
MAX_LOCAL_NODES = 256
# Many nodes that start at once on few cores take their time.
START_SECONDS_PER_NODE = 2.0


def share_slots(nodes: int, slots: int | None = None) -> list[int]:
    """Each node's share of `slots`, by default one for each core. Each node gets at least one."""
    if not 1 <= nodes <= MAX_LOCAL_NODES:
        raise Refused(f"one machine can run 1 to {MAX_LOCAL_NODES} nodes, not {nodes}")
    if slots is not None and not nodes <= slots <= MAX_SLOTS:
        raise Refused(
            f"--slots must be from {nodes}, one for each node, to {MAX_SLOTS:,}, not {slots}"
        )
    each, spare = divmod(slots or default_slots(), nodes)
    return [max(1, each + (index < spare)) for index in range(nodes)]


def listen(port: int = 0) -> socket.socket:
    """A node's socket. It is bound beforehand, so peers and clients may dial while it starts."""
    return socket.create_server((LOOPBACK, port), backlog=socket.SOMAXCONN)


def address_of(listener: socket.socket) -> str:
    return format_address(*listener.getsockname()[:2])


def on_listener(config: NodeConfig, listener: socket.socket) -> NodeConfig:
    return msgspec.structs.replace(config, listen=address_of(listener), listen_fd=listener.fileno())


def start_node(
    config: NodeConfig, listener: socket.socket, token: str, log: IO[bytes]
) -> subprocess.Popen[bytes]:
    config = on_listener(config, listener)
    descriptors = config.listen_fd, config.lifeline_fd, config.helper_fd
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "peermr.daemon", msgspec.json.encode(config)],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=[fd for fd in descriptors if fd is not None],
        # With the workers' hash seed, the node can fork its fork server.
        env={**os.environ, TOKEN_VARIABLE: token, "PYTHONHASHSEED": "0"},
        start_new_session=True,  # Ctrl-C is for the client, which still needs the nodes to cancel
    )


def last_words(log: IO[bytes]) -> str:
    """The end of a node's log, indented to follow a message that says the node exited."""
    size = os.fstat(log.fileno()).st_size
    tail = os.pread(log.fileno(), 2000, max(0, size - 2000)).decode(errors="replace")
    return "".join(f"\n  {line}" for line in tail.splitlines()[-8:])
