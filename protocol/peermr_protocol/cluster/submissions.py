"""The jobs whose clients wait to hear that they are accepted.

A job is accepted once every node has stored it, and its blocks have their copies. Slow nodes are
waited for only briefly, as long as one node has stored it.
"""

from msgspec import Struct

from peermr_protocol import timing
from peermr_protocol.context import Context
from peermr_protocol.events import LinkId
from peermr_protocol.records import messages
from peermr_protocol.records.bulk import input_blocks, side_file_blocks
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.scheduler.block_index import BlockIndex
from peermr_protocol.scheduler.node_table import Member


class _Submission(Struct):
    since: float
    blocks: dict[str, bool]  # that may lack copies, each with whether every node should hold it
    waiting_for: set[Member]
    is_stored: bool = False  # on at least one disk
    error: str = "the disks of their data folders do not answer"


class Submissions:
    def __init__(self, context: Context, blocks: BlockIndex) -> None:
        self._context = context
        self._blocks = blocks
        self._open: dict[tuple[LinkId, str], _Submission] = {}  # by client and job

    @property
    def clients(self) -> set[LinkId]:
        return {client for client, _ in self._open}

    def add(self, client: LinkId, spec: JobSpec, members: set[Member]) -> None:
        blocks = dict.fromkeys(input_blocks(spec), False)
        blocks |= dict.fromkeys(side_file_blocks(spec), True)
        self._open[client, spec.id] = _Submission(self._context.now, blocks, members)

    def on_client_gone(self, client: LinkId) -> None:
        self._open = {key: each for key, each in self._open.items() if key[0] != client}

    def on_node_gone(self, member: Member) -> None:
        for submission in self._open.values():
            submission.waiting_for.discard(member)

    def on_stored(self, member: Member, message: messages.JobStored) -> None:
        for (_, job), submission in self._open.items():
            if job == message.job:
                submission.waiting_for.discard(member)
                if message.error is None:
                    submission.is_stored = True
                else:
                    submission.error = message.error

    def answer(self) -> None:
        """Answer the clients that need wait no longer."""
        for (client, job), submission in list(self._open.items()):
            if reply := self._reply(job, submission):
                del self._open[client, job]
                self._context.send(client, reply)

    def _reply(self, job: str, submission: _Submission) -> messages.Reply | None:
        now = self._context.now
        if not submission.is_stored:  # a job that is only in memory would be lost in a restart
            if all(member.is_hung(now) for member in submission.waiting_for):
                return messages.Rejected(job, f"no node can store the job: {submission.error}")
            return None
        is_due = now >= self._context.patience(submission.since + timing.ACCEPT_SECONDS)
        return messages.Accepted(job) if is_due or self._is_everywhere(submission) else None

    def _is_everywhere(self, submission: _Submission) -> bool:
        blocks = submission.blocks
        while blocks and self._blocks.copies_lacking(*next(reversed(blocks.items()))) <= 0:
            blocks.popitem()
        return not blocks and all(m.stalled_since is not None for m in submission.waiting_for)
