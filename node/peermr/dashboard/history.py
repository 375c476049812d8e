"""One job's attempts and shuffle, pieced together from what each coordinator said in its time."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Literal

from msgspec.structs import replace

from peermr.client.reporting.attempt_numbers import AttemptNumbers
from peermr_protocol import timing
from peermr_protocol.records.attempts import SkippedRecord
from peermr_protocol.records.messages import Ballot, Detail
from peermr_protocol.records.spec import Record
from peermr_protocol.records.status import AttemptRecord, Skew

KEPT_ERRORS = 50

# A ballot and its owner's incarnation: terms start again when all nodes do.
Reign = tuple[Ballot, str | None]


class Bar(Record, frozen=True, array_like=True):
    """One attempt on the timeline. static/main.js reads the fields in this order."""

    id: str
    task: str
    kind: str
    node: str
    # "unknown": it ended on a live node while nobody coordinated.
    state: Literal["running", "won", "stopped", "failed", "lost", "unknown"]
    reason: Literal["first", "retry", "backup"]
    step: int
    started_at: float
    ended_at: float | None


class Heat(Record, frozen=True):
    step: int
    maps: int
    reducers: int
    cells: tuple[tuple[int, ...], ...]  # bytes; a cell adds up neighbouring maps and reducers
    fullest: Skew | None


class JobHistory:
    def __init__(self, revisions: Iterator[int]) -> None:
        """All histories share `revisions`, so that a page's place stays good if one is remade."""
        self.revision = 0
        self.heat: dict[int, Heat] = {}
        self.errors: OrderedDict[str, AttemptRecord] = OrderedDict()
        self.skipped: tuple[SkippedRecord, ...] = ()
        self.nodes: set[str] = set()  # those that ran an attempt
        self.numbers = AttemptNumbers()
        self._revisions = revisions
        self._bars: OrderedDict[str, tuple[int, Bar]] = OrderedDict()  # the last changed last
        self._first_started_at: dict[str, float] = {}  # by task
        self._running: dict[str, str | None] = {}  # by attempt: its node's incarnation
        self._reign: Reign | None = None
        self._cursor = 0
        self._merged_at = 0.0

    def cursor(self, reign: Reign) -> int:
        return self._cursor if reign == self._reign else 0

    def bars_since(self, revision: int) -> list[Bar]:
        changed = takewhile(lambda entry: entry[0] > revision, reversed(self._bars.values()))
        return [bar for _, bar in changed][::-1]

    def merge(
        self,
        reign: Reign,
        detail: Detail,
        incarnations: Mapping[str, str],
        now: float,
        clock_offset: float = 0.0,
    ) -> None:
        """`incarnations` are those of the live nodes, by address.

        `clock_offset` turns the coordinator's times into this machine's, in which all are kept.
        """
        for record in (*detail.ended, *detail.running):
            ended_at = None if record.ended_at is None else record.ended_at + clock_offset
            started_at = record.started_at + clock_offset
            self._merge_record(replace(record, started_at=started_at, ended_at=ended_at))
        self.skipped = detail.skipped
        was_running = self._running
        self._running = {each.attempt.id: incarnations.get(each.node) for each in detail.running}
        for attempt in was_running.keys() & self._bars.keys() - self._running.keys():
            _, bar = self._bars[attempt]
            if bar.state == "running":  # and its end was known only to a coordinator that is gone
                survived = incarnations.get(bar.node, "") == was_running[attempt]
                ended_at = max(self._merged_at, bar.started_at)
                self._put(replace(bar, state="unknown" if survived else "lost", ended_at=ended_at))
        for step, cells in detail.heat.items():
            self._merge_heat(Heat(step, *detail.shapes[step], cells, detail.fullest.get(step)))
        self._reign, self._cursor, self._merged_at = reign, detail.cursor, now

    def _merge_record(self, record: AttemptRecord) -> None:
        attempt = record.attempt
        number = self.numbers.of(attempt.task, attempt.id, attempt.number)
        self.nodes.add(record.node)
        if record.failure is not None:
            self.errors[attempt.id] = replace(record, attempt=replace(attempt, number=number))
            if len(self.errors) > KEPT_ERRORS:
                self.errors.popitem(last=False)
        if attempt.id in self._bars:
            # A later coordinator knows neither why an attempt was started nor exactly when.
            _, bar = self._bars[attempt.id]
            if bar.state != record.state:
                self._put(replace(bar, state=record.state, ended_at=record.ended_at))
            return
        # Nor does it know of the attempts that were lost before its time, and counts from 0 again.
        first_at = self._first_started_at.setdefault(attempt.task, record.started_at)
        repeated = attempt.number > 0 or first_at < record.started_at
        self._put(
            Bar(
                attempt.id,
                attempt.task,
                attempt.kind,
                record.node,
                record.state,
                "backup" if record.backup else "retry" if repeated else "first",
                attempt.step,
                record.started_at,
                record.ended_at,
            )
        )

    def _put(self, bar: Bar) -> None:
        self.revision = next(self._revisions)
        self._bars[bar.id] = self.revision, bar
        self._bars.move_to_end(bar.id)
        if len(self._bars) > timing.KEPT_ATTEMPTS:
            _, (_, oldest) = self._bars.popitem(last=False)
            self._first_started_at.pop(oldest.task, None)
            self.numbers.forget(oldest.task)

    def _merge_heat(self, heat: Heat) -> None:
        # Each coordinator counts a map once, but only if it has seen that map's output.
        if earlier := self.heat.get(heat.step):
            rows = zip(earlier.cells, heat.cells, strict=True)
            heat = replace(heat, cells=tuple(tuple(map(max, old, new)) for old, new in rows))
            if earlier.fullest and not (heat.fullest and heat.fullest.size >= earlier.fullest.size):
                heat = replace(heat, fullest=earlier.fullest)
        self.heat[heat.step] = heat
