"""Waiting until nodes that have just been started have met each other."""

import time
from collections.abc import Callable

from peermr.client.cluster.connection import PATIENCE_SECONDS, Conversation
from peermr.launch.node_process import START_SECONDS_PER_NODE
from peermr_protocol.records.messages import Status


def assembly_seconds(node_count: int) -> float:
    return PATIENCE_SECONDS + START_SECONDS_PER_NODE * node_count


async def await_assembly(
    conversation: Conversation, expected: Callable[[], set[str]]
) -> tuple[Status, set[str]]:
    """The cluster's status once all expected nodes have joined or time is up, and who is absent.

    If no node answers at all, the conversation gives up by itself, and says why.
    """
    conversation.patience_seconds = assembly_seconds(len(expected()))
    deadline = time.monotonic() + conversation.patience_seconds
    while True:
        status = await conversation.settled_status()
        absent = expected() - {node.address for node in status.nodes if node.alive}
        if not absent or time.monotonic() > deadline:
            return status, absent
