"""All that a Follower does to the world, and learns from it.

The Follower holds the client's decisions, and touches no socket, file, clock or event loop itself.
`real_surroundings.py` gives it those of a real client, and the simulator gives it its own.
"""

from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

from peermr.storage.output.commit import OutputStore
from peermr.storage.output.holders import Holders
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.messages import Message, Request, Status
from peermr_protocol.records.spec import Claim, JobSpec, Source

T = TypeVar("T")


class CoordinatorLine(Protocol):
    """A link to whichever node coordinates, as a Conversation is."""

    patience_seconds: float

    async def ask(self, request: Request) -> None: ...

    def withdraw(self, kind: type[Request]) -> None: ...

    async def receive(self) -> Message: ...


class Transfer(Protocol):
    def done(self) -> bool: ...

    def result(self) -> None:
        """Raises what ended it, if that was an error."""


class Surroundings(Protocol):
    @property
    def host(self) -> str: ...

    @property
    def line(self) -> CoordinatorLine: ...

    @property
    def holders(self) -> Holders: ...

    # Time, and doing two things at once

    def now(self) -> float:
        """On a clock that is never set."""

    def wall_time(self) -> float: ...

    async def sleep(self, seconds: float) -> None: ...

    async def within(self, seconds: float, work: Coroutine[Any, Any, T]) -> T:
        """TimeoutError if it takes longer."""

    def start(self, transfer: Callable[[], Coroutine[Any, Any, None]]) -> Transfer: ...

    async def stop(self, transfer: Transfer) -> None: ...

    # Stores

    def open_output(self, claim: Claim) -> OutputStore: ...

    async def use_store(self, action: Callable[[], T]) -> T:
        """Make a call that blocks. It gives up soon if the store does not answer."""

    # Blocks

    def see_nodes(self, status: Status) -> None:
        """The calls below go to the nodes that were alive in the last of these."""

    async def place_inputs(self, spec: JobSpec) -> JobSpec:
        """Upload what some node cannot see, and return the spec that says so."""

    def recall_sources(self, job: str) -> list[Source]:
        """Those that `place_inputs` has cut into blocks on this machine."""

    def stored_sources(self, blocks: set[str]) -> list[Source]:
        """For those of the blocks that are of this client's shared values, or of a job's bulk."""

    def forget_sources(self, job: str) -> None: ...

    async def upload(self, sources: list[Source], blocks: set[str]) -> None: ...

    async def download(self, store: OutputStore, offer: Verdict) -> Verdict:
        """Stage the parts that the nodes hold as blocks, and return the verdict to propose."""
