"""The `peermr` command. Each command imports what it needs when it runs, to start quickly."""

from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        from peermr.cli.app import run_app

        run_app(arguments)
    except KeyboardInterrupt:  # before any command has begun
        raise SystemExit(130) from None
