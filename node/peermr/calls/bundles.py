"""A bundle that has been sent: taking in the reports on it."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from peermr.calls.lanes import LaneWork
from peermr.calls.outcomes import all_returned, opened
from peermr.calls.setups import ClientsSetup
from peermr.engine.calls.forms import LOST, REPORT, unpacked
from peermr.errors import CallFailed
from peermr.job.sharing.stored import Stored

if TYPE_CHECKING:
    from peermr.calls.sweeps import Sweep


class RaisedByCall(NamedTuple):
    """A call's exception, told apart from an exception that a call returned."""

    error: BaseException


class ResultRange(NamedTuple):
    """The results of neighbouring items."""

    start: int
    values: list[Any]
    has_errors: bool
    size: int  # in bytes, about

    @property
    def stop(self) -> int:
        return self.start + len(self.values)


class BundleWork(LaneWork):
    """A bundle under way. After a loss two reports may tell of one item, and the first counts."""

    def __init__(
        self,
        setup: ClientsSetup,
        stored: list[Stored],
        sweep: "Sweep",
        start: int,
        entries: list[Any],
    ) -> None:
        super().__init__(setup, stored)
        self._sweep, self._start, self._entries = sweep, start, entries
        self._is_open = bytearray(b"\1") * len(entries)  # whether each still waits for this bundle

    def may_leave(self) -> bool:
        return not self._sweep.has_ended

    def on_told(self, data: bytes) -> None:
        results, _ = unpacked(data)
        self._take(results, len(data))
        self._give_back(len(results))
        self._sweep.pump()

    def on_outcome(self, outcome: bytes) -> None:
        if not outcome.startswith(REPORT):  # the function could not be loaded
            self._take([(outcome,)] * len(self._entries), len(outcome))
        else:
            results, seconds = unpacked(outcome)
            self._sweep.on_measured(len(results), seconds, len(outcome))
            self._take(results, len(outcome))
            self._give_back(0)
        self._sweep.on_bundle_ended(self)

    def on_error(self, error: BaseException) -> None:
        if isinstance(error, CallFailed) and len(self._entries) > 1:  # to find the one at fault
            self._give_back(0, alone=True)
        else:
            for start, stop in list(self._open_ranges(0, len(self._entries))):
                self._settle(start, [RaisedByCall(error)] * (stop - start), True, 0)
        self._sweep.on_bundle_ended(self)

    def _take(self, results: list[Any], size: int) -> None:
        kinds = set(map(type, results))
        for start, stop in list(self._open_ranges(0, len(results))):
            values = results[start:stop]
            if tuple not in kinds and type(...) not in kinds:
                self._settle(start, values, False, size * len(values) // len(results))
                continue
            if kinds == {tuple} and (
                quick := all_returned([*map(itemgetter(0), values)], self.setup.renamed)
            ):
                self._settle(start, quick, False, size * len(values) // len(results))
                continue
            for has_news, group in groupby(values, _is_news):
                count = len(entries := list(group))  # which the consumer may empty at once
                if has_news:
                    self._open(start, entries, size * count // len(results))
                start += count

    def _open(self, start: int, entries: list[Any], size: int) -> None:
        has_errors = False
        for index, entry in enumerate(entries):
            if type(entry) is tuple:
                entries[index], error = opened(entry[0], self.setup)
                if error is not None:
                    entries[index], has_errors = RaisedByCall(error), True
        self._settle(start, entries, has_errors, size)

    def _settle(self, start: int, values: list[Any], has_errors: bool, size: int) -> None:
        self._is_open[start : start + len(values)] = bytes(len(values))
        self._sweep.on_piece(ResultRange(self._start + start, values, has_errors, size))

    def _give_back(self, first: int, *, alone: bool = False) -> None:
        for start, stop in list(self._open_ranges(first, len(self._entries))):
            self._is_open[start:stop] = bytes(stop - start)
            self._sweep.on_given_back(self._start + start, self._entries[start:stop], alone=alone)

    def _open_ranges(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        while (start := self._is_open.find(1, start, end)) >= 0:
            stop = self._is_open.find(0, start, end)
            yield start, (start := end if stop < 0 else stop)


def _is_news(entry: Any) -> bool:
    return entry is not ... and entry != (LOST,)
