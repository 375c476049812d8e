"""Claim, stage, decide, publish, retire: the rules that give a job one outcome.

Any number of processes may run these steps at once, and stop between any two store operations.
Beside the output lies `.peermr/<output name>/`, which holds for claim number N:

    N.claim           the Claim; created if absent, and only once claim N-1 is retired
    N.JOB.staging/    NAME.part and NAME.receipt for each attempt, and the results built from them
    N.JOB.decision    the Decision; created if absent

A claim is retired when it has a decision and its staging is gone. Claims and decisions stay for
good: a process that wakes late must find them, since a missing file would prove nothing.
"""

import contextlib
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import BinaryIO, Self, TypeVar

import msgspec

from peermr.errors import NodeError, Refused
from peermr.storage.files import describe_error, unique_name
from peermr.storage.output.staging import PartWriter
from peermr.storage.output.store import Store
from peermr_protocol import wire
from peermr_protocol.records.attempts import Failure, Part, Receipt, Survey, Verdict
from peermr_protocol.records.spec import Claim, Id, Record

CONTROL_FOLDER = ".peermr"
FORMAT_VERSION = 1
# Each lost race means that another job claimed the output in the same instant.
MAX_CLAIM_RACES = 20

R = TypeVar("R", bound=Record)


class Decision(Record, frozen=True):
    verdict: Verdict
    result: Id | None = None  # for a success, the name in staging of what is to be published


class OutputStore(ABC):
    """One claim's staging and decision. Subclasses know how their kind of store publishes."""

    def __init__(self, store: Store, claim: Claim) -> None:
        self.claim = claim
        self._store = store
        parent, name = posixpath.split(claim.output)
        self._control = posixpath.join(parent, CONTROL_FOLDER, name)
        self._claim_path = f"{self._control}/{claim.number}.claim"
        self._stem = f"{self._control}/{claim.number}.{claim.job}"
        self._staging = f"{self._stem}.staging"
        self._decision_path = f"{self._stem}.decision"

    # Claim

    def acquire(self, *, overwrite: bool, is_dead: Callable[[Claim], bool]) -> Claim:
        """Make this claim under the next free number, or raise Refused."""
        try:
            for _ in range(MAX_CLAIM_RACES):
                number = 0
                if previous := self._latest():
                    previous._end_for_successor(overwrite or is_dead(previous.claim))
                    number = previous.claim.number + 1
                # The output is checked only now that the previous job can no longer change it.
                replaces = self._check_output(overwrite)
                claim = msgspec.structs.replace(self.claim, number=number, replaces=replaces)
                if type(self)(self._store, claim)._try_claim():
                    return claim
        except (OSError, NodeError) as error:
            cause = str(error) if isinstance(error, NodeError) else describe_error(error)
            raise Refused(f"cannot claim output {self.claim.output}: {cause}") from error
        raise Refused(f"other jobs keep claiming output {self.claim.output}")

    def _latest(self) -> Self | None:
        stems = (name.partition(".") for name in self._store.names(self._control))
        numbers = [int(n) for n, _, kind in stems if kind == "claim" and n.isdecimal()]
        claim = self._load(f"{self._control}/{max(numbers)}.claim", Claim) if numbers else None
        if claim is None:
            return None
        # The stored path may not hold here: the folder may have been moved, or mounted elsewhere.
        return type(self)(self._store, msgspec.structs.replace(claim, output=self.claim.output))

    def _end_for_successor(self, may_cancel: bool) -> None:
        """Retire this claim, so that the next job can claim the output."""
        decision = self._load(self._decision_path, Decision)
        if decision is None and not may_cancel and self._has_staging():
            raise Refused(
                f"job {self.claim.job}, submitted on {self.claim.host}, is writing output "
                f"{self.claim.output}; wait for it, cancel it, or pass --overwrite"
            )
        self._carry_out(decision or self._decide(Decision(Verdict("cancelled"))))

    def _try_claim(self) -> bool:
        # Staging comes first, so that nothing ever has to make it once the claim is known.
        self._make_staging()
        self._store.create(self._claim_path, wire.pack(self.claim, FORMAT_VERSION))
        if self._load(self._claim_path, Claim) != self.claim:
            self._store.remove(self._staging)
            return False
        # A job with an owner would not outlast a power cut, so its claim need not either.
        if self.claim.owner is None:
            self._store.sync_folder(self._control)
        return True

    def check_claim(self) -> None:
        """Make sure that this is the claimed place, and not a local path of the same name."""
        with self._failing("see the claim on"):
            found = self._load(self._claim_path, Claim)
        if found is None or found.job != self.claim.job:
            raise NodeError(f"cannot see the claim on output {self.claim.output}")

    # Stage

    def check(self) -> None:
        self.check_claim()
        with self._failing("look into the staging of"):
            if not self._has_staging():
                raise NodeError(f"the staging of output {self.claim.output} is gone")

    def create_part(self, name: str) -> PartWriter:
        with self._failing("stage a part of"):
            return self._store.create_part(name, self._part_path(name))

    def open_part(self, part: Part) -> BinaryIO:
        with self._failing("read a staged part of"):
            if not self._is_staged(part):
                raise NodeError(f"staged part {self._part_path(part.name)} is missing or damaged")
            return self._store.open(self._part_path(part.name), part.size)

    def add_receipt(self, receipt: Receipt) -> None:
        path = f"{self._staging}/{receipt.part.name}.receipt"
        with self._failing("stage a receipt for"):
            # No sync: a lost or torn receipt only means that its task runs again.
            self._store.write(path, wire.pack(receipt, FORMAT_VERSION), sync=False)

    def survey(self) -> Survey:
        """The decision if there is one, or else the receipts, oldest first."""
        self.check_claim()
        with self._failing("survey"):
            receipts = sorted(self._receipts(), key=lambda r: (r.finished_at, r.attempt.id))
            # The decision is read last, since one made meanwhile makes receipts vanish.
            decision = self._load(self._decision_path, Decision)
        return Survey(decision.verdict) if decision else Survey(None, tuple(receipts))

    def _receipts(self) -> Iterator[Receipt]:
        for name in self._store.names(self._staging):
            if name.endswith(".receipt") and (data := self._store.read(f"{self._staging}/{name}")):
                try:
                    receipt: Receipt = wire.unpack(data, Receipt, FORMAT_VERSION)
                except wire.PeerError:
                    continue
                if self._is_staged(receipt.part):
                    yield receipt

    def _part_path(self, name: str) -> str:
        return f"{self._staging}/{name}.part"

    def _is_staged(self, part: Part) -> bool:
        return self._store.size(self._part_path(part.name)) == part.size

    # Decide, publish, retire

    def conclude(self, verdict: Verdict) -> Verdict:
        """Propose an end for the job, carry out the one that was decided, and return that."""
        self.check_claim()
        with self._failing("publish"):
            decision = self._load(self._decision_path, Decision)
            decision = decision or self._decide(self._prepare(verdict))
            self._carry_out(decision)
        return decision.verdict

    def _prepare(self, verdict: Verdict) -> Decision:
        """Build a success, or turn it into a failure if it could not be published whole.

        Another process that is ahead of this one makes staging vanish and the output appear.
        That does no harm here: it has decided by then, so this proposal will lose.
        """
        if verdict.state != "succeeded":
            return Decision(verdict)
        if self._is_obstructed():
            return _failure(
                f"something else has appeared at {self.claim.output}; it was left there"
            )
        for part in verdict.parts:
            if not self._is_staged(part):
                return _failure(f"staged part {self._part_path(part.name)} is missing or damaged")
        result = f"result-{unique_name()}"
        try:
            self._build(f"{self._staging}/{result}", verdict)
        except FileNotFoundError:
            return _failure(f"the staging of output {self.claim.output} is gone")
        return Decision(verdict, result)

    def _decide(self, proposal: Decision) -> Decision:
        self._store.create(self._decision_path, wire.pack(proposal, FORMAT_VERSION))
        decision = self._load(self._decision_path, Decision)
        if decision is None:
            raise NodeError(f"{self._decision_path} was deleted")
        return decision

    def _carry_out(self, decision: Decision) -> None:
        if self._has_staging():
            # Whoever made the decision may have died before it was safe from a power cut.
            self._store.sync_folder(self._control)
            if decision.result is not None:
                self._publish(f"{self._staging}/{decision.result}", decision.verdict)
            self._retire()
        self._sweep()

    def _sweep(self) -> None:
        """Delete this claim's remains, and those of processes that died in its time or earlier."""
        for name in self._store.names(self._control):
            number = name.partition(".")[0]
            is_past = number.isdecimal() and int(number) <= self.claim.number
            if is_past and not name.endswith((".claim", ".decision")):
                self._store.remove(f"{self._control}/{name}")

    def _load(self, path: str, kind: type[R]) -> R | None:
        data = self._store.read(path)
        try:
            return None if data is None else wire.unpack(data, kind, FORMAT_VERSION)
        except wire.PeerError as error:
            raise NodeError(f"cannot read {path}: {error}") from error

    @contextlib.contextmanager
    def _failing(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot {action} output {self.claim.output}: {describe_error(error)}"
            raise NodeError(message) from error

    @abstractmethod
    def _check_output(self, overwrite: bool) -> bool:
        """Whether there is an output to replace. Refused if there is one that must stay."""

    @abstractmethod
    def _make_staging(self) -> None: ...

    @abstractmethod
    def _has_staging(self) -> bool: ...

    @abstractmethod
    def _is_obstructed(self) -> bool:
        """Whether something lies at the output that this claim has no right to replace."""

    @abstractmethod
    def _build(self, result: str, verdict: Verdict) -> None:
        """Prepare at this private path all that publishing needs."""

    @abstractmethod
    def _publish(self, result: str, verdict: Verdict) -> None:
        """Show the result as the output. A repeat, however late, must change nothing."""

    @abstractmethod
    def _retire(self) -> None:
        """End staging in one step."""


def _failure(message: str) -> Decision:
    return Decision(Verdict("failed", failure=Failure("input", message)))
