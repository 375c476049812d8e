#!/usr/bin/env python3
"""Measure the real coordinator on a cluster too large to start: events per second, and memory.

The nodes are stand-ins that finish whatever they are given, in a seeded order, after a simulated
while. Only the time inside the coordinator's state machine is counted.
"""

import argparse
import heapq
import itertools
import random
import resource
import time

from peermr_protocol import events, timing
from peermr_protocol.node import Node
from peermr_protocol.records import messages
from peermr_protocol.records.attempts import (
    HEAT_COLUMNS,
    Attempt,
    AttemptResult,
    MapOutput,
    Order,
    Part,
    Receipt,
    Survey,
    Tally,
)
from peermr_protocol.records.lineage import digest_of
from peermr_protocol.records.spec import Claim, Code, JobSpec, Source, Split, Stage, StageInput
from peermr_protocol.records.status import JobStatus, NodeInfo

SLOTS = 2


def hello(address: str) -> messages.Hello:
    return messages.Hello(NodeInfo(address, "i", SLOTS), 0, None, (), (), ())


class StandIns:
    """Every node but the coordinator, which has no slots of its own."""

    def __init__(self, maps: int, reducers: int, nodes: int) -> None:
        self.maps, self.reducers = maps, reducers
        self.digest = digest_of(map(str, range(maps)))
        self.random = random.Random(1)
        self.queue: list[tuple[float, int, events.Event]] = []
        self.order = itertools.count()
        self.now = 0.0
        self.locations: dict[int, int] = {}
        self.gathering: dict[int, list[Attempt]] = {}
        self.outcome: JobStatus | None = None
        self.post(0.0, events.Tick())
        for link in range(-1, -nodes - 1, -1):
            self.post(0.0, events.Received(link, hello(f"node{-link}:1")))
            self.post(0.0, events.Received(link, messages.Report()))
        self.post(1.0, events.Received(-nodes - 1, messages.Submit(self.spec())))

    def spec(self) -> JobSpec:
        splits = tuple((Split(0, i << 26, (i + 1) << 26),) for i in range(self.maps))
        sources = (Source("/in", self.maps << 26, "v"),)
        read = StageInput((0, self.maps), splits=(0, self.maps))
        stages = (Stage(0, self.maps, self.reducers, (read,)),)
        code, claim = Code("file", "job.py", {}), Claim("job", "/out", 0, "host")
        return JobSpec("job", "job", 0.0, code, sources, splits, stages, claim)

    def post(self, delay: float, event: events.Event) -> None:
        heapq.heappush(self.queue, (self.now + delay, next(self.order), event))

    def next_event(self) -> events.Event:
        self.now, _, event = heapq.heappop(self.queue)
        if isinstance(event, events.Tick):
            self.post(timing.TICK_SECONDS, event)
        return event

    def perform(self, effect: events.Effect) -> None:
        match effect:
            case events.Send(link, message):
                self.receive(link, message)
            case events.Dial(link, address):
                self.post(0.001, events.Received(link, hello(address)))
                self.post(0.001, events.Received(link, messages.Bye()))
            case events.CheckDisk():
                self.post(0.001, events.DiskAnswered())
            case events.StartAttempt(_, order):
                self.post(0.01, events.AttemptEnded(order.attempt.id, self.result(order)))
            case events.StoreOutcome(outcome):
                self.outcome = outcome

    def receive(self, link: int, message: messages.Message) -> None:
        match message:
            case messages.Heartbeat():
                self.post(0.001, events.Received(link, messages.Pulse()))
            case messages.Run(order):
                ended = messages.Ended(order.attempt, self.result(order))
                self.post(self.random.uniform(1, 2), events.Received(link, ended))
            case messages.Gather(attempt):
                self.gathering.setdefault(link, []).append(attempt)
            case messages.Locations():
                self.locations[link] = self.locations.get(link, 0) + len(message.locations)
        if self.locations.get(link, 0) >= self.maps:
            for attempt in self.gathering.pop(link, ()):
                gathered = messages.Gathered(attempt, self.digest, 1 << 28)
                self.post(self.random.uniform(0, 0.5), events.Received(link, gathered))

    def result(self, order: Order) -> AttemptResult:
        attempt, tally = order.attempt, Tally({"records": 1000})
        if attempt.kind == "map":
            heat = tuple(range(1000, 1000 + min(self.reducers, HEAT_COLUMNS)))
            return MapOutput(attempt, str(attempt.index), tally, 1.5, self.now, heat)
        if attempt.kind == "reduce":
            part = Part(attempt.id, 1 << 28, "checksum")
            return Receipt(attempt, order.digest, part, tally, order.map_tally, 1.5, self.now)
        return order.verdict or Survey(None)


def measure(maps: int, reducers: int, nodes: int) -> str:
    coordinator = Node(NodeInfo("coordinator:1", "i", 0), [], events.Saved(), 0.0)
    cluster = StandIns(maps, reducers, nodes)
    seconds = {"task": 0.0, "other": 0.0}
    counts = {"task": 0, "other": 0}
    while cluster.outcome is None:
        event = cluster.next_event()
        before = time.process_time()
        effects = coordinator.handle(event, cluster.now)
        message = getattr(event, "message", None)
        kind = "task" if isinstance(message, messages.Ended | messages.Gathered) else "other"
        seconds[kind] += time.process_time() - before
        counts[kind] += 1
        for effect in effects:
            cluster.perform(effect)
    assert cluster.outcome.state == "succeeded", cluster.outcome
    assert cluster.outcome.attempts.started == maps + reducers, cluster.outcome
    rate = sum(counts.values()) / sum(seconds.values())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return (
        f"M={maps:<6} R={reducers} nodes={nodes}: {rate:,.0f} events/s, "
        f"{seconds['task'] / counts['task'] * 1e6:.0f} µs per task event, peak {peak} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maps", type=int, nargs="+", default=[3_750, 15_000, 60_000])
    parser.add_argument("--reducers", type=int, default=4_000)
    parser.add_argument("--nodes", type=int, default=1_000)
    arguments = parser.parse_args()
    for maps in arguments.maps:
        print(measure(maps, arguments.reducers, arguments.nodes), flush=True)


if __name__ == "__main__":
    main()
