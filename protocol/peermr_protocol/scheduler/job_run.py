"""One job's way: survey what is already there, run the stages in turn, and commit a verdict."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from msgspec.structs import replace

from peermr_protocol import timing
from peermr_protocol.records import messages
from peermr_protocol.records.attempts import (
    AttemptResult,
    Failure,
    MapOutput,
    Receipt,
    Survey,
    Verdict,
)
from peermr_protocol.records.bulk import input_blocks, side_file_blocks
from peermr_protocol.records.needs import declared_needs
from peermr_protocol.records.outcomes import seconds_of
from peermr_protocol.records.spec import JobSpec, Stage
from peermr_protocol.scheduler.blame import JobBlame
from peermr_protocol.scheduler.block_index import BlockIndex
from peermr_protocol.scheduler.node_table import Member, NodeTable, Work
from peermr_protocol.scheduler.placement import Placement
from peermr_protocol.scheduler.receipts import Receipts
from peermr_protocol.scheduler.reports.attempt_history import AttemptHistory
from peermr_protocol.scheduler.reports.forecast import Forecast
from peermr_protocol.scheduler.stage_run import StageRun
from peermr_protocol.scheduler.store_tasks import StoreTask
from peermr_protocol.wire import PeerError


class JobRun:
    def __init__(
        self, spec: JobSpec, nodes: NodeTable, blocks: BlockIndex, age_seconds: float
    ) -> None:
        self.spec = spec
        self._nodes = nodes
        self._blocks = blocks
        self.blame = JobBlame(nodes, blocks, spec.id if spec.code.packages else None)
        self.history = AttemptHistory(nodes.context, spec)
        self.forecast = Forecast(spec, nodes.context.now)
        self._began_at = nodes.context.wall - age_seconds
        self.receipts = Receipts(spec, lambda receipt: blocks.has_all(receipt.blocks))
        self.commit = StoreTask(nodes, spec.id, "commit")
        self._survey = StoreTask(nodes, spec.id, "survey")
        self._survey_due = spec.claim_visible
        self._surveyed = not spec.claim_visible
        self._check_claim_at = nodes.context.now + timing.CLAIM_CHECK_SECONDS
        self._claim_gone_since: float | None = None
        self._given_verdict: Verdict | None = None  # a cancellation, or the stored decision
        self.input_blocks = input_blocks(spec)
        self.side_files = side_file_blocks(spec)
        self._has_needs = bool(declared_needs(spec))
        self._review_due = True
        self.missing_blocks: tuple[str, ...] = ()
        self.placement: Placement | None = None  # of the stage under way
        self.last_run: StageRun | None = None  # kept after the verdict, to show how far it got
        self.verdict: Verdict | None = None
        self.decided: Verdict | None = None
        self.last_slot = 0  # the serial number of the last slot that this job was given

    @property
    def run(self) -> StageRun | None:
        return self.placement.run if self.placement else None

    @property
    def running(self) -> int:
        return self.placement.run.running if self.placement else 0

    @property
    def slots(self) -> int:
        return self.placement.run.slots if self.placement else 0

    @property
    def building(self) -> tuple[str, ...]:
        """The nodes that are building its environment."""
        members = self._nodes.members.values() if self.spec.code.packages else ()
        return tuple(m.address for m in members if m.build_state(self.spec.id) == "building")

    @property
    def offer(self) -> Verdict | None:
        """The verdict for the client to decide and publish, when no node can."""
        if self.verdict and not self.spec.claim_visible:
            # A node that cannot be dialled must first pass its parts on.
            blocks = (block for part in self.verdict.parts for block in part.blocks)
            is_in_reach = all(m.answers_requests for m in self._nodes.members.values())
            if not (is_in_reach or all(map(self._blocks.sources, blocks))):
                return None
            return replace(self.verdict, work=tuple(self._work_to_keep(self.verdict)))
        if self.verdict is None or self.commit.failed_everywhere:
            return self.verdict
        # A job that has already waited in vain for a store does not wait as long again.
        has_waited = self.verdict.failure is not None and self.verdict.failure.blame == "store"
        return self.verdict if has_waited and self.commit.unanswered else None

    @property
    def unanswered(self) -> Failure | None:
        """The last failure of a store that the job is waiting for."""
        if self.verdict:
            return self.commit.unanswered
        return self.blame.unanswered or self._survey.unanswered

    @property
    def age_seconds(self) -> float:
        return max(self._nodes.context.wall - self._began_at, 0.0)

    def step_seconds(self) -> list[float]:
        """Of the finished steps. One that an earlier job made has taken none."""
        steps = [
            replace(step, finished_at=0.0) if step.finished_at == self.spec.submitted_at else step
            for step in self.receipts.basis.steps
        ]
        return seconds_of(steps, self._began_at, self._began_at + self.age_seconds)

    def on_tick(self) -> None:
        if self.placement:
            self.placement.on_tick()
        is_held_up = self.unanswered or self.missing_blocks or self.blame.lacks_node
        run = None if is_held_up else self.run
        self.forecast.update(run, self.step_seconds(), self._nodes.context.now)

    def needed_blocks(self) -> Iterator[str]:
        yield from self.input_blocks
        if not self.spec.claim_visible:
            for receipt in self.receipts.all.values():
                yield from receipt.blocks

    def cancel(self) -> None:
        self._given_verdict = self._given_verdict or Verdict("cancelled")

    def review_blocks(self, *, parts_too: bool) -> None:
        self._review_due = True
        if parts_too and not self.spec.claim_visible:
            self._review_receipts()

    def decide(self, *, others_absent: Callable[[], bool]) -> None:
        """Move on to the stage or the verdict that now follows."""
        now = self._nodes.context.now
        if self._surveyed and self.receipts.advance() and (run := self.run):
            run.set_receipts(self.receipts.sets(run.number, run.basis.id))
        final = self._given_verdict or self._own_verdict()
        if final or self._surveyed:
            self._enter_stage(None if final else self.receipts.passed)
        if self._has_needs:
            self.blame.needs = self.run.needs_left if self.run else ()
        no_node = None if final else self.blame.check_nodes_left(others_absent=others_absent)
        self.verdict = Verdict("failed", failure=no_node) if no_node else final
        if self.verdict and self.spec.claim_visible:
            self.commit.ensure_running(self.verdict)
            self._end_if_claim_is_gone(self.verdict, others_absent)
        elif self._survey_due:
            self._survey.ensure_running(decision_only=self._surveyed)
        elif self.spec.claim_visible and now >= self._check_claim_at:
            self._check_claim_at = now + timing.CLAIM_CHECK_SECONDS
            self._survey.ensure_running(decision_only=True)
        if self._review_due:
            self._find_missing_blocks()

    def start(self, member: Member, *, backup: bool) -> bool:
        """Offer the job a free slot."""
        if (
            self.placement is None
            or not self.blame.may_work(member)
            or self.blame.is_backing_off(member)
        ):
            return False
        if self.spec.max_parallel is not None and self.running >= self.spec.max_parallel:
            return False
        if backup:
            return self.placement.start_backup(member, maps_too=not self.missing_blocks)
        return self.placement.start_task(member, maps_too=not self.missing_blocks)

    def on_node_added(self, member: Member, receipts: Iterable[Receipt]) -> None:
        self.blame.readmit(member)
        if not self.spec.claim_visible and self.receipts.all:
            self._nodes.send(member, messages.Keep(receipts=tuple(self.receipts.all.values())))
        for receipt in receipts:
            self._add_receipt(None, receipt)
        if self.placement or self.verdict:
            self._adopt([member])

    def on_node_gone(self, member: Member, *, on_purpose: bool) -> None:
        self._survey.on_node_gone(member)
        self.commit.on_node_gone(member)
        if run := self.run:
            work = [w for w in self._nodes.work_of(self.spec.id, [member]) if run.owns(w.attempt)]
            run.on_node_gone(member, work, on_purpose=on_purpose)

    def on_ended(self, work: Work, result: AttemptResult) -> None:
        self._check(work, result)
        if not isinstance(result, Failure):
            self.blame.on_finished(work.member, work.attempt)
        if isinstance(result, MapOutput | Receipt):
            self.history.on_printed(result.printed)
        run = self.run if self.run and self.run.owns(work.attempt) else None
        if isinstance(result, MapOutput):
            if run:
                run.on_output(work, result)
            else:
                self._nodes.hold(work, result)
            return
        if isinstance(result, Receipt):
            self._add_receipt(work if run else None, result)
        elif not work.attempt.takes_slot:
            self._on_store_task_ended(work, result)
        elif run and isinstance(result, Failure):
            run.on_failure(work, result)
            # The node may have failed only because staging is gone, which happens when another
            # coordinator has decided the job. A survey finds that decision.
            self._survey_due |= result.blame in ("node", "claim") and self.spec.claim_visible
        self._nodes.release(work)
        if isinstance(result, Failure) and result.blame == "part":
            self.make_parts_again(result)

    def on_returned(self, work: Work) -> None:
        if self.run and self.run.owns(work.attempt):
            self.run.on_returned(work)
        self._nodes.release(work)

    def on_late_receipt(self, receipt: Receipt) -> None:
        """Use a receipt that a survey found, or whose attempt finished as it was being stopped."""
        if receipt.attempt.fits(self.spec):
            self._add_receipt(None, receipt)

    def _work_to_keep(self, verdict: Verdict) -> Iterator[Receipt]:
        """The finished work that only the nodes hold. What the client staged has a stamp."""
        if verdict.state != "succeeded" or verdict.keys:
            for receipt in self.receipts.all.values():
                is_new = receipt.key and not receipt.part.version
                if is_new and self._blocks.has_all(receipt.blocks):
                    yield receipt

    def _check(self, work: Work, result: AttemptResult) -> None:
        attempt = work.attempt
        expected: type = {"survey": Survey, "commit": Verdict}.get(attempt.kind, Receipt)
        if attempt.kind == "map" and self.spec.stages[attempt.stage].reducers:
            expected = MapOutput
        fitting = isinstance(result, Failure) or (
            work.state == "running" and isinstance(result, expected)
        )
        if isinstance(result, MapOutput) and result.then:
            ordered = [each.attempt for each in work.with_range[1 : 1 + len(result.then)]]
            fitting &= ordered == [each.attempt for each in result.then]
        if (
            not fitting
            or work.is_waiting
            or work.state == "held"
            or getattr(result, "attempt", attempt) != attempt
        ):
            raise PeerError(f"{type(result).__name__} is no result of attempt {attempt.id}")

    def _on_store_task_ended(self, work: Work, result: AttemptResult) -> None:
        failure = result if isinstance(result, Failure) else None
        (self._survey if work.attempt.kind == "survey" else self.commit).on_ended(work, failure)
        if isinstance(result, Verdict):
            self.decided = result
        elif isinstance(result, Survey):
            self._surveyed, self._survey_due = True, False
            if result.decision is not None:
                self._given_verdict = result.decision
                self.blame.benched.clear()
            for receipt in result.receipts:
                self.on_late_receipt(receipt)
        elif failure is not None and failure.blame == "store":
            if not self._surveyed and self._survey.is_out_of_patience:
                self.blame.fail(failure)
        elif failure is not None and work.attempt.kind == "survey":
            # A routine check that fails for another reason says little about the node.
            self._survey_due |= failure.blame == "claim"
            if self._survey_due:
                self.blame.bench(work.member, failure)

    def _end_if_claim_is_gone(self, verdict: Verdict, others_absent: Callable[[], bool]) -> None:
        """End a job whose claim no node finds, since nothing can be decided or published."""
        failure, now = self.commit.claim_is_gone(), self._nodes.context.now
        if failure is None:
            self._claim_gone_since = None
            return
        if self._claim_gone_since is None:
            self._claim_gone_since = now
        wait_seconds = timing.GRACE_SECONDS if others_absent() else timing.OFFER_SECONDS
        if now - self._claim_gone_since >= wait_seconds:
            is_cancelled = verdict.state == "cancelled"
            self.decided = verdict if is_cancelled else Verdict("failed", failure=failure)

    def make_parts_again(self, failure: Failure) -> None:
        # Several attempts may report the same damage, which counts once.
        if self.receipts.discard(failure.parts) or not failure.parts:
            self.blame.count_damaged_parts(failure)
            self._review_receipts()

    def _review_receipts(self) -> None:
        self.receipts.review()
        if run := self.run:
            run.set_receipts(self.receipts.sets(run.number, run.basis.id))

    def _add_receipt(self, work: Work | None, receipt: Receipt) -> None:
        if self.receipts.add(receipt) and not self.spec.claim_visible:
            for member in self._nodes.members.values():
                self._nodes.send(member, messages.Keep(receipts=(receipt,)))
        if self.run and self.run.owns(receipt.attempt) and not receipt.partitioning:
            self.run.on_receipt(work, receipt)

    def _own_verdict(self) -> Verdict | None:
        if self.receipts.over_limit:
            self.blame.fail(self.receipts.over_limit)
        elif self.receipts.passed == len(self.spec.stages):
            return self.receipts.reuse.verdict(self.receipts.basis)
        return Verdict("failed", failure=self.blame.fatal) if self.blame.fatal else None

    def _enter_stage(self, number: int | None) -> None:
        """Make this the stage under way, or none, and free all that belongs to another."""
        basis, old = self.receipts.basis, self.run
        if old and (old.number, old.basis.id) == (number, basis.id):
            old.basis = basis  # a damaged part may have given way to an equal one
            return
        if not old and number is None and self.verdict:
            return
        if old:
            old.close()
        self.placement = None
        if number is not None:
            run = StageRun(self.spec, number, basis, self._nodes, self.blame, self.history)
            run.set_receipts(self.receipts.sets(number, basis.id))
            self.placement = Placement(run, self._blocks, self.receipts.reuse)
            self.last_run = run
        self._review_due = True
        self._adopt(None)

    def _adopt(self, members: list[Member] | None) -> None:
        """Take over the nodes' work for the stage under way, and drop that of other stages."""
        run = self.run
        for work in self._nodes.work_of(self.spec.id, members):
            if work.is_waiting or work.attempt.id not in work.member.work:
                continue  # it goes with the first of its range
            if run and run.owns(work.attempt):
                run.adopt(work)
            elif work.attempt.takes_slot and (run or work.state != "held"):
                self._nodes.drop(work)
        for member in members or self._nodes.members.values():
            for attempt in member.lost:
                if run and attempt.job == self.spec.id and run.owns(attempt):
                    run.adopt_loss(attempt)

    def _blocks_read_by(self, stage: Stage) -> Iterator[str]:
        """The blocks of the sources that a stage reads. It can go on without any others."""
        if self.input_blocks:
            entries = (e for each in stage.inputs for e in self.spec.splits[slice(*each.splits)])
            for source in dict.fromkeys(split.source for splits in entries for split in splits):
                yield from self.spec.sources[source].blocks or ()

    def _find_missing_blocks(self) -> None:
        self._review_due = False
        needed = chain(self._blocks_read_by(self.run.stage), self.side_files) if self.run else ()
        missing = tuple(block for block in needed if not self._blocks.holders(block))
        if missing != self.missing_blocks:
            self.missing_blocks = missing
            self._nodes.work_added = True
            if self.run:
                self.run.maps.forget_locality()
