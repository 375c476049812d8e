"""Sorting pairs: by key, then by value if the step asks for that, and otherwise stably."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from peermr.engine.sort.keys import has_nan, rank
from peermr.engine.sort.pairs import Pairs
from peermr.errors import InputError

SortValues = bool | Callable[[Any], Any]


def sort_column(pairs: Pairs, sort_values: SortValues) -> tuple[list[Any], bool]:
    """What each pair is sorted by, and whether Python may be trusted to compare those.

    Pairs whose values are sorted are never grouped.
    """
    if not sort_values:
        return pairs.keys, not pairs.has_nan_key()
    thawed = pairs.thawed(pairs.values)
    values = [sort_values(value) for value in thawed] if callable(sort_values) else list(thawed)
    return list(zip(pairs.keys, values, strict=True)), not (pairs.has_nan_key() or has_nan(values))


class Sorter:
    """Puts indices of pairs in order, which is cheaper than moving the pairs themselves."""

    def __init__(self, pairs: Pairs, sort_values: SortValues) -> None:
        self._column, self._native = sort_column(pairs, sort_values)

    def sort(self, indices: Collection[int]) -> list[int]:
        column = self._column
        if self._native:
            with suppress(TypeError):
                return sorted(indices, key=column.__getitem__)
        try:
            return sorted(indices, key=lambda index: rank(column[index]))
        except TypeError as error:
            raise unsortable(error) from None


def unsortable(error: TypeError) -> InputError:
    return InputError(
        f"SORT_VALUES cannot order one key's values ({error}); "
        "set it to a function that returns what to sort them by"
    )
