"""Tasks, the attempts that run them, and what an attempt leaves behind."""

from collections.abc import Iterable
from typing import Literal

from peermr_protocol.records.spec import (
    Address,
    Count,
    Id,
    JobSpec,
    Layout,
    Notes,
    Record,
    Split,
    StageKind,
)

# A survey reads a job's decision and receipts; a commit decides and publishes.
TaskKind = Literal["map", "reduce", "survey", "commit"]
FinalState = Literal["succeeded", "failed", "cancelled"]
Counters = dict[str, int | float]

HEAT_COLUMNS = 64
EXTRA_MARK = "--"
FILES_FOLDER = "_files"
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"  # after the `=` in a folder's name

# What the tasks are called in the stages that peermr adds before and after a step.
_ADDED_TASKS = {"scan": "scan", "sampling": "sample", "finishing": "finish"}


class Attempt(Record, frozen=True):
    id: Id  # unique among all attempts of all coordinators
    job: Id
    kind: TaskKind
    stage: Count = 0
    index: Count = 0
    number: Count = 0  # 0 for a task's first attempt
    basis: str = ""  # identifies the earlier stages' results that this attempt builds on
    # These two are its stage's, and only give it its name.
    step: Count = 0
    stage_kind: StageKind = "step"

    @classmethod
    def of(
        cls, spec: JobSpec, id: str, kind: TaskKind, stage: int, index: int, number: int, basis: str
    ) -> "Attempt":
        own = spec.stages[stage]
        return cls(id, spec.id, kind, stage, index, number, basis, own.step, own.kind)

    @property
    def task(self) -> str:
        """The task's name as users see it: `map-3`, or `s2-map-3` after the first step."""
        name = f"{_ADDED_TASKS.get(self.stage_kind, self.kind)}-{self.index}"
        return f"s{self.step + 1}-{name}" if self.step else name

    @property
    def takes_slot(self) -> bool:
        return self.kind in ("map", "reduce")

    def is_followed_by(self, later: Iterable["Attempt"]) -> bool:
        """Whether it is a map and they are the next maps, so that together they are a range."""
        return all(
            (each.job, each.stage, each.basis) == (self.job, self.stage, self.basis)
            and (self.kind, each.kind, each.index) == ("map", "map", index)
            for index, each in enumerate(later, self.index + 1)
        )

    def fits(self, spec: JobSpec) -> bool:
        """Whether the job has such a task."""
        if self.stage >= len(spec.stages):
            return False
        stage = spec.stages[self.stage]
        return self.index < (stage.reducers if self.kind == "reduce" else stage.maps)


class SkippedRecord(Record, frozen=True):
    path: str
    offset: int | None
    error: str


class Question(Record, frozen=True, array_like=True):
    """Something that no task can settle alone, such as whether any row has a certain column.

    The tasks of a stage must give exactly one answer among them. Otherwise the job fails.
    """

    error: str = ""
    answers: tuple[str, ...] = ()

    def __add__(self, other: "Question") -> "Question":
        answers = tuple(sorted({*self.answers, *other.answers})[:2])  # two are too many already
        return Question(self.error or other.error, answers)


class Tally(Record, frozen=True):
    """What attempts counted. Only winners' tallies are added up."""

    counters: Counters = {}
    skipped: tuple[SkippedRecord, ...] = ()
    input_records: Count = 0  # read from the sources
    input_bytes: Count = 0
    notes: Notes = {}
    shuffle_bytes: Count = 0  # only in the sum over a stage's map outputs
    # Of Python and of the packages that tasks imported: each version that some node had.
    versions: dict[str, tuple[str, ...]] = {}
    extra_files: Count = 0  # the `extras` that are to be published
    profile: dict[str, float] = {}  # with --profile: the seconds in each of the user's functions
    seeds: dict[str, Count] = {}  # of an incremental job: those whose generators were used
    questions: dict[str, Question] = {}  # by a name that all of the stage's tasks use


class Terms(Record, frozen=True, array_like=True):
    """What a part should have in common with the others of its group. See agreement.py."""

    group: str
    found: bytes
    stands: Literal["always", "if_agreed", "never"]  # whether the part can be published as it is


Findings = dict[str, tuple[bytes, ...]]  # by group: all that its parts have found, in their order


class Part(Record, frozen=True):
    """One staged output file."""

    name: Id  # the id of the attempt that wrote it; for an extra, with EXTRA_MARK and a number
    size: Count
    sha256: str
    records: Count = 0
    blocks: tuple[Id, ...] = ()  # its content, when the nodes cannot see the claim
    version: str = ""  # the store's stamp on the staged file, which changes when the file does
    layout: Layout | None = None
    # The folder of the output that it belongs in. For a file from `output_dir`, its whole path.
    place: str = ""
    terms: Terms | None = None
    is_synced: bool = True  # if not, a power cut may have damaged it without a trace

    @property
    def attempt(self) -> str:
        return self.name.partition(EXTRA_MARK)[0]

    @property
    def is_users_file(self) -> bool:
        return self.place.startswith(f"{FILES_FOLDER}/")


class Piece(Record, frozen=True, array_like=True):
    """The records of an earlier stage's part that begin in the bytes from `start` up to `end`."""

    input: Count  # its number among the stage's inputs
    part: Part
    start: Count
    end: Count


class Scanned(Record, frozen=True, array_like=True):
    """What a scan stage has made of a range of a source."""

    split: Split
    part: Part


class FinishedMap(Record, frozen=True, array_like=True):
    """One of the maps in a `MapOutput`. Its digest and tally are the same in any range."""

    attempt: Attempt
    digest: str  # of its pairs and its tally: equal digests are interchangeable
    tally: Tally
    seconds: float


class Location(Record, frozen=True, array_like=True):
    """Where reducers find the output of one map, or of a range."""

    index: Count
    attempt: Id
    node: Address
    digest: str
    then: tuple[str, ...] = ()  # the digests of the further maps

    @property
    def maps(self) -> range:
        return range(self.index, self.index + 1 + len(self.then))

    @property
    def digests(self) -> tuple[str, ...]:
        return self.digest, *self.then

    def digest_of(self, index: int) -> str:
        return self.digest if index == self.index else self.then[index - self.index - 1]


class MapOutput(Record, frozen=True, tag=True):
    """A file of regions on a node's own disk. It begins with the fields of its first map."""

    attempt: Attempt
    digest: str
    tally: Tally
    seconds: float
    finished_at: float
    heat: tuple[Count, ...] = ()  # bytes; region r adds to column r * len(heat) // R
    printed: Count = 0  # how many of its maps have something in their logs
    then: tuple[FinishedMap, ...] = ()  # the further maps of a range
    copy: "Receipt | None" = None  # of the copy that is to be kept, if that lies in blocks

    @property
    def maps(self) -> tuple[FinishedMap, ...]:
        return FinishedMap(self.attempt, self.digest, self.tally, self.seconds), *self.then

    def location(self, node: str) -> Location:
        then = tuple(each.digest for each in self.then)
        return Location(self.attempt.index, self.attempt.id, node, self.digest, then)


class Receipt(Record, frozen=True, tag=True):
    """Proof of a staged part. Any complete set with one basis and digest is a stage's result."""

    attempt: Attempt
    digest: str  # over all the map outputs that it read from; "" in a map-only stage
    part: Part
    tally: Tally
    map_tally: Tally  # of those map outputs; only reducer 0's is read, as it may be large
    seconds: float
    finished_at: float
    printed: bool = False  # as the node reports it; the receipt in the store never says so
    # Further files of the output: of `emit`, of `output_dir`, or past --max-part-size.
    extras: tuple[Part, ...] = ()
    key: str = ""  # its task's, under which later jobs may use it
    # Set if the part is no part of the stage, but a copy of a map's output, which is to be kept.
    # It is a hash of what chose the reducers, and `digest` is then the map's own.
    partitioning: str = ""
    # These three are a reducer's, for `Skew`. Like `printed`, they are not in the store.
    values: Count = 0
    main_key: str | None = None
    key_seconds: float = 0.0

    @property
    def blocks(self) -> tuple[str, ...]:
        return self.part.blocks + tuple(block for part in self.extras for block in part.blocks)


# Whose fault it is, which decides what happens next:
#   raised, died, timeout   the task is charged and tried again
#   input                   the data or the job is wrong in a way that no retry can mend
#   node                    this node is benched for the job
#   region                  the output of map `map_index` is dropped and made again
#   block                   no node could supply a block; the task waits for it
#   store                   a store did not answer; nobody is blamed, and the task waits for it
#   claim                   the job's claim is gone; if every node says so, the job ends
#   part                    the staged `parts` are missing or damaged, and are made again
Blame = Literal[
    "raised", "died", "timeout", "input", "node", "region", "block", "store", "claim", "part"
]


class Failure(Record, frozen=True, tag=True):
    blame: Blame
    message: str  # one line
    traceback: str = ""  # the user's frames only
    path: str | None = None
    offset: int | None = None
    record: str | None = None  # a shortened repr of the record, or of the reducer's key
    log_tail: str = ""
    task: str | None = None
    map_index: Count | None = None
    parts: tuple[Id, ...] = ()
    lacked_memory: bool = False  # a MemoryError, or the kernel killed its worker
    was_killed: bool = False  # by anyone's SIGKILL


class StepTotals(Record, frozen=True):
    """What one finished step did."""

    records: Count  # that it wrote
    size: Count
    shuffle_bytes: Count
    finished_at: float


class Verdict(Record, frozen=True, tag=True):
    """How a job should end. It becomes the outcome if it is the first in the decision file."""

    state: FinalState
    parts: tuple[Part, ...] = ()
    tally: Tally = Tally()
    failure: Failure | None = None
    steps: tuple[StepTotals, ...] = ()
    keeps_work: bool = False  # for `--resume`; set by whoever writes the decision
    # These two are for the store of finished work, and no decision holds them.
    keys: tuple[str, ...] = ()  # of all the tasks of an incremental job that has succeeded
    work: tuple[Receipt, ...] = ()  # in an offer: the finished work that only the nodes hold


class Survey(Record, frozen=True, tag=True):
    """What the output store knows of a job."""

    decision: Verdict | None
    receipts: tuple[Receipt, ...] = ()


# A commit's result is the decided verdict, and means that it has been published too.
AttemptResult = MapOutput | Receipt | Survey | Verdict | Failure


class Order(Record, frozen=True):
    """All that an attempt needs beside the job's spec."""

    attempt: Attempt
    counters: Counters = {}  # the earlier steps' totals
    pieces: tuple[Piece, ...] = ()  # map: what it reads of earlier stages
    scans: tuple[Scanned, ...] = ()  # map: those of its sources, up to its own splits
    holders: tuple[Address, ...] = ()  # map: the nodes to ask first for its blocks
    digest: str = ""  # reduce: for the receipt
    map_tally: Tally = Tally()  # reduce: for the receipt
    verdict: Verdict | None = None  # commit
    decision_only: bool = False  # survey: leave the receipts unread
    findings: Findings = {}  # of the groups whose parts have failed to agree
    is_alone: bool = False  # nothing else runs on its node meanwhile
    notes_records: bool = False  # which is slow, and lets a death name its record
    key: str = ""  # for the receipt
    kept: Receipt | None = None  # map: its output, as an earlier job made it
