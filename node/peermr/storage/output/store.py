"""The few operations that claiming, deciding and publishing are made of.

The rules in `commit` assume that a process may stop for any time, or for good, between any two.
All raise OSError, and none makes a missing parent folder. An operation that raises may still have
been done. None answers "absent" unless the store itself has said so.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO, NamedTuple, Protocol, TypeVar

from peermr.storage.output.staging import PartWriter

T = TypeVar("T")
U = TypeVar("U")


class Stamp(NamedTuple):
    """What a store tells of a file without reading it. Any write changes the version."""

    size: int
    version: str
    is_link: bool = False


class Store(Protocol):
    """What both a file system and an object store can do."""

    def read(self, path: str) -> bytes | None:
        """None if there is no such file."""

    def write(self, path: str, data: bytes, *, sync: bool) -> None: ...

    def create(self, path: str, data: bytes) -> None:
        """Create the whole file in one step, or leave the one that is there. Read it back."""

    def names(self, folder: str) -> list[str]:
        """Empty if there is no such folder."""

    def size(self, path: str) -> int | None:
        """None if nothing is there."""

    def stamps(self, folder: str, names: Sequence[str]) -> dict[str, Stamp]:
        """By name, for those of the files that exist."""

    def remove(self, path: str) -> bool:
        """Delete a file or a tree, as far as possible. False if that is not allowed."""

    def each(self, action: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """Act on every item: on several at a time, if this store is slow to answer."""

    def is_shared_with(self, host: str, path: str) -> bool:
        """Whether the path surely means the same place here as on that machine."""

    def sync_folder(self, path: str) -> None: ...

    def create_part(self, name: str, path: str) -> PartWriter: ...

    def open(self, path: str, size: int) -> BinaryIO: ...


class Disk(Store, Protocol):
    """What only a file system can do."""

    def make_folder(self, path: str, *, private: bool = False) -> None:
        """Only those who may write beside a `private` folder can look into it."""

    def link(self, source: str, target: str) -> None: ...

    def rename(self, source: str, target: str) -> None:
        """Fails if the target is a folder with anything in it."""


class ObjectStore(Store, Protocol):
    """What only an object store can do."""

    def copy(self, source: str, target: str, size: int, sha256: str) -> bool:
        """Copy unless the target exists. False if it does, and has other content."""

    def abort_uploads(self, folder: str) -> None:
        """Make sure, as far as that is allowed, that no write in pieces is ever completed."""
