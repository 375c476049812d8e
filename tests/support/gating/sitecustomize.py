"""Puts gates into a node process itself, before file operations that run off its event loop."""

import os
import sys


def name_gate(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".runs"):
        return "fetch"
    if event == "os.link" and str(arguments[1]).endswith(".decision"):
        return "decide"
    if event == "os.rename" and ".staging/result-" in str(arguments[0]):
        return "publish"
    if event == "os.rename" and str(arguments[1]).endswith(".retired"):
        return "retire"
    return None


def audit(event, arguments):
    if name := name_gate(event, arguments):
        gates.reach(os.environ["GATES"], name)


if "peermr.daemon" in sys.orig_argv:
    import gates

    sys.addaudithook(audit)
