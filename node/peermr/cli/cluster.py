"""`peermr cluster up` and `down`."""

from typing import Annotated

import typer

from peermr.cli.common import CLUSTER_VARIABLE, run_interruptibly
from peermr.cli.text import counted, emit_lines, say, table
from peermr.client.standing import recorded_cluster, start_cluster, stop_cluster
from peermr.daemon.token import load_token

app = typer.Typer(help="Start or end a cluster on this machine.", no_args_is_help=True)


@app.command()
def up(
    nodes: Annotated[int, typer.Option("-n", "--nodes", metavar="N", help="How many nodes.")] = 3,
    slots: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=4096, help="For each node. Default: share the cores."),
    ] = None,
) -> None:
    """Start nodes in the background. Other commands use them until `cluster down`."""
    token = load_token()
    cluster = start_cluster(nodes, slots, token)
    try:
        from peermr.client.standing_calls import await_nodes

        run_interruptibly(await_nodes(cluster, token))
    except BaseException:
        stop_cluster(cluster)
        raise
    rows = [(node.address, f"pid {node.pid}", f"log {node.log}") for node in cluster.nodes]
    say("\n".join([f"started {counted(nodes, 'node')}", *table(rows, "  ")]), "good")
    emit_lines([f"export {CLUSTER_VARIABLE}={','.join(cluster.addresses)}"])


@app.command()
def down() -> None:
    """End those nodes. Their jobs are cancelled, and their folders removed."""
    cluster = recorded_cluster()
    if cluster is None:
        say("no cluster is up")
        return
    from peermr.client.standing_calls import cancel_jobs

    running = cluster.running()
    if running:
        run_interruptibly(cancel_jobs(cluster, load_token(), say))
    stop_cluster(cluster)
    say(f"ended {counted(len(running), 'node')}")
