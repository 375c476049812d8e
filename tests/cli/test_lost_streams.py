"""The exit status says how the job ended, also when nobody can be told."""

import os

import pytest

from tests.support import command
from tests.support.command import COMMAND, Gate
from tests.support.terminal import Terminal


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_terminal_that_closes_with_no_hangup_leaves_the_true_status(folder, flags):
    gate = Gate(folder)
    with Terminal([*COMMAND, "run", gate.job, "words.txt", "-o", "out", *gate.flags, *flags]) as it:
        it.await_text("shuffle")
        it.close()
        gate.open()
        assert it.finish() == 0
    assert os.path.exists("out/_SUCCESS")


def test_a_full_disk_fails_the_command_only_if_the_result_is_lost():
    arguments = ("run", "wordcount.py", "words.txt", "--sequential")
    with open("/dev/full", "w") as full:
        assert "a\t3" in command.peermr(*arguments, stderr=full).stdout
        said = command.peermr(*arguments, stdout=full, status=1).stderr
    assert said == "peermr: [Errno 28] No space left on device\n"
