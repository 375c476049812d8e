"""The process that builds one environment: `python -m peermr.packages.builder FOLDER`.

The first line of its input is a JSON list of pins and index options, which may hold credentials.
It leads a process group, in which a package's own build may run. It kills that group when it is
done, or when its input ends, as that does when whoever started it dies. It prints why it failed, or
nothing.
"""

import fcntl
import json
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from peermr.errors import NodeError, PeermrError
from peermr.packages import cache
from peermr.packages.index_settings import options_to_add
from peermr.packages.installed import distributions_in, lacking
from peermr.packages.installers import install_command, is_uv, run_installer
from peermr.packages.requirements import name_in

_TARGET = "unfinished"
_SYNCS_AT_ONCE = 16


def build(folder: Path, pins: list[str]) -> None:
    """Build the folder, unless another process has while this one waited for its lock."""
    part = folder.with_suffix(".part")
    with cache.make_and_hold(part, fcntl.LOCK_EX) as lock:
        if not (folder / cache.SITE).exists():
            cache.empty(part)
            _install(part, pins, lock.fileno())
            with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
                size = sum(threads.map(_sync, cache.files_in(part / _TARGET)))
            # It needs a new lock, or its users would block the builders that wait for this one.
            with cache.make_and_hold(whole := part / "whole") as own_lock:
                own_lock.write(b"%d" % size)
            (part / _TARGET).rename(whole / cache.SITE)
            shutil.rmtree(folder, ignore_errors=True)  # what is left if its packages were deleted
            whole.rename(folder)
            fcntl.flock(lock, fcntl.LOCK_UN)  # also for whatever the installer has left running


def _install(part: Path, pins: list[str], lock: int) -> None:
    """Run the installer. It holds the lock too, so that a later build waits until it has died."""
    (scratch := part / "scratch").mkdir()
    downloads = part.with_name(cache.DOWNLOADS)
    variables = {"UV_CACHE_DIR": str(downloads), **os.environ, "TMPDIR": str(scratch)}
    command = install_command(part / _TARGET)
    lines = [*pins, *options_to_add(is_uv(command), pins)]
    if not all(map(name_in, lines)):  # as with pip, an index need not have every pinned version
        variables.setdefault("UV_INDEX_STRATEGY", "unsafe-first-match")
    with cache.make_and_hold(downloads):
        run_installer(command, "\n".join(lines), env=variables, pass_fds=[lock])
    cache.empty(scratch)
    from_indexes = (pin for pin in pins if name_in(pin) and "@" not in pin)
    if missed := lacking(from_indexes, distributions_in([str(part / _TARGET)])):
        raise NodeError(f"the installer's settings have put something else in place of {missed[0]}")


def _sync(file: Path) -> int:
    """Sync a file, so that a power cut cannot leave it empty. Gives its size."""
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
        return os.fstat(opened.fileno()).st_size


def main() -> None:
    def end_with_the_parent() -> None:
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)

    lines = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=end_with_the_parent, daemon=True).start()
    try:
        folder, most_bytes = Path(sys.argv[1]), cache.limit_bytes()
        try:
            build(folder, lines)
        finally:
            with cache.hold(folder) or nullcontext():
                cache.trim(folder.parent, most_bytes)
    except PeermrError as error:
        print(error, flush=True)
    except OSError as error:
        print(f"{error}; XDG_CACHE_HOME moves the cache", flush=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
