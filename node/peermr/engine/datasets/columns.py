"""`select`, and dropping and renaming columns: of a table as a whole, and of rows one by one."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from peermr.core.items import mapped
from peermr.engine.datasets.batches import Batch, is_table
from peermr.engine.datasets.blaming import Faults
from peermr.errors import InputError
from peermr.job.operations.chain import Chain, DropColumns, Rename, Select
from peermr.showing import show

Change = Select | DropColumns | Rename


def change_columns(faults: Faults, change: Change, batches: Iterator[Batch]) -> Iterator[Batch]:
    of_row = _row_changer(change)
    for batch in batches:
        if is_table(batch):
            try:
                names = _new_names(change, batch.schema.names)
            except InputError:
                if not len(batch):
                    continue
            else:  # otherwise each of its rows fails, or is skipped
                changed = batch.select(list(names.values())).rename_columns(list(names))
                faults.place_table(changed, faults.offsets_of(batch))
                yield changed
                continue
        yield mapped(of_row, faults.items_of(batch), faults.on_error(change), _never_async)


def columns_after(operations: Chain, names: Collection[Any]) -> Collection[Any]:
    """Of a row with these, after operations that make no new rows. Empty if it would fail."""
    try:
        for each in operations:
            names = _new_names(each, names) if isinstance(each, Change) else names
    except InputError:
        return ()
    return names


def _new_names(change: Change, names: Collection[Any]) -> dict[Any, Any]:
    """The name of each column of the result, and its name before."""
    if isinstance(change, DropColumns):
        return {name: name for name in names if name not in change.columns}
    if isinstance(change, Select):
        for name in change.columns:
            if name not in names:
                raise InputError(
                    f"there is no column {name!r}, only {show(list(names))}; if just some rows "
                    f"lack it, first use map(lambda row: {{{name!r}: None, **row}})"
                )
        return {name: name for name in change.columns}
    new: dict[Any, Any] = {}
    for name in names:
        if new.setdefault(renamed := change.names.get(name, name), name) != name:
            raise InputError(f"both {new[renamed]!r} and {name!r} would be called {renamed!r}")
    return new


def _row_changer(change: Change) -> Callable[[Any], Any]:
    """Rows mostly have the columns of the one before, so the new names are worked out once."""
    last: list[Any] | None = None
    names: list[tuple[Any, Any]] = []

    def change_row(row: Any) -> dict[Any, Any]:
        nonlocal last, names
        if type(row) is not dict and not isinstance(row, Mapping):
            raise InputError(f"only a dict has columns, and {show(row)} is none")
        if (own := list(row)) != last:
            names, last = list(_new_names(change, own).items()), own
        return {new: row[old] for new, old in names}

    return change_row


def _never_async(row: Any, result: Any) -> None:
    raise AssertionError("a row is no coroutine")
