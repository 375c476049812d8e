#!/usr/bin/env python3
"""Start nodes, here (`-n N`) or over ssh (`--hosts FILE`). `peermr cluster down` ends them."""

import sys

from peermr.cli import main

if __name__ == "__main__":
    main(["cluster", "up", *sys.argv[1:]])
