#!/usr/bin/env python3
"""Start N nodes on this machine: `launch_cluster.py -n N`. `peermr cluster down` ends them."""

import sys

from peermr.cli import main

if __name__ == "__main__":
    main(["cluster", "up", *sys.argv[1:]])
