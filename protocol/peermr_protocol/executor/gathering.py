"""One reducer's fetches: which regions it still lacks, and how it tries to get them."""

from collections.abc import Iterable
from dataclasses import dataclass

from peermr_protocol import timing
from peermr_protocol.events import Fetch, FetchEnded
from peermr_protocol.records.attempts import Attempt, Location
from peermr_protocol.records.lineage import digest_of


@dataclass(slots=True)
class _FailingSource:
    since: float
    retry_at: float = 0.0
    relay: bool = False


class Gathering:
    def __init__(self, attempt: Attempt, maps: int) -> None:
        self.attempt = attempt
        self.size = 0
        self.announced = False
        self.fetched: dict[int, Location] = {}
        self._maps = maps
        self._targets: dict[int, Location] = {}
        self._wanted: dict[str, dict[int, Location]] = {}  # by source
        self._busy: dict[str, float] = {}  # by source: since when
        self._failing: dict[str, _FailingSource] = {}

    @property
    def complete(self) -> bool:
        return len(self.fetched) == self._maps

    def locations(self) -> tuple[Location, ...]:
        assert self.complete
        return tuple(self.fetched[index] for index in range(self._maps))

    def digest(self) -> str:
        return digest_of(location.digest for location in self.locations())

    def want(self, locations: Iterable[Location]) -> None:
        for location in locations:
            have = self.fetched.get(location.index)
            if have is None or have.digest != location.digest:
                self._mark_missing(location.index)
                self._targets[location.index] = location
                self._wanted.setdefault(location.node, {})[location.index] = location

    def forget_output(self, output: Attempt) -> None:
        """A map output on this node is deleted. Its regions were to be read in place."""
        have = self.fetched.get(output.index)
        if have is not None and have.attempt == output.id:
            self._mark_missing(output.index)
        # The coordinator cannot know whether this reducer depended on that output. It now takes
        # the reducer as not ready, until it is told again.
        self.announced = False

    def restart(self) -> None:
        """A new coordinator will send all locations again."""
        self._targets.clear()
        self._wanted.clear()
        self._failing.clear()
        self.announced = False

    def due_fetches(self, now: float, relay: str | None) -> list[Fetch]:
        """One request at a time to each source, for all that is wanted from it."""
        fetches = []
        for source, wanted in self._wanted.items():
            failing = self._failing.get(source)
            if source not in self._busy and (failing is None or failing.retry_at <= now):
                via = relay if failing and failing.relay and relay != source else None
                fetches.append(Fetch(self.attempt, source, tuple(wanted.values()), via))
                self._busy[source] = now
        return fetches

    def slow_sources(self, now: float) -> list[str]:
        since = now - timing.LONG_TRANSFER_SECONDS
        return [node for node, at in self._busy.items() if at < since and node in self._wanted]

    def on_fetch_ended(
        self, event: FetchEnded, now: float, patience_seconds: float
    ) -> tuple[Location, ...]:
        """Returns the locations that have now been out of reach for too long."""
        self._busy.pop(event.source, None)
        self.size += event.size
        for location in event.fetched:
            target = self._targets.get(location.index)
            if target is not None and target.digest == location.digest:
                self._stop_fetching(location.index)
                self.fetched[location.index] = location
        for location in event.missing:
            if self._targets.get(location.index) == location:
                self._stop_fetching(location.index)
        if event.fetched or event.missing:
            if event.source in self._failing:  # stay on the route that worked
                self._failing[event.source].since = now
            return ()
        failing = self._failing.setdefault(event.source, _FailingSource(now))
        failing.relay = not failing.relay
        failing.retry_at = now + timing.FETCH_RETRY_SECONDS
        if now - failing.since < patience_seconds:
            return ()
        failing.since = now
        return tuple(self._wanted.get(event.source, {}).values())

    def _mark_missing(self, index: int) -> None:
        self.fetched.pop(index, None)
        self._stop_fetching(index)
        self.announced = False

    def _stop_fetching(self, index: int) -> None:
        if target := self._targets.pop(index, None):
            del self._wanted[target.node][index]
            if not self._wanted[target.node]:
                del self._wanted[target.node]
