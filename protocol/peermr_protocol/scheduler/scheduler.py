"""All live jobs on all nodes: routes what nodes say to its job, and shares the slots fairly.

Nothing here is stored. A new coordinator rebuilds it from the nodes' reports and the receipts.
"""

from collections.abc import Callable
from functools import partial

from peermr_protocol import timing
from peermr_protocol.builds import BuildOrders
from peermr_protocol.calls.router import CallLine, CallRouter
from peermr_protocol.context import Context
from peermr_protocol.events import LinkId
from peermr_protocol.records import messages
from peermr_protocol.records.attempts import Attempt, Failure, MapOutput, Receipt, Verdict
from peermr_protocol.records.spec import JobSpec, Packages
from peermr_protocol.records.status import JobStatus, NodeInfo
from peermr_protocol.scheduler.block_index import BlockIndex
from peermr_protocol.scheduler.job_run import JobRun
from peermr_protocol.scheduler.node_table import Member, NodeTable
from peermr_protocol.scheduler.reports.attempt_history import AttemptHistory
from peermr_protocol.scheduler.reports.job_status import describe, describe_outcome
from peermr_protocol.wire import PeerError


class Scheduler:
    def __init__(self, context: Context) -> None:
        self.nodes = NodeTable(context)
        self.settled = False
        self.has_new_offer = False
        self.blocks = BlockIndex(self.nodes)
        self.calls = CallRouter(self.nodes)
        self._jobs: dict[str, JobRun] = {}
        self._builds = BuildOrders(self.nodes)
        self._packages: dict[str, Packages] = {}  # of the jobs that have some
        self._histories: dict[str, AttemptHistory] = {}  # of the jobs that ended last
        self._slots_given = 0
        self._copies_due = False

    @property
    def members(self) -> dict[str, Member]:
        """The nodes that follow this coordinator, by address."""
        return self.nodes.members

    def settle(self) -> None:
        """Start scheduling: the nodes have reported, or have had their time to."""
        self.settled = True
        self.calls.settle()

    def add_job(self, spec: JobSpec, age_seconds: float) -> None:
        self._make_room()
        self._jobs[spec.id] = JobRun(spec, self.nodes, self.blocks, age_seconds)
        if spec.code.packages:
            self._packages[spec.id] = spec.code.packages
            for member in self.members.values():
                self._bench_if_build_failed(member, spec.id)
        self._copies_due = True

    def remove_job(self, job_id: str) -> bool:
        """Nodes free what they have of a job when they learn its outcome."""
        job = self._jobs.pop(job_id, None)
        if job is None:
            return False
        self._packages.pop(job_id, None)
        for work in self.nodes.work_of(job_id):
            self.nodes.release(work)
        self._histories[job_id] = job.history
        if len(self._histories) > timing.KEPT_HISTORIES:
            del self._histories[next(iter(self._histories))]
        self._copies_due = True
        return True

    def cancel(self, job_id: str) -> None:
        if job := self._jobs.get(job_id):
            job.cancel()

    def on_decided(self, job_id: str, verdict: Verdict) -> None:
        if job := self._jobs.get(job_id):
            job.decided = verdict

    def on_damaged(self, job_id: str, failure: Failure) -> None:
        if job := self._jobs.get(job_id):
            job.make_parts_again(failure)

    def add_node(self, info: NodeInfo, link: LinkId, report: messages.Report) -> Member:
        self._check(report)
        self.calls.check(report.batches)
        member = self.nodes.add(info, link, report)
        self._builds.on_node_added(member)
        self.calls.on_node_added(member, report.batches)
        for work in list(member.work.values()):
            if work.attempt.job not in self._jobs:  # its outcome is on the way to the node
                self.nodes.release(work)
        self._review_blocks(parts_too=self.blocks.add(member.address, report.blocks))
        for job in self._jobs.values():
            job.on_node_added(member, [r for r in report.receipts if r.attempt.job == job.spec.id])
        return member

    def remove_node(self, member: Member, *, on_purpose: bool) -> None:
        self.nodes.remove(member)
        self.calls.on_node_gone(member, on_purpose=on_purpose)
        self.blocks.remove_node(member.address)
        for job in self._jobs.values():
            job.on_node_gone(member, on_purpose=on_purpose)
        self._review_blocks(parts_too=True)

    def on_message(self, member: Member, message: messages.ToCoordinator) -> None:
        match message:
            case messages.Ended(attempt, result):
                work, job = member.work.get(attempt.id), self._job_of(attempt)
                if work and work.attempt.job in self._jobs:
                    self._jobs[work.attempt.job].on_ended(work, result)
                elif job and isinstance(result, Receipt):
                    job.on_late_receipt(result)
                if job and isinstance(result, MapOutput) and result.copy:
                    job.on_late_receipt(result.copy)
                if job and isinstance(result, Receipt) and result.blocks:
                    self._copies_due = True
                    self.blocks.delay_copies_of(result, job.spec)
            case messages.Returned(attempts):
                for attempt_id in attempts:
                    work = member.work.get(attempt_id)
                    if work and work.range is not None:
                        self._jobs[work.attempt.job].on_returned(work)
            case messages.Gathered(attempt):
                self._on_gathered(member, message)
            case messages.Unfetchable(attempt):
                job = self._job_of(attempt)
                if job and job.run and job.run.owns(attempt):
                    job.run.on_unfetchable(member, message)
            case messages.BuildState(id):
                self._builds.on_state(member, message)
                self._bench_if_build_failed(member, id)
            case messages.Pulse():
                self.nodes.on_pulse(member, message)
            case messages.Holds(added, removed):
                lost = self.blocks.remove(member.address, removed)
                found = self.blocks.add(member.address, added)
                self._copies_due |= bool(removed)
                self.nodes.freed[member] = None
                if lost or found:
                    self._review_blocks(parts_too=lost)
            case messages.JobStored(job_id, str(error)) if job_id in self._jobs:
                self._jobs[job_id].blame.bench(member, Failure("node", error))

    def set_stalled(self, member: Member, is_stalled: bool) -> None:
        if is_stalled != (member.stalled_since is not None):
            member.stalled_since = self.nodes.context.now if is_stalled else None
            self.nodes.stalled ^= {member}
            self._review_blocks(parts_too=self.blocks.thaw(member.address))

    def set_hidden(self, member: Member, is_hidden: bool) -> None:
        self._copies_due |= is_hidden  # its blocks may now have no holder that can be asked
        member.is_hidden = is_hidden

    def better_connected(self, candidates: Callable[[], list[Member]]) -> Member | None:
        """A node that holds more of the jobs' input, if this one has long waited for a block."""
        context, seconds = self.nodes.context, timing.HAND_OVER_SECONDS
        own = self.members[context.address]
        # The slow link causes lag too, so lag may not put this off for long.
        if self.blocks.waited_seconds(own) < min(context.patience(seconds), 2 * seconds):
            return None
        inputs = [block for job in self._jobs.values() for block in job.input_blocks]
        others = (m for m in candidates() if m.takes_orders and not self.blocks.is_behind(m))
        best = min((own, *others), key=lambda member: len(self.blocks.lacking(member, inputs)))
        return None if best is own else best

    def on_tick(self) -> None:
        for member in self.members.values():
            if member.is_hung(self.nodes.context.now):
                self._give_up_on(member)
        for job in self._jobs.values():
            job.on_tick()
        self.calls.on_tick(jobs_wait=bool(self._jobs))
        self.blocks.on_tick()
        if self._copies_due and self.settled:
            jobs = self._jobs.values()
            needed = {block: True for job in jobs for block in job.side_files}
            needed |= {b: b in needed for job in jobs for b in job.needed_blocks()}
            self._copies_due = self.blocks.replicate(needed)
        self.nodes.work_added = True

    def decide(self, *, others_absent: Callable[[str], bool]) -> list[JobStatus]:
        """Give out all the work that can be. Returns the outcomes of the jobs that have ended."""
        self.has_new_offer = False
        if not self.settled:
            return []
        self._builds.ask_for(self._packages | self.calls.wanted_packages())
        for job in self._jobs.values():
            if job.decided is None:
                had_offer = job.offer is not None
                job.decide(others_absent=partial(others_absent, job.spec.id))
                self.has_new_offer |= job.offer is not None and not had_offer
        self._fill_free_slots()
        if self._jobs and not all(line.slots for line in self.calls.contenders()):
            self._make_room()
        self.nodes.flush()
        return [describe_outcome(job, job.decided) for job in self._jobs.values() if job.decided]

    def status(self, job_id: str) -> JobStatus | None:
        return describe(self._jobs[job_id]) if job_id in self._jobs else None

    def statuses(self) -> list[JobStatus]:
        return [describe(job) for job in self._jobs.values()]

    def detail(self, job_id: str, cursor: int) -> messages.Detail:
        job = self._jobs.get(job_id)
        history = job.history if job else self._histories.get(job_id)
        if history is None:
            return messages.Detail(job_id, 0, (), (), {}, {})
        return history.detail(cursor, self.nodes.work_of(job_id))

    def _make_room(self) -> None:
        """Cut all ranges short, so that a new job or client soon gets its share of the slots."""
        for job in self._jobs.values():
            if job.run:
                job.run.cut_ranges(0.0)

    def _give_up_on(self, member: Member) -> None:
        """Take from a node whose disk hangs all the work that others can do in its place."""
        for job in self._jobs.values():
            if job.run and job.blame.has_others(member.address):
                job.run.give_up_on(member)
        has_others = any(m.info.slots and m.stalled_since is None for m in self.members.values())
        if has_others and self.blocks.freeze(member.address):
            self._review_blocks(parts_too=True)

    def _bench_if_build_failed(self, member: Member, id: str) -> None:
        if id in self._packages and member.build_state(id) == "failed":
            self._jobs[id].blame.bench(member, Failure("node", member.builds[id].reason))

    def _job_of(self, attempt: Attempt) -> JobRun | None:
        return self._jobs.get(attempt.job)

    def _check(self, report: messages.Report) -> None:
        attempts = [
            *(item.attempt for item in report.running),
            *(attempt for item in report.running for attempt in item.then),
            *report.gathering,
            *(each.attempt for item in report.outputs for each in item.maps),
        ]
        if len({attempt.id for attempt in attempts}) < len(attempts):
            raise PeerError("a report names an attempt twice")
        if any(attempt.kind != "reduce" for attempt in report.gathering) or any(
            output.attempt.kind != "map" for output in report.outputs
        ):
            raise PeerError("a report mistakes the kind of an attempt")
        if not all(item.attempt.is_followed_by(item.then) for item in report.running) or not all(
            item.attempt.is_followed_by(each.attempt for each in item.then)
            for item in report.outputs
        ):
            raise PeerError("a report has a range of maps that are no neighbours")
        for attempt in [*attempts, *report.lost, *(receipt.attempt for receipt in report.receipts)]:
            job = self._job_of(attempt)
            if job and not (attempt.takes_slot and attempt.fits(job.spec)):
                raise PeerError(f"job {attempt.job} has no task {attempt.task}")

    def _on_gathered(self, member: Member, message: messages.Gathered) -> None:
        work = member.work.get(message.attempt.id)
        if work is None or work.state != "gathering":
            return
        work.digest = message.digest
        run = self._jobs[work.attempt.job].run
        if run and run.owns(work.attempt):
            run.on_gathered(work, message)

    def _review_blocks(self, *, parts_too: bool) -> None:
        self._copies_due = True
        for job in self._jobs.values():
            job.review_blocks(parts_too=parts_too)

    def _fill_free_slots(self) -> None:
        """Look only at the nodes that were freed, unless there is new work for any node."""
        nodes = self.nodes
        jobs = [job for job in self._jobs.values() if job.placement and not job.decided]
        while nodes.freed or nodes.work_added:
            members = list(nodes.members.values() if nodes.work_added else nodes.freed)
            nodes.freed, nodes.work_added = {}, False
            for job in jobs:
                if job.placement:
                    job.placement.name_reducers(members)
            rivals: list[JobRun | CallLine] = [*jobs, *self.calls.contenders()]
            for backup in (False, True):
                # Each node starts one task in turn, so that few tasks spread over many nodes.
                taking, is_first = members if rivals else [], True
                while taking:
                    taking = [
                        m for m in taking if m.has_slot and self._fill(m, rivals, backup, is_first)
                    ]
                    is_first = False

    def _fill(
        self, member: Member, rivals: list[JobRun | CallLine], backup: bool, is_first: bool
    ) -> bool:
        def start(rival: JobRun | CallLine) -> bool:
            return rival.start(member, backup=backup)

        room, now = member.room, self.nodes.context.now
        if backup:
            taker = room.offer_rest(rivals, start, now)
        else:
            taker = room.offer(rivals, start, now, is_first=is_first)
        if taker is not None:
            self._slots_given += 1
            taker.last_slot = self._slots_given
        return taker is not None
