"""Tasks and calls that note where and when they ran."""

import os
import time
from typing import NamedTuple

import psutil


class Stay(NamedTuple):
    node: int  # its pid
    worker: int
    gpus: str | None
    began: float
    ended: float


def stay(seconds):
    began = time.monotonic()
    time.sleep(seconds)
    node = [each for each in psutil.Process().parents() if "peermr.daemon" in each.cmdline()][-1]
    return node.pid, os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES"), began, time.monotonic()


def blas_threads(_=None):
    import numpy as np  # noqa: F401
    from threadpoolctl import threadpool_info

    (count,) = {library["num_threads"] for library in threadpool_info()}
    return count, os.environ["POLARS_MAX_THREADS"]


def peak(weighted):
    """The most that stays, each with a weight, have held at one moment."""
    changes = sorted(each for s, n in weighted for each in ((s.began, n), (s.ended, -n)))
    held = most = 0
    for _, change in changes:
        held += change
        most = max(most, held)
    return most
