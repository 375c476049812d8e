"""A dataset's first items, for which as little is read as can be.

The sides of a union are run one after the other. Up to a shuffle, a side is one task that reads its
files in order and stops when it has enough. Even to list and pin files takes time, so the first job
gets a few of them, and each further job more.
"""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec.structs import astuple

from peermr.client.options import RunOptions
from peermr.dataset.actions import Action, cache, items_of, run
from peermr.dataset.graph import Concatenation, DatasetNode
from peermr.job.operations.chain import Take
from peermr.job.operations.exchanges import ExchangeOperation
from peermr.job.operations.origins import Origin
from peermr_protocol.records.spec import Needs

_FIRST_FILES = 16
_FIRST_BYTES = 16 << 20  # with no shared disk, all of a job's files are sent to the nodes
_GROWTH = 16


def take(node: DatasetNode, count: int, origin: Origin, options: RunOptions) -> Action[list[Any]]:
    taker = _Taker(count, origin, options)
    for start, later in _sides(node):
        if not taker.left:
            break
        if start.stored is not None and not later and not options:
            taker.items += islice(items_of(start.stored), taker.left)
        elif start.files and not options.get("limit"):  # which counts over all of an input
            yield from taker.from_files(start, later)
        else:
            yield from taker.from_job(_followed_by(start, later), {})
    return taker.items


def _sides(last: DatasetNode) -> Iterator[tuple[DatasetNode, list[DatasetNode]]]:
    """Each source or shuffle that feeds `last`, in order, with the nodes between them."""
    pending: list[tuple[DatasetNode, list[DatasetNode]]] = [(last, [])]
    while pending:
        node, later = pending.pop()
        if isinstance(node.operation, Concatenation):
            pending += [(parent, later) for parent in reversed(node.parents)]
        elif node.files or (isinstance(node.operation, ExchangeOperation) and not node.broadcast):
            yield node, later
        else:
            pending.append((node.parents[0], [node, *later]))


def _followed_by(node: DatasetNode, later: Sequence[DatasetNode]) -> DatasetNode:
    for each in later:
        node = dataclasses.replace(each, parents=(node, *each.parents[1:]))
    return node


class _Taker:
    def __init__(self, count: int, origin: Origin, options: RunOptions) -> None:
        self.items: list[Any] = []
        self._count, self._origin, self._options = count, origin, options.copy()

    @property
    def left(self) -> int:
        return self._count - len(self.items)

    def from_job(self, node: DatasetNode, options: RunOptions) -> Action[None]:
        first = node.then(Take(origin=self._origin, count=self.left, as_rows=True))
        result = yield from run(first, self._options | options)
        self.items += islice(items_of(result), self.left)
        if skips := self._options.get("skip_bad_records"):
            self._options["skip_bad_records"] = skips - len(result.skipped)

    def from_files(self, source: DatasetNode, later: Sequence[DatasetNode]) -> Action[None]:
        # Functions whose needs differ would be two steps, and the first would never stop early.
        most = Needs(*map(max, zip(*(astuple(n.needs) for n in (source, *later)), strict=True)))
        fused = []
        for each in later:
            parents = each.parents
            if each.broadcast:  # all of the small side is needed, but only once
                parents = parents[0], (yield from cache(parents[1], self._origin, self._options))
            fused.append(dataclasses.replace(each, parents=parents, needs=most))
        window, scale = _Window(len(source.files)), 1
        while self.left and window.input < len(source.files):
            window.open(_FIRST_FILES * scale, _FIRST_BYTES * scale)
            inputs = source.files[window.input :][: _FIRST_FILES * scale]
            files = tuple(dataclasses.replace(each, window=window) for each in inputs)
            node = _followed_by(dataclasses.replace(source, files=files), fused)
            yield from self.from_job(node, {"maps": 1})
            scale *= _GROWTH


class _Window:
    """Chooses the files of each job. Planning calls it with the files of each input, in turn."""

    def __init__(self, inputs: int) -> None:
        self._inputs, self._jobs = inputs, 0
        self.input = 0  # the first of which some files are left
        self._done = 0  # files of that input
        self._files_left = self._bytes_left = 0

    def open(self, files: int, size: int) -> None:
        """The next job gets files until it has so many, or so many bytes of local ones."""
        self._files_left, self._bytes_left = files, size
        self._jobs += 1

    def gave_all(self) -> bool:
        return self._jobs == 1 and self.input == self._inputs

    def __call__(self, paths: list[str]) -> list[str]:
        if not self._has_room():
            return []
        first = self._done
        while self._done < len(paths) and self._has_room():
            with suppress(OSError):
                self._bytes_left -= os.path.getsize(paths[self._done])
            self._files_left -= 1
            self._done += 1
        chosen = paths[first : self._done]
        if self._done >= len(paths):
            self.input, self._done = self.input + 1, 0
        return chosen

    def _has_room(self) -> bool:
        return self._files_left > 0 and self._bytes_left > 0
