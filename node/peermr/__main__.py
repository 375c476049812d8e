"""`python -m peermr` is the `peermr` command."""

from peermr.cli import main

main()
