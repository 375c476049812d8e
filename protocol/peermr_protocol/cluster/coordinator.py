"""The coordinator's links: it keeps the roster, spreads the ledger and answers clients."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from peermr_protocol import timing
from peermr_protocol.cluster.ledger import Ledger
from peermr_protocol.cluster.membership import Membership
from peermr_protocol.cluster.peer_links import PeerLinks
from peermr_protocol.context import LOCAL, Context
from peermr_protocol.events import Close, LinkId
from peermr_protocol.records import messages
from peermr_protocol.records.messages import Ballot, Entries
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.status import JobStatus, NodeInfo, NodeStatus
from peermr_protocol.scheduler.node_table import Member
from peermr_protocol.scheduler.scheduler import Scheduler


@dataclass(slots=True)
class _Submission:
    waiting_for: set[LinkId]
    is_stored: bool = False  # on at least one disk
    error: str | None = None


class Coordinator:
    def __init__(
        self,
        context: Context,
        ballot: Ballot,
        ledger: Ledger,
        membership: Membership,
        links: PeerLinks,
    ) -> None:
        self.ballot = ballot
        self._context = context
        self._ledger = ledger
        self._membership = membership
        self._links = links
        self._scheduler = Scheduler(context)
        self._members: dict[LinkId, Member] = {}
        self._lost: dict[str, NodeInfo] = {}
        # Members not yet reached at their advertised address, each with the trouble, if tried.
        self._unverified: dict[str, str | None] = {}
        self._roster: messages.Roster | None = None  # the one that all members were last sent
        self._expected: set[str] = set()
        self._settle_by = self._heartbeat_at = self._status_at = context.now
        self._storing: dict[tuple[LinkId, str], _Submission] = {}  # by client and job
        self._watchers: dict[LinkId, messages.Watch] = {}
        self._status_changed = False
        for spec in ledger.specs.values():
            self._scheduler.add_job(spec)

    def await_reports(self, nodes: Iterable[str], seconds: float) -> None:
        self._expected = {self._context.address, *nodes}
        self._settle_by = self._context.now + seconds

    def has_link(self, link: LinkId) -> bool:
        return link in self._members

    def unverified(self) -> list[str]:
        return list(self._unverified)

    def resign(self) -> None:
        for link in self._members:
            self._links.close(link)
        for client in sorted({*self._watchers, *(client for client, _ in self._storing)}):
            self._context.emit(Close(client))

    def decide(self) -> None:
        """Act on all that has just been learned."""
        if not self._scheduler.settled and (
            not self._expected or self._context.now >= self._settle_by
        ):
            self._scheduler.settle()
            self._status_changed = True
        for outcome in self._scheduler.decide(others_absent=self._others_absent()):
            ended = replace(outcome, finished_at=self._ledger.next_finish_time())
            self._spread(Entries(outcomes=(ended,)))
        self._status_changed |= self._scheduler.has_new_offer
        if self._status_changed and not self._context.local:
            self._tell_watchers()

    def on_tick(self) -> None:
        now = self._context.now
        if now >= self._heartbeat_at:
            self._heartbeat_at = now + timing.HEARTBEAT_SECONDS
            for link in self._members:
                self._context.send(link, messages.Heartbeat(self.ballot))
        roster = messages.Roster(self._membership.alive, self._membership.lost)
        if roster != self._roster:
            self._roster = roster
            self._lost = {node: self._lost[node] for node in roster.lost if node in self._lost}
            for link in self._members:
                self._context.send(link, roster)
        self._status_changed |= now >= self._status_at
        self._scheduler.on_tick()

    # Nodes

    def admit(
        self, link: LinkId, info: NodeInfo, report: messages.Report, *, verified: bool
    ) -> None:
        assert link not in self._members, "a node reports once on each link"
        if earlier := self._scheduler.members.get(info.address):
            self._links.close(earlier.link)
            self.on_node_gone(earlier.link, "it came back on a new link", on_purpose=False)
        self._members[link] = self._scheduler.add_node(info, link, report)
        self._membership.learn([info.address])
        self._expected.discard(info.address)
        if not verified:
            self._unverified[info.address] = None
        self._roster_changed()
        if link != LOCAL:
            self._context.log(f"node {info.address} joined; slots: {info.slots}")
            self._context.send(link, messages.Heartbeat(self.ballot))
            self._context.send(link, messages.Roster(self._membership.alive, self._membership.lost))

    def on_node_gone(self, link: LinkId, reason: str, *, on_purpose: bool) -> None:
        member = self._members.pop(link)
        self._context.log(
            f"lost node {member.address}: {reason}", "info" if on_purpose else "warning"
        )
        self._lost[member.address] = member.info
        self._unverified.pop(member.address, None)
        self._scheduler.remove_node(member, on_purpose=on_purpose)
        self._roster_changed()
        for client, job in list(self._storing):
            self._stop_waiting(client, job, link)

    def on_probe_answered(self, dialled: str, info: NodeInfo) -> None:
        if info.address == dialled:
            self._unverified.pop(dialled, None)
        else:
            self.on_probe_failed(dialled, f"node {info.address} answers there")

    def on_probe_failed(self, dialled: str, reason: str) -> None:
        if dialled in self._unverified and self._unverified[dialled] is None:
            problem = (
                f"the coordinator cannot reach this node at {dialled} ({reason}); "
                "open that port, or give --advertise an address that other nodes can reach"
            )
            self._unverified[dialled] = problem
            self._context.log(f"node {dialled}: {problem}", "warning")
            self._context.send(self._scheduler.members[dialled].link, messages.Warn(problem))

    def on_message(self, link: LinkId, message: messages.ToCoordinator) -> None:
        self._scheduler.on_message(self._members[link], message)
        if isinstance(message, messages.Stored):
            for (client, job), submission in list(self._storing.items()):
                if job == message.job:
                    submission.is_stored |= message.error is None
                    submission.error = submission.error or message.error
                    self._stop_waiting(client, job, link)

    def on_entries(self, link: LinkId, news: Entries) -> None:
        for spec in news.specs:
            self._context.log(f"job {spec.id} ({spec.name!r}) is running")
            self._scheduler.add_job(spec)
        for outcome in news.outcomes:
            if self._scheduler.remove_job(outcome.id):
                self._context.log(f"job {outcome.id} {outcome.state}")
                self._status_changed = True
        # Entries that came on LOCAL were spread by this node, and have gone to all members.
        if link != LOCAL:
            for other in self._members:
                if other not in (LOCAL, link):
                    self._links.send_entries(other, news)

    def _spread(self, entries: Entries) -> None:
        for link in self._members:
            self._links.send_entries(link, entries)

    def _roster_changed(self) -> None:
        self._membership.alive = tuple(self._scheduler.members)
        assert len(self._membership.alive) == len(self._members), "each node has one link"
        # The next tick sends the roster even if it has changed back by then, because a node that
        # joined meanwhile was sent a different one.
        self._roster = None
        self._status_changed = True

    def _others_absent(self) -> bool:
        return len(self._membership.members) >= len(self._members)

    # Clients

    def on_request(self, client: LinkId, request: messages.Request) -> None:
        match request:
            case messages.Submit(spec):
                self._submit(client, spec)
            case messages.Cancel(job):
                self._scheduler.cancel(job)
            case messages.Collected(job, verdict):
                self._scheduler.on_decided(job, verdict)
            case messages.Watch():
                self._watchers[client] = request
                self._context.send(client, self._status(request))
            case messages.Inspect(job, cursor):
                self._context.send(client, self._scheduler.detail(job, cursor))

    def on_client_gone(self, client: LinkId) -> None:
        self._watchers.pop(client, None)
        self._storing = {key: s for key, s in self._storing.items() if key[0] != client}

    def _submit(self, client: LinkId, spec: JobSpec) -> None:
        if spec.id in self._ledger.outcomes:
            self._context.send(client, messages.Accepted(spec.id))
        elif spec.id not in self._ledger.specs and len(self._ledger.specs) >= timing.MAX_LIVE_JOBS:
            reason = f"the cluster is already running {timing.MAX_LIVE_JOBS} jobs, its limit"
            self._context.send(client, messages.Rejected(spec.id, reason))
        else:
            self._storing[client, spec.id] = _Submission(set(self._members))
            self._spread(Entries((spec,)))

    def _stop_waiting(self, client: LinkId, job: str, node: LinkId) -> None:
        submission = self._storing[client, job]
        submission.waiting_for.discard(node)
        if submission.waiting_for:
            return
        del self._storing[client, job]
        if submission.is_stored:
            self._context.send(client, messages.Accepted(job))
        else:  # a job that is only in memory would be lost in a restart
            reason = f"no node can store the job: {submission.error}"
            self._context.send(client, messages.Rejected(job, reason))

    def _tell_watchers(self) -> None:
        self._status_changed = False
        self._status_at = self._context.now + timing.STATUS_SECONDS - timing.TICK_SECONDS / 2
        for client, watch in self._watchers.items():
            self._context.send(client, self._status(watch))

    def _status(self, watch: messages.Watch) -> messages.Status:
        nodes = [
            NodeStatus(m.address, True, m.info, m.busy, self._unverified.get(m.address))
            for m in self._members.values()
        ]
        nodes += [NodeStatus(node, False, self._lost.get(node)) for node in self._membership.lost]
        nodes.sort(key=lambda node: node.address)
        jobs = () if watch.nodes_only else self._jobs(watch.job)
        return messages.Status(self.ballot, tuple(nodes), jobs, self._scheduler.settled)

    def _jobs(self, job: str | None) -> tuple[JobStatus, ...]:
        if job is not None:
            status = self._ledger.outcomes.get(job) or self._scheduler.status(job)
            return (status,) if status else ()
        statuses = [*self._ledger.outcomes.values(), *self._scheduler.statuses()]
        statuses.sort(key=lambda status: (status.submitted_at, status.id))
        return tuple(
            replace(
                status,
                offer=None,
                missing_blocks=status.missing_blocks[:1],  # enough to show that the job waits
                tally=replace(status.tally, skipped=()),
            )
            for status in statuses
        )
