"""Whose fault it is: the nodes that take no part in a job, and the caps that end it.

A task is charged for its own failures, and the job fails when a task's charge passes the cap.
A node is benched when it cannot run the job at all, and the job fails when every node is. A node
is only avoided when its map outputs or blocks cause trouble: that may pass, or be another node's
fault, so avoided nodes are used again when no others are left.

A node that is too small for a task does not count for it. When no other is left, or only some
whose disks hang, the job waits for one, and fails after `timing.LARGE_NODE_SECONDS`.

A store that does not answer is nobody's fault. Nodes back off, and the job fails only when one
task has been without an answer for `timing.STORE_PATIENCE_SECONDS`.
"""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from peermr_protocol import timing
from peermr_protocol.records.attempts import Attempt, Failure
from peermr_protocol.records.needs import lacked_memory, shortfall, show_memory
from peermr_protocol.records.spec import ONE_SLOT, Needs
from peermr_protocol.scheduler.block_index import BlockIndex
from peermr_protocol.scheduler.node_table import Member, NodeTable, Work
from peermr_protocol.scheduler.task_queue import ScheduledTask

_NEVER_ASKED = "it cannot be dialled, so the client could not ask which files it sees"


class JobBlame:
    def __init__(self, nodes: NodeTable, blocks: BlockIndex, build: str | None) -> None:
        """`build` is the id of the job's environment, if it has one."""
        self._build = build
        self._nodes = nodes
        self._blocks = blocks
        self.fatal: Failure | None = None
        self.benched: dict[str, Failure] = {}
        self._avoided: dict[str, str] = {}  # each with the reason
        self._back_off_until: dict[str, float] = {}
        self._store_waits: dict[str, float] = {}  # by node: its last wait for a store, in seconds
        self._has_finished: set[str] = set()  # the nodes that have finished any attempt
        self._damage_reports = 0
        self._all_benched_since: float | None = None
        self.unanswered: Failure | None = None  # from a store, since a task last finished
        self.needs: Sequence[Needs] = ()  # of the stage's tasks that have yet to run
        self.lacks_node: str | None = None
        self._lacks_node_since = 0.0

    def may_work(self, member: Member) -> bool:
        if self._build is not None and member.build_state(self._build) != "built":
            return False
        return member.address not in self.benched and member.address not in self._avoided

    def is_able(self, member: Member) -> bool:
        """Whether the job's tasks can be left to this node."""
        return self.may_work(member) and member.info.slots > 0 and member.stalled_since is None

    def able(self, needs: Needs = ONE_SLOT) -> Iterator[Member]:
        able = filter(self.is_able, self._nodes.members.values())
        return able if needs == ONE_SLOT else (m for m in able if m.could_hold(needs))

    def has_others(self, node: str, again: Needs = ONE_SLOT) -> bool:
        """Whether other nodes can hold each kind of task that this one can, and `again` too."""
        own = (again, *filter(self._nodes.members[node].could_hold, self.needs))
        return all(any(member.address != node for member in self.able(needs)) for needs in own)

    def can_retry_elsewhere(self, node: str, needs: Needs) -> bool:
        """Whether a failed task has another node to go to, which is neither behind nor hidden."""
        others = (member for member in self.able(needs) if member.address != node)
        return any(not (other.is_hidden or self._blocks.is_behind(other)) for other in others)

    def reasons(self) -> dict[str, str]:
        """Why each node takes no part."""
        reasons = self._avoided | {node: f.message for node, f in self.benched.items()}
        for node in self.benched.keys() & self._nodes.members.keys():
            if self._nodes.members[node].is_hidden:
                reasons[node] = f"{_NEVER_ASKED}: {reasons[node]}"
        return reasons

    def bench(self, member: Member, failure: Failure) -> None:
        self.benched.setdefault(member.address, failure)
        self._nodes.work_added = True

    def avoid(self, member: Member, reason: str) -> None:
        if self.has_others(member.address):
            self._avoided[member.address] = reason

    def back_off(self, member: Member, seconds: float) -> None:
        self._back_off_until[member.address] = self._nodes.context.now + seconds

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
        task.kills += failure.was_killed
        if lacked_memory(failure, task.kills):
            failure = _with_advice(failure, member, was_alone=task.runs_alone)
            task.lacked_memory = True
        tried_enough = self._note_failure(task, member)
        if failure.blame == "input" or (task.charge >= timing.MAX_CHARGE and tried_enough):
            self.fail(failure)

    def on_finished(self, member: Member, attempt: Attempt) -> None:
        self._has_finished.add(member.address)
        if attempt.takes_slot:  # a survey says nothing about the input's store
            self._store_waits.pop(member.address, None)
            self.unanswered = None

    def on_unanswered(self, task: ScheduledTask, member: Member, failure: Failure) -> None:
        now, node = self._nodes.context.now, member.address
        self.unanswered = failure
        if not self.is_backing_off(member):  # the node's other slots fail at about the same time
            doubled = max(2 * self._store_waits.get(node, 0.0), timing.FIRST_BACK_OFF_SECONDS)
            self._store_waits[node] = min(doubled, timing.MAX_BACK_OFF_SECONDS)
            self.back_off(member, self._store_waits[node])
        tried_enough = self._note_failure(task, member)
        if task.unanswered_since is None:
            task.unanswered_since = now
        if now - task.unanswered_since < timing.STORE_PATIENCE_SECONDS:
            return
        able = (member.address for member in self.able(task.needs))
        if node not in self._has_finished and not self._has_finished.isdisjoint(able):
            self.bench(member, failure)  # it may be only this node that cannot reach the store
        elif tried_enough:
            self.fail(failure)

    def on_out_of_reach(self, task: ScheduledTask, output: Work, fetcher: Member) -> None:
        """A reducer cannot fetch from the only node that can run the map. So the reducer moves."""
        if not self.is_able(fetcher):
            return
        cause = f"cannot fetch the map outputs of node {output.member.address}"
        if self.has_others(fetcher.address):
            self.avoid(fetcher, f"it {cause}")
            return
        task.damaged_outputs += 1
        if task.damaged_outputs >= timing.MAX_DAMAGED_OUTPUTS:
            cause = f"node {fetcher.address} {cause}, and no others offer what the tasks need"
            self.fail(Failure("region", cause, task=output.attempt.task))

    def count_damaged_parts(self, failure: Failure) -> None:
        self._damage_reports += 1
        if self._damage_reports >= timing.MAX_DAMAGED_OUTPUTS:
            cause = f"{failure.message} (parts were made again {self._damage_reports - 1} times)"
            self.fail(replace(failure, message=cause))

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

    def check_nodes_left(self, *, others_absent: Callable[[], bool]) -> Failure | None:
        """Returns the job's failure if no node is left for some task, and none may return."""
        if self._avoided and not all(any(self.able(needs)) for needs in (ONE_SLOT, *self.needs)):
            self._avoided.clear()
            self._nodes.work_added = True
        if not (self.needs or self.benched or self.lacks_node):  # as for nearly every event
            self._all_benched_since = None
            return None
        return self._check_sizes() or self._check_benched(others_absent)

    def _check_sizes(self) -> Failure | None:
        every, now = self._nodes.members.values(), self._nodes.context.now
        members = [each for each in every if each.info.slots and not each.is_hung(now)] or every
        if self.lacks_node is None:
            self._lacks_node_since = now
        self.lacks_node = None
        for needs in self.needs:
            if needs != ONE_SLOT and not any(member.could_hold(needs) for member in members):
                self.lacks_node = shortfall([member.info for member in members], needs)
        if self.lacks_node is None or now - self._lacks_node_since < timing.LARGE_NODE_SECONDS:
            return None
        waited = f"no larger node has joined in {timing.LARGE_NODE_SECONDS:g} s"
        return Failure("node", f"{self.lacks_node}; {waited}")

    def _check_benched(self, others_absent: Callable[[], bool]) -> Failure | None:
        members, now = self._nodes.members, self._nodes.context.now
        failure = None
        for needs in (self.needs or [ONE_SLOT]) if self.benched else ():
            fit = [node for node, member in members.items() if member.could_hold(needs)]
            if all(node in self.benched or members[node].is_hung(now) for node in fit):
                counted = members if needs == ONE_SLOT else fit
                failure = next((f for n, f in self.benched.items() if n in counted), failure)
        if failure is None:
            self._all_benched_since = None
            return None
        if self._all_benched_since is None:
            self._all_benched_since = now
        if others_absent() and now - self._all_benched_since < timing.GRACE_SECONDS:
            return None
        return replace(failure, message=f"{failure.message} (no node is left that can run the job)")

    def _note_failure(self, task: ScheduledTask, member: Member) -> bool:
        """Returns whether the task has now failed on two nodes, or on the only one."""
        if member.address not in task.failed_on:
            task.failed_on += (member.address,)
        return len(task.failed_on) > 1 or not self.can_retry_elsewhere(member.address, task.needs)


def _with_advice(failure: Failure, member: Member, *, was_alone: bool) -> Failure:
    place = f"{'alone ' * was_alone}on a node that offers {show_memory(member.info.memory_bytes)}"
    advice = "with TASK_MEMORY, or `task_memory=`, a task goes only where it has that much"
    return replace(failure, message=f"{failure.message} (it ran {place}; {advice})")
