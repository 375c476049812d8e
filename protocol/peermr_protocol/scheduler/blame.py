"""Whose fault it is: the nodes that take no part in a job, and the caps that end it.

A task is charged for its own failures, and the job fails when a task's charge passes the cap.
A node is benched when it cannot run the job at all, and the job fails when every node is. A node
is only avoided when its map outputs or blocks cause trouble: that may pass, or be another node's
fault, so avoided nodes are used again when no others are left.
"""

from msgspec.structs import replace

from peermr_protocol import timing
from peermr_protocol.records.attempts import Attempt, Failure
from peermr_protocol.scheduler.node_table import Member, NodeTable
from peermr_protocol.scheduler.task_queue import ScheduledTask


class JobBlame:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self.fatal: Failure | None = None
        self.benched: dict[str, Failure] = {}
        self._avoided: dict[str, str] = {}  # each with the reason
        self._back_off_until: dict[str, float] = {}
        self._all_benched_since: float | None = None

    def may_work(self, member: Member) -> bool:
        return member.address not in self.benched and member.address not in self._avoided

    def has_others(self, node: str) -> bool:
        return any(m.address != node and self.may_work(m) for m in self._nodes.members.values())

    def reasons(self) -> dict[str, str]:
        return self._avoided | {node: failure.message for node, failure in self.benched.items()}

    def bench(self, member: Member, failure: Failure) -> None:
        self.benched.setdefault(member.address, failure)
        self._nodes.work_added = True

    def avoid(self, member: Member, reason: str) -> None:
        if self.has_others(member.address):
            self._avoided[member.address] = reason

    def back_off(self, member: Member) -> None:
        self._back_off_until[member.address] = self._nodes.context.now + timing.BLOCK_RETRY_SECONDS

    def is_backing_off(self, member: Member) -> bool:
        return self._nodes.context.now < self._back_off_until.get(member.address, 0.0)

    def readmit(self, member: Member) -> None:
        """Give a node that has joined again another chance, since it may have been mended."""
        self.benched.pop(member.address, None)
        self._avoided.pop(member.address, None)

    def fail(self, failure: Failure) -> None:
        self.fatal = self.fatal or failure

    def charge(self, task: ScheduledTask, member: Member, failure: Failure) -> None:
        task.charge += 2 if failure.blame in ("raised", "timeout") else 1
        if member.address not in task.failed_on:
            task.failed_on += (member.address,)
        tried_enough = len(task.failed_on) > 1 or not self.has_others(member.address)
        if failure.blame == "input" or (task.charge >= timing.MAX_CHARGE and tried_enough):
            self.fail(failure)

    def count_loss(self, task: ScheduledTask, attempt: Attempt) -> None:
        if attempt.id not in task.losses:
            task.losses += (attempt.id,)
        if len(task.losses) >= timing.MAX_LOSSES:
            cause = f"{len(task.losses)} nodes were lost while they ran this task"
            self.fail(Failure("died", cause, task=attempt.task))

    def count_damaged_output(self, task: ScheduledTask, attempt: Attempt) -> None:
        task.damaged_outputs += 1
        if task.damaged_outputs >= timing.MAX_DAMAGED_OUTPUTS:
            cause = f"its output went missing or failed its checksum {task.damaged_outputs} times"
            self.fail(Failure("region", cause, task=attempt.task))

    def check_nodes_left(self, *, others_absent: bool) -> Failure | None:
        """Returns the job's failure if every node is benched, and no absent one may return."""
        members = self._nodes.members
        if self._avoided and not any(map(self.may_work, members.values())):
            self._avoided.clear()
            self._nodes.work_added = True
        if not self.benched or any(node not in self.benched for node in members):
            self._all_benched_since = None
            return None
        now = self._nodes.context.now
        if self._all_benched_since is None:
            self._all_benched_since = now
        if others_absent and now - self._all_benched_since < timing.GRACE_SECONDS:
            return None
        failure = next(iter(self.benched.values()))
        return replace(failure, message=f"{failure.message} (no node is left that can run the job)")
