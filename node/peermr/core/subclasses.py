"""Keys that are enums, named tuples or other subclasses.

They are grouped, ordered and partitioned by their plain value, but user code gets them as they were
first yielded. Only lists and NumPy's scalars become their plain value for good.
"""

import io
import operator
import pickle
import sys
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from peermr.core.keys import plain_key, rank
from peermr.core.pickling import PROTOCOL

_BASES = (tuple, str, int, float, bytes, Decimal, datetime, date)


def as_yielded(key: Any) -> Any:
    """The key as user code will get it, and safe from later changes."""
    return _with_subclasses(key, plain_key(key))


def key_to_store(key: Any) -> Any:
    """The plain key; or a list of that and a pickle, if the key holds a subclass."""
    plain = plain_key(key)
    key = _with_subclasses(key, plain)
    if key is plain:
        return plain
    try:
        return [plain, _dumps(key)]
    except (pickle.PicklingError, TypeError, AttributeError):
        return plain  # a key need not be picklable


def key_from_stored(stored: Any) -> Any:
    if type(stored) is not list:
        return stored
    plain, data = stored
    try:
        key = pickle.loads(data)
    except (TypeError, ValueError, LookupError, AttributeError):
        return plain  # its class takes other arguments than pickle gives it
    # A class's __new__ may change what it is given, and so make another key of its own pickle.
    return key if rank(key) == rank(plain) else plain


def _with_subclasses(key: Any, plain: Any) -> Any:
    """`plain` itself, unless `key` holds a subclass."""
    if type(plain) is not tuple:
        is_numpy = type(key).__module__ == "numpy"
        return plain if type(key) in _BASES or is_numpy else key
    items = list(map(_with_subclasses, key, plain))
    if type(key) is tuple or isinstance(key, list):
        return plain if all(map(operator.is_, items, plain)) else tuple(items)
    return key if all(map(operator.is_, items, key)) else _with_items(key, items)


def _with_items(key: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    try:
        return tuple.__new__(type(key), items)
    except TypeError:  # a subclass that is written in C, such as time.struct_time
        return tuple(items)


def _dumps(key: Any) -> bytes:
    file = io.BytesIO()
    pickler = _KeyPickler(file, PROTOCOL)
    pickler.fast = True  # no memo, so that equal keys give equal bytes
    try:
        pickler.dump(key)
    except (ValueError, RecursionError):  # an attribute of the key refers back to it
        return pickle.dumps(key, PROTOCOL)
    return file.getvalue()


class _KeyPickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """A class that was made in a function, or under another name, cannot be imported."""
        if isinstance(item, type) and issubclass(item, _BASES) and not _is_importable(item):
            base = next(base for base in _BASES if issubclass(item, base))
            return _find_class, (base, item.__module__, item.__qualname__)
        return NotImplemented


def _is_importable(kind: type) -> bool:
    found: Any = sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind


def _find_class(base: type, module: str, name: str) -> type:
    """The job that made the key is loaded here too, so its class is the newest of that name."""
    named = {(kind.__module__, kind.__qualname__): kind for kind in _descendants(base)}
    return named[module, name]


def _descendants(base: type) -> Iterator[type]:
    children: list[type] = base.__subclasses__()
    for kind in children:
        yield kind
        yield from _descendants(kind)
