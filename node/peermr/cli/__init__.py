"""The `peermr` command. Each command imports what it needs when it runs, to start quickly."""

import gc
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    gc.set_threshold(50_000)  # imports make no garbage, and looking for it slows the start
    try:
        from peermr.cli.app import run_app

        run_app(arguments)
    except KeyboardInterrupt:  # before any command has begun
        raise SystemExit(130) from None
    finally:
        gc.freeze()  # or Python would search every module for garbage as it exits
