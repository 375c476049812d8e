"""Starting nodes on this machine."""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import IO, Self

import msgspec

from peermr.daemon.config import MAX_SLOTS, NodeConfig
from peermr.daemon.machine_limits import default_memory, default_slots, find_gpus
from peermr.errors import Refused
from peermr.net.addresses import format_address
from peermr.net.token import TOKEN_VARIABLE
from peermr.sizes import parse_size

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


class NodeSize(msgspec.Struct, frozen=True):
    """The memory and GPUs that each node is asked to offer. None: its share of the machine's."""

    memory_bytes: int | None = None
    gpus: int | None = None

    @classmethod
    def parse(cls, memory: object, gpus: int | None) -> Self:
        return cls(None if memory is None else parse_size(memory, "--memory", "1M"), gpus)


class Portion(msgspec.Struct, frozen=True):
    """What one of a machine's nodes has of its memory and GPUs."""

    memory_bytes: int
    gpus: tuple[str, ...]


FOUND = NodeSize()


def share_machine(sizes: Sequence[NodeSize], earlier: Sequence[Portion] = ()) -> list[Portion]:
    """Each new node's memory and GPUs. Those with no size share what is left after `earlier`."""
    count, taken = len(sizes) + len(earlier), [gpu for each in earlier for gpu in each.gpus]
    left_bytes = default_memory(count) * count
    left_bytes -= sum(each.memory_bytes for each in earlier)
    left_bytes -= sum(size.memory_bytes or 0 for size in sizes)
    share_bytes = max(left_bytes, 0) // (sum(size.memory_bytes is None for size in sizes) or 1)
    asked = sum(size.gpus or 0 for size in sizes)
    names = max(find_gpus(), find_gpus(len(taken) + asked) if asked else (), key=len)
    gpus = [gpu for gpu in names if gpu not in taken]
    spare, sharing = len(gpus) - asked, sum(size.gpus is None for size in sizes)
    portions = []
    for size in sizes:
        if (own := size.gpus) is None:
            own = -(-spare // sharing)
            spare, sharing = spare - own, sharing - 1
        memory_bytes = share_bytes if size.memory_bytes is None else size.memory_bytes
        portions.append(Portion(memory_bytes, tuple(gpus[:own])))
        del gpus[:own]
    return portions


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
