"""The parts and receipts in one folder of a store, and whether they are what their tasks wrote."""

import contextlib
from collections.abc import Sequence

from peermr.storage.files import checksum_of
from peermr.storage.output.decisions import FORMAT_VERSION
from peermr.storage.output.store import Stamp, Store
from peermr_protocol import wire
from peermr_protocol.records.attempts import Part, Receipt

# Reading this much back takes milliseconds, and also finds damage that left no trace in a stamp.
READ_BACK_BYTES = 16 << 20
_OF_MAP = "-of-map"  # ends the name of a kept map output's receipt, which no survey needs


class StagedParts:
    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self._folder = folder

    def add_receipt(self, receipt: Receipt) -> None:
        data = wire.pack(receipt, FORMAT_VERSION)
        # No sync: a lost or torn receipt only means that its task runs again.
        path = self.receipt_path(receipt.part.name)
        self._store.write(path + _OF_MAP * bool(receipt.partitioning), data, sync=False)

    def receipt_path(self, attempt: str) -> str:
        return f"{self._folder}/{attempt}.receipt"

    def keyed_receipts(self) -> list[Receipt]:
        """The receipts that later jobs could use, oldest first. Their parts are not checked."""
        keyed = (each for each in self._read((".receipt", f".receipt{_OF_MAP}")) if each.key)
        return sorted(keyed, key=lambda receipt: (receipt.finished_at, receipt.attempt.id))

    def receipts(self) -> list[Receipt]:
        receipts = self._read((".receipt",))
        stamps = self.stamps([receipt.part for receipt in receipts])
        unsynced = [receipt.part for receipt in receipts if not receipt.part.is_synced]
        torn = {part.name for part in self.damaged(unsynced, read_all=True)} if unsynced else ()
        stamped = zip(receipts, stamps, strict=True)
        staged = (each for each, stamp in stamped if stamp and each.part.name not in torn)
        return sorted(staged, key=lambda receipt: (receipt.finished_at, receipt.attempt.id))

    def _read(self, suffixes: tuple[str, ...]) -> list[Receipt]:
        names = self._store.names(self._folder)
        paths = [f"{self._folder}/{name}" for name in names if name.endswith(suffixes)]
        receipts: list[Receipt] = []
        for data in filter(None, self._store.each(self._store.read, paths)):
            with contextlib.suppress(wire.PeerError):
                receipts.append(wire.unpack(data, Receipt, FORMAT_VERSION))
        return receipts

    def part_path(self, name: str) -> str:
        return f"{self._folder}/{name}.part"

    def stamps(self, parts: Sequence[Part]) -> list[Stamp | None]:
        """Each part's stamp, or None if it is missing or of the wrong size."""
        stamps = self._store.stamps(self._folder, [f"{part.name}.part" for part in parts])
        found = ((part, stamps.get(f"{part.name}.part")) for part in parts)
        return [stamp if stamp and stamp.size == part.size else None for part, stamp in found]

    def damaged(self, parts: Sequence[Part], *, read_all: bool = False) -> list[Part]:
        """The missing or damaged parts. One whose stamp is unchanged is read only if asked."""

        def is_sound(stamped: tuple[Part, Stamp | None]) -> bool:
            part, stamp = stamped
            if stamp is None:
                return False
            if stamp.version == part.version and not read_all:
                return True
            try:
                with self._store.open(self.part_path(part.name), part.size) as file:
                    return checksum_of(file) == part.sha256
            except FileNotFoundError:
                return False

        answers = self._store.each(is_sound, zip(parts, self.stamps(parts), strict=True))
        return [part for part, sound in zip(parts, answers, strict=True) if not sound]
