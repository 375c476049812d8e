"""The commands that talk to a running cluster, on the one that `cluster up` starts."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from peermr import Job, connect
from tests.support.command import Gate, finish, peermr, read_parts, staged, start
from tests.support.nodes import is_alive

LAUNCH = Path(__file__).parents[2] / "scripts" / "launch_cluster.py"


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        printed = subprocess.check_output([sys.executable, LAUNCH, "-n", "2"], text=True)
        try:
            yield printed.strip().removeprefix("export PEERMR_CLUSTER=").split(",")
        finally:
            peermr("cluster", "down")


def test_commands_find_the_background_cluster(addresses):
    done = peermr("run", "wordcount.py", "words.txt", "--json", "-o", "out", "-r", 2)
    assert "using the cluster" in done.stderr
    status = json.loads(peermr("status", "--json").stdout)
    assert status["coordinator"] in addresses
    assert [(n["address"], n["alive"]) for n in status["nodes"]] == [(a, True) for a in addresses]
    job = status["jobs"][-1]
    assert job == json.loads(done.stdout)
    assert (job["reduces"]["done"], job["counters"]) == (2, {"lines": 3})
    table = peermr("status", env={"PEERMR_CLUSTER": addresses[1]}).stdout
    assert sys.version.split()[0] in table
    assert re.search(rf"{job['id']} +wordcount.py +succeeded +3/3 +2/2", table)
    assert "already up" in peermr("cluster", "up", status=2).stderr


def test_a_detached_job_is_followed_and_waited_for(addresses, folder):
    gate = Gate(folder)
    job = peermr("run", gate.job, "words.txt", "-o", "out", "--detach", *gate.flags).stdout.strip()
    follower = start("logs", job, "--follow")
    assert any("waiting at 0" in line for line in follower.stdout)
    assert re.search(rf"job {job}:\n  step 1 +\d+% .* map 0/", peermr("status").stdout)
    waiter = start("wait", job)
    assert job in waiter.stderr.readline()
    waiter.send_signal(signal.SIGINT)
    assert "goes on" in finish(waiter, status=130).stderr
    gate.open()
    assert json.loads(peermr("wait", job, "--json").stdout)["state"] == "succeeded"
    assert read_parts("out") == [b"a b\t1\na c\t1\nb a\t1\n"]
    assert "waiting at 8" in follower.stdout.read()
    assert follower.wait() == 0
    assert "already succeeded" in peermr("cancel", job, status=1).stderr


def test_a_job_has_a_time_left_before_any_task_has_ended(addresses, folder):
    def mapper(offset, line):
        threading.Event().wait(None if line == "last" else 0.05)
        return []

    Path("slow.txt").write_text("line\n" * 20 + "last\n")
    with connect(addresses) as cluster:
        job = cluster.run(Job(mapper=mapper), "slow.txt", maps=1, output="out", detach=True)
        while (status := job.status()).seconds_left is None:
            assert status.state == "running"
            time.sleep(0.1)
        assert (status.maps.done, status.by_step[0].share > 0) == (0, True)
        assert job.cancel().seconds_left is None


def test_cancel_ends_the_waiting_run_too(addresses, folder):
    gate = Gate(folder)
    client = start(
        "run", gate.job, "words.txt", "-o", "out", "--cluster", addresses[0], *gate.flags
    )
    peermr("cancel", client.stderr.readline().split()[1])
    assert "was cancelled" in finish(client, status=1).stderr
    assert (Path("out").exists(), staged("out")) == (False, [])


def test_what_cannot_be_reached_is_refused_with_its_cause(addresses):
    assert "knows no job" in peermr("wait", "0123", status=2).stderr
    assert "not a job id" in peermr("logs", "../token", status=2).stderr
    assert "wrong token" in peermr("status", env={"PEERMR_TOKEN": "x" * 32}, status=2).stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        flags = ("-o", "out", "--cluster", f"127.0.0.1:{closed.getsockname()[1]}")
        assert "refused" in peermr("run", "wordcount.py", "words.txt", *flags, status=2).stderr
    assert not Path(".peermr").exists()


def test_down_cancels_jobs_and_spares_a_process_with_a_reused_pid(folder, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))
    gate = Gate(folder)
    pid = int(re.search(r"pid (\d+)", peermr("cluster", "up", "-n", 1).stderr)[1])
    try:
        (path,) = folder.glob("state/peermr/cluster.*.json")
        record = json.loads(path.read_text())
        record["nodes"].append({**record["nodes"][0], "pid": os.getpid()})
        path.write_text(json.dumps(record))
        peermr("run", gate.job, "words.txt", "-o", "out", "--detach", *gate.flags)
    finally:
        done = peermr("cluster", "down")
    assert "was cancelled" in done.stderr
    assert "ended 1 node" in done.stderr
    assert (is_alive(pid), staged("out"), Path(record["folder"]).exists()) == (False, [], False)


def test_a_node_serves_until_it_is_told_to_leave(folder):
    node = start("node", "--listen", "127.0.0.1:0", "--data-dir", "data", "--slots", 3)
    try:
        address = re.search(r"127\.0\.0\.1:\d+", node.stderr.readline())[0]
        status = json.loads(peermr("status", "--json", "--cluster", address).stdout)
        assert [(each["slots"], each["pid"]) for each in status["nodes"]] == [(3, node.pid)]
    finally:
        node.terminate()
    finish(node)


def test_token_and_version():
    assert peermr("token").stdout == os.environ["PEERMR_TOKEN"] + "\n"
    assert re.fullmatch(r"peermr \d+\.\d+\S* \(.*core.*\)\n", peermr("--version").stdout)
