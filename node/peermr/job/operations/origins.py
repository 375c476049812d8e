"""What all operations have in common: the place in the user's code that asked for them."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from msgspec import Struct

Function = Callable[..., Any]
BatchFormat = Literal["list", "arrow", "pandas", "polars", "numpy"]
ItemKey = str | tuple[str, ...] | Function
"""A column's value, the tuple of several columns' values, or what a function makes of an item."""


class Origin(Struct, frozen=True):
    method: str  # as the user wrote it: "flat_map"
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.method}() at {self.file}:{self.line}" if self.file else f"{self.method}()"


class Operation(Struct, frozen=True, kw_only=True):
    origin: Origin

    def functions(self) -> list[Function]:
        """The user's functions that it calls."""
        values = [getattr(self, name) for name in self.__struct_fields__]
        return [value for value in values if callable(value)]


def key_columns(key: ItemKey | None) -> tuple[str, ...] | None:
    """The columns that a key is made of. None if it may look at the whole item."""
    if isinstance(key, str):
        return (key,)
    return key if isinstance(key, tuple) else None


def with_key(key: Function, item: Any) -> tuple[Any, Any]:
    """What a join on functions broadcasts of each item."""
    return key(item), item


def class_of(function: object) -> type | None:
    """The class that a function of batches stands for, perhaps with arguments in a `partial`."""
    kind = function.func if isinstance(function, partial) else function
    return kind if isinstance(kind, type) else None
