"""The messages that carry calls. `peermr_protocol.calls` tells their story.

On a link they keep their order among themselves, but any other message may overtake them.
"""

from typing import Annotated

import msgspec

from peermr_protocol import timing
from peermr_protocol.records.attempts import Failure
from peermr_protocol.records.spec import ONE_SLOT, Address, Code, Count, Id, Needs, Packages, Record

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class _Message(Record, frozen=True, tag=True):
    pass


# From a client to the coordinator


class Attach(_Message, frozen=True):
    """A client's first word on each link. Each of its batches is answered by `Resume` or `Lost`."""

    client: Id
    name: str
    batches: tuple[Id, ...] = ()


class CallCounts(_Message, frozen=True):
    """What `peermr status` shows of a client. It comes as often as a heartbeat."""

    unfinished: Count = 0
    done: Count = 0


class Detach(_Message, frozen=True):
    """The client has closed."""


# From a client, through the coordinator, to a node


class Batch(_Message, frozen=True):
    """Calls for one slot, with the first bytes for the worker."""

    id: Id
    client: Id
    data: bytes
    calls: Annotated[int, msgspec.Meta(ge=1, le=timing.MAX_BATCH_CALLS)]
    late_seconds: Seconds  # after this long, it gives back the calls that it has not begun
    window_bytes: Annotated[int, msgspec.Meta(ge=1, le=timing.MAX_WINDOW_BYTES)]
    avoid: tuple[Address, ...] = ()  # the nodes that cannot run its calls
    libraries: Code | None = None
    needs: Needs = ONE_SLOT
    is_alone: bool = False  # nothing else runs on its node meanwhile

    @property
    def packages(self) -> Packages | None:
        return self.libraries.packages if self.libraries else None


class DropBatch(_Message, frozen=True):
    """Kill the batch's worker."""

    batch: Id


class InputBytes(_Message, frozen=True):
    """The next bytes for a batch's worker."""

    batch: Id
    number: Count
    data: bytes


class OutputTaken(_Message, frozen=True):
    """The client has read this many `OutputBytes`."""

    batch: Id
    count: Count


# From a node, through the coordinator, to a client


class BatchEnd(Record, frozen=True):
    node: Address
    failure: Failure | None = None  # the worker died, or the node could start none


class OutputBytes(_Message, frozen=True):
    """The next bytes from a batch's worker."""

    batch: Id
    number: Count
    data: bytes = b""
    printed: bytes = b""
    kept: Count | None = None  # it was late, and has given back all but this many calls
    seconds: Seconds = 0.0  # since it began
    end: BatchEnd | None = None


class InputTaken(_Message, frozen=True):
    """The worker has been given this many `InputBytes`."""

    batch: Id
    count: Count


# From the coordinator


class Resume(_Message, frozen=True):
    """To both ends of a batch: there is a new way between them."""

    batch: Id


class Lost(_Message, frozen=True):
    """To a client: no node has the batch."""

    batch: Id
    may_have_run: bool = True
    may_be_the_cause: bool = True  # False if its node left on purpose, or its disk hangs


class HostedBatch(Record, frozen=True):
    """A batch in a node's `Report`."""

    id: Id
    client: Id
    needs: Needs = ONE_SLOT
    is_alone: bool = False


FromCaller = Attach | CallCounts | Detach | Batch | DropBatch | InputBytes | OutputTaken
ToHost = Batch | DropBatch | InputBytes | OutputTaken | Resume
FromHost = OutputBytes | InputTaken
ToCaller = FromHost | Resume | Lost
CallMessage = FromCaller | ToCaller
