"""Claim, stage, decide, publish, retire: the rules that give a job one outcome.

Any number of processes may run these steps at once, and stop between any two store operations.
Beside the output lies `.peermr/<output name>/` (but see `sharing`). For claim number N it holds:

    N.claim           the Claim; created if absent, and only once claim N-1 is retired
    N.JOB.staging/    NAME.part and NAME.receipt for each attempt, and the results built from them
    N.JOB.decision    the Decision; created if absent. Empty if the disk had no room for one,
                      which means that the job failed.
    N.JOB.kept/       finished work for later jobs; see kept.py

A claim is retired when it has a decision and its staging is gone. The first and the last
`KEPT_CLAIMS` stay with their decisions, for a process that wakes late. One that wakes later still
finds its claim gone, and can publish nothing.

Every question to the store has three answers: present, absent, and none (StoreUnavailable). No rule
acts on the third. Each step can be taken again after it, whether or not the store had acted.
"""

import contextlib
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, Self

from msgspec.structs import replace

from peermr.errors import InputError, NodeError, Refused
from peermr.storage.files import describe_error, is_disk_full, is_temporary, unique_name
from peermr.storage.output.decisions import (
    Decision,
    UnreadableRecord,
    decision_to_fail,
    pack_claim,
    pack_decision,
    unpack_record,
)
from peermr.storage.output.kept import KeptWork
from peermr.storage.output.places import find_clash
from peermr.storage.output.staged_parts import StagedParts
from peermr.storage.output.staging import PartWriter
from peermr.storage.output.store import Store
from peermr.storage.output.success import SUCCESS_NAME, Listing, decode_success
from peermr.storage.store_errors import (
    NO_ANSWER,
    ClaimGone,
    PartDamaged,
    StoreUnavailable,
    explain,
)
from peermr_protocol import timing
from peermr_protocol.records.attempts import Part, Receipt, Survey, Verdict
from peermr_protocol.records.spec import Claim, Note

# Each lost race means that another job claimed the output in the same instant.
MAX_CLAIM_RACES = 20
KEPT_CLAIMS = timing.KEPT_OUTCOMES  # as many jobs as a ledger remembers
STAGING_LEFT = "staging_left"  # a kind of note


class OutputStore(ABC):
    """One claim's staging and decision. Subclasses know how their kind of store publishes."""

    def __init__(self, store: Store, claim: Claim) -> None:
        self.claim = claim
        self._store = store
        parent, name = posixpath.split(claim.output)
        self._control = posixpath.join(parent, claim.control, name)
        self._claim_path = f"{self._control}/{claim.number}.claim"
        self._stem = f"{self._control}/{claim.number}.{claim.job}"
        self._staging = f"{self._stem}.staging"
        self._staged = StagedParts(store, self._staging)
        self._decision_path = f"{self._stem}.decision"
        self.kept = KeptWork(
            store, claim, self._control, self._staging, self._share, self._make_private_folder
        )

    # Claim

    def acquire(self, *, overwrite: bool, is_abandoned: Callable[[Claim], bool]) -> Claim:
        """Make this claim under the next free number. Refused, or StoreUnavailable."""
        try:
            for _ in range(MAX_CLAIM_RACES):
                if claim := self._claim_next(overwrite, is_abandoned):
                    # A job with an owner would not outlast a power cut, so neither need its claim.
                    if claim.owner is None:
                        self._store.sync_folder(self._control)
                    return claim
        except StoreUnavailable:
            raise
        except (OSError, NodeError) as error:
            cause = str(error) if isinstance(error, NodeError) else describe_error(error)
            is_silence = isinstance(error, OSError) and error.errno in NO_ANSWER
            kind = StoreUnavailable if is_silence else Refused
            raise kind(f"cannot claim output {self.claim.output}: {cause}") from error
        raise Refused(f"other jobs keep claiming output {self.claim.output}")

    def _claim_next(self, overwrite: bool, is_abandoned: Callable[[Claim], bool]) -> Claim | None:
        number = 0
        try:
            if previous := self._of_number(latest := self._latest_number()):
                if previous.claim.job == self.claim.job:  # an earlier try won, and got no answer
                    return previous.claim
                previous._end_for_successor(overwrite or is_abandoned(previous.claim))
                number = latest + 1
        except UnreadableRecord:
            if self._may_be_open(latest):
                raise
            number = latest + 1
        # The output is checked only now that the previous job can no longer change it.
        claim = replace(self.claim, number=number, replaces=self._check_output(overwrite, number))
        return claim if type(self)(self._store, claim)._try_claim() else None

    def _latest_number(self) -> int:
        stems = (name.partition(".") for name in self._store.names(self._control))
        return max(
            (int(n) for n, _, kind in stems if kind == "claim" and n.isdecimal()), default=-1
        )

    def _may_be_open(self, number: int) -> bool:
        """Whether the claim of this number has staging. If not, it can publish nothing more."""
        names = self._store.names(self._control)
        return any(re.fullmatch(rf"{number}\.[\w-]+\.staging", name) for name in names)

    def _of_number(self, number: int) -> Self | None:
        claim = self._load_claim(f"{self._control}/{number}.claim") if number >= 0 else None
        if claim is None:
            return None
        # The stored path may not hold here: the folder may have been moved, or mounted elsewhere.
        here = replace(claim, output=self.claim.output, control=self.claim.control)
        return type(self)(self._store, replace(here, number=number))

    def _end_for_successor(self, may_cancel: bool) -> None:
        """Retire this claim, so that the next job can claim the output."""
        decision = self._decision()
        if decision is None and not may_cancel and self._has_staging():
            raise Refused(
                f"job {self.claim.job}, submitted on {self.claim.host}, is writing output "
                f"{self.claim.output}, or was when it stopped; let it finish, or pass --overwrite "
                "to cancel it and write the output anew"
            )
        with contextlib.suppress(ClaimGone):
            self._carry_out(decision or self._propose(Verdict("cancelled")))

    def _try_claim(self) -> bool:
        try:
            # Staging comes first, so that nothing ever has to make it once the claim is known.
            self._make_staging()
            self._store.create(self._claim_path, pack_claim(self.claim))
            is_won = self._load_claim(self._claim_path) == self.claim and not self._is_outrun()
        except OSError as error:
            if error.errno not in NO_ANSWER:
                self._store.remove(self._staging)
            raise
        if not is_won:
            self._store.remove(self._staging)
        return is_won

    def _is_outrun(self) -> bool:
        """Whether so many jobs have come since that this number may have been used and freed."""
        return self.claim.number > 0 and self._latest_number() >= self.claim.number + KEPT_CLAIMS

    def check_claim(self) -> None:
        """Make sure that this is the claimed place, and not a local path of the same name."""
        with self.failing("see the claim on"):
            found = self._load_claim(self._claim_path)
        if found is not None and found.job == self.claim.job:
            return
        message = f"cannot see the claim on output {self.claim.output}"
        if self._store.is_shared_with(self.claim.host, self._control):
            raise ClaimGone(f"{message}: it is gone; was {self._control} removed?")
        raise NodeError(message)

    def clean(self, is_abandoned: Callable[[Claim], bool]) -> int | None:
        """Delete what is kept for the output, unless a job writes it. Gives the size, if any."""
        with self.failing("remove the work kept for"):
            number = self._latest_number()
            try:
                if latest := self._of_number(number):
                    if latest._decision() is None and not is_abandoned(latest.claim):
                        return None
                    latest._end_for_successor(may_cancel=True)
            except UnreadableRecord:
                if self._may_be_open(number):
                    raise
            return self.kept.drop_up_to(number)

    # Stage

    def check(self) -> None:
        # Staging's name holds the job's id, so whoever sees it is in the right place.
        with self.failing("look into the staging of"):
            if not self._has_staging():
                self.check_claim()
                raise NodeError(f"the staging of output {self.claim.output} is gone")

    def path_of(self, part: Part) -> str:
        return self._staged.part_path(part.name)

    def create_part(self, name: str) -> PartWriter:
        with self.failing("stage a part of"):
            return self._store.create_part(name, self._staged.part_path(name))

    @contextlib.contextmanager
    def open_part(self, part: Part) -> Iterator[BinaryIO]:
        """Open a staged part. If reading it fails because it is damaged, raise PartDamaged."""
        with self.failing("read a staged part of"):
            self._require_sound([part])
            file = self._store.open(self._staged.part_path(part.name), part.size)
        try:
            with file:
                yield file
        except InputError:
            with self.failing("read a staged part of"):
                self._require_sound([part], read_all=True)
            raise

    def add_receipt(self, receipt: Receipt) -> None:
        with self.failing("stage a receipt for"):
            self._staged.add_receipt(receipt)

    def survey(self, *, decision_only: bool = False) -> Survey:
        """The decision if there is one, or else the receipts, oldest first."""
        self.check_claim()
        with self.failing("survey"):
            receipts = [] if decision_only else self._staged.receipts()
            # The decision is read last, since one made meanwhile makes receipts vanish.
            decision = self._decision()
        return Survey(decision.verdict) if decision else Survey(None, tuple(receipts))

    def _require_sound(self, parts: Sequence[Part], *, read_all: bool = False) -> None:
        if damaged := self._staged.damaged(parts, read_all=read_all):
            self.check()
            attempts = tuple(dict.fromkeys(part.attempt for part in damaged))
            for attempt in attempts:
                self._store.remove(self._staged.receipt_path(attempt))
            path = self._staged.part_path(damaged[0].name)
            raise PartDamaged(f"staged part {path} is missing or damaged", attempts)

    # Decide, publish, retire

    def conclude(self, verdict: Verdict) -> Verdict:
        """Propose an end for the job, carry out the one that was decided, and return that.

        After PartDamaged nothing has been decided. After any other error, anything may have been.
        """
        with self.failing("publish" if verdict.state == "succeeded" else "end the job of"):
            try:
                self.check_claim()
                decision = self._decision() or self._propose(verdict)
                is_clean = self._carry_out(decision)
                self.kept.note_stamps()
            except ClaimGone:
                if verdict.state == "succeeded" and self._is_published():
                    return verdict
                raise
        if is_clean:
            return decision.verdict
        tally = decision.verdict.tally
        notes = {**tally.notes, STAGING_LEFT: Note(1, (self._staging,))}
        return replace(decision.verdict, tally=replace(tally, notes=notes))

    def _listing(self) -> Listing | None:
        return decode_success(self._store.read(f"{self.claim.output}/{SUCCESS_NAME}"))

    def _is_published(self) -> bool:
        listing = self._listing()
        return listing is not None and listing.job == self.claim.job

    def _propose(self, verdict: Verdict) -> Decision:
        """Propose a verdict, and return the decision. On a full store, make room for it first."""
        with _unless_full():
            proposal = self._prepare(verdict)
            return self._decide(
                pack_decision(replace(proposal, verdict=self.kept.save(proposal.verdict)))
            )
        self.kept.drop_own()
        self._free_space()
        proposal = self._no_room() if verdict.state == "succeeded" else Decision(verdict)
        with _unless_full():
            return self._decide(pack_decision(proposal))
        return self._decide(b"")

    def _no_room(self) -> Decision:
        return decision_to_fail(
            f"there is no space left for output {self.claim.output}; "
            "make room there, or choose an output on another disk"
        )

    def _prepare(self, verdict: Verdict) -> Decision:
        """Build a success, or turn it into a failure if it could not be published whole.

        Another process that is ahead of this one makes staging vanish and the output appear.
        That does no harm here: it has decided by then, so this proposal will lose.
        """
        if verdict.state != "succeeded":
            return Decision(verdict)
        if self._is_obstructed():
            return decision_to_fail(
                f"something else has appeared at {self.claim.output}; it was left there"
            )
        if clash := find_clash(verdict):
            return decision_to_fail(clash)
        result = f"result-{unique_name()}"
        try:
            self._require_sound(verdict.parts, read_all=self._is_cheap_to_read(verdict.parts))
            self._build(f"{self._staging}/{result}", verdict)
        except StoreUnavailable:
            raise
        except FileExistsError as error:
            name = (error.filename2 or error.filename).partition(f"/{result}/")[2]
            return decision_to_fail(
                f"the output's file system takes {name} for another name in the output, which "
                "may differ from it only in case or accents"
            )
        except (FileNotFoundError, NodeError):
            if self._has_staging():
                raise
            return decision_to_fail(f"the staging of output {self.claim.output} is gone")
        return Decision(verdict, result)

    def _decide(self, proposal: bytes) -> Decision:
        try:
            self._store.create(self._decision_path, proposal)
        except FileNotFoundError:
            self.check_claim()
            raise
        decision = self._decision()
        if decision is None:
            self.check_claim()
            raise NodeError(f"{self._decision_path} was deleted")
        return decision

    def _decision(self) -> Decision | None:
        data = self._store.read(self._decision_path)
        return (
            self._no_room() if data == b"" else unpack_record(data, Decision, self._decision_path)
        )

    def _carry_out(self, decision: Decision) -> bool:
        """Returns whether all that the job had staged could be deleted."""
        if self._has_staging():
            # Whoever made the decision may have died before it was safe from a power cut.
            with contextlib.suppress(FileNotFoundError):
                self._store.sync_folder(self._control)
            if decision.result is not None:
                self._publish(f"{self._staging}/{decision.result}", decision.verdict)
            self.kept.drop_outdated(decision.verdict)
            self._retire()
        return self._sweep(decision.verdict)

    def _sweep(self, verdict: Verdict) -> bool:
        """Delete what this job and earlier ones have left, and the claims that are too old."""
        names = self._store.names(self._control)
        # If the claims were removed, staging vanished unpublished, and the numbers start again.
        self.check_claim()
        is_clean = True
        for name in names:
            number, _, kind = name.partition(".")
            if not number.isdecimal() or int(number) > self.claim.number:
                continue
            is_old = 0 < int(number) <= self.claim.number - KEPT_CLAIMS
            if is_temporary(name) or re.fullmatch(r"[\w-]+\.(staging|retired)", kind):
                is_removed = self._remove_remains(f"{self._control}/{name}")
                is_clean &= is_removed or f".{self.claim.job}." not in name
            elif is_old and re.fullmatch(r"claim|[\w-]+\.decision", kind):
                self._store.remove(f"{self._control}/{name}")
        self._stop_late_writers(verdict)
        return is_clean

    def _remove_remains(self, path: str) -> bool:
        return self._store.remove(path)

    def _load_claim(self, path: str) -> Claim | None:
        return unpack_record(self._store.read(path), Claim, path)

    @contextlib.contextmanager
    def failing(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise explain(f"{action} output {self.claim.output}", error) from error

    @abstractmethod
    def _check_output(self, overwrite: bool, number: int) -> bool:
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

    @abstractmethod
    def _share(self, source: str, target: str, part: Part) -> None:
        """Give a part a second path, in as quick a way as the store has."""

    @abstractmethod
    def _make_private_folder(self, path: str) -> None: ...

    @abstractmethod
    def _is_cheap_to_read(self, parts: Sequence[Part]) -> bool:
        """Whether to check the parts' content, even where their stamps show no write."""

    @abstractmethod
    def _free_space(self) -> None:
        """Delete from staging whatever a success that others may yet decide can do without."""

    @abstractmethod
    def _stop_late_writers(self, verdict: Verdict) -> None:
        """End the writes that could still be completed, now that staging is gone."""


@contextlib.contextmanager
def _unless_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
