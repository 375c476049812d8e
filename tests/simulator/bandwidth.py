"""How fast each host sends and receives, and how long that makes messages and transfers take."""

import math
from collections import Counter

from tests.simulator.clock import sleep

# What a transfer keeps queued on a slow link, in front of every message that goes the same way.
QUEUE_SECONDS = 0.3

_SLICE_SECONDS = 0.5


class Bandwidth:
    def __init__(self, after):
        self._after = after  # it also runs for a sender that has died
        self._rates = {}  # in bytes a second, by address and "up" or "down"
        self._transfers = Counter()

    def limit(self, address, up, down=None):
        self._rates[address, "up"], self._rates[address, "down"] = up, down or up

    def lift(self, address):
        for way in ("up", "down"):
            self._rates.pop((address, way), None)

    def is_limited(self, address):
        return (address, "up") in self._rates

    def queue_seconds(self, sender, receiver):
        ways = self._limited_ways(sender, receiver)
        return QUEUE_SECONDS if any(self._transfers[way] for way in ways) else 0.0

    def rate(self, sender, receiver):
        return min((self._rates[way] for way in self._limited_ways(sender, receiver)), default=None)

    def share(self, sender, receiver):
        """The rate that one more flow gets beside the transfers under way."""
        ways = self._limited_ways(sender, receiver)
        shares = (self._rates[way] / (self._transfers[way] + 1) for way in ways)
        return min(shares, default=math.inf)

    def transfer(self, sender, receiver, size, goes_on):
        """Spend the time that these bytes take. Returns False if `goes_on()` ceases to hold."""
        ways = (sender, "up"), (receiver, "down")
        while (rate := self.share(sender, receiver)) < math.inf and size > 0:
            seconds = min(size / rate, _SLICE_SECONDS)
            size -= rate * _SLICE_SECONDS
            self._transfers.update(ways)
            self._after(seconds, self._transfers.subtract, ways)
            sleep(seconds)
            if not goes_on():
                return False
        return True

    def _limited_ways(self, sender, receiver):
        if not self._rates or sender == receiver:
            return ()
        return [way for way in ((sender, "up"), (receiver, "down")) if way in self._rates]
