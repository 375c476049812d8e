"""Input that is not a file. A task may have to read its input twice, so it is saved in one."""

import errno
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

from peermr.client.in_memory.given_tables import pieces_of
from peermr.errors import Refused
from peermr.formats.items import TableRows
from peermr.job.sharing.stored import collecting
from peermr.job.travel.modules import is_users_module
from peermr.job.travel.named_modules import add_module_of
from peermr.storage.temporary import TemporaryPlace


class Spool:
    """A temporary file that lasts as long as this object."""

    def __init__(self, name: str) -> None:
        self._place = TemporaryPlace()
        self._path = os.path.join(os.path.dirname(self._place.path), name)

    def __fspath__(self) -> str:
        return self._path

    @contextmanager
    def _writing(self) -> Iterator[BinaryIO]:
        try:
            with open(self._path, "wb") as file:
                yield file
        except BaseException as error:
            self._place.remove()
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise Refused(
                    f"cannot save the input as {self._path}: {error.strerror}; "
                    "set TMPDIR to a folder with more room"
                ) from error
            raise


class SavedStdin(Spool):
    def __init__(self) -> None:
        super().__init__("stdin")
        with self._writing() as file:
            shutil.copyfileobj(sys.stdin.buffer, file)


class Items(Spool):
    """An input of `(index, item)`, from `peermr.items`. Any number of jobs may read it.

    >>> len(peermr.items(n for n in range(10) if n % 2))
    5
    """

    def __init__(self, iterable: Iterable[Any]) -> None:
        from peermr.formats.items.writing import write_items

        super().__init__("items")
        self.modules: set[str] = set()
        """The modules that a task needs in order to read the items."""
        with self._writing() as file, collecting() as self.stored:
            self._count, classes = write_items(file, map(self._note, pieces_of(iterable)))
        for kind in classes:
            add_module_of(kind, self.modules)
        self.modules.update(name for each in self.stored for name in each.modules)
        self.classes = [kind for kind in classes if is_users_module(kind.__module__)]

    def _note(self, piece: Any) -> Any:
        if isinstance(piece, TableRows):
            from peermr.formats.arrow.to_python import is_vector

            self.modules.add("pyarrow")
            if any(map(is_vector, piece.batch.schema.types)):
                self.modules.add("numpy")
            if piece.pandas_times or "[ns" in str(piece.batch.schema.types):
                self.modules.add("pandas")  # whose classes such cells are of
        return piece

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<peermr.Items: {self._count:,}>"


def items(iterable: Iterable[Any]) -> Items:
    """Make an input of `(index, item)` from a list, a range, a generator or any other iterable.

    A pandas or Polars DataFrame, or an Arrow table, gives each row as a dict. The items are saved
    in the temp folder during this call, so a generator may be larger than memory.

    >>> job = peermr.Job(mapper=lambda index, word: [(index, word.upper())])
    >>> list(cluster.run(job, peermr.items(["to", "be"])))
    [(0, 'TO'), (1, 'BE')]
    """
    if isinstance(iterable, str | bytes):
        raise Refused(f"peermr.items takes a list or the like, not the string {iterable!r:.80}")
    if isinstance(iterable, Mapping):
        raise Refused("a dict would give only its keys; pass its .items(), .values() or .keys()")
    return Items(iterable)


def as_items(given: Iterable[Any] | Items) -> Items:
    return given if isinstance(given, Items) else items(given)
