"""Which reducer gets a key, unless the step is in total order (for that, see total_order.py)."""

import operator
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from itertools import chain, repeat
from typing import Any
from zlib import crc32

from peermr.engine.position import Position
from peermr.errors import InputError
from peermr.showing import show

# Multiplying modulo a prime spreads numbers that share a factor with R, such as round timestamps.
_PRIME = 1_073_741_789
_MULTIPLIER = 663_608_943
_PIECE_KEYS = 1024
_EPOCH = datetime(1970, 1, 1)


def hash_key(key: Any) -> int:
    """The same for equal keys, in every process and every version of Python."""
    kind = type(key)
    if kind is str:
        return crc32(key.encode("utf-8", "surrogatepass"))
    if kind is bytes:
        return crc32(key)
    if kind is tuple:
        total = 0
        for item in key:
            total = (total * _MULTIPLIER + hash_key(item)) % _PRIME
        return total
    if key is None or key != key:
        return 0
    if kind is datetime:
        key = (key - (_EPOCH.replace(tzinfo=UTC) if key.tzinfo else _EPOCH)) // timedelta.resolution
    elif kind is date:
        key = key.toordinal()
    # The language defines the hash of numbers, and makes it equal for equal ones of any type.
    return hash(key) * _MULTIPLIER % _PRIME


def hash_keys(keys: Sequence[Any]) -> Iterable[int]:
    """`hash_key` of each, without a call per key for the usual kinds of column."""
    kinds = set(map(type, keys))
    if kinds == {str}:
        try:
            return list(map(crc32, map(str.encode, keys)))
        except UnicodeEncodeError:  # a lone surrogate
            return map(hash_key, keys)
    if kinds == {int}:
        return [hash(key) * _MULTIPLIER % _PRIME for key in keys]
    if kinds == {tuple} and len(set(map(len, keys))) == 1:
        totals = [0] * len(keys)
        for place in range(len(keys[0])):
            hashes = zip(totals, hash_keys([key[place] for key in keys]), strict=True)
            totals = [(total * _MULTIPLIER + item) % _PRIME for total, item in hashes]
        return totals
    return map(hash_key, keys)


def partition(
    keys: list[Any],
    reducers: int,
    partitioner: Callable[[Any, int], int] | None,
    position: Position,
) -> list[list[int]]:
    """For each reducer, the indices of its keys."""
    numbers: Iterable[int]
    if partitioner is None:
        # In pieces that stay in the cache through the several passes over them.
        pieces = (keys[start : start + _PIECE_KEYS] for start in range(0, len(keys), _PIECE_KEYS))
        numbers = map(operator.mod, chain.from_iterable(map(hash_keys, pieces)), repeat(reducers))
    else:
        numbers = [
            number
            if type(number := partitioner(key, reducers)) is int and 0 <= number < reducers
            else _checked(number, reducers)
            for key in position.follow_keys(keys)
        ]
        position.leave_record()
    indices: list[list[int]] = [[] for _ in range(reducers)]
    for index, number in enumerate(numbers):
        indices[number].append(index)
    return indices


def _checked(number: Any, reducers: int) -> int:
    if hasattr(number, "__index__") and 0 <= number < reducers:
        return operator.index(number)
    raise InputError(
        f"the partitioner returned {show(number)}; it must return an int from 0 to {reducers - 1}"
    )
