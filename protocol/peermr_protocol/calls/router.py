"""The coordinator's part in calls: it gives batches their slots, and passes their bytes on."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator

from msgspec import Struct, field

from peermr_protocol import timing
from peermr_protocol.events import Close, LinkId
from peermr_protocol.records import calls as said
from peermr_protocol.records.needs import held_on
from peermr_protocol.records.spec import Needs, Packages
from peermr_protocol.records.status import CallerStatus
from peermr_protocol.scheduler.node_table import Member, NodeTable
from peermr_protocol.wire import PeerError


class _Route(Struct, eq=False):
    """A batch that holds a slot."""

    line: "CallLine"
    member: Member
    slots: int
    is_dropped: bool = False  # its node has yet to say that it has ended

    @property
    def client(self) -> "AttachedClient":
        return self.line.client


class CallLine(Struct, eq=False):
    """A client's batches that have the same needs. It takes turns at the slots as a job does."""

    router: "CallRouter"
    client: "AttachedClient"
    needs: Needs
    # Each batch without a slot, and what has come for it meanwhile.
    waiting: dict[str, tuple[said.Batch, list[said.ToHost]]] = field(default_factory=dict)
    moved_at: float = 0.0  # when a batch last got a slot, or became the first to wait
    slots: int = 0
    last_slot: int = 0

    def start(self, member: Member, *, backup: bool) -> bool:
        return not backup and self.router.start(self, member)


class _Build(Struct):
    """An environment that a client's calls need."""

    id: str
    used_at: float


class AttachedClient(Struct, eq=False):
    """A client that makes calls."""

    id: str
    heard_at: float
    name: str = ""
    link: LinkId | None = None
    has_attached: bool = False  # to this coordinator; else only nodes have told of it
    counts: said.CallCounts = field(default_factory=said.CallCounts)
    lines: dict[Needs, CallLine] = field(default_factory=dict)
    sought: dict[str, None] = field(default_factory=dict)  # its batches that no node has reported
    builds: dict[Packages, _Build] = field(default_factory=dict)

    @property
    def slots(self) -> int:
        return sum(line.slots for line in self.lines.values())

    def line_with(self, batch: str) -> CallLine | None:
        """The line in which the batch waits for a slot, if it does."""
        return next((line for line in self.lines.values() if batch in line.waiting), None)


class CallRouter:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._context = nodes.context
        self._clients: dict[str, AttachedClient] = {}
        self._links: dict[LinkId, AttachedClient] = {}
        self._routes: dict[str, _Route] = {}
        self._is_settled = False
        self.on_hung_up: Callable[[LinkId], None] = self.on_link_closed
        """Hears of each link that this closes, for which no `LinkClosed` comes."""

    @property
    def links(self) -> list[LinkId]:
        return list(self._links)

    def contenders(self) -> list[CallLine]:
        return [line for c in self._clients.values() for line in c.lines.values() if line.waiting]

    def wanted_packages(self) -> dict[str, Packages]:
        """By the id of their build."""
        return {b.id: each for c in self._clients.values() for each, b in c.builds.items()}

    def statuses(self) -> tuple[CallerStatus, ...]:
        running = Counter(route.client for route in self._routes.values())
        return tuple(
            CallerStatus(
                c.id,
                c.name,
                c.slots,
                c.counts.unfinished,
                c.counts.done,
                running[c],
                tuple(c.lines),
            )
            for c in self._clients.values()
        )

    def settle(self) -> None:
        self._is_settled = True
        for client in self._clients.values():
            self._give_up_seeking(client)

    def start(self, line: CallLine, member: Member) -> bool:
        """Give a free slot the line's first batch that may run there."""
        fitting = (id for id, (b, _) in line.waiting.items() if _may_run(line.client, b, member))
        if not member.could_hold(line.needs) or (id := next(fitting, None)) is None:
            return False
        batch, later = line.waiting[id]
        if not member.room.admits(held_on(member.info, line.needs, is_alone=batch.is_alone)):
            return False
        del line.waiting[id]
        line.moved_at = self._context.now
        self._add_route(batch, line, member)
        for message in (batch, *later):
            self._order(member, message)
        return True

    def on_tick(self, *, jobs_wait: bool) -> None:
        context = self._context
        for client in list(self._clients.values()):
            if client.link is None and client.has_attached:
                seconds = timing.CALLER_RETURN_SECONDS
            elif jobs_wait or any(line.client is not client for line in self.contenders()):
                seconds = timing.CALLER_SILENCE_SECONDS
            else:
                seconds = timing.LONE_CALLER_SILENCE_SECONDS
            if context.now - client.heard_at > context.patience(seconds):
                if client.slots:
                    context.log(f"stopped the calls of client {client.id}, which is gone or silent")
                self._remove(client)
            elif self._is_settled:
                for line in client.lines.values():
                    self._return_waiting(line)
                self._forget_unused_builds(client)
        self._leave_hung_nodes()

    # Nodes

    def on_node_added(self, member: Member, batches: tuple[said.HostedBatch, ...]) -> None:
        for batch in batches:
            client = self._client(batch.client)
            route = self._add_route(batch, self._line(client, batch.needs), member)
            if batch.id in client.sought:
                del client.sought[batch.id]
                self._resume(batch.id, route)
            elif client.has_attached:
                self._drop(batch.id, route)

    def check(self, batches: tuple[said.HostedBatch, ...]) -> None:
        ids = {batch.id for batch in batches}
        if len(ids) < len(batches) or not ids.isdisjoint(self._routes):
            raise PeerError("a report names a batch that is known already")

    def on_node_gone(self, member: Member, *, on_purpose: bool) -> None:
        for id, route in list(self._routes.items()):
            if route.member is member:
                self._release(id, route)
                if not route.is_dropped:
                    self._tell(route.client, said.Lost(id, may_be_the_cause=not on_purpose))

    def on_node_message(self, member: Member, message: said.FromHost) -> None:
        route = self._routes.get(message.batch)
        has_ended = isinstance(message, said.OutputBytes) and message.end is not None
        if route is None or route.member is not member:  # it was said before a handover
            if not has_ended:
                self._order(member, said.DropBatch(message.batch))
            return
        if not route.is_dropped:
            self._tell(route.client, message)
        if has_ended:
            self._release(message.batch, route)

    # Clients

    def on_request(self, link: LinkId, message: said.FromCaller) -> None:
        if isinstance(message, said.Attach):
            self._attach(link, message)
            return
        if (client := self._links.get(link)) is None:  # it has been given up, and must attach anew
            self._hang_up(link)
            return
        client.heard_at = self._context.now
        match message:
            case said.Batch():
                self._queue(client, message)
            case said.CallCounts():
                client.counts = message
            case said.Detach():
                self._remove(client)
            case _:
                self._pass_on(client, message)

    def on_heard(self, link: LinkId) -> None:
        if client := self._links.get(link):
            client.heard_at = self._context.now

    def on_link_closed(self, link: LinkId) -> None:
        if client := self._links.pop(link, None):
            client.link, client.heard_at = None, self._context.now
            for line in client.lines.values():
                line.waiting.clear()
            client.sought.clear()

    def _attach(self, link: LinkId, attach: said.Attach) -> None:
        if link in self._links:
            raise PeerError("a client attaches once on each link")
        client = self._client(attach.client)
        self._hang_up(client.link)
        self._links[link] = client
        client.link, client.name, client.has_attached = link, attach.name, True
        client.heard_at, client.sought = self._context.now, dict.fromkeys(attach.batches)
        for id, route in self._routes_of(client):
            if id in client.sought:
                del client.sought[id]
                self._resume(id, route)
            else:
                self._drop(id, route)
        if self._is_settled:
            self._give_up_seeking(client)

    def _queue(self, client: AttachedClient, batch: said.Batch) -> None:
        waits = any(each.line_with(batch.id) for each in self._clients.values())
        if batch.client != client.id or waits or batch.id in self._routes:
            raise PeerError("a batch that is not new, or not this client's")
        line = self._line(client, batch.needs)
        # Behind a batch that any node may run, there is no free slot to look for.
        if all(earlier.avoid or earlier.packages for earlier, _ in line.waiting.values()):
            self._nodes.work_added = True
        if (packages := batch.packages) in client.builds:
            client.builds[packages].used_at = self._context.now
        elif packages:
            # Any coordinator gives it the same id, so that a build outlasts a failover.
            id = hashlib.sha256(ascii((client.id, packages)).encode()).hexdigest()[:32]
            client.builds[packages] = _Build(id, self._context.now)
        if not line.waiting:
            line.moved_at = self._context.now
        line.waiting[batch.id] = batch, []

    def _pass_on(
        self, client: AttachedClient, message: said.InputBytes | said.OutputTaken | said.DropBatch
    ) -> None:
        id, is_drop = message.batch, isinstance(message, said.DropBatch)
        route = self._routes.get(id)
        if route is not None and route.client is client and not route.is_dropped:
            route.is_dropped = is_drop
            self._order(route.member, message)
        elif is_drop:
            client.sought.pop(id, None)
            if line := client.line_with(id):
                del line.waiting[id]
                self._nodes.work_added = True  # it may have held up others
        elif line := client.line_with(id):
            line.waiting[id][1].append(message)

    def _return_waiting(self, line: CallLine) -> None:
        """Give waiting batches back to their client, which then cuts and sends them anew.

        These are the batches that no node is left to run, and those that are stuck behind slow
        calls, where they could not be cancelled.
        """
        is_stuck = line.slots and self._context.now - line.moved_at > timing.STUCK_SECONDS
        for id, (batch, _) in list(line.waiting.items()):
            avoid = batch.avoid
            is_homeless = avoid and all(m.address in avoid for m in self._able(line.needs))
            if is_homeless or (is_stuck and batch.calls > 1):
                del line.waiting[id]
                self._tell(line.client, said.Lost(id, may_have_run=False))

    def _forget_unused_builds(self, client: AttachedClient) -> None:
        waiting = (batch for line in client.lines.values() for batch, _ in line.waiting.values())
        now, needed = self._context.now, {batch.packages for batch in waiting}
        for packages, build in list(client.builds.items()):
            if packages in needed:
                build.used_at = now
            elif now - build.used_at > timing.UNUSED_BUILD_SECONDS:
                del client.builds[packages]

    def _leave_hung_nodes(self) -> None:
        now = self._context.now
        for id, route in self._routes.items():
            if (
                route.member.is_hung(now)
                and not route.is_dropped
                and any(self._able(route.line.needs))
            ):
                self._drop(id, route)
                self._tell(route.client, said.Lost(id, may_be_the_cause=False))

    def _able(self, needs: Needs) -> Iterator[Member]:
        members, now = self._nodes.members.values(), self._context.now
        return (
            member for member in members if member.could_hold(needs) and not member.is_hung(now)
        )

    def _give_up_seeking(self, client: AttachedClient) -> None:
        for id in client.sought:
            self._tell(client, said.Lost(id))
        client.sought.clear()

    def _remove(self, client: AttachedClient) -> None:
        self._hang_up(client.link)
        for id, route in self._routes_of(client):
            self._drop(id, route)
        del self._clients[client.id]

    def _hang_up(self, link: LinkId | None) -> None:
        if link is not None:
            self._context.emit(Close(link))
            self.on_hung_up(link)

    def _client(self, id: str) -> AttachedClient:
        if id not in self._clients:
            self._clients[id] = AttachedClient(id, self._context.now)
        return self._clients[id]

    def _line(self, client: AttachedClient, needs: Needs) -> CallLine:
        if needs not in client.lines:
            lines = client.lines.items()
            client.lines = {each: line for each, line in lines if line.waiting or line.slots}
            client.lines[needs] = CallLine(self, client, needs)
        return client.lines[needs]

    def _routes_of(self, client: AttachedClient) -> list[tuple[str, _Route]]:
        return [
            (id, r) for id, r in self._routes.items() if r.client is client and not r.is_dropped
        ]

    def _add_route(
        self, batch: said.Batch | said.HostedBatch, line: CallLine, member: Member
    ) -> _Route:
        held = held_on(member.info, line.needs, is_alone=batch.is_alone)
        route = self._routes[batch.id] = _Route(line, member, held.cpus)
        line.slots += held.cpus
        member.room.take(route, held)
        return route

    def _release(self, id: str, route: _Route) -> None:
        del self._routes[id]
        route.line.slots -= route.slots
        route.member.room.give_back(route)
        if self._nodes.members.get(route.member.address) is route.member:
            self._nodes.freed[route.member] = None

    def _resume(self, id: str, route: _Route) -> None:
        self._order(route.member, said.Resume(id))
        self._tell(route.client, said.Resume(id))

    def _drop(self, id: str, route: _Route) -> None:
        route.is_dropped = True
        self._order(route.member, said.DropBatch(id))

    def _order(self, member: Member, message: said.ToHost) -> None:
        self._nodes.flush()  # what was dropped to make room goes first
        self._context.send(member.link, message)

    def _tell(self, client: AttachedClient, message: said.ToCaller) -> None:
        if client.link is not None:
            self._context.send(client.link, message)


def _may_run(client: AttachedClient, batch: said.Batch, member: Member) -> bool:
    """Whether the node may get the batch. If its build has failed, it ends it with the reason."""
    if member.address in batch.avoid:
        return False
    return not batch.packages or (
        member.build_state(client.builds[batch.packages].id) in ("built", "failed")
    )
