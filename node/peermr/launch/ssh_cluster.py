"""The cluster of `peermr cluster up --hosts`: one detached node on each machine of a list."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec
from msgspec.structs import asdict, replace

from peermr.errors import NodeError, Refused
from peermr.launch.background import BackgroundNode, SshCluster, SshNode, record_new, replace_record
from peermr.launch.hosts_file import Host, read_hosts
from peermr.launch.node_process import FOUND, NodeSize
from peermr.launch.ssh import NotRun, Ssh
from peermr.launch.ssh_agent import Answer, Start, Stop
from peermr.net.addresses import DEFAULT_PORT, format_address, parse_address
from peermr.storage.output.decisions import unpack_record
from peermr_protocol.records.spec import Claim

# By default sshd starts to drop logins at ten unfinished ones, and all may pass one jump host.
_CALLS_AT_ONCE = 8
_SHOWN_FAILURES = 10


def plan_cluster(
    hosts_path: str, ssh: Ssh, slots: int | None, size: NodeSize = FOUND
) -> SshCluster:
    """Read the hosts file, and record the nodes that are about to be started."""
    cluster = SshCluster(1, ssh, _plan_nodes(hosts_path, ssh, slots, size))
    record_new(cluster)
    return cluster


def names_the_nodes(hosts_path: str, ssh: Ssh, cluster: SshCluster) -> bool:
    planned = _plan_nodes(hosts_path, ssh, None, FOUND)
    return ssh == cluster.ssh and {node.address for node in planned} == set(cluster.addresses)


def add_hosts(
    cluster: SshCluster, hosts_path: str, slots: int | None, token: str, size: NodeSize = FOUND
) -> list[BackgroundNode]:
    """Start a node for each line whose address is new. Those that start stay if others fail."""
    planned = _plan_nodes(hosts_path, cluster.ssh, slots, size)
    new = tuple(node for node in planned if node.address not in cluster.addresses)
    if not new:
        raise Refused(f"the cluster has every node of {hosts_path} already")
    grown = replace(cluster, nodes=cluster.nodes + new)
    replace_record(cluster, grown)
    return start_nodes(grown, new, token, keep=cluster.nodes)


def _plan_nodes(
    hosts_path: str, ssh: Ssh, slots: int | None, size: NodeSize
) -> tuple[SshNode, ...]:
    mark = os.urandom(8).hex()
    nodes: dict[str, SshNode] = {}
    for host in read_hosts(hosts_path):
        place = f"{hosts_path}, line {host.line}"
        try:
            address = host.address or _default_address(ssh, host)
        except (NodeError, Refused) as error:
            raise Refused(f"{place}: {error}") from error
        if address in nodes:
            raise Refused(
                f"{place}: line {nodes[address].host.line} already has a node at {address}; "
                "a second one on that machine needs address=HOST:PORT"
            )
        if host.slots is None:
            host = replace(host, slots=slots)
        own = {name: each for name, each in asdict(host.size).items() if each is not None}
        host = replace(host, size=replace(size, **own))
        nodes[address] = SshNode(f"cluster-{mark}-{host.line}", address, host)
    return tuple(nodes.values())


def _default_address(ssh: Ssh, host: Host) -> str:
    return format_address(*parse_address(format_address(ssh.real_name(host), DEFAULT_PORT)))


def start_nodes(
    cluster: SshCluster, nodes: Sequence[SshNode], token: str, keep: Sequence[SshNode] = ()
) -> list[BackgroundNode]:
    """Start those of these nodes that do not run.

    If one fails, the record is left with `keep` and all the nodes that may have started.
    """
    join = tuple(cluster.addresses)

    def request(node: SshNode) -> Start:
        place = node.host.name, node.host.ssh_port
        beside = [each for each in cluster.nodes if (each.host.name, each.host.ssh_port) == place]
        sizes = tuple(each.host.size for each in beside)
        return Start(
            1, node.name, token, node.address, join, node.host.slots, sizes, beside.index(node)
        )

    answers, failures = _ask_each(
        cluster.ssh,
        nodes,
        request,
    )
    if failures:
        unknown = [node for node, error in failures.items() if not isinstance(error, NotRun)]
        _keep(cluster, [n for n in cluster.nodes if n in (*keep, *answers, *unknown)])
        raise Refused(_describe("cannot start every node", failures))
    return [answer.node for answer in answers.values() if answer.node]


def stop_nodes(
    cluster: SshCluster, cancel: Callable[[Claim], None], *, forget: bool = False
) -> dict[SshNode, Answer]:
    """End the nodes, remove their folders, and cancel the jobs they leave.

    The nodes that are out of reach stay in the record.
    """
    answers, failures = _ask_each(cluster.ssh, cluster.nodes, lambda node: Stop(1, node.name))
    _keep(cluster, () if forget else failures)
    for node, answer in answers.items():
        for data in answer.claims:
            if claim := unpack_record(data, Claim, f"a claim from {node.host}"):
                cancel(claim)
    if failures and not forget:
        raise NodeError(
            f"{_describe('cannot end every node', failures)}\n"
            "`peermr cluster down` tries those again; with --forget, for the last time"
        )
    return answers


def _keep(cluster: SshCluster, nodes: Iterable[SshNode]) -> None:
    kept = tuple(nodes)
    replace_record(cluster, replace(cluster, nodes=kept) if kept else None)


def _ask_each(
    ssh: Ssh, nodes: Sequence[SshNode], request: Callable[[SshNode], Start | Stop]
) -> tuple[dict[SshNode, Answer], dict[SshNode, NodeError]]:
    def ask(node: SshNode) -> Answer | NodeError:
        try:
            printed = ssh.run(node.host, ["cluster", "agent"], msgspec.json.encode(request(node)))
            # What comes before the last line is the greeting of some login script.
            return msgspec.json.decode(printed.rstrip().rpartition(b"\n")[2], type=Answer)
        except NodeError as error:
            return error
        except msgspec.DecodeError:
            return NodeError(
                "the answer is not from this version of peermr; check --remote-command"
            )

    with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
        results = dict(zip(nodes, threads.map(ask, nodes), strict=True))
    return (
        {node: result for node, result in results.items() if isinstance(result, Answer)},
        {node: result for node, result in results.items() if isinstance(result, NodeError)},
    )


def _describe(heading: str, failures: dict[SshNode, NodeError]) -> str:
    lines = [f"{node.host}: {cause}" for node, cause in failures.items()]
    if len(lines) > _SHOWN_FAILURES:
        lines[_SHOWN_FAILURES:] = [f"and {len(lines) - _SHOWN_FAILURES} more"]
    return "\n".join([heading, *lines])
