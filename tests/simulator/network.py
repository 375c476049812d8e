"""Links that deliver in order, or break, or go silent, and the cuts between hosts.

A host has an `address`, a `process`, and the methods `on_message(end, message)`, `on_heard(end)`
and `on_closed(end, reason)`. One that listens also has `accept(end)` and `is_powered`.
"""

import math
from collections import deque

from peermr.net.link import PIECE_BYTES, TELL_SECONDS
from peermr_protocol import timing, wire
from peermr_protocol.records.calls import CallMessage
from tests.simulator.bandwidth import Bandwidth
from tests.simulator.clock import Process, sleep

REQUEST_SECONDS = 7.0  # until a call that gets no answer is given up

_HANG_UP = object()


def _is_of_calls(message):
    return isinstance(message, CallMessage)


class End:
    """One end of a link. It belongs to one life of its host."""

    def __init__(self, host, number):
        self.host = host
        self.address = host.address
        self.process = host.process
        self.number = number
        self.is_open = True
        self.has_spoken = False  # until then the protocol does not know of an accepted link
        self.peer = None
        self.unsent = []  # until the dial succeeds
        self.arriving = deque()
        self.crawling = deque()  # on a slow link: each message with its bytes that are yet to go


class Network:
    def __init__(self, clock):
        self._clock = clock
        self._random = clock.random.random
        self._wires = Process(clock)
        self._held_up = []
        self._incoming = {}  # by address: the rate of its last long transfer, and when that moved
        self.hosts = {}
        self.cuts = set()  # (sender, receiver)
        self.choked = set()  # hosts whose links work, but which serve no regions or blocks
        self.hidden = set()  # hosts that can dial, but not be dialled
        self.bandwidth = Bandwidth(self._wires.after)
        self.delay_seconds = 0.002
        self.lag_chance = 0.0
        self.packs_messages = False
        self.garble = None
        """If set, it is called with each receiver and message, and returns what arrives."""

    def delay(self):
        if self.lag_chance and self._random() < self.lag_chance:
            return self._random() ** 3 * 2.0
        return self.delay_seconds * (0.1 + self._random())

    def cut(self, senders, receivers, *, both_ways=True):
        pairs = {(a, b) for a in senders for b in receivers if a != b}
        self.cuts |= pairs | {(b, a) for a, b in pairs if both_ways}

    def heal(self):
        """What a cut held up is sent again, as TCP would, unless the sender has given up."""
        self.cuts.clear()
        self.choked.clear()
        held_up, self._held_up = self._held_up, []
        for end in held_up:
            if end.peer.is_open or self._random() < 0.5:
                end.process.after(self._random() * 0.5, self._deliver, end)

    def hide(self, host):
        """As a new firewall does, which also breaks the links that the host had accepted."""
        self.hidden.add(host.address)
        for number, end in host.links.items():
            if number < 0:
                self.reset(end)

    def is_connected(self, one, other):
        return (one, other) not in self.cuts and (other, one) not in self.cuts

    def responsive(self, caller, address):
        """The host at the address, if it would answer the caller right now."""
        host = self.hosts.get(address)
        return host if host and host.process.responsive and self._gets_to(caller, address) else None

    def call(self, caller, address):
        """Spend the time of one request. Returns the host if it answers."""
        sleep(self.delay())
        if address in self.choked:
            return None
        if not self.responsive(caller, address) and not self._refuses(caller, address):
            sleep(REQUEST_SECONDS)
        return self.responsive(caller, address)

    def carry(self, sender, receiver, size):
        """Spend the time that a request's bytes take between two hosts. False if it breaks off."""
        one, other, lives = sender.address, receiver.address, (sender.process, receiver.process)

        long_from = self._clock.now + timing.LONG_TRANSFER_SECONDS

        def goes_on():
            if self._clock.now >= long_from:
                self._incoming[other] = self.bandwidth.rate(one, other), self._clock.now
            return self.is_connected(one, other) and all(life.alive for life in lives)

        return self.bandwidth.transfer(one, other, size, goes_on)

    def incoming_rate(self, address):
        rate, at = self._incoming.get(address, (None, 0.0))
        return rate if self._clock.now - at < 0.6 else None

    def dial(self, host, number, address):
        end = End(host, number)
        self._wires.after(self.delay(), self._connect, end, address)
        return end

    def send(self, end, message):
        if self.packs_messages and message is not _HANG_UP:
            sent, message = message, wire.unpack_message(wire.pack(message))
            assert message == sent, f"{sent} changed on the wire"
        if end.peer is None:
            end.unsent.append(message)
        else:
            self._transmit(end, message)

    def close(self, end):
        if end.is_open:
            end.is_open = False
            self.send(end, _HANG_UP)

    def reset(self, end):
        """Break a link. Some of what is on its way is lost, and each end learns in its own time."""
        for side in filter(None, (end, end.peer)):
            for _ in range(int(self._random() * (len(side.arriving) + 1))):
                side.arriving.pop()
            side.crawling.clear()
            side.arriving.append(_HANG_UP)
            side.process.after(self.delay(), self._deliver, side)

    def _refuses(self, caller, address):
        host = self.hosts.get(address)
        is_down = host is None or (host.is_powered and not host.process.alive)
        return is_down and self._gets_to(caller, address)

    def _gets_to(self, caller, address):
        is_shut_out = address in self.hidden and caller != address
        return self.is_connected(caller, address) and not is_shut_out

    def _transmit(self, end, message):
        if not end.crawling and self.bandwidth.share(end.address, end.peer.address) == math.inf:
            self._hand_over(end, message)
            return
        size = 0 if message is _HANG_UP else len(wire.pack(message))
        place = len(end.crawling)
        if end.address in self.hosts and not (message is _HANG_UP or _is_of_calls(message)):
            while place > 1 and _is_of_calls(end.crawling[place - 1][0]):  # as in a node's outbox
                place -= 1
        end.crawling.insert(place, [message, size])
        if len(end.crawling) == 1:
            self._crawl(end)

    def _crawl(self, end):
        """Send the next few pieces of the first message."""
        first, rate = end.crawling[0], self.bandwidth.share(end.address, end.peer.address)
        size = min(first[1], max(rate * TELL_SECONDS, PIECE_BYTES))
        self._wires.after(size / rate, self._crawled, end, first, size)

    def _crawled(self, end, first, size):
        if not end.crawling or end.crawling[0] is not first:
            return
        first[1] -= size
        if not first[1]:
            self._hand_over(end, end.crawling.popleft()[0])
        elif not (end.is_open and end.peer.is_open):
            self.reset(end)  # nobody waits long for a link that is being closed
        elif self.is_connected(end.address, end.peer.address) and end.peer.process.responsive:
            for side in (end.peer, end):
                side.process.after(self.delay(), side.host.on_heard, side)
        if end.crawling:
            self._crawl(end)

    def _hand_over(self, end, message):
        seconds = self.delay() + self.bandwidth.queue_seconds(end.address, end.peer.address)
        end.peer.arriving.append(message)
        end.peer.process.after(seconds, self._deliver, end.peer)

    def _connect(self, end, address):
        if not (end.is_open and end.process.alive):
            return
        if host := self.responsive(end.address, address):
            end.peer = End(host, None)
            end.peer.peer = end
            host.accept(end.peer)
            for side in (host, end.host):
                if side.address in self.hosts:
                    side.on_connected()
            for message in end.unsent:
                self._transmit(end, message)
        elif self._refuses(end.address, address):
            end.process.after(self.delay(), self._lose, end, "no connection")
        else:
            self._wires.after(1.0, self._connect, end, address)

    def _deliver(self, end):
        """Always the oldest message, so that delays reorder links but never a link's messages."""
        if not (end.is_open and end.arriving):
            return
        if self.cuts and end.peer and (end.peer.address, end.address) in self.cuts:
            self._held_up.append(end)
        elif (message := end.arriving.popleft()) is _HANG_UP:
            self._lose(end, "the link closed")
        else:
            end.host.on_message(end, self.garble(end.host, message) if self.garble else message)

    def _lose(self, end, reason):
        if end.is_open:
            self.close(end)
            end.host.on_closed(end, reason)
