"""Choosing the large arguments that travel as blocks.

Blocks are sent once, however many calls use them. But they are written to several disks, and so a
value that one call uses is quicker inside that call. A wrong choice costs only time.
"""

import weakref
from collections import deque
from typing import Any

from zlib_ng import zlib_ng

from peermr.job.sharing.large import LARGE_BYTES, reduce_large

_ALWAYS_STORED_BYTES = 8 << 20
_REMEMBERED_PICKLES = 64


class Repeats:
    """A large value is stored when it comes for the second time, and a very large one at once."""

    def __init__(self) -> None:
        self._arrays = weakref.WeakValueDictionary[int, Any]()
        self._checksums: deque[int] = deque(maxlen=_REMEMBERED_PICKLES)

    def reduce_array(self, value: Any) -> Any:
        if type(value).__name__ == "ndarray" and value.nbytes < _ALWAYS_STORED_BYTES:
            if value.nbytes < LARGE_BYTES:
                return None
            if self._arrays.get(id(value)) is not value:
                self._arrays[id(value)] = value
                return None
        return reduce_large(value)

    def is_worth_storing(self, pickle: bytes) -> bool:
        if len(pickle) >= _ALWAYS_STORED_BYTES or len(pickle) < LARGE_BYTES:
            return len(pickle) >= LARGE_BYTES
        if (checksum := zlib_ng.crc32(pickle)) in self._checksums:
            return True
        self._checksums.append(checksum)
        return False
