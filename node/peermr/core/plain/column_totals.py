"""A column's sum, least or greatest cell for each group."""

from array import array
from typing import Any

from peermr.core.cells import CellKind, Cells
from peermr.core.plain.cells import is_null, numbers_in, value_at


class Accumulator:
    """One "sum", "min" or "max" for each group, of the cells that are not null.

    The cells are of one kind: INT or FLOAT, and for "min" and "max" also BINARY. NaN is above every
    number, and of equal cells the first is kept.
    """

    def __init__(self, operation: str, kind: CellKind) -> None:
        self._operation, self._kind = operation, kind
        self._values: list[Any] = []
        self.text_bytes = 0
        """The size of the BINARY values that it holds."""

    def add(self, cells: Cells, numbers: Any, groups: int) -> None:
        """`numbers` has each cell's group, and there are now `groups` of them."""
        operation, values = self._operation, self._values
        values += [None] * (groups - len(values))
        for at, group in enumerate(numbers_in(numbers), cells.first):
            if is_null(cells, at):
                continue
            old, new = values[group], value_at(cells, at)
            if operation == "sum":
                values[group] = (old or 0) + new
            elif old is None or (
                _is_below(new, old) if operation == "min" else _is_below(old, new)
            ):
                values[group] = new
                if self._kind == CellKind.BINARY:
                    self.text_bytes += len(new) - len(old or b"")

    def values(self) -> list[Any]:
        """Each group's total, or None if it has had no cell."""
        return list(self._values)

    def buffers(self) -> tuple[bytes, bytes]:
        """The totals as Arrow's validity and data. Raises OverflowError for a sum past 64 bits."""
        bits = sum(1 << group for group, value in enumerate(self._values) if value is not None)
        code = "d" if self._kind == CellKind.FLOAT else "q"
        data = array(code, [0 if value is None else value for value in self._values])
        return bits.to_bytes((len(data) + 7) // 8, "little"), data.tobytes()


def _is_below(one: Any, other: Any) -> bool:
    return bool(one < other or (one == one and other != other))
