"""The client of the mode `calls`: it makes calls of every kind, and checks what became of each.

python calling.py FOLDER NODES: writes FOLDER/output at the end, with a line for each complaint.
"""

import hashlib
import os
import signal
import sys
import time
from concurrent.futures import wait
from pathlib import Path
from random import Random

ROUNDS_PER_NODE = 12
QUICK_CALLS = 100  # in each round
CALLS_PER_ROUND = QUICK_CALLS + 2
LARGE_BYTES = 3 << 20
PAUSE_SECONDS = 0.2


def square(number):
    if number % 97 == 0:
        raise ValueError(number)
    return number * number


def slow(folder, number, table):
    (folder / f"ran-{number}").touch()
    time.sleep(PAUSE_SECONDS)
    return hashlib.sha256(table.value[number:]).hexdigest()


def reverse(data):
    return data[::-1]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def outcome(future):
    if future.cancelled():
        return "cancelled"
    return repr(error) if (error := future.exception()) else future.result()


def complaints(cluster, folder, rounds):
    random = Random(0)
    data = random.randbytes(LARGE_BYTES)
    table, executor = cluster.share(data), cluster.executor()
    expected, slow_ones = {}, {}
    for round in range(rounds):
        for number in range(round * QUICK_CALLS, (round + 1) * QUICK_CALLS):
            wanted = number * number if number % 97 else repr(ValueError(number))
            expected[executor.submit(square, number)] = wanted
        slow_ones[round] = future = executor.submit(slow, folder, round, table)
        expected[future] = hashlib.sha256(data[round:]).hexdigest()
        piece = data[: random.choice([1000, 200_000, LARGE_BYTES])]
        expected[executor.submit(reverse, piece)] = piece[::-1]
        if round == rounds // 2:
            killer = executor.submit(die)

    cancelled = []
    for round in range(rounds // 4, rounds, 8):  # each when it may just have left, or been lost
        wait([slow_ones[round - rounds // 4]])
        if slow_ones[round].cancel():
            cancelled.append(round)
            expected[slow_ones[round]] = "cancelled"
    squares = cluster.imap(abs, range(0, -2000, -1))
    if list(squares) != list(range(2000)):
        yield "imap gave wrong results"
    for number, (future, wanted) in enumerate(expected.items()):
        if (found := outcome(future)) != wanted:
            yield f"call {number} gave {found!r:.300} in place of {wanted!r:.60}"
    if "lost its worker" not in outcome(killer):
        yield f"the call that kills its worker gave {outcome(killer)}"
    for round in cancelled:
        if (folder / f"ran-{round}").exists():
            yield f"call {round} was cancelled, and ran"


def main(folder, nodes):
    import peermr

    with peermr.connect(os.environ["PEERMR_CLUSTER"]) as cluster:
        found = [f"{line}\n" for line in complaints(cluster, folder, ROUNDS_PER_NODE * nodes)]
        (folder / "output").write_text("".join(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
