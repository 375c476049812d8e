"""When to look for the absent nodes again."""

import math
from collections.abc import Mapping

from msgspec import Struct

from peermr_protocol import timing
from peermr_protocol.context import Context


class BackOff(Struct):
    """The dials to one address, with a pause between them that doubles up to a bound."""

    next_at: float = -math.inf
    pause_seconds: float = timing.FIRST_PROBE_SECONDS

    def take_turn(self, now: float) -> bool:
        if now < self.next_at:
            return False
        self.next_at = now + self.pause_seconds
        self.pause_seconds = min(2 * self.pause_seconds, timing.MAX_PROBE_SECONDS)
        return True


class Probes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._back_offs: dict[str, BackOff] = {}
        self._next_slow_probe_at = context.now

    def due(self, absent_since: Mapping[str, float], dialling: set[str]) -> list[str]:
        """The addresses to probe now. One that is no longer absent loses its back-off."""
        if not absent_since:  # as on nearly every tick
            self._back_offs.clear()
            return []
        now, earlier = self._context.now, self._back_offs
        self._back_offs = {address: earlier.get(address) or BackOff() for address in absent_since}
        room = min(timing.PROBES_PER_TICK, timing.MAX_OPEN_PROBES - len(dialling))
        due: list[str] = []
        for address, back_off in sorted(self._back_offs.items(), key=lambda item: item[1].next_at):
            if len(due) >= room or now < back_off.next_at:
                break
            if address in dialling:
                continue
            if now - absent_since[address] > timing.LONG_ABSENT_SECONDS:
                if now < self._next_slow_probe_at:
                    continue
                self._next_slow_probe_at = now + timing.SLOW_PROBE_SECONDS
            back_off.take_turn(now)
            due.append(address)
        return due
