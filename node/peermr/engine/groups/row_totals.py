"""The totals of `aggregate`, on Python values. They say what each of them means.

A group's *state* has a value for each total, which is None while it has had only nulls. A row is
the state of a group of one, so maps and reducers do the same: they fold states into one.
"""

import decimal
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, timedelta
from functools import reduce
from itertools import islice
from operator import add, ne
from typing import Any, Literal, NamedTuple

from peermr.core.keys import rank
from peermr.engine.tables.keys import cell_of  # noqa: F401 (`_CELL` calls it)
from peermr.errors import InputError
from peermr.formats.arrow.kinds import is_numpy_scalar, kind_of
from peermr.job.operations.exchanges import AggregateColumn
from peermr.job.operations.origins import Function
from peermr.showing import show

EXACT = decimal.Context(decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN, traps=[])

_FOLDED_STATES = 1024
_PLAIN_SUMS = frozenset({int, float, type(None)})
_USUAL = _PLAIN_SUMS | {str, bool, date, datetime}
_CELL = "(row.get(name) if type(row) is dict else cell_of(row, name))"
_OR_NONE = f"cell if type(cell := {_CELL}) in _USUAL else _or_none(cell)"
_CELLS = {
    "count": f"0 if ({_OR_NONE}) is None else 1",
    "sum": f"cell if type(cell := {_CELL}) in _PLAIN_SUMS else _summable(name, cell)",
    "min": _OR_NONE,
    "max": _OR_NONE,
}


class Total(NamedTuple):
    column: str | None  # None: it counts the rows
    operation: Literal["count", "sum", "min", "max"]


def totals_for(column: AggregateColumn) -> tuple[Total, ...]:
    """A mean is its first total divided by its second."""
    if column.kind == "mean":
        return Total(column.column, "sum"), Total(column.column, "count")
    return (Total(column.column, column.kind),)


def pair_maker(key_of: Function, totals: Sequence[Total]) -> Callable[[Any], tuple[Any, Any]]:
    """A function from a row to its key and its state.

    One expression takes half the time of a loop. Names are its arguments, and never its source.
    """
    cells = "".join(
        ("1" if name is None else _CELLS[operation].replace("name", f"name{n}")) + ", "
        for n, (name, operation) in enumerate(totals)
    )
    names = "".join(f", name{n}" for n in range(len(totals)))
    source = f"lambda key_of{names}: lambda row: (key_of(row), ({cells}))"
    maker = eval(compile(source, __file__, "eval"))  # so that a traceback leaves it out
    made: Function = maker(key_of, *(name for name, _ in totals))
    return made


def state_folder(totals: Sequence[Total]) -> Callable[[Iterator[Any]], Sequence[Any]]:
    """A function from any number of states to one."""
    folds = [(total.column, _FOLDS[total.operation]) for total in totals]

    def fold(states: Iterator[Any]) -> Sequence[Any]:
        state: Sequence[Any] = next(states)
        while more := list(islice(states, _FOLDED_STATES)):
            columns = zip(state, *more, strict=True)
            state = [of(name, cells) for (name, of), cells in zip(folds, columns, strict=True)]
        return state

    return fold


def mean_of(total: Any, count: int) -> Any:
    if total is None:
        return None
    return (float(total) if isinstance(total, decimal.Decimal) else total) / count


def _or_none(value: Any) -> Any:
    """None for pandas' NA and NaT."""
    return None if kind_of(type(value)) is type(None) else value


def _summable(name: str | None, value: Any) -> Any:
    """In a class of Python's own, since NumPy's sums wrap."""
    if is_numpy_scalar(type(value)) and value.dtype.kind in "biuf":
        value = value.item()
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if (value := _or_none(value)) is None or isinstance(value, decimal.Decimal | timedelta):
        return value
    hint = f"; read it with types={{{name!r}: float}}, or convert it" * isinstance(value, str)
    raise InputError(f"the column {name!r} has {show(value)}, which is no number to add up{hint}")


def _sum(name: str | None, cells: Sequence[Any]) -> Any:
    try:
        if type(total := sum(cells)) in _PLAIN_SUMS:
            return total
    except (TypeError, ArithmeticError):
        pass
    if not (present := [cell for cell in cells if cell is not None]):
        return None
    try:
        with decimal.localcontext(EXACT):
            return reduce(add, present)
    except TypeError as error:
        raise InputError(f"the values in the column {name!r} do not add up ({error})") from None


def _extreme(choose: Callable[..., Any]) -> Callable[[str | None, Sequence[Any]], Any]:
    def extreme(name: str | None, cells: Sequence[Any]) -> Any:
        try:
            kind = type(best := choose(cells))
            if kind is str or (kind in (int, float) and not any(map(ne, cells, cells))):
                return best
        except (TypeError, ValueError, ArithmeticError):
            pass
        try:
            return choose([cell for cell in cells if cell is not None], key=rank, default=None)
        except (TypeError, ValueError) as error:
            raise InputError(f"the values in the column {name!r} have no order ({error})") from None

    return extreme


_FOLDS = {"count": _sum, "sum": _sum, "min": _extreme(min), "max": _extreme(max)}
