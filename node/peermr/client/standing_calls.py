"""Talking to the cluster of `peermr cluster up` as it starts, and before it ends."""

import asyncio
from collections.abc import Callable

from peermr.client.connection import NODES, PATIENCE_SECONDS, Connection, Conversation
from peermr.client.node_process import START_SECONDS_PER_NODE, last_words
from peermr.client.observer import Observer
from peermr.client.runner import Runner
from peermr.client.standing import StandingCluster
from peermr.errors import ClusterUnreachable, PeermrError

_CANCEL_SECONDS = 15.0


async def await_nodes(cluster: StandingCluster, token: str) -> None:
    """Return once every node is in the roster."""

    def check_nodes() -> None:
        for node in cluster.nodes:
            if not node.is_running():
                with open(node.log, "rb") as log:
                    raise ClusterUnreachable(f"node {node.address} exited{last_words(log)}")

    seconds = PATIENCE_SECONDS + START_SECONDS_PER_NODE * len(cluster.nodes)
    try:
        async with (
            asyncio.timeout(seconds),
            Connection(cluster.addresses, token, check_nodes) as connection,
            Conversation(connection, NODES, seconds) as conversation,
        ):
            while True:
                status = await conversation.settled_status()
                if {node.address for node in status.nodes if node.alive} >= {*cluster.addresses}:
                    return
                check_nodes()
    except TimeoutError:
        raise ClusterUnreachable(f"the nodes did not meet within {seconds:.0f} s") from None


async def cancel_jobs(cluster: StandingCluster, token: str, tell: Callable[[str], None]) -> None:
    """Do what can be done in a few seconds: a cluster that does not answer must still end."""

    async def cancel(job_id: str) -> None:
        try:
            job = await runner.wait(job_id, Observer(), cancel=True)
        except PeermrError as error:
            tell(f"could not cancel job {job_id}: {error}")
        else:
            tell(f"job {job.id} {'was cancelled' if job.state == 'cancelled' else job.state}")

    try:
        async with asyncio.timeout(_CANCEL_SECONDS), Runner(cluster.addresses, token) as runner:
            jobs = (await runner.connection.status()).jobs
            await asyncio.gather(*(cancel(job.id) for job in jobs if job.state == "running"))
    except (TimeoutError, ClusterUnreachable) as error:
        cause = str(error) or "no answer in time"
        tell(f"could not cancel running jobs: {cause}; --overwrite frees an output that one holds")
