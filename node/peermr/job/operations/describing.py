"""An operation as its user wrote it, such as `group_by('user').map_groups(sessions)`."""

from functools import partial
from itertools import groupby

from peermr.errors import shorten
from peermr.job.operations import chain, exchanges
from peermr.job.operations.origins import Operation
from peermr.job.operations.steps import DatasetStep
from peermr.showing import show

_LABEL_CHARACTERS = 60


def describe(operation: Operation) -> str:
    call = f"{operation.origin.method}({', '.join(_arguments_of(operation))})"
    if not isinstance(operation, exchanges.Grouping):
        return call
    order = "" if operation.order_by is None else f", order_by={name_of(operation.order_by)}"
    return f"group_by({name_of(operation.key)}{order}).{call}"


def label_of(step: DatasetStep) -> str:
    """A few words for a step: `read, filter, group_by.count`."""
    names = (
        "group_by." * isinstance(each, exchanges.Grouping) + each.origin.method
        for each in step.operations()
    )
    return shorten(", ".join(name for name, _ in groupby(names)), _LABEL_CHARACTERS)


def name_of(value: object) -> str:
    """A short name for a function, a column or a tuple of columns."""
    if isinstance(value, partial):
        return name_of(value.func)
    if not callable(value):
        return show(list(value) if isinstance(value, tuple) else value)
    name = str(getattr(value, "__qualname__", type(value).__name__))
    return name.rpartition("<locals>.")[2].replace("<lambda>", "lambda")


def _arguments_of(operation: Operation) -> list[str]:
    match operation:
        case chain.Select(columns=columns) | chain.DropColumns(columns=columns):
            return list(map(show, columns))
        case chain.Rename(names=names):
            return [show(names)]
        case chain.Take(count=count) | chain.Top(count=count, key=None):
            return [str(count)]
        case chain.Top(count=count, key=key):
            return [str(count), name_of(key)]
        case chain.BroadcastJoin(join=join):
            return [*_arguments_of(join), "broadcast=True"]
        case exchanges.Join(left_key=left, right_key=right, how=how):
            on = name_of(left) if left == right else f"({name_of(left)}, {name_of(right)})"
            return [f"on={on}", *[f"how={how!r}"] * (how != "inner")]
        case exchanges.Aggregate(columns=columns):
            return [each.name for each in columns]
        case exchanges.Sort(key=key) | exchanges.Distinct(key=key):
            descending = getattr(operation, "descending", False)
            named = [f"descending={name_of(descending)}"] if descending else []
            return named if key is None else [name_of(key), *named]
        case exchanges.Shuffle(seed=seed):
            return [str(seed)]
        case exchanges.Repartition(partitions=count):
            return [str(count) if operation.origin.method == "repartition" else "into one task"]
        case exchanges.Partition(columns=columns):
            return [f"partition_by={name_of(columns)}"]
    return [name_of(function)] if (function := getattr(operation, "function", None)) else []
