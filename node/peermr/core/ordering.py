"""SORT_VALUES, for the values that their encoded order cannot tell apart: see `encode_order`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from peermr.core.keys import rank
from peermr.errors import InputError

SortValues = bool | Callable[[Any], Any]


class UnsortableValues(InputError):
    def __init__(self, cause: TypeError) -> None:
        super().__init__(
            f"SORT_VALUES cannot order one key's values ({cause}); "
            "set it to a function that returns what to sort them by"
        )


def precedes(a: Any, b: Any) -> bool:
    """Python's answer where it has one, and otherwise the order of keys."""
    try:
        return bool(a < b)
    except TypeError:
        try:
            return rank(a) < rank(b)
        except TypeError as error:
            raise UnsortableValues(error) from None


def sorted_places(items: list[Any]) -> list[int]:
    """The items' indices, in the order of `precedes`, with ties as they were."""
    with suppress(TypeError):
        return sorted(range(len(items)), key=items.__getitem__)
    try:
        return sorted(range(len(items)), key=lambda index: rank(items[index]))
    except TypeError as error:
        raise UnsortableValues(error) from None
