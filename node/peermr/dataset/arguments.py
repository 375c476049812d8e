"""The checks of what a dataset's methods are given. Each raises Refused, which names the method."""

import inspect
from collections.abc import Iterable
from typing import Any, TypeVar, cast, get_args

from peermr.errors import Refused
from peermr.job.definition import MAX_CONCURRENCY, is_async
from peermr.job.operations.exchanges import AggregateColumn, AggregateKind
from peermr.job.operations.origins import Function, ItemKey, class_of, key_columns
from peermr.showing import show

T = TypeVar("T")


def checked_function(
    method: str, function: Any, *arguments: str, may_be_async: bool = False
) -> Function:
    """Check that it is a function that can be called with arguments of these names."""
    call = f"f({', '.join(arguments)})"
    if not callable(function):
        raise Refused(f"{method} takes a function, called as {call}, not {show(function)}")
    if is_async(function) and not may_be_async:
        raise Refused(f"{method} takes a plain function, not an `async def`")
    # The signatures that built-ins and compiled functions declare are not always right.
    if inspect.isfunction(function) or inspect.ismethod(function):
        _check_call(method, function, arguments, f"calls its function as {call}")
    return cast(Function, function)


def checked_item_function(method: str, function: Any) -> Function:
    """A class is called like any function, which is a mistake if it only makes a callable."""
    if (kind := class_of(function)) and inspect.isfunction(vars(kind).get("__call__")):
        what = f"calls {kind.__name__}(item), since only map_batches makes one instance of a class"
        _check_call(method, function, ("item",), what)
    return checked_function(method, function, "item", may_be_async=True)


def checked_batch_function(method: str, function: Any, *, may_be_async: bool = False) -> Function:
    """Check a function of batches, or a class of which workers will make an instance."""
    if (kind := class_of(function)) is None:
        return checked_function(method, function, "batch", may_be_async=may_be_async)
    if not any("__call__" in vars(each) for each in kind.__mro__):
        raise Refused(
            f"{method} makes an instance of {kind.__name__} and calls that, but the class has "
            f"no __call__; to call the class itself, use lambda batch: {kind.__name__}(batch)"
        )
    if inspect.isfunction(vars(kind).get("__init__")):
        what = f"makes its instance as {kind.__name__}(), with the arguments of a functools.partial"
        _check_call(method, function, (), what)
    return cast(Function, function)


def _check_call(method: str, function: Function, arguments: tuple[str, ...], what: str) -> None:
    signature = inspect.signature(function, follow_wrapped=False)
    try:
        signature.bind(*arguments)
    except TypeError:
        raise Refused(f"{method} {what}, but it takes {signature}") from None


def checked_concurrency(method: str, concurrency: int | None, function: Function) -> int | None:
    if concurrency is None:
        return None
    most = MAX_CONCURRENCY[is_async(function)]
    return checked_number(f"{method}'s concurrency", concurrency, 1, most)


def checked_number(name: str, number: Any, least: int, most: int = (1 << 63) - 1) -> int:
    """A whole number within these bounds, which may be one of NumPy's."""
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise Refused(f"{name} must be a whole number, not {show(number)}")
    if not least <= number <= most:
        bound = f"at least {least:,}" if number < least else f"at most {most:,}"
        raise Refused(f"{name} must be {bound}, not {show(number)}")
    return int(number)


def checked_choice(name: str, given: T, literal: object, advice: str = "") -> T:
    choices = get_args(literal)
    if not isinstance(given, str) or given not in choices:
        listed = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        raise Refused(f"{name} must be {listed}, not {show(given)}{advice}")
    return given


def checked_switch(name: str, given: object) -> bool:
    if not isinstance(given, bool):
        raise Refused(f"{name} must be True or False, not {show(given)}")
    return given


def checked_directions(given: Any, key: ItemKey | None) -> bool | tuple[bool, ...]:
    if not isinstance(given, list | tuple):
        return checked_switch("sort's descending=", given)
    if not isinstance(key, tuple) or len(given) != len(key):
        raise Refused("sort's descending= is True or False, or has one for each listed column")
    return tuple(checked_switch("each of sort's descending=", each) for each in given)


def checked_columns(name: str, given: Iterable[object]) -> tuple[str, ...]:
    """Distinct names of columns, given singly or in lists."""
    columns = [n for each in given for n in (each if isinstance(each, list | tuple) else [each])]
    if not columns:
        raise Refused(f"{name} needs at least one column")
    seen: dict[str, None] = {}
    for column in columns:
        if not isinstance(column, str):
            raise Refused(f"{name} takes the names of columns, not {show(column)}")
        if column in seen:
            raise Refused(f"{name} names the column {show(column)} twice")
        seen[str(column)] = None
    return tuple(seen)


def checked_key(name: str, key: object) -> ItemKey:
    if isinstance(key, str):
        return str(key)
    if isinstance(key, list | tuple):
        return checked_columns(name, key)
    if not callable(key):
        advice = f"; use lambda item: item[{key}]" if type(key) is int else ""
        raise Refused(
            f"{name} is a column, a list of columns or a function, not {show(key)}{advice}"
        )
    return checked_function(name, key, "item")


def checked_optional_key(name: str, key: object) -> ItemKey | None:
    return None if key is None else checked_key(name, key)


def checked_join_keys(on: object) -> tuple[ItemKey, ItemKey]:
    if isinstance(on, list | tuple) and any(map(callable, on)):
        if len(on) != 2 or not all(map(callable, on)):
            raise Refused(f"join's on= takes one function for each side, not {show(on)}")
        return checked_key("join's on=", on[0]), checked_key("join's on=", on[1])
    key = checked_key("join's on=", on)
    return key, key


def checked_aggregates(key: ItemKey, columns: dict[str, Any]) -> tuple[AggregateColumn, ...]:
    example = 'total=("cents", "sum")'
    if not columns:
        raise Refused(f"aggregate needs at least one column to make, as in {example}")
    made = []
    for name, given in columns.items():
        match (None, "count") if isinstance(given, str) and given == "count" else given:
            case [None | "*", "count"]:
                made.append(AggregateColumn(name, None, "count"))
            case [str(column), kind]:
                others = '; for any other, use map_groups, or map_batches(f, batch_format="pandas")'
                kind = checked_choice(f"the aggregate for {name}", kind, AggregateKind, others)
                made.append(AggregateColumn(name, column, kind))
            case _:
                raise Refused(f"aggregate takes pairs, as in {example}, not {name}={show(given)}")
        if name in (["key"] if callable(key) else key_columns(key) or ()):
            raise Refused(f"aggregate cannot make a column {show(name)}: the key has that name")
    return tuple(made)
