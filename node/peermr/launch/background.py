"""The cluster of `peermr cluster up`: its record, and its detached nodes on this machine."""

import fcntl
import os
import shutil
import signal
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from socket import socket
from tempfile import mkdtemp
from typing import Literal, Self

import msgspec

from peermr.daemon.config import NodeConfig
from peermr.daemon.data.data_folder import DataFolder, remove, remove_if_empty
from peermr.errors import Refused
from peermr.launch.hosts_file import Host
from peermr.launch.node_process import (
    FOUND,
    LOOPBACK,
    MAX_LOCAL_NODES,
    NodeSize,
    Portion,
    address_of,
    listen,
    share_machine,
    share_slots,
    start_node,
)
from peermr.launch.ssh import Ssh
from peermr.net.addresses import DEFAULT_PORT, format_address, parse_address
from peermr.storage.files import unique_name, write_atomically
from peermr.storage.owners import first_host_name, is_same_process, start_time
from peermr.storage.state_folder import state_folder
from peermr_protocol.records.spec import Claim

_PORTS_TRIED = 1000
_LEAVE_SECONDS = 5.0  # then a node is killed


class BackgroundNode(msgspec.Struct, frozen=True):
    address: str
    pid: int
    started: float  # seconds after boot
    data_dir: str
    log: str
    slots: int | None = None
    portion: Portion | None = None  # the record of an earlier release has none

    @classmethod
    def of(
        cls, pid: int, address: str, data_dir: str, log: str, slots: int | None, portion: Portion
    ) -> Self:
        return cls(address, pid, start_time(pid), data_dir, log, slots, portion)

    def is_running(self) -> bool:
        """Whether the pid still is this very node, and not a later process."""
        import psutil

        # Start times count from the boot, so the folder's random name must tell boots apart.
        mark = Path(self.data_dir).parent.name
        try:
            command = "".join(psutil.Process(self.pid).cmdline())
        except psutil.Error:
            return False
        return mark in command and is_same_process(self.pid, self.started)

    @property
    def folder(self) -> DataFolder:
        return DataFolder(Path(self.data_dir))


class BackgroundCluster(msgspec.Struct, frozen=True, tag="local"):
    version: Literal[1]
    folder: str
    nodes: tuple[BackgroundNode, ...]

    @property
    def addresses(self) -> list[str]:
        return [node.address for node in self.nodes]

    def portions(self) -> dict[BackgroundNode, Portion]:
        shares = zip(self.nodes, share_machine([FOUND] * len(self.nodes)), strict=True)
        return {node: node.portion or share for node, share in shares}

    def running(self) -> list[BackgroundNode]:
        return [node for node in self.nodes if node.is_running()]

    def unfinished_jobs(self) -> set[str]:
        """The jobs that some node holds and that no node has seen end."""
        ended = {job for node in self.nodes for job in node.folder.ended_jobs()}
        return {job for node in self.nodes for job in node.folder.unfinished_jobs()} - ended


class SshNode(msgspec.Struct, frozen=True):
    name: str  # of its folder on its own machine
    address: str
    host: Host


class SshCluster(msgspec.Struct, frozen=True, tag="ssh"):
    version: Literal[1]
    ssh: Ssh
    nodes: tuple[SshNode, ...]

    @property
    def addresses(self) -> list[str]:
        return [node.address for node in self.nodes]

    def running(self) -> list[SshNode]:
        """All its nodes, since only their hosts know which have died."""
        return list(self.nodes)


AnyCluster = BackgroundCluster | SshCluster


def recorded_cluster() -> AnyCluster | None:
    path = _record_path()
    try:
        cluster: AnyCluster = msgspec.json.decode(path.read_bytes(), type=AnyCluster)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise Refused(f"cannot read {path}, the record of `peermr cluster up`: {error}") from error
    return cluster


def live_cluster() -> AnyCluster | None:
    cluster = recorded_cluster()
    return cluster if cluster is not None and cluster.running() else None


def record_new(cluster: SshCluster) -> None:
    with _locked():
        if earlier := _dead_cluster():
            if jobs := earlier.unfinished_jobs():
                raise Refused(
                    f"the dead nodes of an earlier cluster on this machine hold job {min(jobs)}; "
                    "`peermr cluster restart` lets it go on, and `peermr cluster down` cancels it"
                )
            _delete_cluster(earlier)
        _write_record(cluster)


def replace_record(old: AnyCluster, new: AnyCluster | None) -> None:
    """Replace or remove the cluster's record, unless another command has changed it meanwhile."""
    with _locked():
        if recorded_cluster() != old:
            return
        if new is None:
            _record_path().unlink()
        else:
            _write_record(new)


def start_cluster(
    nodes: int, slots: int | None, token: str, size: NodeSize = FOUND
) -> BackgroundCluster:
    """Start the nodes and record them, without waiting for them to meet.

    They take over the folders of a cluster that has died, and so go on with its jobs.
    """
    shares = [slots or share for share in share_slots(nodes)]
    with _locked(), ExitStack() as undo:
        earlier = _dead_cluster()
        if earlier is None:
            earlier = BackgroundCluster(1, mkdtemp(prefix="cluster-", dir=state_folder()), ())
            undo.callback(shutil.rmtree, earlier.folder, ignore_errors=True)
        heirs = _worth_reviving(earlier.nodes, nodes)
        shares += [slots or 1] * (len(heirs) - nodes)
        portions = share_machine([size] * len(shares))
        places: list[tuple[socket, str | None]] = []
        for node in heirs:
            remove(node.folder.members)  # it may name nodes and ports that will not return
            try:
                listener = _listen_again(node.address)
            except Refused:
                (listener,) = _listen_on_free_ports(1, taken=earlier.addresses)
            places.append((listener, node.data_dir))
        places += [(each, None) for each in _listen_on_free_ports(nodes - len(heirs), taken=())]
        new = BackgroundCluster(1, earlier.folder, ())
        started = _start_nodes(new, places, shares, portions, token)
        undo.pop_all()
        for node in set(earlier.nodes) - set(heirs):
            delete_node(node.data_dir, node.log)
    return BackgroundCluster(1, earlier.folder, tuple(started))


def _worth_reviving(dead: Sequence[BackgroundNode], wanted: int) -> list[BackgroundNode]:
    """The first `wanted`, and any other that may have the only copy of a job or of its data."""
    chosen = list(dead[:wanted])
    for node in dead[wanted:]:
        jobs = node.folder.unfinished_jobs()
        known = {job for other in chosen for job in other.folder.unfinished_jobs()}
        if jobs - known or (jobs and any(node.folder.blocks.glob("*"))):
            chosen.append(node)
    return chosen


def add_nodes(
    count: int, slots: int | None, token: str, size: NodeSize = FOUND
) -> list[BackgroundNode]:
    """Start more nodes, by default with as many slots as the cluster's last one."""
    with _locked():
        cluster = _local_cluster()
        if not 1 <= count <= MAX_LOCAL_NODES - len(cluster.nodes):
            raise Refused(
                f"one machine can run {MAX_LOCAL_NODES} nodes, so {count} cannot be added to "
                f"these {len(cluster.nodes)}"
            )
        portions = share_machine([size] * count, list(cluster.portions().values()))
        places = [(each, None) for each in _listen_on_free_ports(count, taken=cluster.addresses)]
        counts = [slots or cluster.nodes[-1].slots] * count
        return _start_nodes(cluster, places, counts, portions, token)


def restart_nodes(token: str) -> list[BackgroundNode]:
    """Start the dead nodes again, each at its address and on its data folder."""
    with _locked(), ExitStack() as sockets:
        cluster = _local_cluster()
        dead = [node for node in cluster.nodes if not node.is_running()]
        places = [(sockets.enter_context(_listen_again(n.address)), n.data_dir) for n in dead]
        slots, portions = [node.slots for node in dead], cluster.portions()
        return _start_nodes(cluster, places, slots, [portions[node] for node in dead], token)


def _local_cluster() -> BackgroundCluster:
    cluster = recorded_cluster()
    if not isinstance(cluster, BackgroundCluster):
        raise Refused("no cluster is up on this machine; `peermr cluster up` starts one")
    return cluster


def _start_nodes(
    cluster: BackgroundCluster,
    places: Sequence[tuple[socket, str | None]],
    slots: Sequence[int | None],
    portions: Sequence[Portion],
    token: str,
) -> list[BackgroundNode]:
    """Start a node on each socket, with that data folder or a new one, and record it."""
    started = []
    with ExitStack() as sockets, ExitStack() as undo:
        addresses = [address_of(sockets.enter_context(listener)) for listener, _ in places]
        join = tuple(dict.fromkeys([*cluster.addresses, *addresses]))
        os.makedirs(cluster.folder, mode=0o700, exist_ok=True)
        for (listener, given), address, count, portion in zip(
            places, addresses, slots, portions, strict=True
        ):
            data_dir = given or _new_data_dir(cluster, listener.getsockname()[1])
            with open(f"{data_dir}.log", "ab") as log:
                config = NodeConfig(
                    join=join,
                    data_dir=data_dir,
                    slots=count,
                    memory_bytes=portion.memory_bytes,
                    gpus=portion.gpus,
                    log_file=log.name,
                )
                process = start_node(config, listener, token, log)
            undo.callback(process.kill)
            started.append(
                BackgroundNode.of(process.pid, address, data_dir, log.name, count, portion)
            )
        nodes = {node.address: node for node in (*cluster.nodes, *started)}
        _write_record(BackgroundCluster(1, cluster.folder, tuple(nodes.values())))
        undo.pop_all()
    return started


def _new_data_dir(cluster: BackgroundCluster, port: int) -> str:
    path = os.path.join(cluster.folder, f"node-{port}")
    # A node keeps its folder when it has to move to another port.
    return f"{path}-{unique_name()}" if os.path.lexists(path) else path


def stop_cluster(cluster: BackgroundCluster, cancel: Callable[[Claim], None]) -> None:
    """End exactly the recorded processes, cancel the jobs they leave, and remove their folders."""
    end_nodes(cluster.nodes)
    for node in cluster.nodes:
        for claim in node.folder.claims():
            cancel(claim)
    _delete_cluster(cluster)
    replace_record(cluster, None)


def _delete_cluster(cluster: BackgroundCluster) -> None:
    for node in cluster.nodes:
        delete_node(node.data_dir, node.log)
    remove_if_empty(cluster.folder)


def delete_node(data_dir: str, log: str) -> None:
    from peermr.daemon.data.leftovers import drop_kept_maps
    from peermr.daemon.logs.task_logs import prune_logs

    folder = DataFolder(Path(data_dir))
    if not folder.is_in_use():
        drop_kept_maps(folder.kept)
        prune_logs(folder.logs, kept_jobs=0)
        folder.delete()
    remove(log, f"{log}.1")


def end_nodes(nodes: Sequence[BackgroundNode]) -> None:
    for signals in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
        for node in filter(BackgroundNode.is_running, nodes):
            for number in signals:
                with suppress(ProcessLookupError):
                    os.kill(node.pid, number)
        deadline = time.monotonic() + _LEAVE_SECONDS
        while any(node.is_running() for node in nodes) and time.monotonic() < deadline:
            time.sleep(0.02)  # only a parent can wait for a process


def _dead_cluster() -> BackgroundCluster | None:
    """The recorded cluster, if there is one. Refused unless all its nodes are dead."""
    earlier = recorded_cluster()
    if earlier is not None and earlier.running():
        raise Refused(
            f"a cluster is already up, at {','.join(earlier.addresses)}; `peermr cluster restart` "
            "starts any of its nodes that have died, and `peermr cluster down` ends it"
        )
    return earlier if isinstance(earlier, BackgroundCluster) else None


def _write_record(cluster: AnyCluster) -> None:
    # Synced, because after a power cut it is all that leads to the nodes' jobs.
    write_atomically(_record_path(), msgspec.json.encode(cluster), sync=True)


def _listen_on_free_ports(count: int, taken: Container[str]) -> list[socket]:
    """Sockets on the first free ports, but for the `taken` ones, whose nodes may restart."""
    listeners: list[socket] = []
    for port in range(DEFAULT_PORT, DEFAULT_PORT + _PORTS_TRIED):
        if len(listeners) >= count:
            break
        if format_address(LOOPBACK, port) not in taken:
            with suppress(OSError):
                listeners.append(listen(port))
    return listeners + [listen() for _ in range(count - len(listeners))]


def _listen_again(address: str) -> socket:
    try:
        return listen(parse_address(address)[1])
    except OSError as error:
        raise Refused(
            f"cannot restart node {address}: {os.strerror(error.errno or 0).lower()}; "
            "`peermr cluster add` starts a node at another address"
        ) from error


def _record_path(*, is_for_writing: bool = False) -> Path:
    # Several machines may share one home folder.
    return state_folder() / f"cluster.{first_host_name(remember=is_for_writing)}.json"


@contextmanager
def _locked() -> Iterator[None]:
    try:
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with _record_path(is_for_writing=True).with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise Refused(f"cannot keep a cluster in {state_folder()}: {error}") from error
