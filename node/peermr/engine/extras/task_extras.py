"""One attempt's extras, from the first emitted pair to the parts that its receipt names."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from peermr.core.sorting import encode_pairs
from peermr.engine.extras.cutting import WriteRecords, cut
from peermr.engine.extras.emitting import emitting_to
from peermr.engine.extras.spool import PairSpool
from peermr.engine.task import Task
from peermr.errors import InputError
from peermr.job.definition import Job
from peermr.storage.output.places import fault_of_path
from peermr_protocol.records.attempts import EXTRA_MARK, FILES_FOLDER, Part, Tally
from peermr_protocol.records.tally_limits import MAX_EXTRA_FILES

MAIN = ""  # the place of a task's own parts

_FILE_PIECE_BYTES = 1 << 20


class _Attached(msgspec.Struct, array_like=True):
    """A piece of what a map sends to a reducer: pairs for a folder, or bytes of a file."""

    place: str
    data: bytes
    pairs: int = 0  # 0 for a file
    has_keys: bool = False


@contextmanager
def gathering_extras(task: Task[Job]) -> Iterator["TaskExtras"]:
    extras = TaskExtras(task)
    try:
        with emitting_to(extras.spool, task.position):
            yield extras
    finally:
        extras.spool.close()


def empty_output_dir(scratch: Path) -> Path:
    """An attempt that failed, or only sampled, may have left files in it."""
    folder = scratch.absolute() / "output"
    try:
        if not os.listdir(folder):
            return folder
        shutil.rmtree(folder)
    except FileNotFoundError:
        pass
    folder.mkdir(parents=True)
    return folder


class TaskExtras:
    def __init__(self, task: Task[Job]) -> None:
        self._task = task
        self.spool = PairSpool(task.workspace.scratch)
        self.staged: list[Part] = []
        self.tallies: list[Tally] = []  # of the files that were cut

    def hold_pairs(self, keys: list[Any], values: list[Any]) -> None:
        """The task's own pairs, if they are to be cut into several parts."""
        has_keys = any(key is not None for key in keys)
        self.spool.add(MAIN, encode_pairs(keys, values), len(keys), has_keys)

    def attachment(self) -> Iterator[bytes]:
        """All that a map has, for the reducer that will `receive` it."""
        encode = msgspec.msgpack.encode
        for folder in self.spool.folders():
            for data, _, pairs in self.spool.pieces(folder):
                yield encode(_Attached(folder, data, pairs, self.spool.has_keys(folder)))
        for place, pieces in self._users_files():
            yield encode(_Attached(place, b""))  # so that an empty file is not lost
            yield from (encode(_Attached(place, piece)) for piece in pieces)

    def receive(self, attachment: Iterable[bytes]) -> None:
        pieces = (msgspec.msgpack.decode(payload, type=_Attached) for payload in attachment)
        for (place, is_file), group in groupby(pieces, lambda p: (p.place, not p.pairs)):
            if is_file:
                self._stage_bytes(place, (piece.data for piece in group))
            else:
                for piece in group:
                    self.spool.add(place, piece.data, piece.pairs, piece.has_keys)

    def stage_users_files(self) -> None:
        for place, pieces in self._users_files():
            self._stage_bytes(place, pieces)

    def stage_records(
        self, place: str, write: WriteRecords, total: int, limit_bytes: int | None
    ) -> None:
        if limit_bytes is None:
            with self._task.workspace.staging.create_part(self._next_name(place)) as file:
                layout = write(file.write, range(total))
                self.staged.append(replace(file.finish(total), layout=layout, place=place))
            return
        for whole in cut(write, total, limit_bytes, self._task.workspace.scratch):
            self._stage_bytes(place, _pieces_of(whole.content))
            self.staged[-1] = replace(self.staged[-1], records=whole.records, layout=whole.layout)
            self.tallies.append(Tally(notes=whole.notes))

    def parts(self) -> list[Part]:
        """All that is staged, beginning with the first of the task's own parts."""
        return sorted(self.staged, key=lambda part: part.name != self._task.attempt.id)

    def _stage_bytes(self, place: str, pieces: Iterable[bytes]) -> None:
        with self._task.workspace.staging.create_part(self._next_name(place)) as file:
            for piece in pieces:
                file.write(piece)
            self.staged.append(replace(file.finish(0), place=place))

    def _next_name(self, place: str) -> str:
        """The first of the task's own parts has the attempt's name alone."""
        if len(self.staged) > MAX_EXTRA_FILES:
            raise InputError(
                f"a job may write {MAX_EXTRA_FILES:,} files beside its tasks' first parts, and "
                "this task alone has more; write fewer, or set a larger --max-part-size"
            )
        # A task's own parts are staged one after the other.
        is_first = place == MAIN and not (self.staged and self.staged[-1].place == MAIN)
        return self._task.attempt.id + ("" if is_first else f"{EXTRA_MARK}{len(self.staged)}")

    def _users_files(self) -> Iterator[tuple[str, Iterator[bytes]]]:
        """The place and content of each. The folder is deleted after the last."""
        root = self._task.info.output_dir
        if root is None or not (root.is_dir() and os.listdir(root)):
            return
        for path in sorted(root.rglob("*")):
            name = path.relative_to(root).as_posix()
            if path.is_dir() and not path.is_symlink():
                continue
            place = f"{FILES_FOLDER}/{name}"
            fault = fault_of_path(place) or (None if path.is_file() else "it is no regular file")
            if fault:
                raise InputError(f"{name!r} in task().output_dir cannot be published: {fault}")
            with path.open("rb") as file:
                yield place, _pieces_of(file)
        shutil.rmtree(root)


def _pieces_of(file: Any) -> Iterator[bytes]:
    while piece := file.read(_FILE_PIECE_BYTES):
        yield piece
