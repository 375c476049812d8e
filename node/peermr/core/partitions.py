"""Which reducer gets a key, unless the step is in total order."""

import operator
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zlib import crc32

from peermr.core.keys import is_uuid, nanoseconds_of
from peermr.errors import InputError
from peermr.showing import show

# Multiplying modulo a prime spreads numbers that share a factor with R, such as round timestamps.
PRIME = 1_073_741_789
MULTIPLIER = 663_608_943
_EPOCH = datetime(1970, 1, 1)


def hash_key(key: Any) -> int:
    """Of a plain key. The same for equal keys, in every process and every version of Python."""
    kind = type(key)
    if kind is str:
        return crc32(key.encode("utf-8", "surrogatepass"))
    if kind is bytes:
        return crc32(key)
    if kind is tuple:
        total = 0
        for item in key:
            total = (total * MULTIPLIER + hash_key(item)) % PRIME
        return total
    if key is None or key != key:
        return 0
    if kind is datetime:
        key = (key - (_EPOCH.replace(tzinfo=UTC) if key.tzinfo else _EPOCH)) // timedelta.resolution
    elif kind is date:
        key = key.toordinal()
    elif isinstance(key, datetime | time | timedelta):
        key = nanoseconds_of(key)
    elif is_uuid(key):
        return crc32(key.bytes)
    # The language defines the hash of numbers, and makes it equal for equal ones of any type.
    return hash(key) * MULTIPLIER % PRIME


def checked_partition(number: Any, reducers: int) -> int:
    if hasattr(number, "__index__") and 0 <= number < reducers:
        return operator.index(number)
    raise InputError(
        f"the partitioner returned {show(number)}; it must return an int from 0 to {reducers - 1}"
    )
