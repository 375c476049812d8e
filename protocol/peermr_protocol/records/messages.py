"""What is said on a link.

Whoever dials speaks first. A node says `Hello`, and gets one back; both then send the ledger
`Entries` that the other lacks, and keep each other up to date with `View`. If one of them
coordinates, the other may send its `Report` and so follow it on this link; every order on the link
then counts under that coordinator's ballot.
A client starts with a request. A node that does not coordinate answers each with `Redirect`.
The messages that carry calls are in `calls.py`.
"""

from typing import Annotated, Literal

import msgspec

from peermr_protocol.records.attempts import (
    Attempt,
    AttemptResult,
    Failure,
    Location,
    MapOutput,
    Order,
    Receipt,
    SkippedRecord,
    Verdict,
)
from peermr_protocol.records.calls import CallMessage, HostedBatch, Seconds
from peermr_protocol.records.spec import (
    ONE_SLOT,
    Address,
    Count,
    Id,
    JobSpec,
    Needs,
    Packages,
    Record,
)
from peermr_protocol.records.status import (
    AttemptRecord,
    CallerStatus,
    JobStatus,
    NodeInfo,
    NodeStatus,
    Skew,
)


class Ballot(Record, frozen=True, array_like=True):
    term: Count
    node: Address

    def outranks(self, other: "Ballot | None") -> bool:
        """Within a term the lower address wins. It is first in line, so most nodes follow it."""
        return other is None or (self.term, other.node) > (other.term, self.node)


class _Message(Record, frozen=True, tag=True):
    pass


# Between any two nodes


class Hello(_Message, frozen=True):
    info: NodeInfo
    term: Count  # the highest that it has seen
    follows: Ballot | None  # its own, or one whose owner it heard from just now
    members: tuple[Address, ...]
    live_jobs: tuple[Id, ...]
    ended_jobs: tuple[Id, ...]
    is_hidden: bool = False  # as far as it knows, it can dial but not be dialled


class View(_Message, frozen=True):
    """Three fields of `Hello` again: when they change, and as often as a heartbeat."""

    term: Count
    follows: Ballot | None
    is_hidden: bool = False


class Entries(_Message, frozen=True):
    specs: tuple[JobSpec, ...] = ()
    outcomes: tuple[JobStatus, ...] = ()
    age_seconds: Seconds | None = None  # of the jobs in `specs`, since clocks may differ
    is_history: bool = False  # outcomes that nothing waits for; answered by `Next`


class Next(_Message, frozen=True):
    """The sender has read a batch of history or, if it is a client, a `Status`.

    The next is sent only then, so that they never pile up on a slow link.
    """


class Bye(_Message, frozen=True):
    """From the end that accepted a link: it has said all that it must, and the other may close."""


class Leaving(_Message, frozen=True):
    """The sender is shutting down on purpose."""


# From a node to its coordinator


class RunningAttempt(Record, frozen=True):
    attempt: Attempt
    seconds: float
    digest: str = ""
    then: tuple[Attempt, ...] = ()  # the further maps of its range
    holds: Needs = ONE_SLOT


class Report(_Message, frozen=True):
    running: tuple[RunningAttempt, ...] = ()
    gathering: tuple[Attempt, ...] = ()
    outputs: tuple[MapOutput, ...] = ()
    receipts: tuple[Receipt, ...] = ()
    blocks: tuple[Id, ...] = ()
    lost: tuple[Attempt, ...] = ()  # those that it died under in earlier lives
    sent_at: float | None = None  # by the clock that dated the outputs
    batches: tuple[HostedBatch, ...] = ()


class Crawl(Record, frozen=True):
    """The nodes from which regions come slowly, and how slowly."""

    sources: tuple[Address, ...]
    bytes_per_second: Annotated[float, msgspec.Meta(gt=0)]


class Pulse(_Message, frozen=True):
    """The answer to a `Heartbeat`, with the number of regions that each reducer has."""

    regions: dict[Id, Count] = {}
    crawl: Crawl | None = None
    expected_seconds: dict[Id, Seconds] = {}  # how long each long attempt is likely to take in all


class Problem(_Message, frozen=True):
    """What `peermr status` should say of the sender."""

    text: str | None
    is_stalled: bool = False  # its disk does not answer


class JobStored(_Message, frozen=True):
    job: Id
    error: str | None = None


class BuildState(_Message, frozen=True):
    """How far one of the node's builds is. All of them are told again after a `Report`."""

    id: Id
    state: Literal["asked", "building", "built", "failed"]
    reason: str = ""  # of a failure


class Ended(_Message, frozen=True):
    attempt: Attempt
    result: AttemptResult


class Returned(_Message, frozen=True):
    """These maps of a range will have no result here, and are not to blame for that."""

    attempts: tuple[Id, ...]


class Gathered(_Message, frozen=True):
    """A reducer has a region of every map, and now wants a slot."""

    attempt: Attempt
    digest: str
    size: Count


class Unfetchable(_Message, frozen=True):
    attempt: Attempt
    locations: tuple[Location, ...]
    cause: Literal["missing", "unreachable"]


class Holds(_Message, frozen=True):
    added: tuple[Id, ...] = ()
    removed: tuple[Id, ...] = ()


# From the coordinator to a node


class Heartbeat(_Message, frozen=True):
    ballot: Ballot
    # The coordinator is the busiest node, and on a shared machine the first to fall behind.
    lag_seconds: Seconds = 0.0


class Roster(_Message, frozen=True):
    alive: tuple[Address, ...]
    lost: dict[Address, Seconds]  # each with how long ago
    forgotten: tuple[Address, ...] = ()  # the few that are still probed now and then
    seeds: tuple[Address, ...] = ()  # the coordinator's --join addresses that are no member's
    hidden: tuple[Address, ...] = ()  # the living that it cannot dial


class DialBack(_Message, frozen=True):
    """Asks the node to dial its coordinator, which does not know whether anyone can."""


class Handover(_Message, frozen=True):
    """The coordinator resigns, and the node of this ballot is to stand."""

    ballot: Ballot


class Warn(_Message, frozen=True):
    text: str


class Build(_Message, frozen=True):
    """All the environments that the node is to have from now on."""

    wanted: dict[Id, Packages]


class Run(_Message, frozen=True):
    order: Order
    then: tuple[Order, ...] = ()  # the further maps of a range, to run in turn in the same slot


class Cut(_Message, frozen=True):
    """Give back the maps of this attempt's range that have not begun."""

    attempt: Id


class Gather(_Message, frozen=True):
    """Names the node a reducer: it fetches its regions, and holds no slot until `Run`."""

    attempt: Attempt


class Locations(_Message, frozen=True):
    job: Id
    stage: Count
    basis: str
    locations: tuple[Location, ...]  # a later one replaces all earlier ones that it overlaps


class Drop(_Message, frozen=True):
    """Stop these attempts, and delete their map outputs and fetched regions."""

    attempts: tuple[Id, ...]


class Keep(_Message, frozen=True):
    """Hold copies of these blocks, and of the receipts that name them."""

    blocks: dict[Id, tuple[Address, ...]] = {}  # each with its holders
    receipts: tuple[Receipt, ...] = ()


class Give(_Message, frozen=True):
    """Send these blocks to a node, which cannot dial this one for them."""

    node: Address
    blocks: tuple[Id, ...]


# From a client


class Submit(_Message, frozen=True):
    """Answered by `Accepted` once all nodes but the slow ones have the job. Safe to repeat."""

    spec: JobSpec
    age_seconds: Seconds | None = None  # spent on planning and uploads


class Cancel(_Message, frozen=True):
    """Has no answer: watch the job. Repeat it after a failover."""

    job: Id


class Collected(_Message, frozen=True):
    """The client has decided and published, and this is what the decision file says."""

    job: Id
    verdict: Verdict


class Damaged(_Message, frozen=True):
    """The client cannot publish an offer: parts of it are damaged, and no node has a copy."""

    job: Id
    failure: Failure


class Watch(_Message, frozen=True):
    """Answered by a `Status` at once, when the job ends, and up to four times a second."""

    job: Id | None = None  # None: all jobs, without offers, missing blocks and skipped records
    nodes_only: bool = False
    brief: bool = False  # of the jobs that have ended, only `Status.ended`


class Forget(_Message, frozen=True):
    """Drop a dead node. Answered by `Forgotten`, and passed on to every follower."""

    address: Address


class Inspect(_Message, frozen=True):
    """Answered by one `Detail`."""

    job: Id
    cursor: Count = 0  # from the last `Detail` of the same coordinator


# To a client


class Redirect(_Message, frozen=True):
    coordinator: Address | None  # None during an election
    members: tuple[Address, ...]


class Accepted(_Message, frozen=True):
    job: Id


class Rejected(_Message, frozen=True, tag="Refused"):
    job: Id
    reason: str


class Forgotten(_Message, frozen=True):
    address: Address
    refusal: Literal["alive", "unknown"] | None = None


class Status(_Message, frozen=True):
    ballot: Ballot
    nodes: tuple[NodeStatus, ...]
    jobs: tuple[JobStatus, ...]  # oldest first; a watched job that is unknown is left out
    settled: bool  # False while a new coordinator waits for reports, and may lack jobs
    sent_at: float = 0.0  # by the clock that dates the attempts in a `Detail`
    ages: dict[Id, float] = {}  # in seconds, of the running jobs
    callers: tuple[CallerStatus, ...] = ()
    ended: dict[str, str] | None = None  # for a brief `Watch`: the state of each such job


class Detail(_Message, frozen=True):
    job: Id
    cursor: Count
    ended: tuple[AttemptRecord, ...]  # since the cursor
    running: tuple[AttemptRecord, ...]
    heat: dict[Count, tuple[tuple[Count, ...], ...]]  # by step: at most 64 rows of maps
    shapes: dict[Count, tuple[Count, Count]]  # by step: M and R
    fullest: dict[Count, Skew] = {}  # by step: the reducer that has received the most
    skipped: tuple[SkippedRecord, ...] = ()  # the first few, once the job has ended


ToCoordinator = Pulse | JobStored | BuildState | Ended | Returned | Gathered | Unfetchable | Holds
ToNode = Build | Run | Cut | Gather | Locations | Drop | Keep | Give
Request = Submit | Cancel | Collected | Damaged | Watch | Next | Inspect | Forget
Reply = Redirect | Accepted | Rejected | Forgotten | Status | Detail
Message = (
    (Hello | View | Entries | Bye | Leaving)
    | (Report | Problem | Heartbeat | Roster | DialBack | Handover | Warn)
    | (ToCoordinator | ToNode)
    | (Request | Reply)
    | CallMessage
)
