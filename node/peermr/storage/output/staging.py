"""What a task needs of the place where its part goes."""

import hashlib
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol, Self

from peermr.errors import NodeError
from peermr.storage.store_errors import explain
from peermr_protocol.records.attempts import Part, Receipt

# To check such a part after a failover costs less than to sync it every time.
_UNSYNCED_BYTES = 512 << 10


class PartWriter(ABC):
    """Writes one part. Leaving the `with` block without `finish` removes what was written."""

    def __init__(self, name: str, place: str) -> None:
        self._name = name
        self._place = place
        self._size = 0
        self._checksum = hashlib.sha256()
        self._finished = False
        self._may_skip_sync = False
        self._is_synced = True  # unless `_seal` says otherwise
        self._version = ""  # set by `_seal`, if the store has a name for this very content

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._finished:
            self._discard()

    def write(self, data: bytes) -> None:
        try:
            self._append(data)
        except OSError as error:
            raise self._error(error) from error
        self._size += len(data)
        self._checksum.update(data)

    def finish(self, records: int, *, is_interim: bool = False, is_spare: bool = False) -> Part:
        """End the part. An interim one is only for a later stage, a spare one for a later job."""
        self._may_skip_sync = is_spare or (is_interim and self._size <= _UNSYNCED_BYTES)
        try:
            blocks = self._seal()
        except OSError as error:
            raise self._error(error) from error
        self._finished = True
        checksum = self._checksum.hexdigest()
        return Part(
            self._name,
            self._size,
            checksum,
            records,
            blocks,
            self._version,
            is_synced=self._is_synced,
        )

    def _error(self, error: OSError) -> NodeError:
        return explain(f"write a part in {self._place}", error)

    @abstractmethod
    def _append(self, data: bytes) -> None: ...

    @abstractmethod
    def _seal(self) -> tuple[str, ...]:
        """Make the part lasting and visible. Returns its blocks, if it is made of blocks."""

    @abstractmethod
    def _discard(self) -> None: ...


class Staging(Protocol):
    """Every method raises NodeError when this machine cannot do what is asked."""

    def check(self) -> None:
        """Make sure that this machine sees the job's claim, and that staging is still there."""

    def create_part(self, name: str) -> AbstractContextManager[PartWriter]: ...

    def open_part(self, part: Part) -> AbstractContextManager[BinaryIO]: ...

    def add_receipt(self, receipt: Receipt) -> None: ...
