"""A client's folders in the temp folder. One that a killed client left is removed by the next."""

import functools
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from peermr.storage.owners import owner_is_dead, this_host, this_process
from peermr_protocol import wire
from peermr_protocol.records.spec import Claim

_PREFIX = "peermr-client-"
_CLAIM_NAME = "claim"
_CLAIM_VERSION = 1


class TemporaryPlace:
    """A free `path`, for an output or for scratch files. It goes when this object does."""

    def __init__(self) -> None:
        _remove_abandoned(tempfile.gettempdir())
        folder = tempfile.mkdtemp(prefix=_PREFIX)
        self.path = os.path.join(folder, "output")
        self.remove = weakref.finalize(self, _remove, folder, os.getpid())
        claim = Claim("temporary", folder, 0, this_host(), owner=this_process())
        Path(folder, _CLAIM_NAME).write_bytes(wire.pack(claim, _CLAIM_VERSION))


def _remove(folder: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # and not a forked child on its way out
        shutil.rmtree(folder, ignore_errors=True)


@functools.cache  # once is enough, and the temp folder may be large
def _remove_abandoned(parent: str) -> None:
    for folder in Path(parent).glob(f"{_PREFIX}*"):
        with suppress(OSError, wire.PeerError):  # being made or removed
            if folder.lstat().st_uid == os.getuid():
                data = (folder / _CLAIM_NAME).read_bytes()
                claim: Claim = wire.unpack(data, Claim, _CLAIM_VERSION)
                is_copy = os.path.basename(claim.output) != folder.name
                if not is_copy and owner_is_dead(claim):
                    shutil.rmtree(folder)
