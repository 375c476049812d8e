"""What clients are told about the cluster and its jobs."""

from typing import Literal

from peermr_protocol.records.attempts import (
    Attempt,
    Failure,
    FinalState,
    StepTotals,
    Tally,
    Verdict,
)
from peermr_protocol.records.spec import Address, Claim, Count, Id, KeepingMode, Needs, Record


class NodeInfo(Record, frozen=True):
    address: Address
    incarnation: Id  # new at every start of the process
    slots: Count
    python: str = ""
    peermr: str = ""
    pid: int = 0
    plain_core: bool = False  # it lacks the compiled core, and is slower
    memory_bytes: Count = 0  # that it offers to the tasks that declare theirs
    gpus: Count = 0
    installation: str = ""  # a checksum of its Python and packages, as they were at its start


class NodeStatus(Record, frozen=True):
    address: Address
    alive: bool
    info: NodeInfo | None = None  # None for a lost member that this coordinator never met
    busy_slots: Count = 0
    problem: str | None = None
    answers_requests: bool = True  # False if it cannot be dialled, or its disk does not answer
    is_hung: bool = False  # its disk has not answered for so long that it has lost its work
    busy_memory_bytes: Count = 0
    busy_gpus: Count = 0
    builds: Count = 0  # the environments that it is building, for jobs and for calls

    @property
    def free_slots(self) -> int:
        return max(self.info.slots - self.busy_slots, 0) if self.info and self.alive else 0

    @property
    def free_memory_bytes(self) -> int:
        return (
            max(self.info.memory_bytes - self.busy_memory_bytes, 0)
            if self.info and self.alive
            else 0
        )

    @property
    def free_gpus(self) -> int:
        return max(self.info.gpus - self.busy_gpus, 0) if self.info and self.alive else 0


class CallerStatus(Record, frozen=True):
    """A client that makes calls."""

    id: Id
    name: str  # its program, process and machine
    slots: Count  # that its calls hold now
    unfinished: Count
    done: Count
    running: Count = 0  # its batches that have a slot, each of which is at one unfinished call
    needs: tuple[Needs, ...] = ()  # of its current calls, or else of its last ones

    @property
    def waiting(self) -> int:
        return max(self.unfinished - self.running, 0)


class Progress(Record, frozen=True):
    total: Count = 0
    done: Count = 0
    running: Count = 0


class StepStatus(Record, frozen=True):
    """One step of a job, as its user wrote it."""

    label: str = ""  # of a dataset's step: the user's operations, in a few words
    state: Literal["waiting", "running", "done", "stopped"] = "waiting"
    maps: Progress = Progress()
    shuffle: Progress = Progress()  # in regions
    reduces: Progress = Progress()
    share: float = 0.0  # how much of it is done, from 0 to 1
    seconds: float = 0.0  # from the end of the step before it, or from the job's submission
    records: Count = 0  # that it has written so far


class AttemptCounts(Record, frozen=True):
    """Map and reduce attempts, as far as the present coordinator knows of them."""

    started: Count = 0
    failed: Count = 0
    lost: Count = 0
    backups: Count = 0
    block_maps: Count = 0  # finished maps whose input was a block
    local_maps: Count = 0  # those that ran on a node that held it
    printed: Count = 0  # finished attempts whose log has something in it


class Skew(Record, frozen=True):
    """A reducer beside the median one of its step. A figure that is not known is 0."""

    task: str
    size: Count
    median_size: Count
    values: Count = 0
    median_values: Count = 0
    seconds: float = 0.0
    median_seconds: float = 0.0
    key: str | None = None  # a shortened repr of the key that most of its work was for, if any
    key_seconds: float = 0.0  # how long it was seen at that key


class IdleSlots(Record, frozen=True):
    """The slow maps or reducers that left the most slots idle, because they were too few."""

    step: Count
    kind: Literal["map", "reduce"]
    tasks: Count
    slots: Count
    seconds: float  # of the longest


class JobStatus(Record, frozen=True):
    """A job's progress or, once it has ended, its outcome as the ledger keeps it."""

    id: Id
    name: str
    state: Literal["running"] | FinalState
    claim: Claim
    submitted_at: float
    finished_at: float | None = None
    output_format: str = "text"
    partition_by: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()  # the first few files
    input_count: Count = 0
    params: dict[str, str] = {}  # the first few, shortened
    step: Count = 0
    steps: Count = 1
    by_step: tuple[StepStatus, ...] = ()  # empty in the outcomes of releases before 0.3
    seconds_left: float | None = None  # an estimate, once there is one
    maps: Progress = Progress()  # over all steps, sampling aside
    shuffle: Progress = Progress()  # in regions
    reduces: Progress = Progress()
    tally: Tally = Tally()  # so far, and with only the first few skipped records
    unlisted_skips: Count = 0  # those that `tally` leaves out; a success's `_SUCCESS` lists all
    finished_steps: tuple[StepTotals, ...] = ()
    shuffle_bytes: Count = 0
    output_bytes: Count = 0
    output_records: Count = 0
    attempts: AttemptCounts = AttemptCounts()
    skew: Skew | None = None
    idle: IdleSlots | None = None
    waiting_for: str | None = None  # what a store that does not answer said last
    lacks_node: str | None = None  # it waits for a node that can hold its tasks, and this says why
    building: tuple[Address, ...] = ()  # the nodes that are building its environment
    benched: dict[Address, str] = {}  # the nodes that take no part, and why
    failure: Failure | None = None
    keeping: KeepingMode = "unasked"
    keeps_work: bool = False  # it stopped early, and `--resume` can use what it finished
    # These two wait for the client that holds the claim.
    offer: Verdict | None = None  # for it to decide and publish, since no node can
    missing_blocks: tuple[Id, ...] = ()  # for it to send again
    # Ledgers forget the lowest first. It is the time of the end, unless a wrong clock has put an
    # earlier outcome after that. Where it is None, `finished_at` stands for it.
    rank: float | None = None

    @property
    def skipped_records(self) -> int:
        return len(self.tally.skipped) + self.unlisted_skips


class AttemptRecord(Record, frozen=True):
    attempt: Attempt
    node: Address
    state: Literal["running", "won", "stopped", "failed", "lost"]
    started_at: float
    ended_at: float | None = None
    backup: bool = False
    failure: Failure | None = None
