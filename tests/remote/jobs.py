"""Inputs and jobs for the tests of machines that share no disk."""

import os
import random
import shutil
from pathlib import Path

from peermr.client.local.sequential import run_here
from peermr.client.planning import pack, plan_job
from tests.support.command import read_parts
from tests.support.nodes import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"

# Appended to an example. Each chosen task says that it has begun, and waits to be let go.
_HOLD = """
import dataclasses, os, time, peermr

def _hold():
    if peermr.task().index >= {first}:
        open({gate!r} + ".reached", "w").close()
        while not os.path.exists({gate!r}):
            time.sleep(0.01)

if "STEPS" in globals():
    STEPS[-1] = dataclasses.replace(STEPS[-1], {hook}=_hold)
else:
    {hook} = _hold
"""


def write_books(folder, books=4, lines=300):
    """Text that no other test has, so that no node holds its blocks yet."""
    chance = random.Random(str(folder))
    words = ["".join(chance.choices("abcdefghé", k=chance.randint(1, 6))) for _ in range(400)]
    folder.mkdir()
    for number in range(books):
        text = "".join(" ".join(chance.choices(words, k=8)) + "\n" for _ in range(lines))
        (folder / f"book-{number}.txt").write_text(text, "utf-8")
    return folder


def local_parts(example, source, output, **options):
    """What the example writes when it runs in this process."""
    packed = pack(EXAMPLES / f"{example}.py", options)
    assert run_here(plan_job(packed, [source], str(output), options)).state == "succeeded"
    return read_parts(output)


class HeldJob:
    """An example whose last step's tasks, from index `first` on, wait in a hook.

    The gate is in a folder that all the machines see.
    """

    def __init__(self, example, folder, shared, hook="mapper_init", first=0):
        self._gate = shared / f"gate-{os.urandom(4).hex()}"
        self.path = folder / f"held_{example}.py"
        hold = _HOLD.format(gate=str(self._gate), hook=hook, first=first)
        self.path.write_text((EXAMPLES / f"{example}.py").read_text() + hold)
        shutil.copy(EXAMPLES / "wordcount.py", folder)  # which others import

    def await_hold(self):
        wait_until(self._gate.with_suffix(".reached").exists, "a task to reach the gate")

    def release(self):
        self._gate.touch()
