"""A job's receipts, and the chain of finished stages that they prove."""

from collections.abc import Callable

from peermr_protocol.records.attempts import Receipt
from peermr_protocol.records.lineage import Basis, advance
from peermr_protocol.records.spec import JobSpec

ReceiptSets = dict[str, dict[int, Receipt]]  # by digest, then by task


class Receipts:
    def __init__(self, spec: JobSpec, usable: Callable[[Receipt], bool]) -> None:
        self._spec = spec
        self._usable = usable
        self.all: dict[str, Receipt] = {}
        self._sets: dict[tuple[int, str], ReceiptSets] = {}
        self.passed = 0  # stages
        self.basis = Basis()

    def add(self, receipt: Receipt) -> bool:
        if receipt.attempt.id in self.all:
            return False
        self.all[receipt.attempt.id] = receipt
        self._add_to_set(receipt)
        return True

    def sets(self, stage: int, basis: str) -> ReceiptSets:
        return self._sets.setdefault((stage, basis), {})

    def advance(self) -> None:
        """Pass every stage that has a receipt for each of its parts, all with one digest."""
        while self.passed < len(self._spec.stages):
            stage = self._spec.stages[self.passed]
            sets = self.sets(self.passed, self.basis.id).values()
            complete = next((found for found in sets if len(found) == stage.parts), None)
            if complete is None:
                return
            self.basis = advance(self.basis, stage, [complete[i] for i in range(stage.parts)])
            self.passed += 1

    def review(self) -> None:
        """Start again from the receipts whose parts can still be read."""
        self._sets, self.passed, self.basis = {}, 0, Basis()
        for receipt in self.all.values():
            self._add_to_set(receipt)

    def _add_to_set(self, receipt: Receipt) -> None:
        if self._usable(receipt):
            attempt = receipt.attempt
            found = self.sets(attempt.stage, attempt.basis).setdefault(receipt.digest, {})
            found.setdefault(attempt.index, receipt)
