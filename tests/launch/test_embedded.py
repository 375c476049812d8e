"""The nodes that `peermr run` starts for itself."""

import os
import re
import resource
import subprocess
import sys

import psutil
import pytest

from tests.support.command import COMMAND, WORDCOUNT, peermr, staged, write
from tests.support.namespaces import needs_namespaces
from tests.support.nodes import is_alive, wait_until

ALL_AT_ONCE = """
import os, time, peermr

def mapper(offset, line):
    folder = peermr.task().params["folder"]
    open(f"{folder}/{line}", "w").close()
    if len(os.listdir(folder)) == 400:
        open(f"{folder}.full", "w").close()
    while not os.path.exists(f"{folder}.full"):
        time.sleep(0.5)
    yield line, None
"""


OPEN_IN_THE_NODE = """
import psutil

def mapper(offset, line):
    *_, client = (each for each in psutil.Process().parents() if "run" in each.cmdline())
    for child in client.children():
        for file in child.open_files():
            yield file.path.rpartition("/")[2], None
"""

FORKING_CLIENT = """
import os, sys, time, peermr

def mapper(offset, line):
    with open(line, "w") as file:
        file.write(str(os.getpid()))
    time.sleep(600)

if __name__ == "__main__":
    import threading

    def fork_once_the_task_runs():
        while not (os.path.exists("task") and os.path.getsize("task")):
            time.sleep(0.01)
        if (pid := os.fork()) == 0:
            time.sleep(600)
            os._exit(0)
        print(pid, flush=True)

    cluster = peermr.connect(nodes=2, slots=2)
    threading.Thread(target=fork_once_the_task_runs).start()
    cluster.run(peermr.Job(mapper=mapper), "in.txt", sequential=sys.argv[1] == "sequential")
"""


@pytest.mark.parametrize("where", ["nodes", "sequential"])
def test_a_killed_clients_processes_end_though_a_fork_of_it_lives_on(tmp_path, where):
    write(tmp_path / "in.txt", f"{tmp_path / 'task'}\n")
    words = [sys.executable, write(tmp_path / "client.py", FORKING_CLIENT), where]
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(words, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as client:
        fork = psutil.Process(int(client.stdout.readline()))
        try:
            children = psutil.Process(client.pid).children()
            nodes = [child for child in children if "peermr.daemon" in child.cmdline()]
            task = psutil.Process(int((tmp_path / "task").read_text()))
            assert len(nodes) == 2
            client.kill()
            wait_until(lambda: not any(map(is_alive, [*nodes, task])), "the nodes and the task")
            assert list(tmp_path.glob("peermr-node-*")) == []
        finally:
            fork.kill()
            client.kill()


def test_a_node_closes_its_clients_files_without_asking_how_many_there_could_be(tmp_path):
    # As on macOS with no limit, where the answer fits no C int.
    stand_in = """
        import os
        sysconf = os.sysconf
        os.sysconf = lambda name: 2**63 - 1 if name == "SC_OPEN_MAX" else sysconf(name)
        """
    write(tmp_path / "sitecustomize.py", stand_in)
    job = write(tmp_path / "job.py", OPEN_IN_THE_NODE)
    with open(tmp_path / "inherited", "w") as file:
        options = {"env": {"PYTHONPATH": str(tmp_path)}, "pass_fds": [file.fileno()]}
        printed = peermr("run", job, write(tmp_path / "in.txt", "x\n"), **options).stdout
    assert "peermr.lock" in printed
    assert "inherited" not in printed


def limit_open_files(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_four_hundred_tasks_start_at_once_under_the_usual_limit_on_open_files(tmp_path):
    lines = "".join(f"{n:03}\n" for n in range(400))
    job, source = write(tmp_path / "job.py", ALL_AT_ONCE), write(tmp_path / "in.txt", lines)
    (folder := tmp_path / "started").mkdir()
    flags = ("--slots", 400, "-m", 400, "--no-backups", "--param", f"folder={folder}")
    done = peermr("run", job, source, *flags, preexec_fn=limit_open_files(1024, 4096))
    assert done.stdout == lines
    assert "attempt" not in done.stderr


def test_more_slots_than_open_files_allow_are_refused_with_the_cause(tmp_path):
    job = write(tmp_path / "job.py", WORDCOUNT)
    done = peermr("run", job, job, "--slots", 400, status=2, preexec_fn=limit_open_files(256, 256))
    assert "400 slots need 1,264 open files, and `ulimit -n` allows 256" in done.stderr


@needs_namespaces
@pytest.mark.parametrize("where", [(), ("--sequential",)])
def test_a_full_temp_folder_is_named_with_the_way_out_and_leaves_no_staging(tmp_path, where):
    (temp := tmp_path / "temp").mkdir()
    job = write(tmp_path / "job.py", WORDCOUNT)
    source = write(tmp_path / "in.txt", "".join(f"{os.urandom(500).hex()}\n" for _ in range(600)))
    script = 'mount -n -t tmpfs -o size=128k tmpfs "$TMPDIR" && exec "$@"'
    arguments = ["run", job, source, "-o", tmp_path / "out", *where]
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh", *COMMAND, *arguments],
        env=os.environ | {"TMPDIR": str(temp)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert re.search(rf"in {temp}/\S+: No space left on device; make room .* TMPDIR", done.stderr)
    assert (staged(tmp_path / "out"), (tmp_path / "out").exists()) == ([], False)


def test_a_worker_that_is_forked_from_the_command_is_set_up_as_any_other(tmp_path):
    text = """
        import atexit, os, sys
        atexit.register(print, "the client has tidied up", file=sys.stderr)
        def mapper(offset, line):
            seen = sys.flags.hash_randomization, sys.argv[0], "PEERMR_TOKEN" in os.environ
            yield None, repr((*seen, line in sys.path, sys.stdin.read()))
        """
    (tmp_path / "jobs").mkdir()
    job, source = write(tmp_path / "jobs/job.py", text), write(tmp_path / "in", f"{tmp_path}\n")
    words = [sys.executable, "-m", "peermr", "run", job, source]
    done = subprocess.run(words, cwd=tmp_path, input="typed", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "(0, '-c', False, False, '')\n")
    assert done.stderr.endswith("the client has tidied up\n")
