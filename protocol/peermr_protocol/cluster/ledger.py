"""The live jobs' specs and the newest outcomes.

A job is only ever added, and then ended, so two copies merge without conflict in any order.
"""

from collections.abc import Container

from msgspec.structs import replace

from peermr_protocol import timing
from peermr_protocol.context import Context
from peermr_protocol.events import ForgetOutcome, Saved, StoreOutcome, StoreSpec
from peermr_protocol.records.messages import Entries
from peermr_protocol.records.outcomes import with_few_skips
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.status import JobStatus

# A job is taken to be at most this much older than this node has seen it to be.
_MAX_UNSEEN_SECONDS = 30 * 24 * 3600


class Ledger:
    def __init__(self, context: Context, saved: Saved) -> None:
        self._context = context
        self.outcomes = {outcome.id: with_few_skips(outcome) for outcome in saved.outcomes}
        self.specs = {spec.id: spec for spec in saved.specs if spec.id not in self.outcomes}
        self.learned_at = dict.fromkeys(self.specs, context.now)  # for each live job
        # By this node's clock. After a restart there is only the client's clock to go by.
        self._submitted_at = {job: spec.submitted_at for job, spec in self.specs.items()}
        self.added_jobs = 0
        self.storing: set[str] = set()
        self._unstored: set[str] = set()  # live jobs that the disk refused

    def merge(self, entries: Entries) -> Entries:
        """Take in what is new, and return that."""
        outcomes = tuple(outcome for outcome in entries.outcomes if self._end(outcome))
        ended = {outcome.id for outcome in entries.outcomes}
        specs = tuple(spec for spec in entries.specs if spec.id not in ended and self._add(spec))
        self.added_jobs += len(specs)
        for spec in specs:
            age = entries.age_seconds
            self._submitted_at[spec.id] = (
                spec.submitted_at if age is None else self._context.wall - age
            )
        assert self.specs.keys().isdisjoint(o.id for o in outcomes), "an ended job is not live"
        assert self.storing <= self.specs.keys(), "only live jobs are being stored"
        return Entries(specs, outcomes)

    def on_stored(self, job: str, error: str | None) -> None:
        self.storing.discard(job)
        if error is not None and job in self.specs:
            self._unstored.add(job)

    def store_again(self) -> None:
        for outcome in self.outcomes.values():
            self._context.emit(StoreOutcome(outcome))
        self._unstored.update(self.specs)
        for spec in self.specs.values():
            self._add(spec)

    def missing_from(self, live: Container[str], ended: Container[str]) -> Entries:
        """What a ledger with these jobs must learn at once: new jobs, and the ends of its own."""
        return Entries(
            tuple(spec for job, spec in self.specs.items() if job not in live and job not in ended),
            tuple(o for job, o in self.outcomes.items() if job in live and job not in ended),
        )

    def history(self, known: Container[str]) -> list[str]:
        """The ended jobs that are not among the `known`, oldest first."""
        unknown = (outcome for job, outcome in self.outcomes.items() if job not in known)
        return [outcome.id for outcome in sorted(unknown, key=_rank)]

    def age_seconds(self, job: str) -> float:
        """How long ago a live job was submitted. It rests on this node's clock alone."""
        age = self._context.wall - self._submitted_at[job]
        known_seconds = self._context.now - self.learned_at[job]
        was_clock_set = not 0 <= age < known_seconds + _MAX_UNSEEN_SECONDS
        return known_seconds if was_clock_set else age

    def stamp(self, outcome: JobStatus) -> JobStatus:
        """Give a job that ends now its time, and a rank above every outcome known here."""
        wall = self._context.wall
        finished_at = outcome.submitted_at + self.age_seconds(outcome.id)  # by its client's clock
        newest = max((_rank(other)[0] for other in self.outcomes.values()), default=0.0)
        # The steps' ends are by the workers' clocks, which are taken to be like this node's.
        steps, end = [], outcome.submitted_at
        for step in outcome.finished_steps:
            end = min(max(step.finished_at + finished_at - wall, end), finished_at)
            steps.append(replace(step, finished_at=end))
        rank = max(wall, newest + 1e-6)
        return replace(outcome, finished_at=finished_at, finished_steps=tuple(steps), rank=rank)

    def _add(self, spec: JobSpec) -> bool:
        is_new = spec.id not in self.specs and spec.id not in self.outcomes
        if is_new or spec.id in self._unstored:
            self.learned_at.setdefault(spec.id, self._context.now)
            self._unstored.discard(spec.id)
            self.storing.add(spec.id)
            self._context.emit(StoreSpec(self.specs.setdefault(spec.id, spec)))
        return is_new

    def _end(self, outcome: JobStatus) -> bool:
        if outcome.id in self.outcomes:
            return False
        full = len(self.outcomes) >= timing.KEPT_OUTCOMES
        oldest = min(self.outcomes.values(), key=_rank) if full else None
        was_live = self.specs.pop(outcome.id, None) is not None
        if oldest is not None and _rank(outcome) < _rank(oldest) and not was_live:
            return False
        self.learned_at.pop(outcome.id, None)
        self._submitted_at.pop(outcome.id, None)
        self.storing.discard(outcome.id)
        self._unstored.discard(outcome.id)
        self.outcomes[outcome.id] = outcome
        self._context.emit(StoreOutcome(outcome))
        if oldest is not None:
            del self.outcomes[oldest.id]
            self._context.emit(ForgetOutcome(oldest.id))
        return True


def _rank(outcome: JobStatus) -> tuple[float, str]:
    return outcome.rank or outcome.finished_at or 0.0, outcome.id
