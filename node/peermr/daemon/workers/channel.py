"""What a node and its worker say to each other: packed records, each after its length.

A worker runs one program at a time, which is a job or a client's calls. The node sends `Begin`,
and then for a job one `WorkerOrder` at a time, each answered by a result. The worker may first send
any number of `Borrow`, each answered by `Lent`. At `End` it unloads the program, and either answers
`Unloaded` or exits.

An order may be for a range of maps, whose results come in order. Before each map but the first, the
worker writes a `mark` among what it prints, and then looks for a `Hold`. So a node that sends
`Hold` and then reads the marks knows every map that may have begun. It names the last in a `Limit`.

For calls the node sends one `RunBatch` at a time, which is answered by `BatchRan`. The calls and
their results go through pipes of their own (`daemon/calls/pipes.py`).
"""

import re
import struct

from peermr.formats.runs import Region
from peermr_protocol import wire
from peermr_protocol.records.attempts import Failure, MapOutput, Order, Receipt
from peermr_protocol.records.calls import Seconds
from peermr_protocol.records.spec import Folder, Id, JobSpec, Record

LENGTH = struct.Struct("<Q")
MARK = re.compile(rb"\0peermr begins ([\w-]+)\0")


class Begin(Record, frozen=True, tag=True):
    scratch: str  # the name of the worker's folder. It and the slot are the same for all programs
    slot: int
    environment: dict[str, str]
    spec: JobSpec | None  # None for calls
    origin: Folder | None = None  # for a preview: the job file's folder. The job has its own Begin


class WorkerOrder(Record, frozen=True, tag=True):
    order: Order
    regions: tuple[Region, ...] = ()
    then: tuple[Order, ...] = ()


class Hold(Record, frozen=True, tag=True):
    """Begin no further map before the `Limit` that follows."""


class Limit(Record, frozen=True, tag=True):
    last_index: int


class RunBatch(Record, frozen=True, tag=True):
    pass


class WantsPipes(Record, frozen=True, tag=True):
    """Asks for the pipes, before a first batch. Answered by one byte, with their descriptors."""


class PipeFilled(Record, frozen=True, tag=True):
    """The worker waits until the node has read its results."""


class BatchRan(Record, frozen=True, tag=True):
    seconds: Seconds  # that its calls took


class End(Record, frozen=True, tag=True):
    pass


class Unloaded(Record, frozen=True, tag=True):
    pass


class StartOver(Record, frozen=True, tag=True):
    """Asks for a new worker, in place of a job's first result: this one is unfit for the job."""


class Paced(Record, frozen=True, tag=True):
    """How long an attempt is likely to take in all. It may come at any time, and has no answer."""

    attempt: Id
    seconds: Seconds


class Borrow(Record, frozen=True, tag=True):
    block: Id
    to_map: bool = False  # the node is to store it, since its workers map the one file


class Lent(Record, frozen=True, tag=True):
    data: bytes | None  # None if no node has the block, and empty if it has been stored


TaskResult = MapOutput | Receipt | Failure
ToWorker = Begin | WorkerOrder | Hold | Limit | RunBatch | End | Lent


def frame(record: object) -> bytes:
    data = wire.pack(record)
    return LENGTH.pack(len(data)) + data


def mark(attempt_id: str) -> bytes:
    """What a worker prints as a map begins. A pipe never cuts so few bytes in two."""
    return b"\0peermr begins %s\0" % attempt_id.encode()
