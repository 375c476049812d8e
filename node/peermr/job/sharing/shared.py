"""`cluster.share`: a value that is sent once, and whose arrays a node's workers map.

Its stored content is, in this order: each buffer, padded to a multiple of 64 bytes; the pickle; the
length of each of those; and their number. The numbers have 8 bytes each, little-endian.
"""

import io
import pickle
import struct
import sys
import threading
from collections.abc import Iterator
from functools import cache
from itertools import islice
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from peermr.errors import Refused
from peermr.job.sharing.stored import Buffer, Stored, store
from peermr.job.travel.modules import is_users_module
from peermr.job.travel.named_modules import naming_modules, note_pickled

T = TypeVar("T")

_ALIGNMENT = 64
_QUICK_PICKLE_BYTES = 64 << 10  # is loaded again in under a millisecond
_WATCHED_ITEMS = 100
_USE_ITS_VALUE = "this is a handle from cluster.share; use its .value"


class Shared(Generic[T]):
    """A handle from `cluster.share`. It is small, and may be a global, a param or an argument.

    >>> words = cluster.share(["to", "be"])
    >>> cluster.dataset([1, 0]).map(lambda index: words.value[index]).collect()
    ['be', 'to']
    """

    __module__ = "peermr"  # stored pickles name it by its public place

    def __init__(self, stored: Stored, references: tuple[Any, ...]) -> None:
        self._stored = stored
        # The user's classes and functions in it, and other handles. They travel with the handle,
        # so that a task has them as they are now, and not as they were when it was shared.
        self._references = references

    @property
    def value(self) -> T:
        """The value as it was when it was shared. Do not change it: its arrays are read-only."""
        opened = _opened.get(self._stored)
        if opened is None or opened.references != self._references:
            opened = _open(self._stored, self._references)
        return opened.value  # type: ignore[no-any-return]

    if not TYPE_CHECKING:  # a type checker must go on reporting these mistakes

        def __getattr__(self, name):
            if name == "value":  # to unpickle it has raised AttributeError, and will again
                return Shared.value.fget(self)
            raise AttributeError(f"'Shared' object has no attribute {name!r}: {_USE_ITS_VALUE}")

        def __getitem__(self, key):
            raise TypeError(_USE_ITS_VALUE)

        def __array__(self, *_, **__):  # or `numpy.sum(handle)` would give the handle
            raise TypeError(_USE_ITS_VALUE)

    def __reduce__(self) -> Any:
        # As state, since a class among them may have the handle as a global.
        return Shared, (self._stored, ()), {"_references": self._references}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shared) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self._stored)

    def __repr__(self) -> str:
        return f"<peermr.Shared: {self._stored.size:,} bytes>"


def share(value: T) -> Shared[T]:
    """Save the value as it is now. Raises Refused."""
    from peermr.job.travel.pickled import UNPICKLABLE

    try:
        with naming_modules() as modules:
            buffers, references = _pickled(value)
    except UNPICKLABLE as error:
        raise Refused(f"the value to share cannot be pickled: {error}") from error
    stored = store(_laid_out(buffers))
    stored.is_shared, stored.modules = True, modules
    return Shared(stored, references)


def _pickled(value: object) -> tuple[list[memoryview], tuple[Any, ...]]:
    import cloudpickle

    references: list[Any] = []
    buffers: list[pickle.PickleBuffer] = []
    numpy = sys.modules.get("numpy")
    arrays = (numpy.ndarray, numpy.memmap) if numpy else ()

    is_users = cache(is_users_module)

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, each: Any) -> Any:
            is_code = isinstance(each, type | FunctionType)
            if isinstance(each, Shared) or (is_code and is_users(each.__module__)):
                references.append(each)
                return _reference, (len(references) - 1,)
            note_pickled(each)
            if type(each) in arrays and not each.dtype.hasobject:
                return _reduce_array(numpy, each)
            return super().reducer_override(each)

    Pickler(file := io.BytesIO(), 5, buffers.append).dump(value)
    return [*(buffer.raw() for buffer in buffers), file.getbuffer()], tuple(references)


def _reduce_array(numpy: Any, array: Any) -> Any:
    """NumPy would put a slice, a `memmap` or times into the pickle, for each worker to copy."""
    array = numpy.asarray(array, order=None if array.flags.f_contiguous else "C")
    if array.dtype.kind in "mM":
        return numpy.ndarray.view, (array.view("i8"), array.dtype)
    return array.__reduce_ex__(5)


def _reference(number: int) -> Any:
    raise AssertionError("the unpickler of a shared value supplies this")


def _laid_out(pieces: list[memoryview]) -> Iterator[Buffer]:
    for piece in pieces:
        yield piece
        yield bytes(-len(piece) % _ALIGNMENT)
    yield struct.pack(f"<{len(pieces) + 1}Q", *map(len, pieces), len(pieces))


def _pieces_of(content: memoryview) -> Iterator[memoryview]:
    count, start = int.from_bytes(content[-8:], "little"), 0
    for size in struct.unpack(f"<{count}Q", content[-8 * (count + 1) : -8]):
        yield content[start : start + size]
        start += size + -size % _ALIGNMENT


class _Opened(NamedTuple):
    value: Any
    references: tuple[Any, ...]
    outline: list[int] | None  # None if it is quick to open again


_opened: WeakKeyDictionary[Stored, _Opened] = WeakKeyDictionary()
_contents: WeakKeyDictionary[Stored, memoryview] = WeakKeyDictionary()
_lock = threading.RLock()


def _open(stored: Stored, references: tuple[Any, ...]) -> _Opened:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == (__name__, _reference.__name__):
                return references.__getitem__
            return super().find_class(module, name)

    with _lock:
        if (opened := _opened.get(stored)) and opened.references == references:
            return opened  # another thread was first
        if stored not in _contents:
            _contents[stored] = stored.view()
        *buffers, data = _pieces_of(_contents[stored])
        value = Unpickler(io.BytesIO(data), buffers=buffers).load()
        is_kept = len(data) > _QUICK_PICKLE_BYTES and not references
        opened = _opened[stored] = _Opened(value, references, _outline(value) if is_kept else None)
        return opened


def close_values() -> None:
    """Drop the opened values, between two programs. A large one stays, if it seems unchanged."""
    for stored, opened in list(_opened.items()):
        if opened.outline is None or opened.outline != _outline(opened.value):
            del _opened[stored]


def _outline(value: Any) -> list[int]:
    """A container's size and first items."""
    if not isinstance(value, dict | list | set):
        value = getattr(value, "__dict__", ())
    items = value.values() if isinstance(value, dict) else value
    return [len(value), *map(id, islice(items, _WATCHED_ITEMS))]
