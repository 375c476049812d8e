"""Functions for calls. A process pool can import them, and to a node they are the user's own."""

import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

PATIENCE_SECONDS = 60
state = None


@dataclass(frozen=True)
class Point:
    x: int
    y: int


class OutOfStock(Exception):
    pass


class Gate:
    """Calls wait at it until the test opens it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir()

    def __call__(self, name="call"):
        (self.folder / f"{name}.{os.getpid()}").touch()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (self.folder / "open").exists():
            assert time.monotonic() < deadline, "the gate stayed shut"
            time.sleep(0.005)
        return name

    def open(self):
        (self.folder / "open").touch()

    def arrivals(self):
        """The name of each call that has come, with its process."""
        return {path.stem: int(path.suffix[1:]) for path in self.folder.glob("*.*")}


def echo(*args, **kwargs):
    return args, kwargs


def square(n):
    return n * n


def mirror(point):
    return Point(point.y, point.x)


def fail(error):
    raise error


def sell(n):
    if n == 3:
        raise OutOfStock("no number 3")
    return n


def return_a_lock():
    return threading.Lock()


def raise_a_lock():
    raise ValueError(threading.Lock())


def touch(path):
    Path(path).touch()


def initialize(value, log):
    global state
    state = value
    with open(log, "a") as file:
        print(os.getpid(), file=file)


def read_state(_=None):
    return state


def state_twice():
    return state * 2


def overlap(folder, name):
    """How many calls were running at once, as far as this one saw."""
    (own := Path(folder, str(name))).touch()
    time.sleep(0.01)
    seen = len(os.listdir(folder))
    own.unlink()
    return seen


def keep(table):
    global kept
    kept = table


def write_to_kept(n):
    kept[n] = n + 1
