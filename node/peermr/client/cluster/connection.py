"""Finding the coordinator, and following it through failovers."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Self

from peermr.client.cluster.waiting import stop
from peermr.errors import ClusterUnreachable, Refused
from peermr.net.link import Link, pack_message
from peermr.net.remote import CONNECT_SECONDS, Remote
from peermr.net.routes import LogPiece
from peermr.storage.files import unique_name
from peermr_protocol.records.messages import (
    Ballot,
    Forget,
    Forgotten,
    Message,
    Next,
    Redirect,
    Request,
    Status,
    Submit,
    Watch,
)

PATIENCE_SECONDS = 10.0  # outlasts an election, also one that a frozen coordinator caused
SILENCE_SECONDS = 3.0  # a dozen missed statuses
_MAX_SILENCE_SECONDS = 12.0  # from a coordinator that has turned out to be slow, and not lost
_STAGGER_SECONDS = 0.1  # a frozen node must not hold up the search
_MAX_STAGGER_SECONDS = 1.0  # once nodes answer, more dials would only slow their election
_REDIAL_CONNECT_SECONDS = 15.0  # a new coordinator has a handshake with every node to get through
_REDIAL_SECONDS = 0.25
_ASK_AGAIN_SECONDS = 0.05  # during an election
_UNPACKED_BYTES_PER_SECOND = 1_000_000
_NEXT_SECONDS = 0.1  # before the next status is due, and after a quick job has ended
_SHOWN_CAUSES = 5
_SPARE_SECONDS = 2.0  # nothing reads a spare link. After a longer pause, a handshake matters little

NODES = Watch(nodes_only=True)
BRIEF = Watch(brief=True)
_NEXT = pack_message(Next())


class Connection:
    """A client's way into a cluster. One live address is enough: it learns the others.

    A first contact that fails everywhere raises ClusterUnreachable at once; later ones only after
    a patience period. Whoever started the nodes knows better, and passes `check_nodes`, which
    raises once they have all exited.
    """

    def __init__(
        self, addresses: Sequence[str], token: str, check_nodes: Callable[[], None] | None = None
    ) -> None:
        self.remote = Remote(token)
        self.client = unique_name()
        """The id under which the nodes keep its workers and its shared values."""
        self.on_nodes: Callable[[Sequence[str]], None] = lambda nodes: None
        """Hears of the nodes that answer requests, at each status."""
        self._given = tuple(addresses)
        self._members: tuple[str, ...] = ()
        self._live: tuple[str, ...] = ()
        self._coordinator: str | None = None
        self._has_met = False
        self._check_nodes = check_nodes
        self._spare_links: dict[Link, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        await self.remote.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await stop(*self._spare_links.values())
        await self.remote.__aexit__(*exception)

    def keep_for_a_while(self, link: Link) -> None:
        """Keep the link of a job that has ended, so that the next may need no handshake."""

        async def close_later() -> None:
            try:
                await asyncio.sleep(_SPARE_SECONDS)
            finally:
                if self._spare_links.pop(link, None):
                    await link.close()

        self._spare_links[link] = asyncio.create_task(close_later())

    async def status(self, watch: Watch = Watch()) -> Status:  # noqa: B008 (it is immutable)
        """The cluster's state, from a coordinator that has heard its nodes' reports."""
        async with Conversation(self, watch) as conversation:
            return await conversation.settled_status()

    async def watch(self, job: str | None = None) -> AsyncGenerator[Status, None]:
        async with Conversation(self, Watch(job)) as conversation:
            while True:
                if isinstance(reply := await conversation.receive(), Status):
                    yield reply

    async def forget(self, address: str) -> None:
        """Drop a dead node from the cluster's list. Refused for a living or an unknown one."""
        async with Conversation(self, NODES) as conversation:
            await conversation.settled_status()
            await conversation.ask(Forget(address))
            while not isinstance(reply := await conversation.receive(), Forgotten):
                pass
        if reply.refusal == "alive":
            raise Refused(f"node {address} is alive; a node leaves the list when it gets SIGTERM")
        if reply.refusal == "unknown":
            raise Refused(f"the cluster knows no node {address}; `peermr status` lists its nodes")

    async def logs(
        self, job: str, task: str | None, cursors: Mapping[str, int]
    ) -> list[tuple[str, LogPiece]]:
        """What follows the cursors on each node that was alive at the last status, and answers."""
        if not self._live:
            await self.status(NODES)

        async def read(node: str) -> list[tuple[str, LogPiece]]:
            with suppress(ClusterUnreachable):
                return [(node, piece) for piece in await self.remote.logs(node, job, task, cursors)]
            return []

        return [piece for found in await asyncio.gather(*map(read, self._live)) for piece in found]

    def learn(self, reply: Status | Redirect) -> None:
        self._has_met = True
        if isinstance(reply, Status):
            self._members = tuple(node.address for node in reply.nodes)
            self._live = tuple(n.address for n in reply.nodes if n.alive and n.answers_requests)
            self.on_nodes(self._live)
        else:
            self._members = tuple(dict.fromkeys((*self._members, *reply.members)))
            self._coordinator = reply.coordinator or self._coordinator

    async def find(self, watch: Watch, patience_seconds: float) -> tuple[Link, Status]:
        """Dial one node after another, without waiting for slow ones, until one coordinates."""
        deadline = time.monotonic() + patience_seconds
        dials: dict[asyncio.Task[tuple[Link, Status]], str] = {}
        failed_at: dict[str, float] = {}
        causes: dict[str, str] = {}
        answered: set[str] = set()
        dialled_at = -math.inf
        try:
            while True:
                address = self._next_to_dial(set(dials.values()), failed_at)
                pause = min(len(answered) * _STAGGER_SECONDS / 2, _MAX_STAGGER_SECONDS)
                is_due = not dials or time.monotonic() >= dialled_at + pause
                if address and (is_due or address == self._coordinator):
                    dials[asyncio.create_task(self._greet(address, watch, answered))] = address
                    if address != self._coordinator:
                        dialled_at = time.monotonic()
                if dials:
                    await asyncio.wait(
                        dials, timeout=_STAGGER_SECONDS, return_when=asyncio.FIRST_COMPLETED
                    )
                else:
                    await asyncio.sleep(_STAGGER_SECONDS)
                for dial in [dial for dial in dials if dial.done()]:
                    address = dials.pop(dial)
                    try:
                        found = dial.result()
                    except ClusterUnreachable as error:
                        failed_at[address], causes[address] = time.monotonic(), str(error)
                    else:
                        self._coordinator = address
                        return found
                if self._check_nodes is not None:
                    self._check_nodes()
                refused = not self._has_met and all(given in causes for given in self._given)
                if (refused and self._check_nodes is None) or time.monotonic() > deadline:
                    silent = {node: f"{node}: it names no coordinator" for node in dials.values()}
                    raise ClusterUnreachable(_describe_causes(silent | causes))
        finally:
            for dial in dials:
                dial.cancel()
            for late in await asyncio.gather(*dials, return_exceptions=True):
                if isinstance(late, tuple):
                    await late[0].close()

    def _next_to_dial(self, busy: set[str], failed_at: Mapping[str, float]) -> str | None:
        known = (self._coordinator, *self._given, *self._live, *self._members)
        due_at = time.monotonic() - _REDIAL_SECONDS
        due = [a for a in known if a and a not in busy and failed_at.get(a, -math.inf) < due_at]
        if self._coordinator in due:
            return self._coordinator
        return min(due, key=lambda address: failed_at.get(address, -math.inf), default=None)

    async def _greet(self, address: str, watch: Watch, answered: set[str]) -> tuple[Link, Status]:
        seconds = _REDIAL_CONNECT_SECONDS if self._has_met else CONNECT_SECONDS
        if watch.brief and (found := await self._greet_on_spare_link(address)):
            return found
        link = await self.remote.link(address, seconds)
        try:
            while True:
                await link.send(watch)
                reply = await _receive(link, seconds)
                if not isinstance(reply, Status | Redirect):
                    raise ClusterUnreachable(f"{address}: it sent a {type(reply).__name__}")
                names = (reply.ballot.node,) if isinstance(reply, Status) else reply.members
                if address in self._given and names:
                    self.remote.tunnel.on_answer(address, advertised=names[0])
                self.learn(reply)
                answered.add(address)
                if isinstance(reply, Status):
                    return link, reply
                if reply.coordinator is not None:
                    raise ClusterUnreachable(f"{address}: it follows {reply.coordinator}")
                await asyncio.sleep(_ASK_AGAIN_SECONDS)
        except BaseException:
            await link.close()
            raise

    async def _greet_on_spare_link(self, address: str) -> tuple[Link, Status] | None:
        link = next((link for link in self._spare_links if link.peer == address), None)
        if link is None:
            return None
        self._spare_links.pop(link).cancel()
        found = None
        try:
            with suppress(ClusterUnreachable):
                await link.send(BRIEF)
                while not isinstance(reply := await _receive(link, SILENCE_SECONDS), Redirect):
                    if isinstance(reply, Status) and reply.ended is not None:  # else the last job's
                        self.learn(reply)
                        return (found := (link, reply))
        finally:
            if found is None:
                await link.close()
        return None


class Conversation:
    """A link to whichever node coordinates. Its open requests are repeated to each new one."""

    def __init__(
        self, connection: Connection, watch: Watch, patience_seconds: float = PATIENCE_SECONDS
    ) -> None:
        self.patience_seconds = patience_seconds
        self.on_lost: Callable[[str], None] = lambda reason: None
        self._connection = connection
        self._watch = watch
        self._open_requests: dict[type[Request], bytes] = {}
        self._link: Link | None = None
        self._ballot: Ballot | None = None
        self._silence_seconds = SILENCE_SECONDS
        self._busy_seconds = 0.0
        self._sending: set[asyncio.Task[None]] = set()
        self._next: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._hang_up()

    async def ask(self, request: Request) -> None:
        """Make a request that stays open, in place of the last of its kind. Refused if too big."""
        if isinstance(request, Submit):  # the nodes' clocks may differ from this one
            request = Submit(request.spec, max(time.time() - request.spec.submitted_at, 0.0))
        packed = pack_message(request)
        if isinstance(request, Watch):
            self._watch = request
        else:
            self._open_requests[type(request)] = packed
        self._send(packed)

    async def leave_link(self) -> None:
        """End it, and leave the link to the next job. Its last `Watch` must have been answered."""
        if self._next is not None:
            self._next.cancel()
        if self._sending:  # a `Next` may be on its way out
            await asyncio.wait(self._sending, timeout=_NEXT_SECONDS)
        if self._link is not None and all(task.done() for task in self._sending):
            self._connection.keep_for_a_while(self._link)
            self._link = None

    def withdraw(self, kind: type[Request]) -> None:
        self._open_requests.pop(kind, None)

    async def receive(self) -> Message:
        """The next reply. The first from each coordinator is a Status."""
        while self._link is not None:
            try:
                reply = await _receive(self._link, self._silence_seconds + self._busy_seconds)
            except ClusterUnreachable as error:
                await self._lose(error)
                break
            if isinstance(reply, Status | Redirect):
                self._connection.learn(reply)
            else:
                self._busy_seconds = 0.0
            if isinstance(reply, Status):
                self._ask_for_next_soon()
            if not isinstance(reply, Redirect):
                return reply
            await self._hang_up()
        self._link, status = await self._connection.find(self._watch, self.patience_seconds)
        was_only_slow, self._ballot = status.ballot == self._ballot, status.ballot
        longer = min(2 * self._silence_seconds, _MAX_SILENCE_SECONDS)
        self._silence_seconds = longer if was_only_slow else SILENCE_SECONDS
        self._ask_for_next_soon()
        for packed in self._open_requests.values():
            self._send(packed)
        return status

    async def settled_status(self) -> Status:
        while True:
            if isinstance(reply := await self.receive(), Status) and reply.settled:
                return reply

    def _ask_for_next_soon(self) -> None:
        def ask() -> None:
            self._next = None
            self._send(_NEXT)

        self._next = self._next or asyncio.get_running_loop().call_later(_NEXT_SECONDS, ask)

    def _send(self, packed: bytes) -> None:
        """Send in the background, with no deadline: only `receive` can tell if the link lives."""
        if self._link is None:
            return
        # A coordinator that unpacks and passes on a large spec is busy, not frozen.
        self._busy_seconds = max(self._busy_seconds, len(packed) / _UNPACKED_BYTES_PER_SECOND)
        task = asyncio.create_task(_send(self._link, packed))
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)

    async def _lose(self, error: ClusterUnreachable) -> None:
        broke_protocol = self._link is not None and self._link.broke_protocol
        await self._hang_up()
        if broke_protocol:  # saying the same again would end the same way
            raise error
        self.on_lost(str(error))

    async def _hang_up(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            await stop(*self._sending)
            await link.close()


async def _send(link: Link, packed: bytes) -> None:
    with suppress(ClusterUnreachable):  # the receiving side learns why
        await link.send_packed(packed)


async def _receive(link: Link, silence_seconds: float) -> Message:
    loop, limit = asyncio.get_running_loop(), asyncio.timeout(silence_seconds)

    def on_heard() -> None:
        if not limit.expired():
            limit.reschedule(loop.time() + silence_seconds)

    try:
        async with limit:
            reply = await link.receive(on_heard)
    except TimeoutError:
        raise ClusterUnreachable(f"{link.peer}: no answer in time") from None
    if reply is None:
        raise ClusterUnreachable(f"{link.peer}: {link.reason}")
    return reply


def _describe_causes(causes: Mapping[str, str]) -> str:
    shown = [causes[address] for address in sorted(causes)[:_SHOWN_CAUSES]]
    if len(causes) > _SHOWN_CAUSES:
        shown.append(f"and {len(causes) - _SHOWN_CAUSES} more")
    return f"cannot reach the cluster ({'; '.join(shown)})"
