"""A job's surveys and commits. Any node may run them, any number of times, without a slot."""

from typing import Literal

from peermr_protocol import timing
from peermr_protocol.records.attempts import Attempt, Failure, Order, Verdict
from peermr_protocol.scheduler.node_table import Member, NodeTable, Work


class StoreTask:
    def __init__(self, nodes: NodeTable, job: str, kind: Literal["survey", "commit"]) -> None:
        self._nodes = nodes
        self._job = job
        self._kind = kind
        self._running: list[Work] = []
        self._failed: dict[str, tuple[float, Failure]] = {}

    @property
    def failed_everywhere(self) -> bool:
        """Every node has tried and failed."""
        return all(node in self._failed for node in self._nodes.members)

    def reasons(self) -> dict[str, str]:
        return {node: failure.message for node, (_, failure) in self._failed.items()}

    def ensure_running(self, verdict: Verdict | None = None) -> None:
        """Start an attempt unless a recent one still runs.

        The coordinator is first in the node table and so is preferred, which saves a round trip.
        """
        context = self._nodes.context
        if any(context.now - work.since < timing.STORE_TASK_SECONDS for work in self._running):
            return
        busy = {work.member for work in self._running}
        idle = (member for member in self._nodes.members.values() if member not in busy)
        member = min(idle, key=self._free_at, default=None)
        if member is not None and self._free_at(member) <= context.now:
            order = Order(Attempt(context.new_id(), self._job, self._kind), verdict=verdict)
            self._running.append(self._nodes.run(member, order))

    def on_ended(self, work: Work, failure: Failure | None) -> None:
        if work in self._running:
            self._running.remove(work)
        if failure is not None:
            self._failed[work.member.address] = self._nodes.context.now, failure

    def on_node_gone(self, member: Member) -> None:
        self._running = [work for work in self._running if work.member is not member]
        self._failed.pop(member.address, None)

    def _free_at(self, member: Member) -> float:
        failed = self._failed.get(member.address)
        return failed[0] + timing.STORE_RETRY_SECONDS if failed else 0.0
