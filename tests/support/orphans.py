"""Keeping sight of the processes that outlive their parents. Needs Linux."""

import ctypes

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans():
    """Make every descendant that loses its parent a child of this process."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot adopt orphaned processes")
