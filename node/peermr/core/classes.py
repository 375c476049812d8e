"""Named tuples, enums and plain instances, which are encoded as a class's name and their content.

That is what pickle would do for them, several times more slowly. A class that has any say in how it
is pickled is left to pickle.
"""

import copyreg
import pickle
from collections.abc import Callable
from enum import Enum
from typing import Any

_HOOKS = {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs_ex__"}
_HOOKS |= {"__getattr__", "__getattribute__", "__next__"}
_INSTANCE_HOOKS = _HOOKS | {"__new__", "__getnewargs__", "__slots__", "__class__"}
_OF_NAMED_TUPLES = {"_fields", "_make", "__getnewargs__"}


class _Plain:
    pass


class ClassNames(dict[type, bytes | None]):
    """Each class's module and name, or None if its instances must be pickled."""

    def __missing__(self, kind: type) -> bytes | None:
        name = self[kind] = _name_of(kind)
        return name


class ClassFinder(dict[bytes, Any]):
    """The class of each name, as `loads` would find it in a pickle."""

    def __init__(self, loads: Callable[[bytes], Any]) -> None:
        self.loads = loads

    def __missing__(self, name: bytes) -> Any:
        kind = self[name] = self.loads(b"\x80\x04" + pickle.GLOBAL + name + b"\n" + pickle.STOP)
        return kind


class_names = ClassNames()
class_finder = ClassFinder(pickle.loads)


def forget_classes() -> None:
    """Another job in this process may have other classes of the same names."""
    class_names.clear()
    class_finder.clear()


def instance_of(kind: Any, fields: dict[str, Any]) -> Any:
    instance = kind.__new__(kind)
    if hasattr(kind, "__setstate__"):  # it has gained one since a `records` file was written
        instance.__setstate__(fields)
    else:
        instance.__dict__.update(fields)
    return instance


def _name_of(kind: type) -> bytes | None:
    if kind in copyreg.dispatch_table:
        return None
    if issubclass(kind, Enum):
        is_plain = kind.__reduce_ex__ is Enum.__reduce_ex__
    elif type(kind) is not type:
        is_plain = False
    elif kind.__bases__ == (tuple,):
        names = set(vars(kind))
        is_plain = names >= _OF_NAMED_TUPLES and not (kind.__dictoffset__ or _HOOKS & names)
    else:
        is_plain = kind is not object and kind.__basicsize__ == _Plain.__basicsize__
        is_plain &= not any(_INSTANCE_HOOKS & set(vars(base)) for base in kind.__mro__[:-1])
        is_plain &= bool(kind.__dictoffset__)
    try:
        if is_plain and pickle.dumps(kind):
            return f"{kind.__module__}\n{kind.__qualname__}".encode()
    except (pickle.PicklingError, AttributeError):
        pass  # it cannot be found by its name, and pickling an instance will say so
    return None
