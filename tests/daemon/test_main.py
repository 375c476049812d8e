import json
import os
import re
import signal
import subprocess
import sys

import psutil

from peermr.storage.output.claims import open_output
from tests.daemon.jobs import HandMadeJob
from tests.support.nodes import NodeProcess, is_alive, wait_until

PAUSE = "def mapper(key, line): pause()"


def command(**settings):
    return [sys.executable, "-m", "peermr.daemon", json.dumps(settings)]


def test_a_busy_port_or_data_folder_is_refused(node, tmp_path):
    for settings, cause in [
        ({"listen": node.address, "data_dir": str(tmp_path)}, "the port is in use"),
        ({"listen": "127.0.0.1:0", "data_dir": str(node.data_dir)}, "another node is using"),
        ({"slots": -1}, "settings are wrong"),
    ]:
        result = subprocess.run(command(**settings), capture_output=True, text=True, timeout=60)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert cause in result.stderr


def test_a_node_says_where_it_listens_and_leaves_on_sigint(tmp_path):
    environment = {**os.environ, "XDG_STATE_HOME": str(tmp_path)}
    with subprocess.Popen(
        command(listen="localhost:0"), stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        first_line = process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "leaving: got SIGINT" in process.stderr.read()
    assert process.returncode == 0
    port = re.match(r"\d{4}-\S+ \S+ INFO +listening on \S+ as localhost:(\d+)", first_line)[1]
    assert list(tmp_path.glob(f"peermr/nodes/*-{port}/ledger"))


def test_a_node_whose_log_nobody_reads_works_and_leaves(tmp_path):
    fifo = tmp_path / "log"
    os.mkfifo(fifo)
    with open(os.open(fifo, os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as unread:
        while unread.write(bytes(4096)):
            pass
        with NodeProcess(tmp_path, prefix=["sh", "-c", 'exec "$@" 2>"$0"', fifo]) as node:
            wait_until(node.start().status, "the node to answer")
            assert node.terminate() == 0


def test_sigterm_ends_a_node_and_its_workers_and_keeps_its_jobs(cluster, tmp_path):
    (node,) = cluster.start()
    job = HandMadeJob(tmp_path, PAUSE).submit(node)
    job.paused()
    descendants = node.descendants()
    assert node.terminate() == 0
    assert not any(map(is_alive, descendants))
    assert (node.data_dir / "ledger" / "specs" / job.id).exists()


def test_a_node_that_loses_its_owner_cancels_its_jobs_and_removes_its_data(cluster, tmp_path):
    read_end, write_end = os.pipe()
    with open(read_end), open(write_end, "w"):
        (node,) = cluster.start(lifeline_fd=read_end)
        job = HandMadeJob(tmp_path, PAUSE).submit(node)
        job.paused()
    wait_until(lambda: not node.running, "the node to exit")
    assert node.process.returncode == 0
    assert not node.data_dir.exists()
    assert open_output(job.spec.claim).survey().decision.state == "cancelled"


def test_a_node_that_can_write_nothing_lives_and_its_jobs_finish_elsewhere(cluster, tmp_path):
    (full,) = cluster.start()
    cluster.start()
    for process in [psutil.Process(full.pid), *full.descendants()]:
        process.rlimit(psutil.RLIMIT_FSIZE, (0, 0))
    code = """
        def mapper(key, line):
            print(line)
            yield line, 1

        def reducer(key, values):
            yield key, sum(values)
    """
    job = HandMadeJob(tmp_path, code, ["a\n"] * 4, reducers=2)
    status = job.submit(cluster.coordinator()).wait(cluster.coordinator())
    assert (status.state, list(status.benched)) == ("succeeded", [full.address])
    assert job.lines() == ["a\t4"]
    assert full.running
