"""Large globals, params and arguments, which travel as blocks without being asked to.

Each is named by its content, so one that was changed in place is sent again, and no other is.
Unlike a shared value, each unpickling gives a copy that may be written to.
"""

import pickle
import sys
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from peermr.job.sharing.stored import Buffer, Stored, store

LARGE_BYTES = 256 << 10
_MARK = b"\0blocks\0"  # no pickle begins so
_REMEMBERED_USES = 8
_REMEMBERED_BYTES = 1 << 30


def reduce_large(value: Any) -> Any:
    """For a pickler's `reducer_override`: how to pickle a large array. Else None."""
    kind = type(value)
    if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
        if value.nbytes < LARGE_BYTES or value.dtype.hasobject:
            return None
        value = value if value.flags.forc else value.copy()
    elif (
        kind is not getattr(sys.modules.get("pyarrow"), "Buffer", None) or value.size < LARGE_BYTES
    ):
        return None
    make, arguments, *rest = value.__reduce_ex__(5)
    if rest or type(buffer := arguments[0]) is not pickle.PickleBuffer:
        return None
    data = buffer.raw()
    return _on_a_view, (make, store([data]), not data.readonly, *arguments[1:])


def _on_a_view(make: Any, stored: Stored, writable: bool, *arguments: Any) -> Any:
    return make(stored.view(writable=writable), *arguments)


def stored_pickles(first: Sequence[Buffer], rest: Buffer) -> bytes:
    """A series of pickles with one memo, the large ones stored. `first` only fill the memo."""
    if not first and len(rest) < LARGE_BYTES:
        return bytes(rest)
    pieces = [store([each]) if len(each) >= LARGE_BYTES else bytes(each) for each in (*first, rest)]
    return _MARK + pickle.dumps(pieces, 5)


def is_large(data: bytes) -> bool:
    """Whether what `stored_pickles` gave refers to blocks."""
    return data.startswith(_MARK)


def open_pickles(data: bytes) -> tuple[int, bytes]:
    """How many of the pickles are to be loaded and passed over, and all of them."""
    if not is_large(data):
        return 0, data
    pieces = pickle.loads(data[len(_MARK) :])
    return len(pieces) - 1, b"".join(p if type(p) is bytes else p.view() for p in pieces)


_remembered: deque[set[Stored]] = deque(maxlen=_REMEMBERED_USES)
_lock = threading.Lock()


def remember(used: Iterable[Stored]) -> None:
    """Keep the large values of the latest few jobs or calls, since the next may have them too."""
    if large := {each for each in used if not each.is_shared}:
        with _lock:
            if large in _remembered:
                _remembered.remove(large)
            _remembered.append(large)
            while len(_remembered) > 2 and _remembered_bytes() > _REMEMBERED_BYTES:
                _remembered.popleft()


def _remembered_bytes() -> int:
    return sum(each.size for each in set[Stored]().union(*_remembered))


def forget_remembered() -> None:
    with _lock:
        _remembered.clear()
