"""`peermr cluster up`, `add`, `restart` and `down`."""

import functools
import shlex
import sys

import click
import msgspec

from peermr.cli.common import CLUSTER_VARIABLE, run_interruptibly, size_flags
from peermr.cli.output.terminal import emit, emit_lines
from peermr.client.reporting.terminal import counted, say, table
from peermr.daemon.config import MAX_SLOTS
from peermr.errors import ClusterUnreachable, NodeError, Refused
from peermr.launch.background import (
    AnyCluster,
    BackgroundNode,
    SshCluster,
    add_nodes,
    end_nodes,
    recorded_cluster,
    restart_nodes,
    start_cluster,
    stop_cluster,
)
from peermr.launch.node_process import NodeSize
from peermr.launch.ssh import Ssh
from peermr.net.token import load_token
from peermr_protocol.records.spec import Claim

_DEFAULT_NODES = 3


@click.group()
def cluster() -> None:
    """Start or end a cluster, on this machine or over ssh."""


@cluster.command()
@click.option(
    "-n",
    "--nodes",
    metavar="N",
    type=int,
    help=f"How many nodes on this machine. Default: {_DEFAULT_NODES}.",
)
@click.option(
    "--hosts",
    metavar="FILE",
    help="One node over ssh for each line: [USER@]HOST[:SSH_PORT] [address=HOST:PORT] [slots=N] "
    "[memory=SIZE] [gpus=N].",
)
@click.option(
    "--slots",
    metavar="N",
    type=click.IntRange(1, MAX_SLOTS),
    help="For each node. Default: share the cores.",
)
@size_flags("Default: its share of the machine's.")
@click.option(
    "--remote-command", metavar="CMD", help="How to run peermr on the hosts. Default: peermr."
)
@click.option("--ssh-config", metavar="FILE", help="In place of ~/.ssh/config.")
def up(
    nodes: int | None,
    hosts: str | None,
    slots: int | None,
    memory: str | None,
    gpus: int | None,
    remote_command: str | None,
    ssh_config: str | None,
) -> None:
    """Start nodes in the background. Other commands use them until `cluster down`.

    After a reboot, the nodes go on with the jobs that they held.
    """
    size = NodeSize.parse(memory, gpus)
    if hosts is None:
        if remote_command is not None or ssh_config is not None:
            raise Refused("--remote-command and --ssh-config need --hosts")
        started = _up_here(_DEFAULT_NODES if nodes is None else nodes, slots, size)
    elif nodes is not None:
        raise Refused("-n and --hosts each say where the nodes run; choose one")
    else:
        command = "peermr" if remote_command is None else remote_command
        started = _up_over_ssh(hosts, Ssh.from_flags(command, ssh_config), slots, size)
    _say_started(started)
    emit_lines(
        [f"export {CLUSTER_VARIABLE}={shlex.quote(','.join(_existing_cluster().addresses))}"]
    )


def _say_started(nodes: list[BackgroundNode]) -> None:
    rows = [(node.address, f"pid {node.pid}", f"log {node.log}") for node in nodes]
    say("\n".join([f"started {counted(len(nodes), 'node')}", *table(rows, "  ")]), "good")


def _up_here(nodes: int, slots: int | None, size: NodeSize) -> list[BackgroundNode]:
    token = load_token()
    is_new = recorded_cluster() is None
    cluster = start_cluster(nodes, slots, token, size)
    for job in sorted(cluster.unfinished_jobs()):
        say(f"job {job}, which the earlier nodes held when they died, goes on")
    try:
        from peermr.client.cluster.start_and_stop import await_nodes

        run_interruptibly(await_nodes(cluster, token, cluster.addresses))
    except BaseException:
        if is_new:
            stop_cluster(cluster, _cancel)
        else:
            end_nodes(cluster.nodes)  # their folders hold the earlier cluster's jobs
        raise
    return list(cluster.nodes)


def _up_over_ssh(hosts: str, ssh: Ssh, slots: int | None, size: NodeSize) -> list[BackgroundNode]:
    from peermr.client.cluster.start_and_stop import await_nodes
    from peermr.launch.ssh_cluster import names_the_nodes, plan_cluster, start_nodes

    token, earlier = load_token(), recorded_cluster()
    if isinstance(earlier, SshCluster) and names_the_nodes(hosts, ssh, earlier):
        # Only the hosts know whether they have been rebooted since.
        revived = start_nodes(earlier, earlier.nodes, token, keep=earlier.nodes)
        if revived:
            run_interruptibly(await_nodes(earlier, token, earlier.addresses))
            return revived
    cluster = plan_cluster(hosts, ssh, slots, size)
    try:
        started = start_nodes(cluster, cluster.nodes, token)
        run_interruptibly(await_nodes(cluster, token, cluster.addresses))
    except BaseException as error:
        _undo(shows_logs=isinstance(error, ClusterUnreachable))
        raise
    return started


def _undo(*, shows_logs: bool) -> None:
    """End what a failed start has left in the record, without hiding why it failed."""
    from peermr.launch.ssh_cluster import stop_nodes

    if isinstance(cluster := recorded_cluster(), SshCluster):
        try:
            answers = stop_nodes(cluster, _cancel)
        except NodeError as error:
            say(str(error), "warning")
        else:
            for node, answer in answers.items() if shows_logs else ():
                say(f"the log of node {node.address} ends:{answer.last_words}")


@cluster.command()
@click.option("-n", "--nodes", metavar="N", type=int, help="How many, on this machine. Default: 1.")
@click.option(
    "--hosts", metavar="FILE", help="For a cluster over ssh: a node for each line that is new."
)
@click.option(
    "--slots",
    metavar="N",
    type=click.IntRange(1, MAX_SLOTS),
    help="For each new node. Default: as the last node has, or over ssh one for each core.",
)
@size_flags("Default: what the other nodes on its machine leave.")
def add(
    nodes: int | None, hosts: str | None, slots: int | None, memory: str | None, gpus: int | None
) -> None:
    """Start more nodes for the cluster of `cluster up`. Running jobs use them at once."""
    cluster, token, size = _existing_cluster(), load_token(), NodeSize.parse(memory, gpus)
    if isinstance(cluster, SshCluster):
        from peermr.launch.ssh_cluster import add_hosts

        if hosts is None or nodes is not None:
            raise Refused("this cluster runs over ssh: name its new machines with --hosts alone")
        started = add_hosts(cluster, hosts, slots, token, size)
    elif hosts is not None:
        raise Refused("this cluster is on loopback, where other hosts cannot reach it; use -n")
    else:
        started = add_nodes(1 if nodes is None else nodes, slots, token, size)
    _await_joining(started, token)


@cluster.command()
def restart() -> None:
    """Start the cluster's dead nodes again. They go on with what they had stored."""
    cluster, token = _existing_cluster(), load_token()
    if isinstance(cluster, SshCluster):
        from peermr.launch.ssh_cluster import start_nodes

        started = start_nodes(cluster, cluster.nodes, token, keep=cluster.nodes)
    else:
        started = restart_nodes(token)
    if started:
        _await_joining(started, token)
    else:
        say("every node is running")


def _existing_cluster() -> AnyCluster:
    if (cluster := recorded_cluster()) is None:
        raise Refused("no cluster is up; `peermr cluster up` starts one")
    return cluster


def _await_joining(started: list[BackgroundNode], token: str) -> None:
    from peermr.client.cluster.start_and_stop import await_nodes

    run_interruptibly(await_nodes(_existing_cluster(), token, [node.address for node in started]))
    _say_started(started)


@cluster.command()
@click.option("--forget", is_flag=True, help="Give up on the hosts that ssh cannot reach.")
def down(forget: bool) -> None:
    """End those nodes. Their jobs are cancelled, and their folders removed."""
    cluster = recorded_cluster()
    if cluster is None:
        say("no cluster is up")
        return
    from peermr.client.cluster.start_and_stop import cancel_jobs

    ended = len(cluster.running())
    if ended:
        run_interruptibly(cancel_jobs(cluster, load_token(), _say_once))
    if isinstance(cluster, SshCluster):
        from peermr.launch.ssh_cluster import stop_nodes

        answers = stop_nodes(cluster, _cancel, forget=forget)
        ended = sum(answer.node is not None for answer in answers.values())
        for node in cluster.nodes:
            if node not in answers:
                say(f"gave up on {node.host}, where node {node.address} may still run", "warning")
    else:
        stop_cluster(cluster, _cancel)
    say(f"ended {counted(ended, 'node')}")


@functools.cache  # every node holds the same claim
def _cancel(claim: Claim) -> None:
    """For a job that its cluster could not cancel, as after a reboot."""
    from peermr.client.claiming import cancel_claim

    if cancel_claim(claim).state == "cancelled":
        _say_once(f"job {claim.job} was cancelled")


@functools.cache
def _say_once(line: str) -> None:
    say(line)


@cluster.command(hidden=True)
def agent() -> None:
    """What `up --hosts` and `down` run on each host."""
    from peermr.launch.ssh_agent import answer

    # On a line of its own, whatever a login script has printed.
    emit([b"\n", msgspec.json.encode(answer(sys.stdin.buffer.read())), b"\n"])
