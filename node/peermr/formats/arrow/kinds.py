"""The kinds of value that a column tells apart. Neither NumPy nor pandas is imported for it."""

import sys
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

from peermr.errors import InputError

# A subclass comes before its base.
_KINDS = (
    *(NoneType, bool, int, float, str, bytes, Decimal, datetime, date, time, timedelta),
    *(dict, list, tuple),
)
# The classes of a column, None aside, that Arrow gives back as they were.
PLAIN_CLASSES = [set(), {bool}, {int}, {float}, {str}, {bytes}, {date}]
_GAPS = {("pandas", "NAType"), ("pandas", "NaTType"), ("numpy", "MaskedConstant")}
_NUMPY_KINDS = {"b": bool, "i": int, "u": int, "f": float, "M": datetime, "m": timedelta}


class CannotHold(InputError):
    """No column holds these values unchanged."""

    def __init__(self, column: str, what: str) -> None:
        super().__init__(f"the column {column!r} cannot hold {what}")


def kind_of(given: type) -> type:
    """The built-in class that this one stands for, or `object`. pandas' NA and NaT are None."""
    if given in _KINDS:
        return given
    if (given.__module__.partition(".")[0], given.__name__) in _GAPS:
        return NoneType
    if is_numpy_scalar(given):
        return _NUMPY_KINDS[sys.modules["numpy"].dtype(given).kind]
    if issubclass(given, bytearray):
        return bytes
    return next((kind for kind in _KINDS if issubclass(given, kind)), object)


def is_numpy_scalar(given: type) -> bool:
    """Whether it is one of NumPy's classes of bools, real numbers or times."""
    numpy = sys.modules.get("numpy")
    is_numpys = numpy is not None and issubclass(given, numpy.generic)
    return is_numpys and sys.modules["numpy"].dtype(given).kind in _NUMPY_KINDS


def classes_in(values: Sequence[Any]) -> set[type]:
    return set(map(type, values))


def kinds_in(values: Sequence[Any]) -> set[type]:
    return set(map(kind_of, classes_in(values)))


def without_nan_gaps(values: list[Any]) -> tuple[list[Any], set[type]]:
    """The values and their classes. A NaN becomes None, as in pandas, unless all are numbers."""
    classes = classes_in(values)
    kinds = set(map(kind_of, classes))
    if float not in kinds or kinds <= {NoneType, int, float}:
        return values, classes
    values = [None if isinstance(value, float) and value != value else value for value in values]
    return values, classes_in(values)
