"""Whose fault it is: the nodes that take no part in a job, and the caps that end it."""

from msgspec.structs import replace

from peermr_protocol import timing
from peermr_protocol.records.attempts import Attempt, Failure
from peermr_protocol.scheduler.node_table import Member, NodeTable
from peermr_protocol.scheduler.task_queue import Task


class JobBlame:
    def __init__(self, roster: NodeTable) -> None:
        self._roster = roster
        self.fatal: Failure | None = None
        self.benched: dict[str, Failure] = {}
        # Nodes that spoil or cannot serve their map outputs. That may pass, or be another's
        # fault, so it never ends a job.
        self._shunned: dict[str, str] = {}
        self._resting_until: dict[str, float] = {}
        self._stranded_since: float | None = None

    def may_work(self, member: Member) -> bool:
        return member.address not in self.benched and member.address not in self._shunned

    def has_others(self, node: str) -> bool:
        return any(m.address != node and self.may_work(m) for m in self._roster.members.values())

    def reasons(self) -> dict[str, str]:
        return self._shunned | {node: failure.message for node, failure in self.benched.items()}

    def bench(self, member: Member, failure: Failure) -> None:
        self.benched.setdefault(member.address, failure)
        self._roster.work_added = True

    def shun(self, member: Member, reason: str) -> None:
        if self.has_others(member.address):
            self._shunned[member.address] = reason

    def rest(self, member: Member) -> None:
        self._resting_until[member.address] = self._roster.context.now + timing.BLOCK_RETRY_SECONDS

    def is_resting(self, member: Member) -> bool:
        return self._roster.context.now < self._resting_until.get(member.address, 0.0)

    def pardon(self, member: Member) -> None:
        """A node that comes back may have been mended."""
        self.benched.pop(member.address, None)
        self._shunned.pop(member.address, None)

    def fail(self, failure: Failure) -> None:
        self.fatal = self.fatal or failure

    def charge(self, task: Task, member: Member, failure: Failure) -> None:
        task.charge += 2 if failure.blame in ("raised", "timeout") else 1
        if member.address not in task.failed_on:
            task.failed_on += (member.address,)
        tried_enough = len(task.failed_on) > 1 or not self.has_others(member.address)
        if failure.blame == "input" or (task.charge >= timing.MAX_CHARGE and tried_enough):
            self.fail(failure)

    def count_loss(self, task: Task, attempt: Attempt) -> None:
        if attempt.id not in task.losses:
            task.losses += (attempt.id,)
        if len(task.losses) >= timing.MAX_LOSSES:
            cause = f"{len(task.losses)} nodes were lost while they ran this task"
            self.fail(Failure("died", cause, task=attempt.task))

    def count_spoiled_output(self, task: Task, attempt: Attempt) -> None:
        task.spoiled_outputs += 1
        if task.spoiled_outputs >= timing.MAX_SPOILED_OUTPUTS:
            cause = f"its output went missing or failed its checksum {task.spoiled_outputs} times"
            self.fail(Failure("region", cause, task=attempt.task))

    def stranded(self, *, others_absent: bool) -> Failure | None:
        """The job's failure, for as long as no node is left to work on it."""
        members = self._roster.members
        if self._shunned and not any(map(self.may_work, members.values())):
            self._shunned.clear()
            self._roster.work_added = True
        if not self.benched or any(node not in self.benched for node in members):
            self._stranded_since = None
            return None
        now = self._roster.context.now
        if self._stranded_since is None:
            self._stranded_since = now
        if others_absent and now - self._stranded_since < timing.GRACE_SECONDS:
            return None
        failure = next(iter(self.benched.values()))
        return replace(failure, message=f"{failure.message} (no node is left that can run the job)")
