"""How this Python was started. The command asks before its restart, so this imports little."""

import os
import sys


def runs_peermr_alone() -> bool:
    """Whether this is the plain `peermr` command: under no debugger, and with no flag like -O."""
    flags, (program, *words) = sys.orig_argv[1 : -len(sys.argv)], sys.orig_argv[-len(sys.argv) :]
    is_peermr = os.path.basename(program) in ("peermr", "peermr.daemon") and words == sys.argv[1:]
    return is_peermr and set(flags) <= {"-P", "-m"}


def is_like_a_worker() -> bool:
    """Whether a fork of this process runs code as a Python that was started for tasks does."""
    return runs_peermr_alone() and not sys.flags.hash_randomization


def installation() -> str:
    """A checksum of this Python's version, and of its packages' names and versions."""
    import glob
    import zlib

    folders = (each for each in sys.path if each.endswith("-packages"))
    names = {name for each in folders for name in glob.glob("*-info", root_dir=each)}
    return f"{zlib.crc32(ascii((sys.version_info[:3], sorted(names))).encode()):08x}"


def take_the_workers_hash_seed() -> None:
    """Restart this command under the hash seed that workers have, unless Python would ignore it."""
    if sys.flags.hash_randomization and not sys.flags.ignore_environment:
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONHASHSEED": "0"})
