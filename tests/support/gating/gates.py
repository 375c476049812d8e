"""Named points at which a test holds up a task or a node, or has it misbehave.

A rule is a file, NAME.all or NAME.once. It holds "hold", or a statement to execute.
"""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

HOLD = "hold"


def reach(folder, *names):
    """Note the arrival, and obey the rule for the first of these names that has one."""
    folder, ticket = Path(folder), os.urandom(6).hex()
    for name in names:
        with suppress(FileNotFoundError):
            (folder / f"{name}.once").rename(folder / f"{name}.{ticket}")
    with open(folder / "arrivals", "a") as arrivals:
        # The command line of a node, or of its worker, names the node's data folder.
        arrivals.write(json.dumps([names[0], os.getpid(), " ".join(sys.orig_argv)]) + "\n")
    rules = [folder / f"{name}.{whose}" for name in names for whose in (ticket, "all")]
    while (rule := _first_rule(rules)) == HOLD:
        time.sleep(0.02)
    exec(rule, {})


def _first_rule(paths):
    for path in paths:
        with suppress(FileNotFoundError):
            return path.read_text()
    return ""
