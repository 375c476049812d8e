"""INT96 times, as Spark, Hive and Impala write them.

They hold any year to the nanosecond, and no unit of Arrow's does. So they are read in microseconds,
and once more in nanoseconds, where the years outside 1677 to 2262 wrap around.
"""

from datetime import datetime
from typing import Any

import pyarrow

from peermr.formats.arrow.from_python import to_array
from peermr.formats.arrow.to_python import leaves_of, to_values


def add_nanoseconds(rows: list[dict[str, Any]], name: str, coarse: Any, fine: Any) -> None:
    """`rows` have this column from the array `coarse`, and `fine` is the second reading."""
    if has_nanoseconds(coarse, fine):
        for row, cell in zip(rows, to_values(name, fine), strict=True):
            row[name] = _with_nanoseconds(row[name], cell)


def has_nanoseconds(coarse: Any, fine: Any) -> bool:
    """Whether INT96 times differ when read in each unit. The products wrap around as `fine` has."""
    from pyarrow import compute

    thousand, whole = to_array("", [1000])[0], pyarrow.int64()
    return any(
        not compute.multiply(micro.view(whole), thousand).equals(nano.view(whole))
        for micro, nano in zip(leaves_of(coarse), leaves_of(fine), strict=True)
        if micro.type != nano.type
    )


def _with_nanoseconds(coarse: Any, fine: Any) -> Any:
    """`coarse`, with each time that has nanoseconds taken from `fine` unless that has wrapped."""
    if isinstance(coarse, dict):
        return {name: _with_nanoseconds(cell, fine[name]) for name, cell in coarse.items()}
    if isinstance(coarse, list | tuple):
        return type(coarse)(map(_with_nanoseconds, coarse, fine))
    has_more = isinstance(coarse, datetime) and getattr(fine, "nanosecond", 0) != 0
    return fine if has_more and fine.year == coarse.year else coarse
