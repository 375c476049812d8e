"""`peermr clean`."""

from collections import Counter
from contextlib import suppress

import click

from peermr.cli.common import cluster_flag, named_addresses, run_interruptibly
from peermr.cli.output.terminal import emit_lines
from peermr.client.reporting.terminal import say, size
from peermr.errors import ClusterUnreachable, one_line
from peermr.launch.background import live_cluster
from peermr.net.token import load_token


@click.command()
@click.argument("folder", metavar="[DIR]", default=".")
@cluster_flag
def clean(folder: str, cluster: str | None) -> None:
    """List and remove what was kept for --resume.

    DIR is an output, or the folder or s3:// URL that outputs lie in. Default: the current folder.
    Published outputs and running jobs are left alone.
    """
    import tempfile
    from pathlib import Path

    from peermr.daemon.data.kept_work import KeptWork
    from peermr.storage.output.claims import discard_kept_parts, lies_in, resolve_place

    place = resolve_place(folder)
    freed: Counter[str] = Counter()
    own_nodes = KeptWork.of_own_nodes(Path(tempfile.gettempdir()))
    own_nodes.keep_from_orphans()
    found = [*discard_kept_parts(place), *own_nodes.discard(lambda c: lies_in(c.output, place))]
    background = live_cluster()
    if addresses := named_addresses(cluster) or (background and background.addresses):
        found += run_interruptibly(_clean_nodes(list(addresses), place))
    for output, kept_bytes in found:
        freed[output] += kept_bytes
    emit_lines(
        [f"removed {size(n)} kept for {one_line(output)}" for output, n in sorted(freed.items())]
    )
    if not freed:
        say(f"nothing is kept for --resume in {one_line(place)}")


async def _clean_nodes(addresses: list[str], place: str) -> list[tuple[str, int]]:
    from peermr.client.cluster.connection import NODES, Connection

    found = []
    async with Connection(addresses, load_token()) as connection:
        for node in (await connection.status(NODES)).nodes:
            with suppress(ClusterUnreachable):
                if node.alive:
                    found += await connection.remote.discard_kept(node.address, place)
                    continue
            say(f"node {node.address} does not answer, and drops what it kept within a week")
    return found
