"""The `peermr` command. Each command imports what it needs when it runs, to start quickly."""

import gc
import os
import sys
from collections.abc import Sequence

from peermr.interpreter import runs_peermr_alone, take_the_workers_hash_seed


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


def _seems_to_run_tasks() -> bool:
    """Whether the command will start its own workers, which can be its forks after a restart."""
    words = sys.argv[1:]
    return (
        runs_peermr_alone()
        and words[:1] in (["run"], ["stream"])
        and not any(word.startswith("--cluster") for word in words)
        and not os.environ.get("PEERMR_CLUSTER")
    )
