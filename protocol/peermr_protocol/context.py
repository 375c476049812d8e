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
    def __init__(self, info: NodeInfo, wall: float, start_delay_seconds: float = 0.0) -> None:
        self.info = info
        self.address = info.address
        self.wall = wall  # for people to read
        self.now = 0.0  # for timers: it stands still during a stall, and never runs backwards
        self.local: deque[Message] = deque()
        self._effects: list[Effect] = []
        self._ids = 0
        self._ticked_at = wall
        self.lag_seconds = 0.0  # how late ticks and heartbeats have lately been
        self.crawl_rate: float | None = None  # bytes a second, while transfers to this node crawl
        self.runs_calls = False
        self._starting_until = min(
            max(start_delay_seconds, timing.MIN_START_DELAY_SECONDS), timing.MAX_START_DELAY_SECONDS
        )

    def advance(self, wall: float) -> None:
        self.now += min(max(wall - self.wall, 0.0), timing.STALL_SECONDS)
        self.wall = wall

    def on_tick(self) -> None:
        self.lag_seconds *= 0.5 ** (timing.TICK_SECONDS / timing.LAG_HALF_LIFE_SECONDS)
        self.note_lag(self.wall - self._ticked_at - timing.TICK_SECONDS)
        self._ticked_at = self.wall

    def note_lag(self, seconds: float) -> None:
        """Something came this much later than it was due."""
        was_suspended = seconds > timing.MAX_LAG_SECONDS + self.lag_seconds
        if seconds > self.lag_seconds and not was_suspended:
            most = min(2 * self.lag_seconds + timing.FIRST_LAG_SECONDS, timing.MAX_LAG_SECONDS)
            self.lag_seconds = min(seconds, most)

    def share_lag(self, seconds: float) -> None:
        """Take on the lag that the coordinator has measured, if that is greater."""
        self.lag_seconds = max(self.lag_seconds, min(seconds, timing.MAX_LAG_SECONDS))

    def note_incoming(self, rate: float | None) -> None:
        self.crawl_rate = rate if rate and rate < timing.CRAWL_BYTES_PER_SECOND else None
        if rate is not None and rate < timing.CONGESTED_BYTES_PER_SECOND:
            self.lag_seconds = timing.MAX_LAG_SECONDS

    def patience(self, seconds: float) -> float:
        """A wait or a deadline for another node, made longer by the lag that this one sees."""
        return seconds + timing.LAG_FACTOR * self.lag_seconds

    @property
    def is_starting(self) -> bool:
        """Whether the nodes that were started together with this one may not be up yet."""
        return self.now < self._starting_until

    def stop_starting(self) -> None:
        self._starting_until = 0.0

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
