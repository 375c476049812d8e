"""Which columns each input of a step must read and pass on, found from the last step backwards.

It looks only at the columns that operations name. A function may need any, which is None here.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from peermr.dataset.graph import DatasetNode
from peermr.job.operations.chain import (
    BroadcastJoin,
    CountItems,
    DropColumns,
    Filter,
    Rename,
    Select,
    Take,
    Top,
)
from peermr.job.operations.exchanges import (
    RIGHT_SUFFIX,
    Aggregate,
    CountGroups,
    Distinct,
    Join,
    Repartition,
    Shuffle,
    Sort,
)
from peermr.job.operations.origins import Operation, key_columns
from peermr.job.operations.steps import DatasetStep, ReadSource

Needed = tuple[str, ...] | None


def with_needed_columns(steps: Sequence[DatasetStep]) -> tuple[DatasetStep, ...]:
    of_steps: list[Needed] = [*[()] * (len(steps) - 1), None]
    done = []
    for number, step in reversed(list(enumerate(steps))):
        of_exchange = of_steps[number]
        for operation in reversed(step.after):
            of_exchange = _before(operation, of_exchange)
        of_wholes: dict[int, Needed] = {}
        inputs = []
        for index, each in enumerate(step.inputs):  # the whole ones come last
            if each.whole:
                carried = of_wholes[index]
            elif step.exchange is None:
                carried = of_exchange
            else:
                carried = _before(step.exchange, of_exchange, each.side)
            needed = carried
            for operation in reversed(each.chain):
                if isinstance(operation, BroadcastJoin):
                    of_right = _before(operation.join, needed, side=1)
                    of_wholes[operation.right] = union_of(
                        [of_wholes.get(operation.right, ()), of_right]
                    )
                needed = _before(operation, needed)
            if isinstance(each.source, ReadSource):
                # A cell that does not fit its type makes a bad record, whether it is used or not.
                needed = union_of([needed, tuple(each.source.types or ())])
            else:
                of_steps[each.source] = union_of([of_steps[each.source], needed])
            inputs.append(replace(each, columns=needed, carried=carried))
        done.append(replace(step, inputs=tuple(inputs)))
    return tuple(reversed(done))


def columns_of_sources(steps: Sequence[DatasetStep]) -> dict[str, tuple[Needed, tuple[str, ...]]]:
    """By each source's name: the columns that are needed, and those that it must surely have."""
    found: dict[str, tuple[Needed, tuple[str, ...]]] = {}
    for step in steps:
        for each in step.inputs:
            if isinstance(each.source, ReadSource):
                first = each.chain[0] if each.chain else step.exchange
                own = () if isinstance(first, Rename | None) else _before(first, (), each.side)
                needed, expected = found.get(each.source.name, ((), ()))
                found[each.source.name] = union_of([needed, each.columns]), expected + (own or ())
    return found


def named_columns(node: DatasetNode) -> tuple[str, ...]:
    """Its rows' columns, if a `select` or an `aggregate` has named them. Otherwise none."""
    later: list[Operation] = []
    while _makes_no_rows(node.operation):
        later.append(node.operation)
        node = node.parents[0]
    match node.operation:
        case Select(columns=columns):
            names = columns
        case Aggregate(key=key, columns=totals):
            names = (
                *(["key"] if callable(key) else key_columns(key) or ()),
                *(each.name for each in totals),
            )
        case _:
            return ()
    for operation in reversed(later):
        if isinstance(operation, Rename):
            names = tuple(operation.names.get(name, name) for name in names)
        elif isinstance(operation, DropColumns):
            names = tuple(name for name in names if name not in operation.columns)
    return names


def _makes_no_rows(operation: Operation) -> bool:
    if isinstance(operation, Join):
        return operation.how in ("semi", "anti")
    return isinstance(
        operation, Filter | Take | Distinct | Sort | Shuffle | Repartition | Rename | DropColumns
    )


def union_of(all_needed: Iterable[Needed]) -> Needed:
    names: dict[str, None] = {}
    for needed in all_needed:
        if needed is None:
            return None
        names |= dict.fromkeys(needed)
    return tuple(names)


def _before(operation: Operation, after: Needed, side: int = 0) -> Needed:
    """What an operation needs of its input, if `after` is needed of its result."""
    match operation:
        case Select(columns=columns):
            return columns
        case CountItems():
            return ()
        case Take() | Shuffle() | Repartition() | DropColumns():
            return after
        case Rename(names=names):  # with the new names, so that a clash still shows
            return union_of([after, (*names, *names.values())])
        case Sort(key=key) | Distinct(key=key) | Top(key=key):
            return union_of([key_columns(key), after])
        case CountGroups(key=key):
            return key_columns(key)
        case Aggregate(key=key, columns=columns):
            used = tuple(each.column for each in columns if each.column is not None)
            return union_of([key_columns(key), used])
        case BroadcastJoin(join=join):
            return _before(join, after)
        case Join(left_key=left_key, right_key=right_key, how=how):
            keys = key_columns(right_key if side else left_key)
            if side and how in ("semi", "anti"):
                return keys
            return union_of([keys, after, *map(_without_suffixes, after or ())])
    return None


def _without_suffixes(name: str) -> Needed:
    """A join names a column `x_right` only if both sides have `x`, so both must bring it."""
    names = []
    while name.endswith(RIGHT_SUFFIX):
        names.append(name := name.removesuffix(RIGHT_SUFFIX))
    return tuple(names)
