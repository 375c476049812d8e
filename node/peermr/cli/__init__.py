"""The `peermr` command. Each command imports what it needs when it runs, to start quickly."""

import gc
import os
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None and _seems_to_run_tasks():
        take_the_workers_hash_seed()
    gc.set_threshold(50_000)  # imports make no garbage, and looking for it slows the start
    try:
        from peermr.cli.app import run_app

        run_app(arguments)
    except KeyboardInterrupt:  # before any command has begun
        raise SystemExit(130) from None
    finally:
        gc.freeze()  # or Python would search every module for garbage as it exits


def take_the_workers_hash_seed() -> None:
    """Restart this command under the hash seed that workers have, unless Python would ignore it."""
    if sys.flags.hash_randomization and not sys.flags.ignore_environment:
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONHASHSEED": "0"})


def is_this_process_the_command() -> bool:
    """False if some other program has called `main`."""
    program, *words = sys.orig_argv[-len(sys.argv) :]
    return os.path.basename(program) == "peermr" and words == sys.argv[1:]


def _seems_to_run_tasks() -> bool:
    """Then workers can be forks of it, and a restart costs less than importing all that twice."""
    words = sys.argv[1:]
    return (
        is_this_process_the_command()
        and words[:1] in (["run"], ["stream"])
        and not any(word.startswith("--cluster") for word in words)
        and not os.environ.get("PEERMR_CLUSTER")
    )
