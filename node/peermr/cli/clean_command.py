"""`peermr clean`."""

from functools import cache

import click

from peermr.cli.common import named_addresses, run_interruptibly
from peermr.cli.output.terminal import emit_lines
from peermr.client.reporting.terminal import say, size
from peermr.errors import ClusterUnreachable, one_line
from peermr_protocol.records.spec import Claim


@click.command()
@click.argument("folder", metavar="[DIR]", default=".")
@click.option("--cluster", metavar="ADDR,...", help="Any live node. Default: as for `run`.")
def clean(folder: str, cluster: str | None) -> None:
    """List and remove the work that was kept for --resume and --incremental.

    DIR is an output, or the folder or s3:// URL that outputs lie in. Default: the current folder.
    Published outputs and running jobs are left alone. The cluster is asked only about a job that
    seems to be running.
    """
    import tempfile
    from pathlib import Path

    from peermr.daemon.data.leftovers import clear_temp_folder
    from peermr.storage.output.claims import discard_kept_parts, resolve_place
    from peermr.storage.output.holders import LocalHolders, is_abandoned

    place, holders, addresses = resolve_place(folder), LocalHolders(), named_addresses(cluster)
    job_states = cache(lambda: run_interruptibly(_job_states(addresses)))
    running: list[Claim] = []

    def is_over(claim: Claim) -> bool:
        if holders.is_given_up(claim):
            return True
        # A job with an owner is over only once that process is.
        states = None if claim.owner else job_states()
        if states is not None and is_abandoned(holders, states, claim):
            return True
        running.append(claim)
        return False

    clear_temp_folder(Path(tempfile.gettempdir()))
    freed = sorted(discard_kept_parts(place, is_over))
    emit_lines([f"removed {size(n)} kept for {one_line(output)}" for output, n in freed])
    for claim in running:
        say(one_line(f"left {claim.output} alone: job {claim.job} may still be writing it"))
    if not (freed or running):
        say(f"nothing is kept in {one_line(place)}")


async def _job_states(addresses: list[str]) -> dict[str, str] | None:
    """None if no cluster answers."""
    from peermr.client.cluster.connection import BRIEF, Connection
    from peermr.launch.background import live_cluster
    from peermr.net.token import load_token

    if not addresses and (background := live_cluster()):
        addresses = background.addresses
    if not addresses:
        return None
    try:
        async with Connection(addresses, load_token()) as connection:
            status = await connection.status(BRIEF)
    except ClusterUnreachable as error:
        say(one_line(str(error)))
        return None
    return {**(status.ended or {}), **{job.id: job.state for job in status.jobs}}
