"""The working side of a node: what it runs and holds, whoever coordinates.

Attempts go on during an election. The next coordinator learns of them from the report.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from peermr_protocol import events, timing
from peermr_protocol.cluster.ledger import Ledger
from peermr_protocol.context import LOCAL, Context
from peermr_protocol.events import LinkId
from peermr_protocol.executor.crash_log import CrashLog
from peermr_protocol.executor.gathering import Gathering
from peermr_protocol.executor.problems import NO_PROBLEM, Problems
from peermr_protocol.records import messages
from peermr_protocol.records.attempts import (
    Attempt,
    AttemptResult,
    Failure,
    Location,
    MapOutput,
    Order,
    Receipt,
)
from peermr_protocol.records.bulk import input_blocks
from peermr_protocol.records.calls import HostedBatch
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.wire import PeerError

_StageKey = tuple[str, int, str]  # job, stage, basis
_REPORTED_SKIPS = 1000


@dataclass(slots=True)
class _Running:
    order: Order
    since: float
    locations: tuple[Location, ...]
    then: list[Order]  # the maps that wait for this attempt's slot


class Executor:
    def __init__(self, context: Context, ledger: Ledger, saved: events.Saved) -> None:
        self._context = context
        self._ledger = ledger
        self._link: LinkId | None = None
        self._relay: str | None = None
        self._running: dict[str, _Running] = {}
        self._gathering: dict[str, Gathering] = {}
        self._locations: dict[_StageKey, dict[int, Location]] = {}
        self._outputs = {o.attempt.id: o for o in saved.outputs if o.attempt.job in ledger.specs}
        self._receipts = {r.attempt.id: r for r in saved.receipts if r.attempt.job in ledger.specs}
        self._blocks = dict.fromkeys(saved.blocks)
        self._crash_log = CrashLog(context, saved)
        self._problems = Problems(context, ledger)
        self._told_problem = NO_PROBLEM

    def attach(self, link: LinkId, coordinator: str, batches: tuple[HostedBatch, ...]) -> None:
        """Start taking orders on a link, with a full report."""
        self._link = link
        self._relay = None if link == LOCAL else coordinator
        self._locations.clear()
        for gathering in self._gathering.values():
            gathering.restart()
        # The new coordinator orders its own surveys and commits. They are safe to repeat.
        self._running = {id: r for id, r in self._running.items() if r.order.attempt.takes_slot}
        for each in self._running.values():
            each.then.clear()  # it does not know of these, and hands them out again
        running = tuple(
            messages.RunningAttempt(r.order.attempt, self._context.now - r.since, r.order.digest)
            for r in self._running.values()
        )
        gatherings = tuple(gathering.attempt for gathering in self._gathering.values())
        outputs, receipts = tuple(self._outputs.values()), tuple(self._reportable_receipts())
        blocks, lost = tuple(self._blocks), self._crash_log.lost
        wall = self._context.wall
        self.tell(
            messages.Report(running, gatherings, outputs, receipts, blocks, lost, wall, batches)
        )
        self._told_problem = NO_PROBLEM
        self._tell_problem()

    def detach(self) -> None:
        self._link = self._relay = None

    def tell(self, message: messages.Message) -> None:
        if self._link is not None:
            self._context.send(self._link, message)

    def pulse(self) -> None:
        regions = {id: len(gathering.fetched) for id, gathering in self._gathering.items()}
        self.tell(messages.Pulse(regions, self._crawl()))

    def needed_blocks(self) -> set[str]:
        needed = {block for r in self._receipts.values() for block in r.blocks}
        for spec in self._ledger.specs.values():
            needed.update(input_blocks(spec))
        return needed

    def on_order(self, message: messages.ToNode) -> None:
        match message:
            case messages.Run(order, then):
                self._run(order, then)
            case messages.Gather(attempt):
                self._gather(attempt)
            case messages.Locations():
                self._on_locations(message)
            case messages.Drop(attempts):
                dropped = set(attempts)
                for running in self._running.values():
                    running.then = [o for o in running.then if o.attempt.id not in dropped]
                for attempt_id in attempts:
                    self._drop(attempt_id)
            case messages.Keep(blocks, receipts):
                for receipt in receipts:
                    self._keep(receipt)
                if lacking := {id: at for id, at in blocks.items() if id not in self._blocks}:
                    self._context.emit(events.CopyBlocks(lacking))
            case messages.Give(node, given):
                self._context.emit(events.GiveBlocks(node, given))

    def on_problem(self, text: str | None) -> None:
        self._problems.of_daemon = messages.Problem(text)
        self._tell_problem()

    def on_disk_answered(self) -> None:
        self._problems.on_disk_answered()
        self._tell_problem()

    def on_tick(self) -> None:
        self._problems.on_tick()
        self._tell_problem()
        for gathering in self._gathering.values():
            self._fetch(gathering)
        for running in self._running.values():
            attempt = running.order.attempt
            if running.then and self._context.now - running.since > 2 * timing.BATCH_SECONDS:
                self.tell(messages.Returned(tuple(order.attempt.id for order in running.then)))
                running.then.clear()
            limit = self._ledger.specs[attempt.job].task_timeout_seconds
            if limit and attempt.takes_slot and self._context.now - running.since > limit:
                cause = f"the task ran longer than --task-timeout ({limit:g} s)"
                failure = Failure("timeout", cause, task=attempt.task)
                self._context.emit(events.FailAttempt(attempt, failure))

    def on_spec_stored(self, event: events.SpecStored) -> None:
        if event.job not in self._ledger.specs:
            self.tell(messages.Stored(event.job, event.error))
            return
        self._outputs.update((output.attempt.id, output) for output in event.outputs)
        self._receipts.update((receipt.attempt.id, receipt) for receipt in event.receipts)
        self.tell(messages.Stored(event.job, event.error, event.outputs, event.receipts))

    def on_attempt_ended(self, attempt_id: str, result: AttemptResult) -> None:
        running = self._running.pop(attempt_id, None)
        if running is None:
            return
        attempt = running.order.attempt
        assert getattr(result, "attempt", attempt) == attempt
        self._note_running(attempt.job)
        if isinstance(result, MapOutput):
            self._outputs[attempt_id] = result
        elif attempt.takes_slot:
            self._context.emit(events.DropAttempt(attempt))
        if isinstance(result, Receipt):
            self._keep(result)
        elif isinstance(result, Failure) and result.map_index is not None:
            spoiled = running.locations[result.map_index : result.map_index + 1]
            self.tell(messages.Unfetchable(attempt, spoiled, "missing"))
        self.tell(messages.Ended(attempt, result))
        self._run_next(running)

    def on_fetch_ended(self, event: events.FetchEnded) -> None:
        gathering = self._gathering.get(event.attempt)
        if gathering is None:
            return
        attempt = gathering.attempt
        if event.disk_error is not None:
            self._abandon(attempt, Failure("node", event.disk_error, task=attempt.task))
            return
        patience_seconds = self._context.patience(timing.UNREACHABLE_SECONDS)
        if unreachable := gathering.on_fetch_ended(event, self._context.now, patience_seconds):
            self.tell(messages.Unfetchable(attempt, unreachable, "unreachable"))
        if event.missing:
            self.tell(messages.Unfetchable(attempt, event.missing, "missing"))
        self._fetch(gathering)

    def on_blocks_changed(self, event: events.BlocksChanged) -> None:
        for block in event.removed:
            self._blocks.pop(block, None)
        self._blocks.update(dict.fromkeys(event.added))
        self.tell(messages.Holds(event.added, event.removed))

    def on_shutdown(self) -> None:
        self._crash_log.on_shutdown()

    def end_job(self, job: str) -> None:
        """Storing the outcome has already ended the job's workers and removed its files."""
        self._running = {id: r for id, r in self._running.items() if r.order.attempt.job != job}
        self._gathering = {id: g for id, g in self._gathering.items() if g.attempt.job != job}
        self._outputs = {id: o for id, o in self._outputs.items() if o.attempt.job != job}
        self._receipts = {id: r for id, r in self._receipts.items() if r.attempt.job != job}
        self._locations = {key: at for key, at in self._locations.items() if key[0] != job}
        self._crash_log.end_job(job)

    def _crawl(self) -> messages.Crawl | None:
        rate, now = self._context.crawl_rate, self._context.now
        if rate is None:
            return None
        sources = {node for each in self._gathering.values() for node in each.slow_sources(now)}
        return messages.Crawl(tuple(sorted(sources)), rate) if sources else None

    def _tell_problem(self) -> None:
        if self._problems.worst != self._told_problem:
            self._told_problem = self._problems.worst
            self.tell(self._told_problem)

    def _reportable_receipts(self) -> Iterator[Receipt]:
        """Long lists of skipped records are left for the survey, so that a report stays small."""
        for receipt in self._receipts.values():
            is_long = len(receipt.tally.skipped) + len(receipt.map_tally.skipped) > _REPORTED_SKIPS
            if not (is_long and self._ledger.specs[receipt.attempt.job].claim_visible):
                yield receipt

    def _spec(self, attempt: Attempt) -> JobSpec | None:
        """None for a job that has ended here, which the coordinator is about to learn."""
        spec = self._ledger.specs.get(attempt.job)
        if spec is not None and not attempt.fits(spec):
            raise PeerError(f"job {spec.id} has no task {attempt.task}")
        return spec

    def _run_next(self, ended: _Running) -> None:
        if ended.then:
            self._start(ended.then[0], (), ended.then[1:])

    def _run(self, order: Order, then: tuple[Order, ...]) -> None:
        attempt = order.attempt
        new = [each.attempt.id for each in (order, *then)]
        self._check_ids_are_new(new, may_be_gathering=attempt.kind == "reduce")
        for later in (each.attempt for each in then):
            if (later.job, later.kind, attempt.kind) != (attempt.job, "map", "map"):
                raise PeerError("only maps of one job run in a batch")
            self._spec(later)
        spec = self._spec(attempt)
        if spec is None:
            return
        locations: tuple[Location, ...] = ()
        if attempt.kind == "reduce":
            gathering = self._gathering.get(attempt.id)
            if gathering is None:  # its fetching failed while this order was on its way
                return
            if not gathering.complete or gathering.digest() != order.digest:
                self._abandon(attempt, Failure("region", "a map output was replaced"))
                return
            locations = self._gathering.pop(attempt.id).locations()
        self._start(order, locations, list(then))

    def _start(self, order: Order, locations: tuple[Location, ...], then: list[Order]) -> None:
        attempt = order.attempt
        self._running[attempt.id] = _Running(order, self._context.now, locations, then)
        self._note_running(attempt.job)
        self._context.emit(events.StartAttempt(self._ledger.specs[attempt.job], order, locations))

    def _note_running(self, job: str) -> None:
        self._crash_log.note(job, (running.order.attempt for running in self._running.values()))

    def _check_ids_are_new(self, ids: list[str], *, may_be_gathering: bool = False) -> None:
        waiting = {order.attempt.id for each in self._running.values() for order in each.then}
        in_use = (
            self._running,
            self._outputs,
            waiting,
            () if may_be_gathering else self._gathering,
        )
        if len(set(ids)) < len(ids) or any(id in held for id in ids for held in in_use):
            raise PeerError("an order reuses the id of an attempt")

    def _gather(self, attempt: Attempt) -> None:
        self._check_ids_are_new([attempt.id])
        if attempt.kind != "reduce":
            raise PeerError("only a reducer gathers")
        if spec := self._spec(attempt):
            gathering = Gathering(attempt, spec.stages[attempt.stage].maps)
            self._gathering[attempt.id] = gathering
            gathering.want(self._locations.get(_stage_key(attempt), {}).values())
            self._fetch(gathering)

    def _on_locations(self, message: messages.Locations) -> None:
        last = max((location.index for location in message.locations), default=0)
        if not self._spec(Attempt("0", message.job, "map", message.stage, last)):
            return
        key = message.job, message.stage, message.basis
        known = self._locations.setdefault(key, {})
        known.update((location.index, location) for location in message.locations)
        for gathering in self._gathering.values():
            if _stage_key(gathering.attempt) == key:
                gathering.want(message.locations)
                self._fetch(gathering)

    def _fetch(self, gathering: Gathering) -> None:
        for fetch in gathering.due_fetches(self._context.now, self._relay):
            self._context.emit(fetch)
        if gathering.complete and not gathering.announced:
            gathering.announced = True
            self.tell(messages.Gathered(gathering.attempt, gathering.digest(), gathering.size))

    def _keep(self, receipt: Receipt) -> None:
        spec = self._spec(receipt.attempt)
        if spec is not None and receipt.attempt.id not in self._receipts:
            self._receipts[receipt.attempt.id] = receipt
            if not spec.claim_visible:
                self._context.emit(events.StoreReceipt(receipt))

    def _abandon(self, attempt: Attempt, failure: Failure) -> None:
        self._drop(attempt.id)
        self.tell(messages.Ended(attempt, failure))

    def _drop(self, attempt_id: str) -> None:
        if running := self._running.pop(attempt_id, None):
            self._context.emit(events.DropAttempt(running.order.attempt))
            self._note_running(running.order.attempt.job)
            self._run_next(running)
        elif gathering := self._gathering.pop(attempt_id, None):
            self._context.emit(events.DropAttempt(gathering.attempt))
        elif output := self._outputs.pop(attempt_id, None):
            self._context.emit(events.DropAttempt(output.attempt))
            self._forget_location(output.attempt)

    def _forget_location(self, output: Attempt) -> None:
        """Point this node's reducers away from a map output that it has deleted."""
        known = self._locations.get(_stage_key(output), {})
        if output.index in known and known[output.index].attempt == output.id:
            del known[output.index]
        for gathering in self._gathering.values():
            if _stage_key(gathering.attempt) == _stage_key(output):
                gathering.forget_output(output)
                # Another node may hold an equal output, which was not fetched while this one was
                # here.
                gathering.want([known[output.index]] if output.index in known else [])
                self._fetch(gathering)


def _stage_key(attempt: Attempt) -> _StageKey:
    return attempt.job, attempt.stage, attempt.basis
