"""How calls pickle the objects through which the processes of a pool work together.

A copy of one would lose what a call writes to it. So it stays linked, or is read-only, or is
refused with what to use instead.
"""

import ctypes
import mmap
import os
import sys
from typing import Any

from peermr.job.variables.looking import is_a

_USE_A_MANAGER = (
    "a lock, queue, pipe, Value or Array of multiprocessing cannot go to a call. Return "
    "results instead, or use one of a multiprocessing.Manager() with nodes on this machine"
)
_USE_ITS_RESULT = (
    "a future or an executor cannot go to a call. Pass future.result(), and submit calls only "
    "from your own program"
)
_REFUSALS = {  # by the module of the object's class
    "multiprocessing.connection": _USE_A_MANAGER,
    "multiprocessing.heap": _USE_A_MANAGER,
    "multiprocessing.queues": _USE_A_MANAGER,
    "multiprocessing.sharedctypes": _USE_A_MANAGER,
    "multiprocessing.synchronize": _USE_A_MANAGER,
    "concurrent.futures._base": _USE_ITS_RESULT,
    "peermr.calls.executor": _USE_ITS_RESULT,
}


def reduce_process_object(value: Any) -> Any:
    """How to pickle a `Manager`'s proxy. None for other values, and TypeError for a refused one."""
    if (refusal := _REFUSALS.get(type(value).__module__)) and not is_a(value, BaseException):
        raise TypeError(refusal)
    if not _is_a_proxy(value):
        return None
    rebuild, (kind, token, serializer, keywords) = value.__reduce__()
    if isinstance(token.address, str):  # the key to a manager with a TCP port stays here
        keywords["authkey"] = bytes(value._authkey)
    return rebuild, (kind, token, serializer, keywords)


def reduce_shared_array(value: Any) -> Any:
    """How to pickle a writable array in memory that processes share. None for other values.

    A view of a `numpy.memmap` is opened by the name of its file. Any other arrives read-only.
    """
    if (whole := writable_memmap_of(value)) is not None:
        start = value.ctypes.data - whole.ctypes.data
        layout = value.shape, value.dtype, start, value.strides
        return _opened, (type(value), os.fspath(whole.filename), whole.offset, whole.nbytes, layout)
    if _shared_whole_of(value) is None:
        return None
    view = value.view(sys.modules["numpy"].ndarray)
    return _read_only, (_read_only(view),)


def writable_memmap_of(value: Any) -> Any:
    """The `numpy.memmap` whose file a write to this array would change, or None."""
    whole = _shared_whole_of(value)
    name = getattr(whole, "filename", None)
    return whole if isinstance(name, str | os.PathLike) and os.path.isfile(name) else None


def is_perishable(value: Any) -> bool:
    """Whether unpickling it opens a file or reaches a manager, which may be gone by then."""
    return _is_a_proxy(value) or writable_memmap_of(value) is not None


def _is_a_proxy(value: Any) -> bool:
    return is_a(value, getattr(sys.modules.get("multiprocessing.managers"), "BaseProxy", ()))


def _shared_whole_of(value: Any) -> Any:
    """The array that holds all of a writable array's memory, if processes share that."""
    numpy = sys.modules.get("numpy")
    if numpy is None or type(value) not in (numpy.ndarray, numpy.memmap):
        return None
    whole = owner = value
    while (base := _base_of(owner)) is not None:
        whole, owner = base if is_a(base, numpy.ndarray) else whole, base
    if type(owner) is mmap.mmap and owner.closed:  # to read the array would crash the process
        raise ValueError("an array's shared memory or file has been closed")
    if not (value.flags.writeable and value.size):
        return None
    is_raw_array = is_a(owner, ctypes.Array) and hasattr(owner, "_wrapper")  # of multiprocessing
    is_mapped = type(owner) is mmap.mmap and getattr(whole, "mode", None) != "c"
    return whole if is_raw_array or is_mapped else None


def _base_of(view: Any) -> Any:
    return view.obj if type(view) is memoryview else getattr(view, "base", None)


def _opened(kind: Any, path: str, offset: int, size: int, layout: tuple[Any, ...]) -> Any:
    import numpy

    try:
        whole = numpy.memmap(path, "u1", "r+", offset, size)
    except OSError as error:
        error.add_note(
            "Calls open a writable numpy.memmap by its name, so the nodes must see its file. "
            'Open it with mode="r" to send them a copy.'
        )
        raise
    shape, dtype, start, strides = layout
    array = numpy.ndarray.__new__(kind, shape, dtype, whole, start, strides)
    array.__array_finalize__(whole)  # which gives a memmap its `filename`
    return array


def _read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array
