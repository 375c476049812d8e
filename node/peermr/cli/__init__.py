"""The `peermr` command. Each command imports what it needs when it runs, to start quickly."""

from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    from peermr.cli.app import run_app

    run_app(arguments)
