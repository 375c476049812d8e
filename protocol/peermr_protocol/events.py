"""What goes into the state machine, and what comes out for the daemon or the simulator to do."""

from typing import Literal

from peermr_protocol.records.attempts import (
    Attempt,
    AttemptResult,
    Failure,
    Location,
    MapOutput,
    Order,
    Receipt,
)
from peermr_protocol.records.calls import Batch
from peermr_protocol.records.messages import BuildState, Message
from peermr_protocol.records.spec import JobSpec, Packages, Record
from peermr_protocol.records.status import JobStatus

# A link delivers in order, or closes. The protocol numbers those that it dials from 1 up; the
# daemon numbers those that it accepts from -1 down, and announces them by their first message.
LinkId = int


class Saved(Record, frozen=True):
    """What a starting node found in its data folder."""

    specs: tuple[JobSpec, ...] = ()
    outcomes: tuple[JobStatus, ...] = ()
    members: tuple[str, ...] = ()
    outputs: tuple[MapOutput, ...] = ()
    receipts: tuple[Receipt, ...] = ()
    blocks: tuple[str, ...] = ()
    unfinished: tuple[Attempt, ...] = ()


# Events


class Tick(Record, frozen=True):
    """Due at the start, and then every `timing.TICK_SECONDS`."""

    incoming_rate: float | None = None  # bytes a second, of the long transfers to this node


class Received(Record, frozen=True):
    link: LinkId
    message: Message


class Heard(Record, frozen=True):
    """Bytes have arrived that are no whole message: a piece of one, or a sign of life."""

    link: LinkId


class LinkClosed(Record, frozen=True):
    """Also the answer to a failed `Dial`. Ignored for a link that the protocol closed."""

    link: LinkId
    reason: str = "its link closed"
    broke_protocol: bool = False  # one end could not accept what the other sent


class SpecStored(Record, frozen=True):
    job: str
    error: str | None = None


class BuildChanged(Record, frozen=True):
    """Ignored for a build that was dropped."""

    state: BuildState


class DiskAnswered(Record, frozen=True):
    pass


class AttemptEnded(Record, frozen=True):
    """Ignored for an attempt that was dropped. The rest of its range goes on, unless it failed."""

    attempt: str
    result: AttemptResult


class MapsReturned(Record, frozen=True):
    """These maps of a range will have no result: it was cut, or a later one has failed."""

    attempts: tuple[str, ...]


class AttemptPaced(Record, frozen=True):
    """How long a running attempt is likely to take in all, by how far it has got."""

    attempt: str
    seconds: float


class FetchEnded(Record, frozen=True):
    """The answer to a `Fetch`. A location in neither list could not be reached."""

    attempt: str
    source: str
    fetched: tuple[Location, ...] = ()
    missing: tuple[Location, ...] = ()
    size: int = 0
    disk_error: str | None = None  # this node could not write what it fetched


class BlocksChanged(Record, frozen=True):
    """Comes before the `AttemptEnded` whose receipt names the new blocks."""

    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


class BatchOutput(Record, frozen=True):
    """What a batch's worker has written or printed, in at most `timing.CALL_MESSAGE_BYTES` each."""

    batch: str
    seconds: float  # since it began
    data: bytes = b""
    printed: bytes = b""
    kept: int | None = None  # it was late, and will begin no more than this many calls in all
    is_last: bool = False
    failure: Failure | None = None


class BatchFed(Record, frozen=True):
    batch: str
    count: int


class ProblemChanged(Record, frozen=True):
    """The daemon has a problem that `peermr status` should show, or has it no more."""

    text: str | None


class DataLost(Record, frozen=True):
    """The data folder has lost its files. The ledger and the members are stored again."""


class Shutdown(Record, frozen=True):
    pass


Event = (
    (Tick | Received | Heard | LinkClosed)
    | (SpecStored | DiskAnswered | AttemptEnded | MapsReturned | FetchEnded | BlocksChanged)
    | (BatchOutput | BatchFed | BuildChanged)
    | (AttemptPaced | ProblemChanged | DataLost | Shutdown)
)


# Effects, to be begun in the order given


class Dial(Record, frozen=True):
    """Open a link. What is sent meanwhile waits."""

    link: LinkId
    address: str


class Send(Record, frozen=True):
    link: LinkId
    message: Message


class Close(Record, frozen=True):
    """Close a link after what was sent on it, without waiting long for a silent peer."""

    link: LinkId
    complaint: str = ""  # what the peer did wrong, for it to be told


class StoreSpec(Record, frozen=True):
    """Answered by `SpecStored`. Attempts of the job may be started before that."""

    spec: JobSpec


class StoreOutcome(Record, frozen=True):
    """Store the outcome; then end the job's workers, and delete its spec and all its files."""

    outcome: JobStatus


class ForgetOutcome(Record, frozen=True):
    job: str


class StoreMembers(Record, frozen=True):
    members: tuple[str, ...]


class StoreReceipt(Record, frozen=True):
    """Keep a receipt whose part is blocks, until its job ends."""

    receipt: Receipt


class StoreUnfinished(Record, frozen=True):
    """Replace a job's list of the attempts that this node has begun and not seen end."""

    job: str
    attempts: tuple[Attempt, ...]


class CheckDisk(Record, frozen=True):
    """Answered by `DiskAnswered`, once the disk has done a write and all that came before."""


class StartBuild(Record, frozen=True):
    """Answered by `BuildChanged`: when it has ended, and before that if there is work to do."""

    id: str
    packages: Packages


class DropBuild(Record, frozen=True):
    """Its environment need be neither finished nor kept."""

    id: str


class StartAttempt(Record, frozen=True):
    """Answered by `AttemptEnded`. A reduce reads the regions that it fetched from `locations`."""

    spec: JobSpec
    order: Order
    locations: tuple[Location, ...] = ()
    then: tuple[Order, ...] = ()  # the further maps of a range. Their results come in order


class CutRange(Record, frozen=True):
    """Answered by `MapsReturned`, if any maps after this first one have not begun."""

    attempt: Attempt


class FailAttempt(Record, frozen=True):
    """Answered at once by `AttemptEnded` with this failure, and what the attempt last printed."""

    attempt: Attempt
    failure: Failure


class DropAttempt(Record, frozen=True):
    """Stop whatever the attempt is doing, and delete its map output and fetched regions."""

    attempt: Attempt


class Fetch(Record, frozen=True):
    """Get region `attempt.index` of some map outputs on one node, which may be this one."""

    attempt: Attempt
    source: str
    locations: tuple[Location, ...]
    via: str | None = None  # a node that relays the request


class CopyBlocks(Record, frozen=True):
    """Get each block from one of its holders. Those that arrive cause `BlocksChanged`."""

    blocks: dict[str, tuple[str, ...]]


class GiveBlocks(Record, frozen=True):
    """Send blocks to a node that cannot fetch them."""

    node: str
    blocks: tuple[str, ...]


class StartBatch(Record, frozen=True):
    """Answered by any number of `BatchOutput`."""

    batch: Batch


class FeedBatch(Record, frozen=True):
    """More bytes for a batch's worker. A `count` is answered by `BatchFed` once it has them."""

    batch: str
    data: bytes
    count: int | None = None


class PauseBatch(Record, frozen=True):
    """While it is paused, there is no `BatchOutput`, and its worker may have to wait."""

    batch: str
    is_paused: bool


class KillBatch(Record, frozen=True):
    batch: str


class Log(Record, frozen=True):
    text: str
    level: Literal["debug", "info", "warning"] = "info"


Effect = (
    (Dial | Send | Close)
    | (StoreSpec | StoreOutcome | ForgetOutcome | StoreMembers | StoreReceipt | StoreUnfinished)
    | (StartAttempt | CutRange | FailAttempt | DropAttempt | Fetch | CopyBlocks | GiveBlocks)
    | (StartBatch | FeedBatch | PauseBatch | KillBatch)
    | (StartBuild | DropBuild | CheckDisk | Log)
)
