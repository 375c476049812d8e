"""`peermr node`, `dashboard` and `token`."""

from typing import Annotated, Literal

import typer

from peermr.cli.common import ClusterFlag, chosen_cluster, run_interruptibly
from peermr.cli.output.terminal import emit_lines
from peermr.client.options import parse_size
from peermr.daemon.config import DEFAULT_CACHE_BYTES, DEFAULT_LISTEN, NodeConfig
from peermr.net.addresses import parse_addresses
from peermr.net.token import load_token


# fmt: off
def node(
    listen: Annotated[str, typer.Option(
        metavar="HOST:PORT", help="0.0.0.0:7470 lets other machines in.")] = DEFAULT_LISTEN,
    join: Annotated[list[str] | None, typer.Option(
        metavar="ADDR,...", help="Other nodes, started or not. May include this one.")] = None,
    advertise: Annotated[str | None, typer.Option(
        metavar="HOST:PORT", help="How others reach this node. Default: as --listen, with this "
        "machine's name for 0.0.0.0.")] = None,
    data_dir: Annotated[str | None, typer.Option(
        metavar="DIR", help="For jobs, map output and blocks. A node restarted on it resumes. "
        "Default: in your state folder.")] = None,
    slots: Annotated[int | None, typer.Option(
        metavar="N", min=0, max=4096, help="Tasks at once. Default: one for each core.")] = None,
    cache: Annotated[str, typer.Option(
        metavar="SIZE", help="Disk for blocks that no running job needs.",
    )] = f"{DEFAULT_CACHE_BYTES >> 30}G",
    log_level: Annotated[Literal["debug", "info", "warning", "error"], typer.Option(
        metavar="LEVEL", help="debug, info, warning or error.")] = "info",
) -> None:
    """Run one node, until Ctrl-C or SIGTERM.

    Nodes with the same token find each other through --join, and elect a coordinator.
    """
    from peermr.daemon.main import run_node

    config = NodeConfig(
        listen=listen,
        advertise=advertise,
        join=tuple(parse_addresses(",".join(join or ()))),
        data_dir=data_dir,
        slots=slots,
        cache_bytes=parse_size(cache, "--cache"),
        log_level=log_level,
    )
    run_node(config)
# fmt: on


def dashboard(
    cluster: ClusterFlag = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="On 127.0.0.1. 0: any free port.")
    ] = 0,
) -> None:
    """Serve a live page of the cluster, until Ctrl-C.

    It prints a link that works once. Prometheus metrics are at /metrics.
    """
    from peermr.dashboard.web_server import serve_dashboard

    def announce(line: str) -> None:
        emit_lines([line])

    with chosen_cluster(cluster) as addresses:
        run_interruptibly(serve_dashboard(addresses, load_token(), port, announce))


def token() -> None:
    """Print the cluster's secret.

    Set PEERMR_TOKEN to it on the other machines. Whoever holds it can run code on the cluster.
    """
    emit_lines([load_token()])
