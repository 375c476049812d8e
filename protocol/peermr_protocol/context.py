"""The clock and the outbox that all parts of one node's state machine share."""

from collections import deque
from typing import Literal

from peermr_protocol import timing
from peermr_protocol.events import Effect, LinkId, Log, Send
from peermr_protocol.records.messages import Message
from peermr_protocol.records.status import NodeInfo

# A coordinator also works. It talks to itself on this link, as it would to any other node.
LOCAL: LinkId = 0


class Context:
    def __init__(self, info: NodeInfo, wall: float) -> None:
        self.info = info
        self.address = info.address
        self.wall = wall  # for people to read
        self.now = 0.0  # for timers: it stands still during a stall, and never runs backwards
        self.local: deque[Message] = deque()
        self._effects: list[Effect] = []
        self._ids = 0

    def advance(self, wall: float) -> None:
        self.now += min(max(wall - self.wall, 0.0), timing.STALL_SECONDS)
        self.wall = wall

    def emit(self, effect: Effect) -> None:
        self._effects.append(effect)

    def send(self, link: LinkId, message: Message) -> None:
        if link == LOCAL:
            self.local.append(message)
        else:
            self._effects.append(Send(link, message))

    def log(self, text: str, level: Literal["debug", "info", "warning"] = "info") -> None:
        self._effects.append(Log(text, level))

    def new_id(self) -> str:
        self._ids += 1
        return f"{self.info.incarnation[:32]}-{self._ids}"

    def take_effects(self) -> list[Effect]:
        effects, self._effects = self._effects, []
        return effects
