"""NumPy's scalars and arrays, which are encoded as the name of their dtype and their bytes.

They come back as they would from a pickle. NumPy is imported only to decode one. Subclasses, and
dtypes that have fields, objects, metadata or long doubles, are left to `__reduce__` or pickle.
"""

import re
import sys
from functools import lru_cache
from typing import Any

from peermr.core.rules import CorruptData

_DTYPE_NAME = re.compile(rb"[<>|](b1|[iu][1248]|f[248]|c8|c16|[mM]8(\[\w+\])?|[SU][1-9]\d*)")


def is_numpys(kind: type) -> bool:
    """Whether this is `ndarray`, or one of NumPy's own classes of scalars."""
    numpy = sys.modules.get("numpy")
    if numpy is None or kind.__module__ != "numpy":
        return False
    return kind is numpy.ndarray or issubclass(kind, numpy.generic)


def is_array(item: Any) -> bool:
    """For an item whose class `is_numpys`."""
    return type(item).__name__ == "ndarray"


def name_of_dtype(dtype: Any) -> bytes | None:
    """None unless the name says all about it."""
    name: bytes = dtype.str.encode()
    is_plain = dtype.metadata is None and dtype.names is None and dtype.char not in "gG"
    return name if is_plain and dtype.isbuiltin != 2 and _DTYPE_NAME.fullmatch(name) else None


@lru_cache(maxsize=64)
def dtype_named(name: bytes) -> Any:
    if not _DTYPE_NAME.fullmatch(name):
        raise CorruptData("a dtype is of no known kind")
    import numpy

    return numpy.dtype(name.decode())


def in_one_piece(array: Any) -> Any:
    """The array or a copy of it, contiguous and as writable as pickle would give it back.

    None where pickle would also change the order of its bytes, or keep that of its axes.
    """
    is_contiguous = array.flags.forc
    if is_contiguous and array.dtype.kind not in "mM":
        return array
    if not array.dtype.isnative or (array.ndim > 2 and not is_contiguous):
        return None
    return array.copy("A")


def array_of(dtype: Any, data: bytes) -> Any:
    """Of one dimension, and in the memory of `data`."""
    return sys.modules["numpy"].frombuffer(data, dtype)


def plain_numbers(item: Any) -> Any:
    """A NumPy number as Python's, an array of them as lists, and any other item as it is."""
    if is_numpys(type(item)) and item.dtype.kind in "biuf" and name_of_dtype(item.dtype):
        return item.tolist()
    return item
