"""How a node is set up."""

from typing import Literal

from peermr.net.addresses import DEFAULT_PORT
from peermr_protocol.records.spec import Count, Record

DEFAULT_LISTEN = f"127.0.0.1:{DEFAULT_PORT}"
DEFAULT_CACHE_BYTES = 10 << 30
MAX_SLOTS = 4096

LogLevel = Literal["debug", "info", "warning", "error"]


class NodeConfig(Record, frozen=True, forbid_unknown_fields=True):
    listen: str = DEFAULT_LISTEN  # port 0: any free port
    advertise: str | None = None  # None: as `listen`, with the host's name for a wildcard
    join: tuple[str, ...] = ()
    data_dir: str | None = None  # None: in the user's state folder, by host name and port
    slots: Count | None = None  # None: one for each core, within a container's limits
    memory_bytes: Count | None = None  # for the tasks that declare theirs; None: what it finds
    gpus: tuple[str, ...] | None = None  # as CUDA_VISIBLE_DEVICES names them; None: what it finds
    cache_bytes: Count = DEFAULT_CACHE_BYTES  # for blocks; those in use are kept beyond it
    log_dir: str | None = None  # for task logs; None: in the data folder
    log_level: LogLevel = "info"
    log_file: str | None = None  # for the node's own log, kept to a bounded size; None: stderr
    listen_fd: int | None = None  # an inherited, bound socket, used in place of `listen`
    # A pipe or socket to read. At its end the node cancels its jobs, removes its data and exits.
    lifeline_fd: int | None = None
    helper_fd: int | None = None  # a socket on which a fork imports job files for the owner
    owner_pid: int | None = None  # the parent whose death ends the lifeline, whoever else holds it
