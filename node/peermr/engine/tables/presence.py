"""A row that lacks a column has a null there. A column that all rows lack is a mistake."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from peermr.core.sorting import decode_pairs, encode_pairs
from peermr.engine.datasets.batches import Batch, is_table
from peermr.engine.sort import Collector, MapSorter, Merge
from peermr.errors import InputError
from peermr.showing import show


def require_columns(names: Iterable[str], found: Collection[Any]) -> None:
    for name in names:
        if name not in found:
            others = f" among {show(list(found))}" if found else ""  # none, if none was needed
            raise InputError(f"there is no column {name!r}{others}")


class ColumnWatch:
    """Looks at a task's batches on their way, until it has seen each of these columns."""

    def __init__(self, names: Iterable[str]) -> None:
        self._unseen = list(names)
        self._example: list[Any] | None = None  # the columns of a row

    def seen_in(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            if self._unseen and is_table(batch):
                self._see(batch.schema.names, is_row=len(batch) > 0)
            elif self._unseen and type(batch) is list:
                for _ in self._while_unseen(batch):
                    pass
            elif self._unseen:
                batch = chain(self._while_unseen(items := iter(batch)), items)
            yield batch

    def check(self) -> None:
        """Where no other task can be asked."""
        if self._example is not None:
            require_columns(self._unseen, self._example)

    def send(self, output: Collector) -> None:
        """At a map's end. Only one that has missed a column says anything."""
        if self._unseen:
            assert isinstance(output, MapSorter)
            output.write_memo(encode_pairs([None], [(self._unseen, self._example)]))

    @staticmethod
    def check_all(merge: Merge, maps: int) -> None:
        """In a reducer: raise if every map has missed the same column."""
        memos = [decode_pairs(memo)[1][0] for memo in merge.memos()]
        examples = [example for _, example in memos if example is not None]
        if len(memos) == maps and examples:
            missed = [name for name in memos[0][0] if all(name in unseen for unseen, _ in memos)]
            require_columns(missed, examples[0])

    def _while_unseen(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if type(item) is dict or isinstance(item, Mapping):
                self._see(item, is_row=True)
            yield item
            if not self._unseen:
                return

    def _see(self, names: Collection[Any], *, is_row: bool) -> None:
        self._unseen = [name for name in self._unseen if name not in names]
        if is_row and self._example is None:
            self._example = list(names)
