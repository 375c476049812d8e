"""What a user's function may yield or return, and the messages for all else."""

import sys
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from copy import copy
from functools import lru_cache
from math import prod
from types import GeneratorType
from typing import Any, Literal

from peermr.core.keys import plain_key, rank
from peermr.errors import InputError
from peermr.showing import show

Pair = tuple[Any, Any]
Idiom = Literal["identity", "sum"]  # a reducer yields each value with its key, or their `sum`


class NeedsAwaiting(InputError):
    """A function has returned something that only an event loop can take pairs from."""

    def __init__(self, result: Any) -> None:
        super().__init__(f"{show(result)} was returned; only a mapper and its hooks may be async")
        self.result = result


@lru_cache(maxsize=16)
def _holds_pairs(kind: type) -> bool:
    return issubclass(kind, Iterable) and not issubclass(kind, Mapping | Awaitable | str | bytes)


def as_pairs(result: Any) -> Any:
    """An iterable of them."""
    if result is None:
        return ()
    if _holds_pairs(result.__class__):
        return result
    if isinstance(result, Awaitable | AsyncIterable):
        raise NeedsAwaiting(result)
    if isinstance(result, Mapping):
        raise InputError(f"expected pairs, but {show(result)} was returned; return its .items()")
    raise InputError(f"expected (key, value) pairs, but {show(result)} was returned")


def as_pair(pair: Any) -> Pair:
    # Unpacking alone would take "ab", or a dict of two items, for a pair.
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(
            f"expected a (key, value) pair, but got {show(pair)}; "
            "write `yield key, value` or `return [(key, value)]`"
        )
    return pair[0], pair[1]


def check_returned(returned: object) -> None:
    """Python drops what a generator returns. That is harmless for `return []` or `return 0`."""
    if isinstance(returned, Iterable) and not isinstance(returned, str | bytes):
        for _ in returned:
            raise InputError(
                f"a function that yields also returned {show(returned)}, which Python drops; "
                "write `yield key, value` or `yield from pairs`, and then a bare `return`"
            )


def each_of(result: Any) -> Generator[Any, None, None]:
    """All that one call of a user's function yields or returns."""
    pairs = result if type(result) is GeneratorType else as_pairs(result)
    if (returned := (yield from pairs)) is not None:
        check_returned(returned)


def yields_of(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """All that `function` yields or returns, when called with each of these arguments in turn."""
    for arguments in calls:
        yield from each_of(function(*arguments))


def check_same_key(given: Any, yielded: Any) -> None:
    if yielded is not given and rank(plain_key(yielded)) != rank(plain_key(given)):
        raise InputError(
            f"the combiner changed the key {show(given)} to {show(yielded)}; "
            "a combiner must yield the key that it was given"
        )


def with_plain_key(result: Any, given: Any) -> Iterator[Pair]:
    """A reducer's pairs, with the plain value in place of the key that it was given."""
    plain = plain_key(given)
    for key, value in map(as_pair, each_of(result)):
        yield plain if key is given else key, value


def items_in(result: Any, *, takes_text: bool = True) -> Iterable[Any]:
    """What the function of a `flat_map` has returned. A dict is more likely a row than its keys."""
    if result is None:
        return ()
    if _is_frame(result.__class__):
        raise InputError(
            f"a {type(result).__name__} was returned, which would give its columns; "
            "return a list of its rows, or use `map_batches`, which takes tables"
        )
    if _holds_pairs(result.__class__) or (takes_text and isinstance(result, str | bytes)):
        return result  # type: ignore[no-any-return]
    raise InputError(
        f"expected a list or other iterable of items, but {show(result)} was returned; "
        "for one item, yield it, or return it in a list"
    )


@lru_cache(maxsize=16)
def _is_frame(kind: type) -> bool:
    libraries = (sys.modules.get("pandas"), sys.modules.get("polars"))
    return any(issubclass(kind, getattr(each, "DataFrame", ())) for each in libraries)


def snapshot_object(item: Any) -> tuple[Any, int]:
    """For `take_items`: the object or, if it may be a buffer in use, its copy; and its weight."""
    is_array = type(item) is getattr(sys.modules.get("numpy"), "ndarray", None)
    if item.flags.writeable if is_array else type(item) in (bytearray, set):
        item = copy(item)
    return item, _weigh_object(item)


def _weigh_object(item: Any, depth: int = 0) -> int:
    """Roughly the bytes of what is no built-in scalar, by its content: an array, or its fields."""
    if type(size := getattr(item, "nbytes", None)) is int:
        return size
    if isinstance(item, str | bytes | bytearray):
        return len(item)
    if type(item) in (int, float):
        return 8
    if (weigh := _scale_for(item.__class__)) is not None:
        return weigh(item, depth)
    members = getattr(item, "__dict__", item)
    if depth == 2 or not isinstance(members, dict | list | tuple):
        return 8 * len(item) if isinstance(item, dict | list | tuple | set | frozenset) else 8
    values = members.values() if isinstance(members, dict) else members
    return sum(_weigh_object(value, depth + 1) for value in values)


@lru_cache(maxsize=64)
def _scale_for(kind: type) -> Callable[[Any, int], int] | None:
    """For the classes whose content is in no `__dict__`."""
    if _is_frame(kind):
        return lambda frame, _: 8 * prod(frame.shape)
    if hasattr(kind, "getbands"):  # an image of Pillow
        return lambda image, _: 4 * prod(image.size)
    if fields := () if kind.__dictoffset__ else getattr(kind, "__match_args__", ()):
        return lambda item, depth: _weigh_object([getattr(item, n, 0) for n in fields], depth)
    return None
