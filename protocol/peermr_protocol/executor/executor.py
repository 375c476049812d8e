"""The working side of a node: what it runs and holds, whoever coordinates.

Attempts go on during an election. The next coordinator learns of them from the report.
"""

from collections.abc import Iterator

from msgspec import Struct

from peermr_protocol import events, timing
from peermr_protocol.builds import NodeBuilds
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
from peermr_protocol.records.needs import held_on, needs_of
from peermr_protocol.records.spec import JobSpec, Needs
from peermr_protocol.wire import PeerError

_StageKey = tuple[str, int, str]  # job, stage, basis
_REPORTED_SKIPS = 1000


class _Running(Struct):
    """What runs in one slot."""

    order: Order
    since: float
    locations: tuple[Location, ...]
    then: list[Order]  # the further maps of its range
    expected_seconds: float | None = None  # as its worker last said

    @property
    def attempts(self) -> list[Attempt]:
        return [order.attempt for order in (self.order, *self.then)]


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
        self.builds = NodeBuilds(context, self.tell)

    def attach(self, link: LinkId, coordinator: str, batches: tuple[HostedBatch, ...]) -> None:
        """Start taking orders on a link, with a full report."""
        self._link = link
        self._relay = None if link == LOCAL else coordinator
        for known in self._locations.values():
            known.clear()
        for gathering in self._gathering.values():
            gathering.restart()
        # The new coordinator orders its own surveys and commits. They are safe to repeat.
        self._running = {id: r for id, r in self._running.items() if r.order.attempt.takes_slot}
        now = self._context.now
        running = tuple(
            messages.RunningAttempt(
                first, now - r.since, r.order.digest, tuple(then), self._held(r)
            )
            for r in self._running.values()
            for first, *then in [r.attempts]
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
        self.builds.report()

    def detach(self) -> None:
        self._link = self._relay = None

    def tell(self, message: messages.Message) -> None:
        if self._link is not None:
            self._context.send(self._link, message)

    def pulse(self) -> None:
        regions = {id: len(gathering.fetched) for id, gathering in self._gathering.items()}
        running = self._running.items()
        paced = {id: r.expected_seconds for id, r in running if r.expected_seconds is not None}
        self.tell(messages.Pulse(regions, self._crawl(), paced))

    def needed_blocks(self) -> set[str]:
        needed = {block for r in self._receipts.values() for block in r.blocks}
        for spec in self._ledger.specs.values():
            needed.update(input_blocks(spec))
        return needed

    def on_order(self, message: messages.ToNode) -> None:
        match message:
            case messages.Run(order, then):
                self._run(order, then)
            case messages.Build():
                self.builds.on_order(message)
            case messages.Gather(attempt):
                self._gather(attempt)
            case messages.Locations():
                self._on_locations(message)
            case messages.Drop(attempts):
                self._drop(attempts)
            case messages.Cut(attempt_id):
                for running in self._ranges_with({attempt_id}):
                    self._context.emit(events.CutRange(running.order.attempt))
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
            limit = self._ledger.specs[attempt.job].task_timeout_seconds
            if limit and attempt.takes_slot and self._context.now - running.since > limit:
                cause = f"the task ran longer than --task-timeout ({limit:g} s)"
                failure = Failure("timeout", cause, task=attempt.task)
                self._context.emit(events.FailAttempt(attempt, failure))

    def on_spec_stored(self, event: events.SpecStored) -> None:
        self.tell(messages.JobStored(event.job, event.error))

    def on_attempt_ended(self, attempt_id: str, result: AttemptResult) -> None:
        running = self._running.pop(attempt_id, None)
        if running is None:
            return
        attempt, rest = running.order.attempt, running.then
        assert getattr(result, "attempt", attempt) == attempt
        if isinstance(result, MapOutput):
            self._outputs[attempt_id] = result
            rest = rest[len(result.then) :]
        elif attempt.takes_slot:
            self._context.emit(events.DropAttempt(attempt))
        if isinstance(result, Receipt):
            self._keep(result)
        elif isinstance(result, Failure) and result.map_index is not None:
            spoiled = tuple(at for at in running.locations if at.index == result.map_index)
            self.tell(messages.Unfetchable(attempt, spoiled, "missing"))
        if isinstance(result, Failure):
            self._give_back([order.attempt for order in rest])
        else:
            self._go_on(rest, self._context.now)
        self._note_running(attempt.job)
        self.tell(messages.Ended(attempt, result))

    def on_attempt_paced(self, event: events.AttemptPaced) -> None:
        if running := self._running.get(event.attempt):
            running.expected_seconds = event.seconds

    def on_maps_returned(self, attempt_ids: tuple[str, ...]) -> None:
        returned = set(attempt_ids)
        for running in self._ranges_with(returned):
            del self._running[running.order.attempt.id]
            orders = (running.order, *running.then)
            self._go_on([o for o in orders if o.attempt.id not in returned], running.since)
            self._give_back([o.attempt for o in orders if o.attempt.id in returned])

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
        """Forget a job. Storing its outcome has already ended its workers and removed its files."""
        self._running = {id: r for id, r in self._running.items() if r.order.attempt.job != job}
        self._gathering = {id: g for id, g in self._gathering.items() if g.attempt.job != job}
        self._outputs = {id: o for id, o in self._outputs.items() if o.attempt.job != job}
        self._receipts = {id: r for id, r in self._receipts.items() if r.attempt.job != job}
        self._locations = {key: at for key, at in self._locations.items() if key[0] != job}
        self._crash_log.end_job(job)

    def _held(self, running: _Running) -> Needs:
        order = running.order
        needs = needs_of(self._ledger.specs[order.attempt.job], order.attempt)
        return held_on(self._context.info, needs, is_alone=order.is_alone)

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
        """The receipts for a report. Those with many skipped records are left to the survey."""
        for receipt in self._receipts.values():
            is_long = len(receipt.tally.skipped) + len(receipt.map_tally.skipped) > _REPORTED_SKIPS
            if not (is_long and self._ledger.specs[receipt.attempt.job].claim_visible):
                yield receipt

    def _spec(self, attempt: Attempt) -> JobSpec | None:
        """The attempt's job, or None if that has ended, as the coordinator is about to learn."""
        spec = self._ledger.specs.get(attempt.job)
        if spec is not None and not attempt.fits(spec):
            raise PeerError(f"job {spec.id} has no task {attempt.task}")
        return spec

    def _ranges_with(self, attempt_ids: set[str]) -> list[_Running]:
        return [r for r in self._running.values() if any(a.id in attempt_ids for a in r.attempts)]

    def _go_on(self, orders: list[Order], since: float) -> None:
        """Note the rest of a range as running. Its worker needs no new order for that."""
        if orders:
            self._running[orders[0].attempt.id] = _Running(orders[0], since, (), orders[1:])

    def _give_back(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:  # one that the worker died after may have left a file
            self._context.emit(events.DropAttempt(attempt))
        if attempts:
            self.tell(messages.Returned(tuple(attempt.id for attempt in attempts)))

    def _run(self, order: Order, then: tuple[Order, ...]) -> None:
        attempt = order.attempt
        new = [each.attempt.id for each in (order, *then)]
        self._check_ids_are_new(new, may_be_gathering=attempt.kind == "reduce")
        if not attempt.is_followed_by(each.attempt for each in then):
            raise PeerError("only neighbouring maps run as a range")
        if then:
            self._spec(then[-1].attempt)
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
        self._running[attempt.id] = _Running(order, self._context.now, locations, list(then))
        self._note_running(attempt.job)
        self._context.emit(events.StartAttempt(spec, order, locations, then))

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
            known = self._locations.setdefault(_stage_key(attempt), {})
            gathering = Gathering(attempt, spec.stages[attempt.stage].maps, known)
            self._gathering[attempt.id] = gathering
            gathering.want(index for index, at in known.items() if at.index == index)
            self._fetch(gathering)

    def _on_locations(self, message: messages.Locations) -> None:
        last = max((location.maps[-1] for location in message.locations), default=0)
        if not self._spec(Attempt("0", message.job, "map", message.stage, last)):
            return
        key = message.job, message.stage, message.basis
        known = self._locations.setdefault(key, {})
        for location in message.locations:
            for index in location.maps:
                _forget(known, known.get(index))
            known.update(dict.fromkeys(location.maps, location))
        for gathering in self._gathering.values():
            if _stage_key(gathering.attempt) == key:
                gathering.want(location.index for location in message.locations)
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
        self._drop((attempt.id,))
        self.tell(messages.Ended(attempt, failure))

    def _drop(self, attempt_ids: tuple[str, ...]) -> None:
        for running in self._ranges_with(set(attempt_ids)):
            del self._running[running.order.attempt.id]
            for attempt in running.attempts:
                self._context.emit(events.DropAttempt(attempt))
            self._note_running(running.order.attempt.job)
        for attempt_id in attempt_ids:
            if gathering := self._gathering.pop(attempt_id, None):
                self._context.emit(events.DropAttempt(gathering.attempt))
            elif output := self._outputs.pop(attempt_id, None):
                self._context.emit(events.DropAttempt(output.attempt))
                self._forget_location(output.attempt)

    def _forget_location(self, output: Attempt) -> None:
        """Point this node's reducers away from a map output that it has deleted."""
        known = self._locations.get(_stage_key(output), {})
        if output.index in known and known[output.index].attempt == output.id:
            _forget(known, known[output.index])
        for gathering in self._gathering.values():
            if _stage_key(gathering.attempt) == _stage_key(output):
                gathering.forget_output(output)
                self._fetch(gathering)


def _forget(known: dict[int, Location], location: Location | None) -> None:
    for index in location.maps if location else ():
        del known[index]


def _stage_key(attempt: Attempt) -> _StageKey:
    return attempt.job, attempt.stage, attempt.basis
