"""A job's surveys and commits. Any node may run them, any number of times, without a slot."""

from typing import Literal

from peermr_protocol import timing
from peermr_protocol.records.attempts import Attempt, Failure, Order, Verdict
from peermr_protocol.scheduler.node_table import Member, NodeTable, Work


class StoreTask:
    def __init__(self, nodes: NodeTable, job: str, kind: Literal["survey", "commit"]) -> None:
        self._nodes = nodes
        self._context = nodes.context
        self._job = job
        self._kind = kind
        self._running: list[Work] = []
        self._failed: dict[str, tuple[float, Failure]] = {}  # by node: when it last failed, and how
        self._unanswered_since: float | None = None
        self._paused_until = 0.0
        self.unanswered: Failure | None = None

    @property
    def failed_everywhere(self) -> bool:
        """Whether every node has a fault of its own, or the store has been silent too long."""
        return self.is_out_of_patience or self.reasons().keys() >= self._nodes.members.keys()

    @property
    def is_out_of_patience(self) -> bool:
        since = self._unanswered_since
        return since is not None and self._context.now - since >= timing.STORE_PATIENCE_SECONDS

    def claim_is_gone(self) -> Failure | None:
        """The failure to report, if no node can find the claim and one is sure that it is gone."""
        said = [self._failed[node][1] for node in self._nodes.members if node in self._failed]
        if len(said) < len(self._nodes.members) or any(f.blame == "store" for f in said):
            return None
        return next((failure for failure in said if failure.blame == "claim"), None)

    def reasons(self) -> dict[str, str]:
        """The nodes that failed through a fault of their own."""
        return {node: f.message for node, (_, f) in self._failed.items() if f.blame != "store"}

    def ensure_running(
        self, verdict: Verdict | None = None, *, decision_only: bool = False
    ) -> None:
        """Start an attempt unless a recent one still runs.

        The coordinator is first in the node table and so is preferred, which saves a round trip.
        """
        now = self._context.now
        is_under_way = any(now - work.since < timing.STORE_TASK_SECONDS for work in self._running)
        if is_under_way or now < self._paused_until:
            return
        busy = {work.member for work in self._running}
        idle = (member for member in self._nodes.members.values() if member not in busy)
        member = min(idle, key=self._free_at, default=None)
        if member is not None and self._free_at(member) <= now:
            attempt = Attempt(self._context.new_id(), self._job, self._kind)
            order = Order(attempt, verdict=verdict, decision_only=decision_only)
            self._running.append(self._nodes.run(member, order))

    def on_ended(self, work: Work, failure: Failure | None) -> None:
        now, node = self._context.now, work.member.address
        if work in self._running:
            self._running.remove(work)
        if failure is None or failure.blame == "part":
            self._failed.pop(node, None)
            self._unanswered_since = self.unanswered = None
            return
        self._failed[node] = now, failure
        if failure.blame == "store":
            # Another node is likely to fare no better, so a large cluster must not ask faster.
            self._paused_until = now + timing.FIRST_BACK_OFF_SECONDS
            self.unanswered = failure
            if self._unanswered_since is None:
                self._unanswered_since = now

    def on_node_gone(self, member: Member) -> None:
        self._running = [work for work in self._running if work.member is not member]
        self._failed.pop(member.address, None)

    def _free_at(self, member: Member) -> float:
        failed = self._failed.get(member.address)
        return failed[0] + timing.STORE_RETRY_SECONDS if failed else 0.0
