"""The batches that a node runs. They go on during an election, but keep their output till after."""

from msgspec import Struct

from peermr_protocol import events
from peermr_protocol.calls.stream import StreamEnd
from peermr_protocol.context import Context
from peermr_protocol.events import LinkId
from peermr_protocol.records import calls as said
from peermr_protocol.records.calls import BatchEnd, InputTaken, OutputBytes
from peermr_protocol.wire import PeerError


class _Hosted(Struct):
    reported: said.HostedBatch
    stream: StreamEnd[OutputBytes]
    fed: int = 0  # as the client was last told
    is_routed: bool = True  # the coordinator has a way to its client
    is_paused: bool = False
    has_ended: bool = False


class BatchHost:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._link: LinkId | None = None
        self._batches: dict[str, _Hosted] = {}

    def attach(self, link: LinkId) -> tuple[said.HostedBatch, ...]:
        """Start taking batches on a link. Returns those under way, for the node's report."""
        self._link = link
        return tuple(batch.reported for batch in self._batches.values())

    def detach(self) -> None:
        self._link = None
        for batch in self._batches.values():
            batch.is_routed = False

    def on_message(self, message: said.ToHost) -> None:
        if isinstance(message, said.Batch):
            if message.id in self._batches:
                raise PeerError("an order reuses the id of a batch")
            reported = said.HostedBatch(message.id, message.client, message.needs, message.is_alone)
            self._batches[message.id] = _Hosted(reported, StreamEnd(message.window_bytes))
            self._context.runs_calls = True
            self._context.emit(events.StartBatch(message))
            return
        id = message.batch
        if (batch := self._batches.get(id)) is None:
            return
        match message:
            case said.InputBytes() if batch.stream.receive(message) and not batch.has_ended:
                count = batch.stream.received if batch.stream.owes_answer() else None
                self._context.emit(events.FeedBatch(id, message.data, count))
            case said.OutputTaken(_, taken):
                batch.stream.on_taken(taken)
                self._pace(id, batch)
            case said.Resume():
                batch.is_routed = True
                self._tell(InputTaken(id, batch.fed))
                for earlier in batch.stream.untaken:
                    self._tell(earlier)
                self._forget_if_ended(id, batch)
            case said.DropBatch():
                self._forget(id)
                if not batch.has_ended:
                    self._context.emit(events.KillBatch(id))
                self._tell(OutputBytes(id, batch.stream.sent, end=BatchEnd(self._context.address)))

    def on_fed(self, event: events.BatchFed) -> None:
        if batch := self._batches.get(event.batch):
            batch.fed = event.count
            self._tell(InputTaken(event.batch, event.count))

    def on_output(self, event: events.BatchOutput) -> None:
        id = event.batch
        if (batch := self._batches.get(id)) is None:
            return
        end = BatchEnd(self._context.address, event.failure) if event.is_last else None
        message = OutputBytes(
            id, batch.stream.sent, event.data, event.printed, event.kept, event.seconds, end
        )
        batch.stream.on_sent(message)
        batch.has_ended = event.is_last
        self._pace(id, batch)
        if batch.is_routed:
            self._tell(message)
            self._forget_if_ended(id, batch)

    def _pace(self, id: str, batch: _Hosted) -> None:
        if batch.is_paused == batch.stream.has_room and not batch.has_ended:
            batch.is_paused = not batch.is_paused
            self._context.emit(events.PauseBatch(id, batch.is_paused))

    def _forget_if_ended(self, id: str, batch: _Hosted) -> None:
        if batch.has_ended:
            self._forget(id)

    def _forget(self, id: str) -> None:
        del self._batches[id]
        self._context.runs_calls = bool(self._batches)

    def _tell(self, message: said.FromHost) -> None:
        if self._link is not None:
            self._context.send(self._link, message)
