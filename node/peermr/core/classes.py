"""Objects of other classes than the core's own, which are encoded as names and content.

A named tuple, an enum or a plain instance is its class's name and its fields. Any other object is
what its `__reduce__` gives. That is what pickle would do, which is several times slower on a small
value because it looks each name up again.
"""

import copyreg
import pickle
import sys
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from peermr.core.arrays import is_numpys
from peermr.core.rules import MAX_TREE_BYTES, PICKLE_PROTOCOL

_HOOKS = {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs_ex__"}
_HOOKS |= {"__getattr__", "__getattribute__", "__next__"}
_INSTANCE_HOOKS = _HOOKS | {"__new__", "__getnewargs__", "__slots__", "__class__"}
_OF_NAMED_TUPLES = {"_fields", "_make", "__getnewargs__"}


class _Plain:
    pass


class ClassNames(dict[type, bytes | None]):
    """Each class's module and name, or None if its instances must be `reduced`."""

    def __missing__(self, kind: type) -> bytes | None:
        name = self[kind] = _name_of(kind)
        return name


class GlobalNames(dict[Any, bytes | None]):
    """Each class's or function's module and name, or None if it cannot be found by those."""

    def __missing__(self, item: Any) -> bytes | None:
        found: Any = sys.modules.get(item.__module__)
        for part in item.__qualname__.split("."):
            found = getattr(found, part, None)
        name = f"{item.__module__}\n{item.__qualname__}".encode()
        self[item] = name if found is item and name.count(b"\n") == 1 else None
        return self[item]


class ClassFinder(dict[bytes, Any]):
    """The class or function of each name, as `loads` would find it in a pickle."""

    def __init__(self, loads: Callable[[bytes], Any]) -> None:
        self.loads = loads

    def __missing__(self, name: bytes) -> Any:
        kind = self[name] = self.loads(b"\x80\x04" + pickle.GLOBAL + name + b"\n" + pickle.STOP)
        return kind


class_names = ClassNames()
global_names = GlobalNames()
class_finder = ClassFinder(pickle.loads)


def forget_classes() -> None:
    """Another job in this process may have other classes of the same names."""
    class_names.clear()
    global_names.clear()
    class_finder.clear()


def instance_of(kind: Any, fields: dict[str, Any]) -> Any:
    instance = kind.__new__(kind)
    if hasattr(instance, "__setstate__"):  # it has gained one since a `records` file was written
        instance.__setstate__(fields)
    else:
        instance.__dict__.update(fields)
    return instance


def is_global(item: Any) -> bool:
    """Whether it is a class or a function, which is stored as its name."""
    kind = type(item)
    if kind is BuiltinFunctionType:
        return isinstance(item.__self__, ModuleType)  # and not a method
    if kind is type or kind is FunctionType or kind.__name__ == "cython_function_or_method":
        return True
    is_class = issubclass(kind, type) and kind not in copyreg.dispatch_table
    return is_class and isinstance(item, Hashable)


def reduced(item: Any) -> tuple[Any, ...] | None:
    """The arguments for `rebuilt`, or None if the item is left to pickle, which may refuse it."""
    kind = type(item)
    reduce: Any = _in_band if kind is pickle.PickleBuffer else copyreg.dispatch_table.get(kind)
    if isinstance(item, Iterator) or (reduce is None and issubclass(kind, type)):
        return None
    if is_numpys(kind) and item.dtype.names:  # pickle is quicker with its many dtypes
        return None
    try:
        parts = reduce(item) if reduce else item.__reduce_ex__(PICKLE_PROTOCOL)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError):
        return None
    if type(parts) is not tuple or not 2 <= len(parts) <= 5:
        return None
    if not callable(parts[0]) or type(parts[1]) is not tuple:
        return None
    if len(parts) <= 3:
        return parts
    return *parts[:3], *(None if items is None else list(items) for items in parts[3:])


def rebuilt(
    make: Callable[..., Any], arguments: Any, state: Any = None, items: Any = (), pairs: Any = ()
) -> Any:
    """The object that a `__reduce__` has described, made in the steps that pickle takes."""
    made = make(*arguments)
    if items and hasattr(made, "extend"):
        made.extend(items)
    else:
        for item in items or ():
            made.append(item)
    for key, value in pairs or ():
        made[key] = value
    if state is None:
        return made
    if hasattr(made, "__setstate__"):
        made.__setstate__(state)
        return made
    fields, slots = state if isinstance(state, tuple) else (state, None)
    if fields:
        made.__dict__.update(fields)
    for name, value in (slots or {}).items():
        setattr(made, name, value)
    return made


def _in_band(buffer: pickle.PickleBuffer) -> tuple[Any, ...] | None:
    view = memoryview(buffer)
    if view.nbytes > MAX_TREE_BYTES or not view.contiguous:
        return None
    return bytes if view.readonly else bytearray, (buffer.raw().tobytes(),)


def _name_of(kind: type) -> bytes | None:
    if kind in copyreg.dispatch_table:
        return None
    if issubclass(kind, Enum):
        is_plain = kind.__reduce_ex__ is Enum.__reduce_ex__
        is_plain &= all(type(each._value_) in (int, str) for each in kind.__members__.values())
    elif type(kind) is not type:
        is_plain = False
    elif kind.__bases__ == (tuple,):
        names = set(vars(kind))
        is_plain = names >= _OF_NAMED_TUPLES and not (kind.__dictoffset__ or _HOOKS & names)
    else:
        is_plain = kind is not object and kind.__basicsize__ == _Plain.__basicsize__
        is_plain &= not any(_INSTANCE_HOOKS & set(vars(base)) for base in kind.__mro__[:-1])
        is_plain &= bool(kind.__dictoffset__)
    return global_names[kind] if is_plain else None
