"""Arrow types: which are of one kind, and the type that holds the values of two others."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow
from pyarrow import types

from peermr.formats.arrow.kinds import CannotHold

FAULTS = (pyarrow.ArrowException, TypeError, ValueError, OverflowError)
NULL = pyarrow.null()
# Parquet has no struct without fields, so this stands for a column whose dicts are all empty.
EMPTY_DICTS = pyarrow.map_(pyarrow.string(), NULL)
# Empty lists where there was a map. They may turn out to be that map's pairs, or any other list.
NO_PAIRS = pyarrow.large_list(NULL)
# NumPy's uint64 while all its values fit int64 too. They may yet meet a negative number.
SMALL_UINT64 = pyarrow.opaque(pyarrow.uint64(), "small", "peermr")

_TUPLE_MARK = {b"peermr": b"tuple"}
_UNITS = ["s", "ms", "us", "ns"]


def is_list(kind: Any) -> bool:
    return isinstance(kind, pyarrow.ListType | pyarrow.LargeListType | pyarrow.FixedSizeListType)


def is_text(kind: Any) -> bool:
    return kind in (pyarrow.string(), pyarrow.large_string(), pyarrow.string_view())


def is_bytes(kind: Any) -> bool:
    varying = (pyarrow.binary(), pyarrow.large_binary(), pyarrow.binary_view())
    return kind in varying or types.is_fixed_size_binary(kind)


_KINDS: tuple[Callable[[Any], bool], ...] = (
    types.is_integer,
    types.is_floating,
    types.is_decimal,
    is_text,
    is_bytes,
    lambda kind: types.is_timestamp(kind) and kind.tz is None,
    lambda kind: types.is_timestamp(kind) and kind.tz is not None,
    types.is_date,
    types.is_time,
    types.is_duration,
)


def are_one_kind(one: Any, other: Any) -> bool:
    """Whether two types of single values differ at most in their width, unit or zone."""
    return one == other or any(is_kind(one) and is_kind(other) for is_kind in _KINDS)


def tuple_type(cells: Sequence[Any]) -> Any:
    """A struct of `_1`, `_2`, ..., as Spark names them, with a mark that makes it a tuple again."""
    fields = (pyarrow.field(f"_{n}", cell, metadata=_TUPLE_MARK) for n, cell in enumerate(cells, 1))
    return pyarrow.struct(fields)


def is_tuple(kind: Any) -> bool:
    if not types.is_struct(kind) or not kind.num_fields:
        return False
    return all(_TUPLE_MARK.items() <= (field.metadata or {}).items() for field in kind)


def fields_of(fields: Any) -> dict[str, Any]:
    """The types in a struct or a schema, by name. Any other type has none."""
    has_fields = isinstance(fields, pyarrow.StructType | pyarrow.Schema)
    return {field.name: field.type for field in fields} if has_fields else {}


def items_of(kind: Any) -> Any:
    """The type of a list's items, and null for any other type."""
    return kind.value_type if is_list(kind) else NULL


def sides_of(kind: Any) -> tuple[Any, Any]:
    """The types of a map's keys and values, and nulls for any other type."""
    return (kind.key_type, kind.item_type) if types.is_map(kind) else (NULL, NULL)


def list_like(like: Any, items: Any) -> Any:
    """The type of list that `like` is, or a plain one, with items of this type or field."""
    if types.is_fixed_size_list(like):
        return pyarrow.list_(items, like.list_size)
    return pyarrow.large_list(items) if types.is_large_list(like) else pyarrow.list_(items)


def merge(name: str, one: Any, other: Any, like: Any = NULL) -> Any:
    """The type for the values of both. `like` is what `to_array` was given for them.

    A value may still be too large for it, which `convert` finds.
    """
    if one == other or types.is_null(other):
        return one
    if types.is_null(one):
        return other
    if SMALL_UINT64 in (one, other):
        rest = other if one == SMALL_UINT64 else one
        if types.is_signed_integer(rest):
            return pyarrow.int64()
        is_small = types.is_integer(rest) and rest != pyarrow.uint64()
        return SMALL_UINT64 if is_small else merge(name, pyarrow.uint64(), rest, like)
    if types.is_dictionary(one) and types.is_dictionary(other):
        words = merge(name, one.value_type, other.value_type)
        return pyarrow.dictionary(pyarrow.int32(), words, one.ordered and other.ordered)
    if (plain := (_plain(one), _plain(other))) != (one, other):
        return merge(name, *plain, like)
    merge_by = _merge_nested if types.is_nested(one) else _merge_single
    if (merged := merge_by(name, one, other, like)) is None:
        raise CannotHold(name, f"both {one} and {other}")
    return merged


def _plain(kind: Any) -> Any:
    """The type of the same values in rows, where a table has a form of its own for them."""
    if types.is_dictionary(kind):
        return kind.value_type
    if isinstance(kind, pyarrow.FixedShapeTensorType):
        return kind.storage_type
    if types.is_string_view(kind):
        return pyarrow.large_string()
    return pyarrow.large_binary() if types.is_binary_view(kind) else kind


def merge_fields(
    prefix: str, these: dict[str, Any], those: dict[str, Any], likes: dict[str, Any]
) -> dict[str, Any]:
    return {
        name: merge(prefix + name, *(each.get(name, NULL) for each in (these, those, likes)))
        for name in these | those
    }


def _merge_nested(name: str, one: Any, other: Any, like: Any) -> Any | None:
    if types.is_struct(one) and types.is_struct(other) and is_tuple(one) == is_tuple(other):
        fields = merge_fields(f"{name}.", fields_of(one), fields_of(other), fields_of(like))
        if not is_tuple(one):
            return pyarrow.struct(fields)
        return tuple_type(list(fields.values())) if len(one) == len(other) else None
    if types.is_map(one) and types.is_map(other):
        sides = zip(sides_of(one), sides_of(other), sides_of(like), strict=True)
        return pyarrow.map_(*(merge(name, *side) for side in sides))
    if is_list(one) and is_list(other):
        items = merge(name, one.value_type, other.value_type, items_of(like))
        return list_like(one if list_like(one, NULL) == list_like(other, NULL) else NULL, items)
    for wide, narrow in ((one, other), (other, one)):
        if types.is_map(wide) and narrow in (pyarrow.struct([]), pyarrow.list_(NULL), NO_PAIRS):
            return wide
        # Tuples became a list where their cells happened to have one type, as ("a", None) has.
        if is_tuple(wide) and is_list(narrow):
            return wide
    return None


def _merge_single(name: str, one: Any, other: Any, like: Any) -> Any | None:
    both = [one, other]
    whole = [kind for kind in both if types.is_integer(kind)]
    if len(whole) == 2 and pyarrow.uint64() in whole and like != pyarrow.uint64():
        return pyarrow.uint64()  # it was chosen for a number that no other type holds
    if whole and any(map(types.is_decimal, both)):  # pyarrow leaves an integer too few digits
        both = [pyarrow.decimal128(20, 0) if kind in whole else kind for kind in both]
    elif whole and any(map(types.is_floating, both)):
        return pyarrow.float64()
    elif not are_one_kind(one, other):
        return None
    elif types.is_timestamp(one):
        if like in both and like.unit == "ns" and one.tz == other.tz:
            return pyarrow.timestamp("us", one.tz)  # the other has a year that `like` cannot hold
        unit = max(one.unit, other.unit, key=_UNITS.index)
        return pyarrow.timestamp(unit, one.tz if one.tz == other.tz else "UTC")
    try:
        schemas = [pyarrow.schema([(name, kind)]) for kind in both]
        return pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except FAULTS:
        return None


def settle(kind: Any, like: Any = NULL, empty_dicts: Any = EMPTY_DICTS) -> Any:
    """The type to store once all the values are known. `like` decides where they were all empty."""

    def settled(field: Any, like: Any) -> Any:
        return field.with_type(settle(field.type, like, empty_dicts))

    if types.is_dictionary(like):
        like = like.value_type
    if types.is_null(kind) or (kind == NO_PAIRS and types.is_map(like)):
        return like
    if types.is_struct(kind):
        likes = fields_of(like)
        fields = [settled(field, likes.get(field.name, NULL)) for field in kind]
        return pyarrow.struct(fields) if fields else empty_dicts
    if is_list(kind):
        return list_like(kind, settled(kind.value_field, items_of(like)))
    if types.is_map(kind):
        sides = map(settled, (kind.key_field, kind.item_field), sides_of(like))
        return pyarrow.map_(*sides, kind.keys_sorted)
    return pyarrow.uint64() if kind == SMALL_UINT64 else kind
