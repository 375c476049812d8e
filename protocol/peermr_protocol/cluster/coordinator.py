"""The coordinator's links: it keeps the roster, spreads the ledger and answers clients."""

from collections.abc import Iterable

from msgspec.structs import replace

from peermr_protocol import timing
from peermr_protocol.cluster.ledger import Ledger
from peermr_protocol.cluster.membership import Membership
from peermr_protocol.cluster.peer_links import PeerLinks
from peermr_protocol.cluster.reachability import Reachability
from peermr_protocol.cluster.submissions import Submissions
from peermr_protocol.context import LOCAL, Context
from peermr_protocol.events import Close, LinkClosed, LinkId
from peermr_protocol.records import messages
from peermr_protocol.records.calls import FromHost
from peermr_protocol.records.messages import Ballot, Entries
from peermr_protocol.records.outcomes import with_few_skips
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.status import JobStatus, NodeInfo, NodeStatus
from peermr_protocol.scheduler.node_table import Member
from peermr_protocol.scheduler.scheduler import Scheduler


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
        self.calls = self._scheduler.calls
        self.calls.on_hung_up = self.on_client_gone
        self._members: dict[LinkId, Member] = {}
        self._lost: dict[str, NodeInfo] = {}
        self._problems: dict[str, str | None] = {}
        self.reachability = Reachability(context, membership, links, self._scheduler)
        self._hearsay: dict[str, float] = {}
        self._roster_version = -1  # of the membership that all followers were last sent
        self._expected: set[str] = set()
        self._settle_by = self._heartbeat_at = self._status_at = self._roster_at = context.now
        self._settle_at_last = context.now + timing.MAX_SETTLE_SECONDS
        self._submissions = Submissions(context, self._scheduler.blocks)
        self._watchers: dict[LinkId, messages.Watch] = {}
        self._have_read: dict[LinkId, None] = {}  # the watchers that said `Next` since a status
        self._status_changed = False
        for spec in ledger.specs.values():
            self._scheduler.add_job(spec, self._ledger.age_seconds(spec.id))

    def await_reports(self, nodes: Iterable[str], seconds: float) -> None:
        self._expected = {self._context.address, *nodes}
        self._settle_by = self._context.now + seconds

    def has_link(self, link: LinkId) -> bool:
        return link in self._members

    def hand_over(self, heir: Member, ballot: Ballot) -> None:
        """Tell the followers who comes next. `resign` then leaves the heir's link open."""
        self._tell_followers(messages.Handover(ballot))
        del self._members[heir.link]

    def resign(self) -> None:
        for link in self._members:
            self._links.close(link)
        for client in sorted({*self._watchers, *self._submissions.clients, *self.calls.links}):
            self._context.emit(Close(client))

    def decide(self) -> None:
        """Act on all that has just been learned."""
        self._submissions.answer()
        if not self._scheduler.settled:
            deadline = min(self._context.patience(self._settle_by), self._settle_at_last)
            if not self._expected or self._context.now >= deadline:
                self._scheduler.settle()
                self._status_changed = True
                self._send_roster()
        for outcome in self._scheduler.decide(others_absent=self._may_others_return):
            self._spread(Entries(outcomes=(self._ledger.stamp(with_few_skips(outcome)),)))
        self._status_changed |= self._scheduler.has_new_offer
        if self._status_changed and not self._context.local:
            self._status_changed = False
            self._tell_watchers(self._watchers)

    def on_tick(self) -> None:
        now = self._context.now
        if now >= self._heartbeat_at:
            self._heartbeat_at = now + timing.HEARTBEAT_SECONDS
            for member in self._members.values():
                self._send_heartbeat(member)
        for address in self._membership.forget_the_long_lost():
            self._context.log(f"forgot node {address}, lost {timing.FORGET_SECONDS:g} s ago")
        # Until this node has settled, the roster of the coordinator before it is the truer one.
        is_due = self._scheduler.settled and now >= self._roster_at
        if is_due and self._roster_version != self._membership.version:
            self._send_roster()
        if now >= self._status_at:
            self._tell_watchers(self._have_read)
        self._scheduler.on_tick()
        self.reachability.on_tick()

    def choose_heir(self) -> Member | None:
        """The node to hand over to, if this one cannot be dialled or has a slow link."""
        if heir := self.reachability.failed_to_dial_back():
            self._membership.set_hidden(self._context.address, True)
            text = f"node {heir.address} cannot reach this one at {self._context.address}"
            self._context.log(f"handing over: {text}", "warning")
        elif heir := self._scheduler.better_connected(self.reachability.dialable):
            self._context.log(f"handing over: blocks reach node {heir.address} sooner")
        return heir

    # Nodes

    def admit(self, link: LinkId, info: NodeInfo, report: messages.Report) -> None:
        assert link not in self._members, "a node reports once on each link"
        now = self._context.now
        if earlier := self._scheduler.members.get(info.address):
            self._links.close(earlier.link)
            closed = LinkClosed(earlier.link, "it came back on a new link")
            self.on_node_gone(closed, on_purpose=False)
        member = self._members[link] = self._scheduler.add_node(
            info, link, _redated(report, self._context.wall)
        )
        self._membership.mark_alive(info.address)
        assert len(self._membership.alive) == len(self._members), "each node has one link"
        self._problems.pop(info.address, None)
        self._expected.discard(info.address)
        self._settle_by = max(self._settle_by, now + timing.SETTLE_SECONDS)
        self._status_changed = True
        self.reachability.on_admitted(member)
        if link != LOCAL:
            self._context.log(f"node {info.address} joined; slots: {info.slots}")
            self._send_heartbeat(member)
            if self._scheduler.settled:
                self._context.send(link, self._membership.roster())

    def on_node_gone(self, closed: LinkClosed, *, on_purpose: bool) -> None:
        member = self._members.pop(closed.link)
        text = f"lost node {member.address}: {closed.reason}"
        self._context.log(text, "info" if on_purpose else "warning")
        self._membership.mark_lost(member.address)
        self._lost[member.address] = member.info
        self._problems[member.address] = closed.reason if closed.broke_protocol else None
        self._submissions.on_node_gone(member)
        self._scheduler.remove_node(member, on_purpose=on_purpose)
        self.reachability.on_gone(member)
        self._status_changed = True

    def on_problem(self, link: LinkId, problem: messages.Problem) -> None:
        member = self._members[link]
        self._problems[member.address] = problem.text
        self._scheduler.set_stalled(member, problem.is_stalled)
        self._status_changed = True

    def on_hearsay(self, addresses: Iterable[str]) -> None:
        """Note nodes that a peer knows of and this one does not. Each of them gets one probe."""
        for address in addresses:
            if not self._membership.is_known(address) and len(self._hearsay) < timing.MAX_MEMBERS:
                self._hearsay[address] = self._context.now

    def to_probe(self) -> dict[str, float]:
        """The addresses to dial, each with the time since when it has been in question."""
        absent = self._hearsay | self._membership.absent_since()
        if not self._scheduler.settled:  # those that are expected are dialling this node
            return {address: at for address, at in absent.items() if address not in self._expected}
        return absent | self.reachability.in_doubt

    def on_probe_answered(self, dialled: str, info: NodeInfo) -> None:
        if info.address == dialled:
            self._hearsay.pop(dialled, None)
            self.reachability.on_answer(dialled)
        else:
            self.on_probe_failed(dialled, f"node {info.address} answers there")

    def on_probe_failed(self, dialled: str, reason: str, *, broke_protocol: bool = False) -> None:
        self._hearsay.pop(dialled, None)
        if broke_protocol and dialled in self._membership.lost_at:
            self._problems[dialled] = reason
        self.reachability.on_no_answer(dialled, reason)

    def on_message(self, link: LinkId, message: messages.ToCoordinator) -> None:
        self._scheduler.on_message(self._members[link], message)
        if isinstance(message, messages.JobStored):
            self._submissions.on_stored(self._members[link], message)

    def on_batch_message(self, link: LinkId, message: FromHost) -> None:
        self.calls.on_node_message(self._members[link], message)

    def on_entries(self, link: LinkId, news: Entries) -> None:
        for spec in news.specs:
            self._context.log(f"job {spec.id} ({spec.name!r}) is running")
            self._scheduler.add_job(spec, self._ledger.age_seconds(spec.id))
        ended, history = [], []
        for outcome in news.outcomes:
            if self._scheduler.remove_job(outcome.id):
                self._context.log(f"job {outcome.id} {outcome.state}")
                self._status_changed = True
                ended.append(outcome)
            else:
                history.append(outcome.id)
        # Entries that came on LOCAL were spread by this node, and have gone to all members.
        if link != LOCAL:
            for other, member in self._members.items():
                if other not in (LOCAL, link):
                    self._send_entries(member, Entries(news.specs, tuple(ended)))
                    self._links.send_history(self._links.open[other], history)

    def _spread(self, entries: Entries) -> None:
        for member in self._members.values():
            self._send_entries(member, entries)

    def _send_entries(self, member: Member, entries: Entries) -> None:
        self._links.send_entries(member.link, entries)
        if member.link != LOCAL and self._links.open[member.link].has_large_spec:
            self._send_heartbeat(member)

    def _send_heartbeat(self, member: Member) -> None:
        """Send a heartbeat. After a large spec, the node gets no tasks until it has answered."""
        self._context.send(member.link, messages.Heartbeat(self.ballot, self._context.lag_seconds))
        member.unanswered_heartbeats += 1
        if (link := self._links.open.get(member.link)) and link.has_large_spec:
            link.has_large_spec, member.awaited_pulses = False, member.unanswered_heartbeats

    def _send_roster(self) -> None:
        membership = self._membership
        self._roster_version = membership.version
        self._roster_at = self._context.now + len(self._members) * timing.ROSTER_SECONDS_PER_NODE
        self._lost = {node: info for node, info in self._lost.items() if node in membership.lost_at}
        self._problems = {
            node: p for node, p in self._problems.items() if membership.is_member(node)
        }
        self._tell_followers(membership.roster())

    def _tell_followers(self, message: messages.Message) -> None:
        for link in self._members:
            if link != LOCAL:
                self._context.send(link, message)

    def _may_others_return(self, job: str) -> bool:
        """Whether a node was lost during the job. One that died before is not waited for."""
        began_at = self._ledger.learned_at[job]
        return any(at >= began_at for at in self._membership.lost_at.values())

    # Clients

    def on_request(self, client: LinkId, request: messages.Request) -> None:
        match request:
            case messages.Submit(spec, age_seconds):
                self._submit(client, spec, age_seconds)
            case messages.Cancel(job):
                self._scheduler.cancel(job)
            case messages.Collected(job, verdict):
                self._scheduler.on_decided(job, verdict)
            case messages.Damaged(job, failure):
                self._scheduler.on_damaged(job, failure)
            case messages.Watch():
                self._watchers[client] = request
                self._context.send(client, self._status(request))
            case messages.Next() if client in self._watchers:
                self._have_read[client] = None
            case messages.Inspect(job, cursor):
                self._context.send(client, self._detail(job, cursor))
            case messages.Forget():
                self._context.send(client, self._forget(request))

    def on_client_gone(self, client: LinkId) -> None:
        self._watchers.pop(client, None)
        self._have_read.pop(client, None)
        self._submissions.on_client_gone(client)
        self.calls.on_link_closed(client)

    def _forget(self, request: messages.Forget) -> messages.Forgotten:
        address = request.address
        if address in self._membership.alive:
            return messages.Forgotten(address, "alive")
        if not self._membership.is_known(address):
            return messages.Forgotten(address, "unknown")
        self._context.log(f"forgot node {address}, as a client asked")
        self._membership.forget(address)
        self._tell_followers(request)
        self._status_changed = True
        return messages.Forgotten(address)

    def _submit(self, client: LinkId, spec: JobSpec, age_seconds: float | None) -> None:
        if spec.id in self._ledger.outcomes:
            self._context.send(client, messages.Accepted(spec.id))
        elif spec.id not in self._ledger.specs and len(self._ledger.specs) >= timing.MAX_LIVE_JOBS:
            reason = f"the cluster is already running {timing.MAX_LIVE_JOBS} jobs, its limit"
            self._context.send(client, messages.Rejected(spec.id, reason))
        else:
            self._submissions.add(client, spec, set(self._members.values()))
            self._spread(Entries((spec,), age_seconds=age_seconds))

    def _tell_watchers(self, clients: Iterable[LinkId]) -> None:
        self._status_at = self._context.now + timing.STATUS_SECONDS - timing.TICK_SECONDS / 2
        for client in clients:
            self._context.send(client, self._status(self._watchers[client]))
        self._have_read.clear()

    def _status(self, watch: messages.Watch) -> messages.Status:
        nodes = [
            NodeStatus(
                member.address,
                True,
                member.info,
                member.busy,
                self._problem(member.address),
                member.answers_requests,
                member.is_hung(self._context.now),
                busy_memory_bytes=member.info.memory_bytes - member.room.free_bytes,
                busy_gpus=member.info.gpus - member.room.free_gpus,
                builds=sum(build.state == "building" for build in member.builds.values()),
            )
            for member in self._members.values()
        ]
        nodes += [
            NodeStatus(node, False, self._lost.get(node), problem=self._problem(node))
            for node in self._membership.lost_at
        ]
        nodes.sort(key=lambda node: node.address)
        jobs = () if watch.nodes_only else self._jobs(watch)
        ages = {job.id: self._ledger.age_seconds(job.id) for job in jobs if job.state == "running"}
        settled, wall = self._scheduler.settled, self._context.wall
        callers = () if watch.nodes_only or watch.job else self.calls.statuses()
        ended: dict[str, str] | None = (
            {id: job.state for id, job in self._ledger.outcomes.items()} if watch.brief else None
        )
        return messages.Status(self.ballot, tuple(nodes), jobs, settled, wall, ages, callers, ended)

    def _detail(self, job: str, cursor: int) -> messages.Detail:
        outcome = self._ledger.outcomes.get(job)
        skipped = outcome.tally.skipped if outcome else ()
        return replace(self._scheduler.detail(job, cursor), skipped=skipped)

    def _problem(self, node: str) -> str | None:
        return self._problems.get(node) or self.reachability.problems.get(node)

    def _jobs(self, watch: messages.Watch) -> tuple[JobStatus, ...]:
        if (job := watch.job) is not None:
            status = self._ledger.outcomes.get(job) or self._scheduler.status(job)
            return (status,) if status else ()
        statuses = [
            *(() if watch.brief else self._ledger.outcomes.values()),
            *self._scheduler.statuses(),
        ]
        statuses.sort(key=lambda status: (status.submitted_at, status.id))
        return tuple(
            replace(
                status,
                offer=None,
                missing_blocks=status.missing_blocks[:1],  # enough to show that the job waits
                tally=replace(status.tally, skipped=()),
                unlisted_skips=status.skipped_records,
            )
            for status in statuses
        )


def _redated(report: messages.Report, wall: float) -> messages.Report:
    """The report with its map outputs dated by this node's clock, as all other attempts are."""
    if report.sent_at is None or abs(wall - report.sent_at) < timing.SAME_CLOCK_SECONDS:
        return report
    shift = wall - report.sent_at
    outputs = (replace(output, finished_at=output.finished_at + shift) for output in report.outputs)
    return replace(report, outputs=tuple(outputs))
