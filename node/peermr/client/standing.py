"""The cluster of `peermr cluster up`: detached nodes on this machine, found again by a record."""

import fcntl
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from socket import socket
from typing import Literal

import msgspec

from peermr.client.node_process import address_of, listen, share_cores, start_node
from peermr.client.state import state_folder
from peermr.daemon.addresses import DEFAULT_PORT
from peermr.daemon.config import NodeConfig
from peermr.errors import Refused

_PORTS_TRIED = 1000
_LEAVE_SECONDS = 5.0  # then a node is killed
_START_TOLERANCE_SECONDS = 2.0  # start times move when the clock is set


class StandingNode(msgspec.Struct, frozen=True):
    address: str
    pid: int
    started: float  # seconds after boot
    data_dir: str
    log: str

    def is_running(self) -> bool:
        """Whether the pid still is this very node, and not a later process."""
        import psutil

        try:
            process = psutil.Process(self.pid)
            drift = process.create_time() - psutil.boot_time() - self.started
            # A zombie has no command line, and the folder's random name tells boots apart.
            mark = Path(self.data_dir).parent.name
            return abs(drift) < _START_TOLERANCE_SECONDS and mark in "".join(process.cmdline())
        except psutil.Error:
            return False


class StandingCluster(msgspec.Struct, frozen=True):
    version: Literal[1]
    folder: str
    nodes: tuple[StandingNode, ...]

    @property
    def addresses(self) -> list[str]:
        return [node.address for node in self.nodes]

    def running(self) -> list[StandingNode]:
        return [node for node in self.nodes if node.is_running()]


def recorded_cluster() -> StandingCluster | None:
    path = _record_path()
    try:
        return msgspec.json.decode(path.read_bytes(), type=StandingCluster)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise Refused(f"cannot read {path}, the record of `peermr cluster up`: {error}") from error


def live_cluster() -> StandingCluster | None:
    cluster = recorded_cluster()
    return cluster if cluster is not None and cluster.running() else None


def start_cluster(nodes: int, slots: int | None, token: str) -> StandingCluster:
    """Start the nodes and record them, without waiting for them to meet."""
    import psutil

    from peermr.storage.files import write_atomically

    shares = share_cores(nodes)
    with _locked(), ExitStack() as sockets, ExitStack() as undo:
        if (earlier := recorded_cluster()) is not None:
            if earlier.running():
                raise Refused(
                    f"a cluster is already up, at {','.join(earlier.addresses)}; "
                    "`peermr cluster down` ends it"
                )
            _remove(earlier)
        listeners = [sockets.enter_context(listener) for listener in _listen_on_free_ports(nodes)]
        addresses = tuple(map(address_of, listeners))
        folder = tempfile.mkdtemp(prefix="cluster-", dir=state_folder())
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
        started = []
        for listener, address, share in zip(listeners, addresses, shares, strict=True):
            data_dir = os.path.join(folder, f"node-{listener.getsockname()[1]}")
            count = share if slots is None else slots
            with open(f"{data_dir}.log", "ab") as log:
                config = NodeConfig(
                    join=addresses, data_dir=data_dir, slots=count, log_file=log.name
                )
                process = start_node(config, listener, token, log)
            undo.callback(process.kill)
            since_boot = psutil.Process(process.pid).create_time() - psutil.boot_time()
            started.append(StandingNode(address, process.pid, since_boot, data_dir, log.name))
        cluster = StandingCluster(1, folder, tuple(started))
        write_atomically(_record_path(), msgspec.json.encode(cluster), sync=False)
        undo.pop_all()
    return cluster


def stop_cluster(cluster: StandingCluster) -> None:
    """End exactly the recorded processes, and remove their folders."""
    for signals in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
        for node in cluster.running():
            for number in signals:
                with suppress(ProcessLookupError):
                    os.kill(node.pid, number)
        deadline = time.monotonic() + _LEAVE_SECONDS
        while cluster.running() and time.monotonic() < deadline:
            time.sleep(0.02)  # only a parent can wait for a process
    with _locked():
        if recorded_cluster() == cluster:
            _remove(cluster)


def _remove(cluster: StandingCluster) -> None:
    shutil.rmtree(cluster.folder, ignore_errors=True)
    _record_path().unlink()


def _listen_on_free_ports(count: int) -> list[socket]:
    listeners = []
    for port in range(DEFAULT_PORT, DEFAULT_PORT + _PORTS_TRIED):
        with suppress(OSError):
            listeners.append(listen(port))
        if len(listeners) == count:
            break
    return listeners + [listen() for _ in range(count - len(listeners))]


def _record_path() -> Path:
    # Several machines may share one home folder.
    return state_folder() / f"cluster.{os.uname().nodename}.json"


@contextmanager
def _locked() -> Iterator[None]:
    try:
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with _record_path().with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise Refused(f"cannot keep a cluster in {state_folder()}: {error}") from error
