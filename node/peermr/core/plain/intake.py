"""Where the pairs of user code enter the engine."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from peermr.core import rules
from peermr.core.pairs import as_pair, each_of
from peermr.core.plain.values import decode_value, encode_value
from peermr.core.subclasses import as_yielded


class Intake:
    """Takes each pair before the code that yielded it goes on, since that may change it."""

    _busy = False

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> None:
        """Take the pairs of `function`, called with each of these arguments in turn."""
        for arguments in calls:
            self.feed(function(*arguments))

    def feed(self, result: Any) -> None:
        """Take what one call of a user's function returned."""
        for pair in each_of(result):
            if self._busy:
                raise rules.in_use("a task's pairs")
            self._busy = True
            try:
                self._add(*as_pair(pair))
            finally:
                self._busy = False

    def _add(self, key: Any, value: Any) -> None:
        raise NotImplementedError


class PairBatcher(Intake):
    """Gives `sink` copies of the keys and values, in batches.

    With `shuffled`, keys must follow the rules for keys. Otherwise they are kept like values.
    """

    def __init__(self, sink: Callable[[list[Any], list[Any]], None], shuffled: bool) -> None:
        self._sink = sink
        self._shuffled = shuffled
        self.taken_bytes = 0
        """The weight of all pairs so far, whatever has become of them."""
        self.clear()

    def flush(self) -> None:
        keys, values = self._keys, self._values
        self.clear()
        if keys:
            self._sink(keys, values)

    def pass_to(self, other: Intake) -> None:
        """Like `flush`, with `other` in the place of the sink."""
        pairs = list(zip(self._keys, self._values, strict=True))
        self.clear()
        other.feed(pairs)

    def clear(self) -> None:
        """Drop the pairs that the sink has not had yet."""
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._weight = 0

    def _add(self, key: Any, value: Any) -> None:
        if self._shuffled and _weigh_immutable(key) is None:
            key, key_weight = as_yielded(key), 0
        else:
            key, key_weight = _copy(key)
        value, value_weight = _copy(value)
        self._keys.append(key)
        self._values.append(value)
        self._weight += key_weight + value_weight
        self.taken_bytes += key_weight + value_weight
        if len(self._keys) >= rules.BATCH_PAIRS or self._weight >= rules.BATCH_BYTES:
            self.flush()


def _copy(item: Any) -> tuple[Any, int]:
    """The item as it is now, and its weight."""
    if (weight := _weigh_immutable(item)) is not None:
        return item, weight
    with suppress(_NotSimple):
        return _simple_copy(item, 0, 0)
    data = encode_value(item)
    return decode_value(data), len(data)


class _NotSimple(Exception):
    pass


def _simple_copy(item: Any, depth: int, weight: int) -> tuple[Any, int]:
    """For a small dict, list or tuple of scalars and of those. It adds to the weight so far."""
    kind = type(item)
    if depth == rules.MAX_SIMPLE_DEPTH or kind not in (dict, list, tuple):
        raise _NotSimple
    weight += 8
    copy: Any = item.copy() if kind is dict else list(item)
    for place, member in copy.items() if kind is dict else enumerate(copy):
        if (name_weight := _weigh_scalar(place) if kind is dict else 0) is None:
            raise _NotSimple
        if (more := _weigh_scalar(member)) is None:
            copy[place], weight = _simple_copy(member, depth + 1, weight + name_weight)
        else:
            weight += name_weight + more + 1
    if weight > rules.MAX_TREE_BYTES:
        raise _NotSimple
    return tuple(copy) if kind is tuple else copy, weight


def _weigh_immutable(item: Any) -> int | None:
    """For a number, a string, a date or a flat tuple of those, which need no copy."""
    weights = list(map(_weigh_scalar, item if type(item) is tuple else [item]))
    return None if None in weights else sum(filter(None, weights))


def _weigh_scalar(item: Any) -> int | None:
    kind = type(item)
    if kind is str or kind is bytes:
        return len(item)
    is_fixed = item is None or kind in (int, float, bool, date)
    return 8 if is_fixed or (kind is datetime and item.tzinfo is None) else None
