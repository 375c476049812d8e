"""A mapper's pairs between spills, held in whichever of three shapes is cheapest.

    counts   key -> how often, while a combiner's values are all one constant; or key -> total,
             while the combiner is a plain sum and the values are ints
    lists    key -> its values
    flat     two columns, when few keys repeat or when values must be sorted too

The shape follows from the pairs alone, so every attempt spills at the same points.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import compress, repeat
from operator import add, is_, itemgetter, not_
from typing import Any

from peermr.engine.sort.groups import Grouper, Groups
from peermr.engine.sort.idioms import is_sum
from peermr.engine.sort.ordering import Sorter
from peermr.engine.sort.pairs import Pairs
from peermr.engine.sort.values import thaw
from peermr.job.definition import Step

# What a short key and a plain number cost, with their share of the work of a spill.
_FLAT_PAIR_BYTES = 240
KEY_BYTES = 360
_LISTED_VALUE_BYTES = 48
_COUNTED_VALUE_BYTES = 8  # the lists that counts may yet have to become
# Sorting by value holds the values thawed, or what a key function makes of them, as well.
_THAWED_GROWTH = 6

_PROBE_PAIRS = 32_768
_MOSTLY_DISTINCT = 0.8
# Keys at which shelving begins to pay, and keys to gather for each later shelving: see shelves.py.
_SHELVED_PAIRS = (_PROBE_PAIRS, 4_096)
_SHELVED_TOTALS = (65_536, 12_000)
_HEAVIEST_SHELVED_PAIR_BYTES = 1_024
_CONSTANTS = (1, True, None)  # singletons, so that identity tells 1 from 1.0 and True


class Buffer:
    def __init__(self, step: Step) -> None:
        self._sort_values = step.sort_values
        self._combines = step.combiner is not None
        self._sums = is_sum(step.combiner)
        self._flat = Pairs()  # its flags speak for the other shapes too
        self._lists: defaultdict[Any, list[Any]] = defaultdict(list)
        self._counts: Counter[Any] = Counter()
        self._constant: Any = None
        self._extra_bytes = 0
        self.pairs = 0

    @property
    def weight(self) -> int:
        if self._counts:
            own = len(self._counts) * KEY_BYTES
            own += 0 if self._sums else self.pairs * _COUNTED_VALUE_BYTES
        elif self._lists:
            own = len(self._lists) * KEY_BYTES + self.pairs * _LISTED_VALUE_BYTES
        else:
            own = self.pairs * _FLAT_PAIR_BYTES * (2 if self._sort_values else 1)
        growth = 2 if self._combines else 1  # what a combiner yields may be as much again
        if self._sort_values:
            growth += _THAWED_GROWTH if self._flat.frozen else 1
        return own + self._extra_bytes * growth

    @property
    def keys(self) -> int:
        return len(self._counts) or len(self._lists) or self.pairs

    def outgrows_cache(self, *, shelving: bool) -> bool:
        return self.keys >= (_SHELVED_TOTALS if self._sums else _SHELVED_PAIRS)[shelving]

    def shelvable(self) -> Pairs | None:
        """Everything, if it is light, flat and needs no call of a combiner."""
        if self._lists or self._sort_values or self._combines != self._sums:
            return None
        if self.weight > self.keys * _HEAVIEST_SHELVED_PAIR_BYTES:
            return None
        return self._totals() if self._sums else self._flat

    def add(self, batch: Pairs, weight: int) -> None:
        before = self.pairs
        self.pairs += len(batch)
        self._extra_bytes += weight
        self._flat.frozen |= batch.frozen
        self._flat.may_hold_nan |= batch.may_hold_nan
        if self._lists:
            self._add_to_lists(batch)
        elif self._sums and not self._sort_values:
            self._add_to_totals(batch)
        elif self._combines and not self._sort_values:
            self._add_to_counts(batch)
        else:
            self._flat.extend(batch)
            if before < _PROBE_PAIRS <= self.pairs and self._is_worth_grouping():
                self._add_to_lists(self._flat)
                self._flat = self._flat.slice(0, 0)

    def contents(self) -> Pairs:
        """Everything, for a step with no combiner."""
        if self._lists:
            return self._flat.like(list(self._lists), list(self._lists.values()), grouped=True)
        return self._flat

    def to_combine(self) -> tuple[Pairs, Iterable[Groups]]:
        """The pairs that a combiner could not make fewer, and the groups of all the others."""
        if self._sort_values:
            order = Sorter(self._flat, self._sort_values).sort(range(self.pairs))
            return Pairs(), Grouper([self._flat.pick(order)])
        if self._counts and self._sums:
            return self._totals(), []
        iterators: Iterable[Iterator[Any]]
        if self._counts:
            several = [count > 1 for count in self._counts.values()]
            keys: Iterable[Any] = self._counts
            single_values = [self._constant] * several.count(False)
            counts = compress(self._counts.values(), several)
            iterators = map(repeat, repeat(self._constant), counts)
        else:
            several = [len(values) > 1 for values in self._lists.values()]
            keys = self._lists
            single_values = [values[0] for values in self._lists.values() if len(values) == 1]
            iterators = map(iter, compress(self._lists.values(), several))
            if self._flat.frozen:
                iterators = map(map, repeat(thaw), iterators)
        single_keys = list(compress(keys, map(not_, several)))
        singles = self._flat.like(single_keys, single_values, grouped=False)
        return singles, [(list(compress(keys, several)), iterators)]

    def _totals(self) -> Pairs:
        return self._flat.like(list(self._counts), list(self._counts.values()), grouped=False)

    def _is_worth_grouping(self) -> bool:
        return not self._sort_values and len(set(self._flat.keys)) < _MOSTLY_DISTINCT * self.pairs

    def _add_to_totals(self, batch: Pairs) -> None:
        totals, keys = self._counts, batch.keys
        if batch.ones:
            totals.update(keys)
        elif batch.ints or set(map(type, batch.values)) == {int}:
            # Each total is stored before the next is looked up, so a key may come twice.
            sums = map(add, map(totals.get, keys, repeat(0)), batch.values)
            dict.update(totals, zip(keys, sums, strict=True))
        else:
            self._lists.update((key, [total]) for key, total in totals.items())
            self.pairs = len(totals) + len(batch)
            totals.clear()
            self._add_to_lists(batch)

    def _add_to_counts(self, batch: Pairs) -> None:
        if not self._counts:
            self._constant = batch.values[0]
        constant = self._constant
        if any(map(is_, _CONSTANTS, repeat(constant))) and all(
            map(is_, batch.values, repeat(constant))
        ):
            self._counts.update(batch.keys)
            return
        self._lists.update((key, [constant] * count) for key, count in self._counts.items())
        self._counts.clear()
        self._add_to_lists(batch)

    def _add_to_lists(self, batch: Pairs) -> None:
        # Finding all the lists first lets the processor wait for several cache misses at once.
        # The extra key makes itemgetter return a tuple for a batch of one, too.
        lists = itemgetter(*batch.keys, batch.keys[0])(self._lists)
        deque(map(list.append, lists, batch.values), maxlen=0)
