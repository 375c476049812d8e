"""From Python values to Arrow arrays.

Values of different kinds are converted apart, and then merged as two batches would be. So what a
column can hold does not depend on where its batches were cut.
"""

import struct
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from itertools import chain, compress, repeat
from operator import attrgetter, is_not
from types import NoneType
from typing import Any

import pyarrow
from pyarrow import types

from peermr.formats.arrow.column_types import (
    FAULTS,
    NO_PAIRS,
    NULL,
    are_one_kind,
    fields_of,
    is_list,
    is_tuple,
    items_of,
    list_like,
    merge,
    settle,
    sides_of,
    tuple_type,
)
from peermr.formats.arrow.kinds import (
    CannotHold,
    classes_in,
    is_numpy_scalar,
    kind_of,
    without_nan_gaps,
)
from peermr.formats.arrow.rows import columns_from
from peermr.formats.arrow.scalars import (
    checked_cast,
    from_buffers,
    marked_if_small,
    narrowed,
    offsets_of,
    scalar_array,
    scalar_array_as,
    usual_array,
)
from peermr.formats.arrow.to_python import to_values
from peermr.showing import show

Values = Sequence[Any]
Build = Callable[[str, Values, Any], Any]

_DOUBLE = pyarrow.float64()
_MAX_GROUPS = 256  # a byte numbers them
_PLAIN = {bool, int, float, str, bytes, Decimal, date, time, datetime, timedelta}
_BINARY_DIGITS = bytes.maketrans(b"\0\1", b"01")


def to_array(name: str, values: Values, like: Any = NULL) -> Any:
    """The column in the type that its values call for. `name` is for messages.

    `like` is the type that the column had before. It is kept for values of the same kind and zone
    that fit it. What is empty throughout has the type null, for `merge` and `settle` to replace.
    """
    with _refusing(name):
        return _array(name, values, like)


def to_whole_column(name: str, values: list[Any]) -> Any:
    """A column that meets no other values and is not stored. NaN may mark its gaps."""
    if (usual := usual_array(values)) is not None:
        return usual
    values, classes = without_nan_gaps(values)
    with _refusing(name):
        array = _by_classes(name, values, classes, NULL, _group)
        return convert(name, array, settle(array.type, empty_dicts=pyarrow.struct([])))


def to_one_column(name: str, arrays: Sequence[Any]) -> Any:
    """A chunked array, in the type that holds the values of them all."""
    with suppress(CannotHold), _refusing(name):
        kind = reduce(lambda one, other: merge(name, one, other), (each.type for each in arrays))
        return pyarrow.chunked_array([convert(name, each, kind) for each in arrays], kind)
    # NaN may mark the gaps in a column of another type.
    return to_whole_column(name, [value for each in arrays for value in to_values(name, each)])


def to_array_as(name: str, values: Values, kind: Any) -> Any:
    """The column in exactly this type."""
    with _refusing(name):
        return _array_as(name, values, kind)


def convert(name: str, array: Any, kind: Any) -> Any:
    """The array in a type that `merge` or `settle` has made of its own."""
    if array.type == kind:
        return array
    if types.is_null(array.type):
        if "not null" in str(kind):  # `nulls` would put None into the fields that allow none
            return pyarrow.array([None] * len(array), kind)
        return pyarrow.nulls(len(array), kind)
    try:
        return array.cast(kind)
    except FAULTS:  # Arrow has no such cast, or a value does not fit and is to be named
        return to_array_as(name, to_values(name, array), kind)


def cast_as(name: str, array: Any, kind: Any) -> Any:
    """An array in a type that the user chose, by the rules of `to_array_as`."""
    if array.type == kind:
        return array
    if are_one_kind(array.type, kind) or (types.is_integer(array.type) and kind == _DOUBLE):
        with suppress(*FAULTS):  # the values then show which of them does not fit
            return checked_cast(array, kind)
    return to_array_as(name, to_values(name, array), kind)


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise CannotHold(name, "values that are nested so deeply") from None
    except (*FAULTS, struct.error) as error:
        raise CannotHold(name, f"its values ({error})") from None


def _array(name: str, values: Values, like: Any) -> Any:
    if types.is_dictionary(like):
        like = like.value_type
    usual = None if isinstance(like, pyarrow.BaseExtensionType) else usual_array(values)
    return narrowed(_by_groups(name, values, like, _group) if usual is None else usual, like)


def _array_as(name: str, values: Values, kind: Any) -> Any:
    if types.is_dictionary(kind):
        return _array_as(name, values, kind.value_type).dictionary_encode().cast(kind)
    if (usual := usual_array(values)) is not None and usual.type == kind:
        return usual
    return convert(name, _by_groups(name, values, kind, _group_as), kind)


def _by_groups(name: str, values: Values, kind: Any, build: Build) -> Any:
    """Call `build` for the values of each kind but None, and put the arrays together."""
    classes = classes_in(values[:1] if _is_numpy_array(values) else values)  # a vector has one
    return _by_classes(name, values, classes, kind, build)


def _by_classes(name: str, values: Values, classes: set[type], kind: Any, build: Build) -> Any:
    if len(classes) == 1 and classes <= _PLAIN:
        return build(name, values, kind)
    if len(classes) == 2 and NoneType in classes and (filler := _filler(values, kind)) is not None:
        # The commonest mix is not taken apart: the filler stands in for each gap, and is masked.
        filled = build(name, [filler if value is None else value for value in values], kind)
        return _masked(filled, bytes(map(is_not, values, repeat(None))))
    labels: dict[Any, Any] = {each: _label_of(each) for each in sorted(classes, key=str)}
    keys: Iterable[Any] = map(type, values)
    if times := {c for c in classes if is_numpy_scalar(c) and kind_of(c) in (datetime, timedelta)}:
        # NumPy's times of all units are of one class, and overflow when it mixes them.
        keys = [v.dtype.str if type(v) in times else type(v) for v in values]
        labels = {key: labels.get(key, key) for key in keys}
    groups = list(dict.fromkeys(labels.values()))
    if groups in ([], [NoneType]):
        return pyarrow.nulls(len(values))
    if len(groups) == 1:
        return build(name, values, kind)
    numbers = bytes(map({key: groups.index(labels[key]) for key in labels}.__getitem__, keys))
    arrays = []
    for number, label in enumerate(groups):
        is_member = numbers.translate(bytes(number) + b"\1" + bytes(_MAX_GROUPS - number - 1))
        group = list(compress(values, is_member))
        arrays.append(pyarrow.nulls(len(group)) if label is NoneType else build(name, group, kind))
    merged = reduce(lambda one, other: merge(name, one, other), (each.type for each in arrays))
    return _interleave([convert(name, each, merged) for each in arrays], numbers)


def _filler(values: Values, kind: Any) -> Any:
    """A value of the others' class that does not change their type, or else None."""
    value = next(value for value in values if value is not None)
    if type(value) is list or (_is_numpy_array(value) and value.ndim):
        return value[:0] if types.is_null(kind) or types.is_list(kind) else None
    if type(value) not in _PLAIN or isinstance(kind, pyarrow.BaseExtensionType):
        return None
    may_be_empty = isinstance(value, str | bytes) and not types.is_fixed_size_binary(kind)
    return value[:0] if may_be_empty else value


def _masked(array: Any, is_present: bytes) -> Any:
    digits = is_present.translate(_BINARY_DIGITS)[::-1]
    mask = pyarrow.py_buffer(int(digits, 2).to_bytes(len(array) // 8 + 1, "little"))
    children = [array.values] if types.is_list(array.type) else None
    buffers = array.buffers()[1 : 2 if children else None]
    return pyarrow.Array.from_buffers(array.type, len(array), [mask, *buffers], children=children)


def _label_of(given: type) -> type:
    return given if is_numpy_scalar(given) or kind_of(given) is object else kind_of(given)


def _interleave(arrays: list[Any], numbers: bytes) -> Any:
    """Each number says from which array the next value comes."""
    from pyarrow import compute

    places = compute.sort_indices(from_buffers(pyarrow.uint8(), len(numbers), numbers))
    order = compute.inverse_permutation(places.view(pyarrow.int64()))
    joined = pyarrow.concat_arrays(arrays)
    try:
        return joined.take(order)
    except pyarrow.ArrowNotImplementedError:  # for views of strings
        return pyarrow.concat_arrays([joined.slice(at, 1) for at in order.to_pylist()])


def _group(name: str, values: Values, like: Any) -> Any:
    kind = kind_of(type(values[0]))
    if isinstance(like, pyarrow.BaseExtensionType) and kind is not object:
        storage = _group(name, values, like.storage_type)
        return like.wrap_array(storage) if storage.type == like.storage_type else storage
    if kind is dict:
        return _dicts(name, values, like)
    if kind is tuple:
        return _tuples(name, values, like)
    if _is_numpy_array(values[0]):
        if not all(map(attrgetter("ndim"), values)):
            return _array(name, [value if value.ndim else value[()] for value in values], like)
    elif kind is not list:
        return marked_if_small(scalar_array(name, values, like))
    if types.is_map(like) and _are_pairs(values):
        return _maps(name, values, like, _array)
    return _lists(name, values, like, _array)


def _group_as(name: str, values: Values, kind: Any) -> Any:
    own = kind_of(type(values[0]))
    if isinstance(kind, pyarrow.BaseExtensionType) and own in (list, tuple, dict):
        return kind.wrap_array(_group_as(name, values, kind.storage_type))
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        checked = _group_as(name, values, pyarrow.list_(kind.value_field))
        return pyarrow.array(checked.to_pylist(), kind)
    if not types.is_nested(kind):
        return scalar_array_as(name, values, kind)
    is_sequence = own in (list, tuple) or (own is object and hasattr(values[0], "__len__"))
    if types.is_struct(kind) and (own is dict or is_sequence):
        array = _structs_as(name, values, kind)
    elif types.is_map(kind) and (own is dict or is_sequence):
        pairs = [value.items() if own is dict else list(map(_as_pair, value)) for value in values]
        if own is not dict and not _are_pairs(pairs):
            raise CannotHold(name, f"its values as {kind} (one is no dict, and no list of pairs)")
        array = _maps(name, pairs, kind, _array_as)
    elif is_list(kind) and is_sequence:
        array = _lists(name, values, kind, _array_as)
    else:
        raise CannotHold(name, f"{show(values[0])} as {kind}")
    if array.type != kind:
        raise CannotHold(name, f"its values as {kind} (one has a None, or another length)")
    return array


def _dicts(name: str, values: Values, like: Any) -> Any:
    if not all(isinstance(each, str) for each in set().union(*values)):
        return _maps(name, [value.items() for value in values], like, _array)
    likes = fields_of(like)
    cells = {
        str.__str__(each): _array(f"{name}.{each}", column, likes.get(each, NULL))
        for each, column in columns_from(values).items()
    }
    fields = [
        _field(each, array, like[each] if each in likes else None) for each, array in cells.items()
    ]
    return from_buffers(pyarrow.struct(fields), len(values), children=list(cells.values()))


def _tuples(name: str, values: Values, like: Any) -> Any:
    """A list if one type holds all the cells, and otherwise a struct with a field for each."""
    is_even = len(set(map(len, values))) == 1 and len(values[0]) > 0
    if not (is_even and is_tuple(like)):
        try:
            return _lists(name, values, like, _array)
        except CannotHold:
            if not is_even:
                raise
    likes = fields_of(like)
    cells = [
        _array(f"{name}._{number}", column, likes.get(f"_{number}", NULL))
        for number, column in enumerate(zip(*values, strict=True), 1)
    ]
    return from_buffers(tuple_type([each.type for each in cells]), len(values), children=cells)


def _structs_as(name: str, values: Values, kind: Any) -> Any:
    names = fields_of(kind)
    if not isinstance(values[0], dict):
        values = [_named_cells(name, value, kind, names) for value in values]
    for each in dict.fromkeys(chain.from_iterable(values)):
        if each not in names:
            raise CannotHold(name, f"the field {show(each)} as {kind}")
    cells = [_array_as(f"{name}.{f.name}", [v.get(f.name) for v in values], f.type) for f in kind]
    fields = [_field(field.name, each, field) for field, each in zip(kind, cells, strict=True)]
    return from_buffers(pyarrow.struct(fields), len(values), children=cells)


def _named_cells(name: str, value: Any, kind: Any, names: Collection[str]) -> dict[str, Any]:
    """A struct's cells, from a list of its fields' names and values, or from its values in turn."""
    is_pairs = not (isinstance(value, tuple) or is_tuple(kind)) and _are_pairs([value])
    if is_pairs and all(isinstance(each, str) and each in names for each, _ in value):
        if len(cells := dict(value)) == len(value):
            return cells
    elif len(value) == len(names):
        return dict(zip(names, value, strict=True))
    raise CannotHold(name, f"{show(value)} as {kind}")


def _as_pair(entry: Any) -> Any:
    """Polars gives a map's entries as dicts."""
    is_named = isinstance(entry, dict) and entry.keys() == {"key", "value"}
    return (entry["key"], entry["value"]) if is_named else entry


def _lists(name: str, values: Values, like: Any, build: Build) -> Any:
    items = build(name, _items_in(values), items_of(like))
    field = _field("item", items, like.value_field if is_list(like) else None)
    if types.is_fixed_size_list(like):
        if set(map(len, values)) == {like.list_size}:
            return from_buffers(list_like(like, field), len(values), children=[items])
        like = NULL
    offsets = offsets_of(values, large=types.is_large_list(like))
    return from_buffers(list_like(like, field), len(values), offsets, children=[items])


def _items_in(values: Values) -> Any:
    """A list, or a NumPy vector for vectors of one type of number, which spares an object each."""
    if _is_numpy_array(values[0]):
        numpy = sys.modules["numpy"]
        first = values[0]  # all are of its class
        if type(first) is numpy.ndarray and first.ndim == 1 and first.dtype.kind in "biuf":
            with suppress(TypeError, ValueError):  # another has another type, or more dimensions
                return numpy.concatenate(values, dtype=first.dtype, casting="no")
        if type(first) is numpy.matrix:  # its rows are matrices again, without end
            values = list(map(numpy.asarray, values))
    return list(chain.from_iterable(values))


def _maps(name: str, values: Values, like: Any, build: Build) -> Any:
    pairs = list(chain.from_iterable(values))
    keys, items = (
        build(name, [pair[side] for pair in pairs], kind)
        for side, kind in enumerate(sides_of(like))
    )
    if keys.null_count:
        raise CannotHold(name, "a dict with the key None")
    if types.is_null(keys.type):
        return _lists(name, values, NO_PAIRS, _array)
    item_field = _field("value", items, like.item_field if types.is_map(like) else None)
    kind = pyarrow.map_(keys.type, item_field, types.is_map(like) and like.keys_sorted)
    entries = from_buffers(kind.field(0).type, len(pairs), children=[keys, items])
    return from_buffers(kind, len(values), offsets_of(values), children=[entries])


def _field(name: str, cells: Any, like: Any | None) -> Any:
    """The field `like`, if it fits the cells."""
    fits = like is not None and like.type == cells.type and (like.nullable or not cells.null_count)
    return like if fits else pyarrow.field(name, cells.type)


def _are_pairs(values: Values) -> bool:
    """Whether these are lists of pairs, as the values of a map are read."""
    items = chain.from_iterable(values)
    return all(type(item) is tuple and len(item) == 2 and item[0] is not None for item in items)


def _is_numpy_array(value: object) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].ndarray)
