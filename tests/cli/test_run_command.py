"""`peermr run` on nodes of its own, and in its own process."""

import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.command import Gate, finish, peermr, read_parts, staged, start, write
from tests.support.nodes import is_alive, wait_until

COUNTS = "a\t3\nb\t2\nc\t1\n"


def first_node(client):
    """A run with --nodes begins by printing their pids."""
    return psutil.Process(int(client.stderr.readline().split()[-1]))


def test_with_no_output_it_prints_the_result_and_leaves_nothing(folder):
    done = peermr("run", "wordcount.py", "words.txt")
    assert done.stdout == COUNTS
    assert re.search(r"succeeded in .*3 records, 12 B.*lines +3", done.stderr, re.DOTALL)
    assert "peermr logs" not in done.stderr
    assert sorted(os.listdir()) == ["temp", "wordcount.py", "words.txt"]
    assert os.listdir("temp") == []


def test_nodes_and_sequential_write_the_same_bytes():
    write("sets.py", "def mapper(offset, line):\n    yield offset, list(set('peermr' + line))\n")
    flags = ("run", "sets.py", "words.txt", "-m", 3, "--json")
    job = json.loads(peermr(*flags, "-o", "nodes", "--nodes", 2).stdout)
    here = json.loads(peermr(*flags, "-o", "here", "--sequential").stdout)
    assert read_parts("nodes") == read_parts("here")
    for outcome in (job, here):
        assert outcome["state"] == "succeeded"
        assert (outcome["maps"]["done"], outcome["reduces"]["total"]) == (3, 0)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("wordcount.py missing.txt -o out", "missing.txt does not exist"),
        ("broken.py words.txt -o out", "SyntaxError"),
        ("wordcount.py words.txt -o words.txt", "own input"),
        ("wordcount.py words.txt -o out --detach", "outlives"),
        ("wordcount.py words.txt --sequential --nodes 2", "choose one"),
        ("wordcount.py words.txt --cluster 127.0.0.1:1 --slots 2", "choose one"),
        ("wordcount.py words.txt --param oops", "K=V"),
        ("wordcount.py words.txt --output-format records", "needs -o"),
        ("wordcount.py words.txt --skip-rows 1 --sequential", "needs --input-format csv"),
    ],
)
def test_a_refusal_exits_2_and_leaves_nothing(arguments, complaint):
    write("broken.py", "def mapper(:\n")
    before = sorted(os.listdir())
    done = peermr("run", *arguments.split(), status=2)
    assert complaint in done.stderr
    assert (done.stdout, sorted(os.listdir()), os.listdir("temp")) == ("", before, [])


def test_a_failure_is_shown_once_and_its_log_outlives_the_cluster():
    job = """
    def mapper(offset, line):
        print("reading", offset)
        yield line, 1 / (8 - offset)
    """
    done = peermr("run", write("divide.py", job), "words.txt", "-o", "out", "--json", status=1)
    assert done.stderr.count("ZeroDivisionError") == 1
    assert "words.txt, offset 8" in done.stderr
    assert "a b" in done.stderr
    assert not Path("out").exists()
    outcome = json.loads(done.stdout)
    assert outcome["state"] == "failed"
    assert "reading 8" in peermr("logs", outcome["id"], "--follow").stdout
    assert peermr("logs", outcome["id"], "--task", "map-7").stdout == ""


@pytest.mark.parametrize(
    ("number", "freeze"), [(signal.SIGINT, False), (signal.SIGTERM, True)], ids=["live", "frozen"]
)
def test_an_interrupt_leaves_no_process_and_no_output(folder, number, freeze):
    gate = Gate(folder)
    client = start("run", gate.job, "words.txt", "-o", "out", "--nodes", 1, *gate.flags)
    wait_until(gate.is_reached)
    descendants = psutil.Process(client.pid).children(recursive=True)
    if freeze:
        first_node(client).suspend()
    client.send_signal(number)
    assert "was cancelled" in finish(client, status=130).stderr
    wait_until(lambda: not any(map(is_alive, descendants)))
    assert (Path("out").exists(), staged("out"), os.listdir("temp")) == (False, [], [])


def test_the_job_outlives_nodes_that_the_user_kills(folder):
    gate = Gate(folder)
    client = start("run", gate.job, "words.txt", "--nodes", 2, *gate.flags)
    pids = [int(client.stderr.readline().split()[-1]) for _ in range(2)]
    wait_until(gate.is_reached)
    os.kill(pids[0], signal.SIGKILL)
    assert any("was lost" in line for line in client.stderr)
    gate.open()
    assert finish(client).stdout == "a b\t1\na c\t1\nb a\t1\n"


def test_the_loss_of_every_node_of_its_own_fails_the_job_at_once(folder):
    gate = Gate(folder)
    client = start("run", gate.job, "words.txt", "-o", "out", "--nodes", 1, *gate.flags)
    wait_until(gate.is_reached)
    first_node(client).kill()
    assert "every node has exited" in finish(client, status=1).stderr
    assert staged("out") == []


def test_breakpoint_works_in_a_sequential_run():
    write("stop.py", "def mapper(offset, line):\n    breakpoint()\n    yield line, None\n")
    write("one.txt", "only\n")
    client = start("run", "stop.py", "one.txt", "--sequential", stdin=subprocess.PIPE)
    done = finish(client, input="p line.upper()\nc\n")
    assert "'ONLY'" in done.stderr
    assert done.stdout == "only\n"


def test_printed_csv_has_one_header_and_keeps_rows_that_look_like_one():
    write("rows.csv", 'id;"two\nlines"\n1;x\n2;y\n3;z\n')
    write("same.py", "INPUT_FORMAT = 'csv'\ndef mapper(offset, row):\n    yield None, row\n")
    write("twins.py", "def mapper(offset, line):\n    yield 'same', 1\n")
    flags = ("-m", 3, "--output-format", "csv", "--sequential")
    assert peermr("run", "same.py", "rows.csv", *flags).stdout == 'id,"two\nlines"\n1,x\n2,y\n3,z\n'
    assert peermr("run", "twins.py", "words.txt", *flags).stdout == "same,1\n" * 3


def test_a_reader_that_leaves_early_is_no_error():
    write("many.py", "def mapper(offset, line):\n    return ((n, line) for n in range(50_000))\n")
    client = start("run", "many.py", "words.txt", "--sequential", stderr=subprocess.STDOUT)
    assert client.stdout.readline() == "0\tb a\n"
    client.stdout.close()
    assert client.wait() == 0


def test_a_terminal_gets_bars_and_none_of_the_users_escapes(folder):
    gate = Gate(folder)
    write("evil.txt", "[bold]\x1b]0;title\x07\n")
    ours, theirs = pty.openpty()
    arguments = ("run", gate.job, "evil.txt", *gate.flags)
    client = start(*arguments, stdout=theirs, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # EIO, at its end
        while piece := terminal.read(4096):
            shown += piece
            if b"shuffle" in shown:
                gate.open()
    finish(client)
    assert "━".encode() in shown
    assert rb"[bold]\x1b]0;title\x07" in shown
    assert b"\x07" not in shown


def test_stdout_holds_the_result_alone_and_json_keeps_it():
    job = """
    import os
    os.system("echo imported")
    def mapper(offset, line):
        os.system("echo mapped")
        yield None, '"é"'
    """
    done = peermr("run", write("noisy.py", job), "words.txt", "--sequential", "--json", "-o", "-")
    assert json.loads(done.stdout)["result"] == '"é"\n' * 3
    assert "mapped" in done.stderr


def test_closed_streams_do_no_harm():
    peermr("run", "wordcount.py", "words.txt", "-o", "out", preexec_fn=lambda: os.closerange(0, 3))
    assert read_parts("out") == [b"a\t3\nb\t2\nc\t1\n"]


def test_the_next_client_removes_a_killed_ones_folders_but_no_live_ones(folder):
    gate = Gate(folder)
    client = start("run", gate.job, "words.txt", "--sequential", *gate.flags)
    wait_until(gate.is_reached)
    folders = set(os.listdir("temp"))
    peermr("run", "wordcount.py", "words.txt", "--sequential")
    assert set(os.listdir("temp")) == folders != set()
    client.kill()
    finish(client, status=-signal.SIGKILL)
    peermr("run", "wordcount.py", "words.txt", "--sequential")
    assert os.listdir("temp") == []


def test_slots_are_shared_among_nodes_of_its_own_even_where_a_cluster_is_named():
    gate = Gate(Path.cwd())
    arguments = ("run", gate.job, "words.txt", "--nodes", 2, "--slots", 5, *gate.flags)
    client = start(*arguments, env={"PEERMR_CLUSTER": "127.0.0.1:1"})
    assert any("2 nodes with 5 slots" in line for line in client.stderr)
    gate.open()
    finish(client)


def test_the_summary_gives_each_step_and_the_command_that_shows_what_tasks_printed():
    job = """
    from peermr import Step

    def words(offset, line):
        print("mapping", line)
        return ((word, 1) for word in line.split())

    STEPS = [Step(mapper=words), Step(reducer=lambda word, ones: [(word, sum(ones))])]
    """
    summary = peermr("run", write("steps.py", job), "words.txt").stderr
    assert re.search(r"step 1 .* s, wrote 6 records\n  step 2 .* s, wrote 3 records\n", summary)
    advised = re.search("`peermr (logs .*)`", summary)[1]
    assert "mapping a c" in peermr(*advised.split()).stdout


def test_a_worker_that_dies_is_reported_with_the_record_that_it_was_reading():
    write("dies.py", "import os\ndef mapper(_, line):\n    if line == 'poison': os._exit(3)\n")
    inputs = ("words.txt", write("bad.txt", "poison\n"), write("last.txt", "fine\n"))
    error = peermr("run", "dies.py", *inputs, "-m", 1, status=1).stderr
    assert re.search(r"exited with status 3.*\n  input:  /\S+/bad.txt, offset 0\n.*'poison'", error)
