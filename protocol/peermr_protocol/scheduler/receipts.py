"""A job's receipts, and the chain of finished stages that they prove."""

from collections.abc import Callable, Iterable

from peermr_protocol.records.agreement import tasks_to_repeat
from peermr_protocol.records.attempts import Failure, Receipt
from peermr_protocol.records.lineage import advance, first_basis, with_findings
from peermr_protocol.records.resuming import Reuse
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.tally_limits import failure_after_stage

ReceiptSets = dict[str, dict[int, Receipt]]  # by digest, then by task


class Receipts:
    def __init__(self, spec: JobSpec, usable: Callable[[Receipt], bool]) -> None:
        self._spec = spec
        self._usable = usable
        self.all: dict[str, Receipt] = {}
        self._sets: dict[tuple[int, str], ReceiptSets] = {}
        self.passed = 0  # stages
        self.basis = first_basis(spec)
        self.reuse = Reuse(spec)
        self._looked_up: object = None  # what the kept work was last searched for
        self.over_limit: Failure | None = None  # set if the passed stages' tallies fail the job
        self._discarded: set[str] = set()

    def add(self, receipt: Receipt) -> bool:
        if receipt.attempt.id in self.all or receipt.attempt.id in self._discarded:
            return False
        self.all[receipt.attempt.id] = receipt
        self._add_to_set(receipt)
        return True

    def sets(self, stage: int, basis: str) -> ReceiptSets:
        return self._sets.setdefault((stage, basis), {})

    def advance(self) -> bool:
        """Pass every stage that has a receipt for each of its parts, all with one digest.

        Returns whether it has taken receipts out of a set, whose tasks must then run again.
        """
        has_discarded = False
        while self.passed < len(self._spec.stages):
            stage = self._spec.stages[self.passed]
            if not self.basis.needs(stage):
                self.passed += 1
                continue
            if self._looked_up != (now := (self.passed, self.basis.id, self.basis.findings)):
                self._looked_up = now
                for receipt in self.reuse.receipts(self.basis, self.passed):
                    self.add(receipt)
            sets = self.sets(self.passed, self.basis.id).values()
            complete = next((found for found in sets if len(found) == stage.parts), None)
            if complete is None:
                break
            receipts = [complete[index] for index in range(stage.parts)]
            if again := tasks_to_repeat(self._spec, receipts):
                self.basis = with_findings(self.basis, receipts)
                has_discarded |= self.discard([complete.pop(index).attempt.id for index in again])
                for receipt in self.all.values():  # an earlier coordinator may have had them redone
                    self._add_to_set(receipt)
                continue
            self.basis = advance(self._spec, self.basis, receipts)
            self.passed += 1
            self.over_limit = failure_after_stage(self._spec, self.basis.tally)
        return has_discarded

    def discard(self, parts: Iterable[str]) -> bool:
        """Never use these parts again. Returns whether any was in use; call `review` if so."""
        before = len(self.all)
        for name in parts:
            self._discarded.add(name)
            self.all.pop(name, None)
        return len(self.all) < before

    def review(self) -> None:
        """Start again from the receipts whose parts can still be read."""
        self._sets, self.passed, self.basis, self.over_limit = {}, 0, first_basis(self._spec), None
        for receipt in self.all.values():
            self._add_to_set(receipt)

    def _add_to_set(self, receipt: Receipt) -> None:
        if not receipt.partitioning and self._usable(receipt):
            attempt = receipt.attempt
            found = self.sets(attempt.stage, attempt.basis).setdefault(receipt.digest, {})
            found.setdefault(attempt.index, receipt)
