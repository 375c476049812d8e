"""One end of a batch's stream: it numbers what it sends, and keeps that until it has been taken."""

from collections import deque
from typing import Generic, TypeVar

from peermr_protocol.records.calls import InputBytes, OutputBytes

Sent = TypeVar("Sent", InputBytes, OutputBytes)

_OVERHEAD_BYTES = 200  # so that a window also bounds the number of small messages


class StreamEnd(Generic[Sent]):
    def __init__(self, window_bytes: int) -> None:
        self._window_bytes = window_bytes
        self.sent = 0
        self.received = 0
        self.untaken: deque[Sent] = deque()  # of those sent
        self._untaken_bytes = 0
        self._unanswered_bytes = 0

    @property
    def has_room(self) -> bool:
        return self._untaken_bytes < self._window_bytes

    def on_sent(self, message: Sent) -> None:
        self.sent += 1
        self.untaken.append(message)
        self._untaken_bytes += _weight(message)

    def on_taken(self, count: int) -> None:
        while self.untaken and self.untaken[0].number < count:
            self._untaken_bytes -= _weight(self.untaken.popleft())

    def receive(self, message: InputBytes | OutputBytes) -> bool:
        """Take a message if it is the next in order. Any other is a repeat, or will be repeated."""
        if message.number != self.received:
            return False
        self.received += 1
        self._unanswered_bytes += _weight(message)
        return True

    def owes_answer(self) -> bool:
        """True once for each half window that has been received."""
        is_due = 2 * self._unanswered_bytes >= self._window_bytes
        if is_due:
            self._unanswered_bytes = 0
        return is_due


def _weight(message: InputBytes | OutputBytes) -> int:
    printed = message.printed if isinstance(message, OutputBytes) else b""
    return len(message.data) + len(printed) + _OVERHEAD_BYTES
