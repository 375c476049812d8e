"""The indexes that a requirements file or a block names, for builds on the client's machine.

They go in no spec. The client notes only which files its packages came from, and a build that finds
that note reads those files again. So no credentials are stored.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from peermr.packages import cache
from peermr.packages.installers import key_of
from peermr.packages.requirements import index_options_in
from peermr_protocol.records.spec import Packages


def note_files(packages: Packages, files: Sequence[str]) -> None:
    if index_options_in(files):
        cache.keep(_note_of(packages), b"\0".join(map(os.fsencode, files)))
    else:
        with suppress(OSError):
            _note_of(packages).unlink()


def index_options_for(packages: Packages) -> list[str]:
    try:
        files = os.fsdecode(_note_of(packages).read_bytes()).split("\0")
    except OSError:
        return []
    return index_options_in(files)


def _note_of(packages: Packages) -> Path:
    return cache.cache_folder() / cache.RESOLVED / key_of(packages)
