"""`peermr node`, `forget`, `dashboard` and `token`."""

from typing import Literal

import click

from peermr.cli.common import chosen_cluster, cluster_flag, run_interruptibly, size_flags
from peermr.cli.output.terminal import emit_lines
from peermr.client.reporting.terminal import say
from peermr.daemon.config import DEFAULT_CACHE_BYTES, DEFAULT_LISTEN, MAX_SLOTS, NodeConfig
from peermr.daemon.machine_limits import find_gpus
from peermr.net.addresses import format_address, parse_address, parse_addresses
from peermr.net.token import load_token
from peermr.sizes import parse_size


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default=DEFAULT_LISTEN,
    show_default=True,
    help="0.0.0.0:7470 lets other machines in.",
)
@click.option(
    "--join",
    metavar="ADDR,...",
    multiple=True,
    help="Other nodes, started or not. May include this one.",
)
@click.option(
    "--advertise",
    metavar="HOST:PORT",
    help="How others reach this node. Default: as --listen, with this machine's name for 0.0.0.0.",
)
@click.option(
    "--data-dir",
    metavar="DIR",
    help="For jobs, map output and blocks. "
    "A node restarted on it resumes. Default: in your state folder.",
)
@click.option(
    "--slots",
    metavar="N",
    type=click.IntRange(0, MAX_SLOTS),
    help="Tasks at once. Default: one for each core.",
)
@size_flags("Default: what it finds, within a container's limits.")
@click.option(
    "--cache",
    metavar="SIZE",
    default=f"{DEFAULT_CACHE_BYTES >> 30}G",
    show_default=True,
    help="Disk for blocks that no running job needs.",
)
@click.option(
    "--log-level",
    metavar="LEVEL",
    default="info",
    show_default=True,
    type=click.Choice(["debug", "info", "warning", "error"]),
    help="debug, info, warning or error.",
)
def node(
    listen: str,
    join: tuple[str, ...],
    advertise: str | None,
    data_dir: str | None,
    slots: int | None,
    memory: str | None,
    gpus: int | None,
    cache: str,
    log_level: Literal["debug", "info", "warning", "error"],
) -> None:
    """Run one node, until Ctrl-C or SIGTERM.

    Nodes with the same token find each other through --join, and elect a coordinator.
    """
    from peermr.daemon.main import run_node

    config = NodeConfig(
        listen=listen,
        advertise=advertise,
        join=tuple(parse_addresses(",".join(join))),
        data_dir=data_dir,
        slots=slots,
        memory_bytes=None if memory is None else parse_size(memory, "--memory", "1M"),
        gpus=find_gpus(gpus),
        cache_bytes=parse_size(cache, "--cache"),
        log_level=log_level,
    )
    run_node(config)


@click.command()
@click.argument("address", metavar="ADDR")
@cluster_flag
def forget(address: str, cluster: str | None) -> None:
    """Drop a dead node from the cluster's list.

    No node dials it any more. If it is started again, it joins like a new one.
    """
    from peermr.client.cluster.connection import Connection

    async def ask() -> None:
        async with Connection(addresses, load_token()) as connection:
            await connection.forget(address)

    address = format_address(*parse_address(address))
    with chosen_cluster(cluster) as addresses:
        run_interruptibly(ask())
    say(f"node {address} was forgotten")


@click.command()
@cluster_flag
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(0, 65535),
    default=0,
    help="On 127.0.0.1. Default: any free port.",
)
def dashboard(cluster: str | None, port: int) -> None:
    """Serve a live page of the cluster, until Ctrl-C.

    It prints a link that works once. Prometheus metrics are at /metrics.
    """
    from peermr.dashboard.web_server import serve_dashboard

    def announce(line: str) -> None:
        emit_lines([line])

    with chosen_cluster(cluster) as addresses:
        run_interruptibly(serve_dashboard(addresses, load_token(), port, announce))


@click.command()
def token() -> None:
    """Print the cluster's secret.

    Set PEERMR_TOKEN to it on the other machines. Whoever holds it can run code on the cluster.
    """
    emit_lines([load_token()])
