"""The names that every program of the wide benchmark has. It imports little, as it is timed."""

import os
import sys
import time

__all__ = ["OUTPUT", "SIZE", "SOURCE", "timed", "write_lines"]

SOURCE, OUTPUT, SIZE = sys.argv[1], sys.argv[2], int(sys.argv[3])


class timed:
    """`with timed():` marks what counts in a warm row, which may be `rounds` of the same work."""

    def __init__(self, rounds=1):
        self._rounds = rounds

    def __enter__(self):
        self._started = time.perf_counter()

    def __exit__(self, *_):
        with open("seconds", "w") as file:
            file.write(str((time.perf_counter() - self._started) / self._rounds))


def write_lines(lines, name="part"):
    """Leave a result, for the comparison with the other sides."""
    path = os.path.join(OUTPUT, name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
