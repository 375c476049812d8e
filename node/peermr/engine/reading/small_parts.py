"""A small part that many maps read, each a few of its records."""

import hashlib
import io
from contextlib import AbstractContextManager
from typing import BinaryIO

from peermr.storage.output.staging import PartWriter, Staging
from peermr_protocol.records.attempts import Part, Receipt

_KEPT_BYTES = 1 << 20


class KeepsSmallPart:
    """A `Staging` that keeps the last small part in memory, since opening costs more than a map."""

    def __init__(self, staging: Staging) -> None:
        self._staging = staging
        self._kept = "", b""

    def check(self) -> None:
        self._staging.check()

    def create_part(self, name: str) -> AbstractContextManager[PartWriter]:
        return self._staging.create_part(name)

    def add_receipt(self, receipt: Receipt) -> None:
        self._staging.add_receipt(receipt)

    def open_part(self, part: Part) -> AbstractContextManager[BinaryIO]:
        if part.size <= _KEPT_BYTES and self._kept[0] != part.sha256:
            with self._staging.open_part(part) as file:
                content = file.read()
            self._kept = hashlib.sha256(content).hexdigest(), content
        # A damaged part is opened again, so that staging hears of its reader's error.
        is_kept = self._kept[0] == part.sha256
        return io.BytesIO(self._kept[1]) if is_kept else self._staging.open_part(part)
