"""Talking to the cluster of `peermr cluster up` as it starts, and before it ends."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from peermr.client.cluster.assembling import assembly_seconds, await_assembly
from peermr.client.cluster.cluster_runner import ClusterRunner
from peermr.client.cluster.connection import NODES, Connection, Conversation
from peermr.client.observer import Observer
from peermr.errors import ClusterUnreachable, PeermrError
from peermr.launch.background import AnyCluster, BackgroundNode
from peermr.launch.node_process import last_words

_CANCEL_SECONDS = 15.0


async def await_nodes(cluster: AnyCluster, token: str, new: Sequence[str]) -> None:
    """Return once the nodes at the `new` addresses are in the roster."""

    def check_nodes() -> None:
        for node in cluster.nodes:
            if isinstance(node, BackgroundNode) and node.address in new and not node.is_running():
                with open(node.log, "rb") as log:
                    raise ClusterUnreachable(f"node {node.address} exited{last_words(log)}")

    def expected() -> set[str]:
        check_nodes()
        return set(new)

    async with (
        Connection(cluster.addresses, token, check_nodes) as connection,
        Conversation(connection, NODES) as conversation,
    ):
        status, absent = await await_assembly(conversation, expected)
    if absent:
        raise ClusterUnreachable(
            f"{', '.join(sorted(absent))} did not meet {status.ballot.node} "
            f"within {assembly_seconds(len(new)):.0f} s"
        )


async def cancel_jobs(cluster: AnyCluster, token: str, tell: Callable[[str], None]) -> None:
    """Do what can be done in a few seconds: a cluster that does not answer must still end."""

    async def cancel(job_id: str) -> None:
        try:
            job = await runner.wait(job_id, Observer(), cancel=True)
        except PeermrError as error:
            tell(f"could not cancel job {job_id}: {error}")
        else:
            tell(f"job {job.id} {'was cancelled' if job.state == 'cancelled' else job.state}")

    with suppress(TimeoutError, ClusterUnreachable):  # the jobs are then cancelled in their stores
        async with (
            asyncio.timeout(_CANCEL_SECONDS),
            ClusterRunner(cluster.addresses, token) as runner,
        ):
            jobs = (await runner.connection.status()).jobs
            await asyncio.gather(*(cancel(job.id) for job in jobs if job.state == "running"))
