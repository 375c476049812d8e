import os

import pytest

from peermr.engine.stream.programs import ProgramFailed, run_program
from peermr.errors import InputError, NodeError
from peermr.job.scopes import running
from peermr.job.task_info import TaskInfo
from tests.support.nodes import is_alive, wait_until

LINES = b"0123456789abcde\n" * (1 << 17)  # 2 MB: far more than a pipe holds


def run(command, data=b""):
    output = bytearray()
    run_program("mapper", command, os.environ, iter([data]), output.extend)
    return bytes(output)


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("cat", LINES),
        ("sort", LINES),
        ("awk '{ for (i = 0; i < 8; i++) print }'", LINES * 8),
        ("head -c 2000000 /dev/zero; cat", bytes(2_000_000) + LINES),
        ("head -c 2000000 /dev/zero >&2; cat", LINES),
        ("exec >/dev/null 2>&1; test $(wc -c) = 2097152", b""),
    ],
    ids=["as it reads", "reads first", "writes more", "writes first", "stderr", "closes outputs"],
)
def test_full_pipes_never_block(command, output):
    assert run(command, LINES) == output


@pytest.mark.parametrize("command", ["head -n 1", "sort | head -n 1", "cat | cat | head -n 1"])
def test_a_program_may_stop_reading(command):
    assert run(command, LINES) == LINES[:16]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo first >&2; printf last >&2; exit 3", "status 3: last$"),
        ("cat | (echo broken >&2; exit 4) | cat", "status 4: broken$"),
        ("cat | (head -n 1; exit 5)", "status 5$"),
        ("kill -KILL $$", "was killed by SIGKILL$"),
        ("grep absent | cat", "if that is grep finding nothing"),
    ],
)
def test_a_failure_anywhere_in_a_pipe_is_told(command, message):
    with pytest.raises(ProgramFailed, match=message):
        run(command, LINES)


@pytest.mark.parametrize("command", ["{ grep x || [ $? = 1 ]; }", "set +o pipefail; grep x | cat"])
def test_the_ways_to_let_grep_find_nothing(command):
    assert run(command, LINES) == b""


def test_a_missing_command_is_the_nodes_fault():
    with pytest.raises(NodeError, match=r"status 127: .*peermr-absent"):
        run("cat | peermr-absent | cat", LINES)


def test_counters_count_and_all_else_is_logged(capsys):
    lines = ["reporter:counter:g,n,2", "reporter:status:busy", "reporter:counter:g,n,many"]
    with running(TaskInfo()) as counters:
        run("cat >&2", "\n".join([*lines, "reporter:counter:g,n,3"]).encode())
    assert counters == {"g.n": 5}
    assert capsys.readouterr().err.splitlines() == lines[1:]


def test_counters_are_bounded():
    with running(TaskInfo()), pytest.raises(InputError, match="1000 counters"):
        run("seq -f reporter:counter:g,%g,1 2000 >&2")


def test_a_program_ends_with_its_task():
    pids = []

    def take(data):
        pids.append(int(data))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_program("mapper", "sleep 600 & echo $!; wait", os.environ, iter([]), take)
    wait_until(lambda: not is_alive(pids[0]), "the shell's child to end")


def test_a_failure_does_not_hide_behind_a_later_sigpipe():
    with pytest.raises(ProgramFailed, match="status 3"):
        run("(exit 3) | yes | head -n 1")


@pytest.mark.parametrize("command", ["yes | head -n 1 && echo", "set -e; yes | head -n 1; echo"])
def test_a_sigpipe_that_keeps_a_command_from_running_is_a_failure(command):
    with pytest.raises(ProgramFailed, match="may not have run"):
        run(command)


def test_a_sigpipe_at_the_end_is_none():
    assert run("true && yes | awk '1 && 1' | head -n 1") == b"y\n"
