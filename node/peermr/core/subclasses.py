"""Keys that are enums, named tuples or other subclasses.

They are grouped, ordered and partitioned by their plain value, but user code gets them as they were
first yielded. Only lists and NumPy's scalars become their plain value for good.
"""

import operator
import pickle
from enum import Enum
from typing import Any

from peermr.core.classes import class_names
from peermr.core.keys import KEY_BASES, plain_key, rank
from peermr.core.pickling import as_tree, pickled
from peermr.core.rules import MAX_TREE_DEPTH

# What a subclass may add to a key. A string from an HTML parser holds its whole document.
_MAX_ADDED_BYTES = 4 << 10


def as_yielded(key: Any) -> Any:
    """The key as user code will get it, and safe from later changes."""
    return _with_subclasses(key, plain_key(key))


def key_to_store(key: Any) -> Any:
    """The key as it is, or its plain value; or, where in doubt, a list of that and a pickle."""
    if _survives(key, MAX_TREE_DEPTH):
        return key
    plain = plain_key(key)
    key = _with_subclasses(key, plain)
    if key is plain:
        return plain
    try:
        data = as_tree(key, 2 * len(pickled(plain)) + _MAX_ADDED_BYTES)
    except MemoryError:
        raise
    except Exception:
        return plain  # a key need not be picklable
    return [plain, data] if data else plain


def key_from_stored(stored: Any) -> Any:
    if type(stored) is not list:
        return stored
    plain, data = stored
    try:
        key = pickle.loads(data)
    except MemoryError:
        raise
    except Exception:
        return plain  # its class takes other arguments than pickle gives it
    # A class's __new__ may change what it is given, and so make another key of its own pickle.
    return key if rank(key) == rank(plain) else plain


def _survives(key: Any, levels: int) -> bool:
    """A quick test for the usual keys. `key` is known to be a key."""
    kind = type(key)
    if kind is str or kind is int or kind is bool or kind is float or key is None:
        return bool(key == key)
    if kind is not tuple and class_names[kind] is None:
        return False
    if isinstance(key, Enum) and type(key._value_) not in (str, int):
        return False  # a member is found again by an equal value, and this one may have none
    if isinstance(key, tuple):
        for item in key:
            if not (levels and _survives(item, levels - 1)):
                return False
    return True


def _with_subclasses(key: Any, plain: Any) -> Any:
    """`plain` itself, unless `key` holds a subclass."""
    if type(plain) is not tuple:
        is_numpy = type(key).__module__ == "numpy"
        return plain if type(key) in KEY_BASES or is_numpy else key
    items = list(map(_with_subclasses, key, plain))
    if type(key) is tuple or isinstance(key, list):
        return plain if all(map(operator.is_, items, plain)) else tuple(items)
    return key if all(map(operator.is_, items, key)) else _with_items(key, items)


def _with_items(key: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    try:
        return tuple.__new__(type(key), items)
    except TypeError:  # a subclass that is written in C, such as time.struct_time
        return tuple(items)
