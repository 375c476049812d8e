"""One attempt's extras, from the first emitted pair to the parts that its receipt names."""

import heapq
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from peermr.engine.side_outputs.cutting import WriteRecords, cut
from peermr.engine.side_outputs.emitting import emitting_to
from peermr.engine.side_outputs.spool import PairSpool
from peermr.engine.task import Task
from peermr.errors import InputError
from peermr.formats.records import encoded
from peermr.job import scopes
from peermr.job.definition import Job
from peermr.plan.task_counts import INPUT_BYTES_FOR_A_PART, MOST_PARTS_OF_A_FOLDER
from peermr.storage.output.places import fault_of_new_name, fault_of_path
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


def emptied(folder: Path) -> Path:
    """A task's `output_dir`, in which one that failed or only sampled may have left files."""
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

    def hold_pairs(self, keys: list[Any], values: list[Any], folder: str = MAIN) -> None:
        """Keep pairs in the spool. A task's own go there if they are to be cut into parts."""
        data = encoded(keys, values)
        with scopes.lock:  # the job's threads may be emitting
            self.spool.add(folder, *data)

    def hold_rows(self, folder: str, rows: Any) -> None:
        """Keep a dataset's rows for a folder: a list of them, or a pyarrow.RecordBatch."""
        if isinstance(rows, list):
            self.hold_pairs([None] * len(rows), rows, folder)
        else:
            self.spool.add_table(folder, rows)

    def attachments(self) -> Iterator[tuple[int, bytes]]:
        """All that a map has, in the order of the reducers that will `receive` it."""
        if not self.spool.folders() and not _has_files(scopes.attempt.output_dir):
            return iter(())
        pieces = heapq.merge(self._attached_pairs(), self._attached_files(), key=itemgetter(0))
        return ((reducer, msgspec.msgpack.encode(piece)) for reducer, piece in pieces)

    def _attached_pairs(self) -> Iterator[tuple[int, _Attached]]:
        if not (folders := self.spool.folders()):
            return
        writers = map(writer_of_folder(self._task), folders)
        for reducer, folder in sorted(zip(writers, folders, strict=True)):
            for data, _, pairs in self.spool.pieces(folder):
                yield reducer, _Attached(folder, data, pairs, self.spool.has_keys(folder))

    def _attached_files(self) -> Iterator[tuple[int, _Attached]]:
        stage = self._task.stage
        reducer = self._task.attempt.index * stage.reducers // stage.maps
        for place, pieces in self._users_files():
            for piece in chain([b""], pieces):  # so that an empty file is not lost
                yield reducer, _Attached(place, piece)

    def receive(self, attachment: Iterable[bytes]) -> None:
        self._unpack(attachment, self._stage_bytes)

    def restore(self, attachment: Iterable[bytes]) -> None:
        """Take back what this map attached in an earlier job."""

        def leave_file(place: str, pieces: Iterable[bytes]) -> None:
            assert scopes.attempt.output_dir is not None
            path = scopes.attempt.output_dir / place.removeprefix(f"{FILES_FOLDER}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(pieces)

        self._unpack(attachment, leave_file)

    def _unpack(
        self, attachment: Iterable[bytes], on_file: Callable[[str, Iterable[bytes]], None]
    ) -> None:
        pieces = (msgspec.msgpack.decode(payload, type=_Attached) for payload in attachment)
        for (place, is_file), group in groupby(pieces, lambda p: (p.place, not p.pairs)):
            if is_file:
                on_file(place, (piece.data for piece in group))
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
            whole.call.keep()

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
        root = scopes.attempt.output_dir
        if root is None or not _has_files(root):
            return
        for path in sorted(root.rglob("*")):
            name = path.relative_to(root).as_posix()
            if path.is_dir() and not path.is_symlink():
                continue
            place = f"{FILES_FOLDER}/{name}"
            fault = fault_of_path(place) or fault_of_new_name(place)
            fault = fault or (None if path.is_file() else "it is no regular file")
            if fault:
                raise InputError(f"{name!r} in task().output_dir cannot be published: {fault}")
            with path.open("rb") as file:
                yield place, _pieces_of(file)
        shutil.rmtree(root)


def _has_files(folder: Path | None) -> bool:
    try:
        return folder is not None and bool(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return False


def writer_of_folder(task: Task[Job]) -> Callable[[str], int]:
    """Gives the reducer to which this map sends a folder.

    Neighbouring maps choose the same, and later maps later ones, so a folder stays in input order.
    """
    stage, input_bytes = task.stage, sum(source.size for source in task.spec.sources)
    bands = min(1 + input_bytes // INPUT_BYTES_FOR_A_PART, MOST_PARTS_OF_A_FOLDER, stage.reducers)
    band = task.attempt.index * bands // stage.maps
    reducers = range(band * stage.reducers // bands, (band + 1) * stage.reducers // bands)
    return lambda folder: reducers[zlib.crc32(folder.encode()) % len(reducers)]


def _pieces_of(file: Any) -> Iterator[bytes]:
    while piece := file.read(_FILE_PIECE_BYTES):
        yield piece
