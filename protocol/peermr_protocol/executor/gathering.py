"""One reducer's fetches: which regions it still lacks, and how it tries to get them."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from peermr_protocol import timing
from peermr_protocol.events import Fetch, FetchEnded
from peermr_protocol.records.attempts import Attempt, Location
from peermr_protocol.records.lineage import digest_of


class _FailingSource(Struct):
    since: float
    retry_at: float = 0.0
    relay: bool = False


class Gathering:
    """One reducer's fetches. The maps of a location are fetched and given up together."""

    def __init__(self, attempt: Attempt, maps: int, known: Mapping[int, Location]) -> None:
        """`known` has, at any time, the latest location of each map. No two of them overlap."""
        self.attempt = attempt
        self.size = 0
        self.announced = False
        self.fetched: dict[int, Location] = {}  # by map, as the targets are
        self._known = known
        self._maps = maps
        self._targets: dict[int, Location] = {}
        self._wanted: dict[str, dict[int, Location]] = {}  # by source, and by first map
        self._busy: dict[str, float] = {}  # by source: since when
        self._failing: dict[str, _FailingSource] = {}

    @property
    def complete(self) -> bool:
        return len(self.fetched) == self._maps

    def locations(self) -> tuple[Location, ...]:
        assert self.complete
        in_order = map(self.fetched.__getitem__, range(self._maps))
        return tuple(at for index, at in enumerate(in_order) if at.index == index)

    def digest(self) -> str:
        return digest_of(digest for location in self.locations() for digest in location.digests)

    def want(self, maps: Iterable[int]) -> None:
        """Fetch the known locations of these maps, unless equal outputs have been fetched."""
        pending = list(maps)
        for index in pending:
            location = self._known.get(index)
            if location is None or self._targets.get(index) is location or self._has(location):
                continue
            # What overlaps it is given up, and its other maps may be known to lie elsewhere.
            pending += self._mark_missing(location.maps)
            self._targets.update(dict.fromkeys(location.maps, location))
            self._wanted.setdefault(location.node, {})[location.index] = location

    def forget_output(self, output: Attempt) -> None:
        """A map output on this node is deleted. Its regions were to be read in place."""
        have = self.fetched.get(output.index)
        if have is not None and have.attempt == output.id:
            # Another node may hold equal outputs, which were not fetched while this one was here.
            self.want(self._mark_missing(have.maps))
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
            if target and (target.index, target.digests) == (location.index, location.digests):
                self._stop_fetching(target)
                self.fetched.update(dict.fromkeys(location.maps, location))
        for location in event.missing:
            if self._targets.get(location.index) == location:
                self._stop_fetching(location)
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

    def _has(self, location: Location) -> bool:
        return all(
            (have := self.fetched.get(index)) and have.digest_of(index) == digest
            for index, digest in enumerate(location.digests, location.index)
        )

    def _mark_missing(self, maps: range) -> list[int]:
        """Give up every location that holds one of these. Returns all the maps that they held."""
        self.announced = False
        missing: list[int] = []
        for index in maps:
            if have := self.fetched.get(index):
                missing += have.maps
                for each in have.maps:
                    del self.fetched[each]
            elif target := self._targets.get(index):
                missing += target.maps
                self._stop_fetching(target)
        return missing

    def _stop_fetching(self, target: Location) -> None:
        for index in target.maps:
            del self._targets[index]
        del self._wanted[target.node][target.index]
        if not self._wanted[target.node]:
            del self._wanted[target.node]
