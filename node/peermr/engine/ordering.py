"""Sorting pairs: by key, then by value if the step asks for that, and otherwise stably."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from peermr.engine.keys import has_nan, rank
from peermr.engine.pairs import Pairs
from peermr.errors import InputError

SortValues = bool | Callable[[Any], Any]


def sort_column(pairs: Pairs, sort_values: SortValues) -> list[Any]:
    """What each pair is sorted by. Pairs whose values are sorted are never grouped."""
    if not sort_values:
        return pairs.keys
    values: Iterable[Any] = pairs.thawed(pairs.values)
    if callable(sort_values):
        values = [sort_values(value) for value in values]
    return list(zip(pairs.keys, values, strict=True))


def sort_pairs(pairs: Pairs, sort_values: SortValues = False) -> Pairs:
    column = sort_column(pairs, sort_values)
    if not has_nan(column):
        with suppress(TypeError):
            return pairs.pick(sorted_indices(column))
    try:
        return pairs.pick(sorted_indices(list(map(rank, column))))
    except TypeError as error:
        raise unsortable(error) from None


def sorted_indices(column: list[Any]) -> list[int]:
    return sorted(range(len(column)), key=column.__getitem__)


def unsortable(error: TypeError) -> InputError:
    return InputError(
        f"SORT_VALUES cannot order one key's values ({error}); "
        "set it to a function that returns what to sort them by"
    )
