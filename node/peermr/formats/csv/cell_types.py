"""`types=`: from the text of CSV cells to values. An empty cell is None."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from itertools import compress
from operator import itemgetter
from typing import Any

from peermr.errors import InputError, NodeError, shorten
from peermr.formats.interface import Batch, InputFile
from peermr.showing import show

Convert = Callable[[str], Any]

_BOOLS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0"], False),
}


def _int(text: str) -> int:
    """pandas writes 12.0 in a column that has gaps. 12.000 may mean twelve thousand."""
    return int(text.strip().removesuffix(".0"))


def _float(text: str) -> float:
    if math.isinf(number := float(text)) and "inf" not in text.lower():
        raise ValueError(text)
    return number


# For each type that is known here: how a cell is read, and what it may look like.
_KNOWN: dict[Any, tuple[Convert, str]] = {
    int: (_int, "an int, such as -1234"),
    float: (_float, "a float, such as -1234.5"),
    Decimal: (Decimal, "a Decimal, such as -1234.50"),
    bool: (lambda text: _BOOLS[text.strip().lower()], "true, false, yes, no, 1 or 0"),
    date: (lambda text: date.fromisoformat(text.strip()), "a date, such as 2026-03-31"),
    time: (lambda text: time.fromisoformat(text.strip()), "a time, such as 17:30:00"),
    datetime: (
        lambda text: datetime.fromisoformat(text.strip()),
        "a datetime, such as 2026-03-31 17:30:00",
    ),
}


def is_known(kind: Convert) -> bool:
    """Whether it is a type that has rules here. Anything else is called with the cell."""
    return isinstance(kind, type) and kind in _KNOWN


def values_of(kind: Convert, cells: Sequence[str | None]) -> list[Any]:
    """Raises whatever a cell that does not fit raises. For a known type, spaces are empty too."""
    if not is_known(kind):
        return [kind(cell) if cell else None for cell in cells]
    if kind in (int, float):
        with suppress(ValueError, TypeError):  # most columns of numbers need no rule
            numbers = list(map(kind, cells))  # type: ignore[arg-type]
            if kind is int or math.isfinite(sum(numbers)):
                return numbers
    convert = _KNOWN[kind][0]
    return [convert(cell) if cell and not cell.isspace() else None for cell in cells]


def converted(given: InputFile, offsets: Sequence[int], rows: list[dict[str, Any]]) -> Batch:
    """The rows, changed in place, without those that have a cell that does not fit."""
    for name, kind in given.types.items():
        try:
            values = values_of(kind, list(map(itemgetter(name), rows)))
        except Exception:  # a cell does not fit, or a row lacks the column
            fits = [_convert_cell(given, name, *each) for each in zip(offsets, rows, strict=True)]
            offsets, rows = list(compress(offsets, fits)), list(compress(rows, fits))
        else:
            for row, value in zip(rows, values, strict=True):
                row[name] = value
    return offsets, rows


def _convert_cell(given: InputFile, name: str, offset: int, row: dict[str, Any]) -> bool:
    kind = given.types[name]
    try:
        if name in row:
            (row[name],) = values_of(kind, [row[name]])
    except (MemoryError, ModuleNotFoundError, NodeError):  # these are no fault of the cell
        raise
    except Exception as error:
        if is_known(kind):
            problem = f"is not {_KNOWN[kind][1]}; for other spellings, give `types` a function"
        else:
            cause = shorten(f"{type(error).__name__}: {error}", 300)
            problem = f"{getattr(kind, '__name__', 'its function')} cannot convert ({cause})"
        message = f"the column {name!r} has {show(row[name])}, which {problem}"
        given.on_bad(InputError(message, given.path, offset))
        return False
    return True
