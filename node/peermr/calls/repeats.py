"""Large arguments that serve many calls, and so travel as blocks.

Blocks are sent once, however many calls use them. But they are written to several disks, and so a
value that one call uses is quicker inside that call. A wrong choice costs only time.
"""

import sys
import threading
import weakref
from collections import deque
from typing import Any, NamedTuple

from zlib_ng import zlib_ng

from peermr.job.sharing.large import LARGE_BYTES, reduce_large

_ALWAYS_STORED_BYTES = 8 << 20
_REMEMBERED = 64


class _Met(NamedTuple):
    array: weakref.ref[Any]
    content: object = None
    reduced: Any = None


class Repeats:
    """A large value is stored when it comes for the second time, and a very large one at once."""

    def __init__(self) -> None:
        self._arrays: dict[int, _Met] = {}
        self._checksums: deque[int] = deque(maxlen=_REMEMBERED)
        self._lock = threading.RLock()

    def reduce(self, value: Any, *, at_once_bytes: float = _ALWAYS_STORED_BYTES) -> Any:
        """How to pickle a large array as blocks, or None. An unchanged one is not stored again."""
        if type(value) is not getattr(sys.modules.get("numpy"), "ndarray", None):
            return reduce_large(value)
        if value.nbytes < LARGE_BYTES or value.dtype.hasobject:
            return None
        if (met := self._arrays.get(id(value))) is None or met.array() is not value:
            met = self._remember(value)
            if value.nbytes < at_once_bytes:
                return None
        if not value.flags.forc:
            return reduce_large(value)
        checksum = zlib_ng.crc32(value.ravel("K").view("u1"))
        content = checksum, value.shape, value.strides, value.dtype, value.flags.writeable
        if content != met.content:
            met = self._remember(value, content, reduce_large(value))
        return met.reduced

    def is_worth_storing(self, pickle: bytes) -> bool:
        if len(pickle) >= _ALWAYS_STORED_BYTES or len(pickle) < LARGE_BYTES:
            return len(pickle) >= LARGE_BYTES
        if (checksum := zlib_ng.crc32(pickle)) in self._checksums:
            return True
        self._checksums.append(checksum)
        return False

    def _remember(self, array: Any, content: object = None, reduced: Any = None) -> _Met:
        """Note an array. Its blocks stay while it lives and is among the latest noted."""
        arrays, number = self._arrays, id(array)
        met = _Met(weakref.ref(array, lambda _: arrays.pop(number, None)), content, reduced)
        with self._lock:
            arrays[number] = met
            for old in list(arrays)[:-_REMEMBERED]:
                arrays.pop(old, None)
        return met
