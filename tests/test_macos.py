"""Stand-ins, on Linux, for what macOS is documented or reported to do differently."""

import asyncio
import errno
import fcntl
import os
import resource
import socket
import sys
from types import SimpleNamespace

import platformdirs
import psutil
import pytest

from peermr.daemon import main
from peermr.daemon.concurrency import Threads
from peermr.daemon.machine_limits import allow_open_files
from peermr.daemon.workers import fork_link, forks
from peermr.daemon.workers.fork_control import start_fork_server
from peermr.net.token import load_token
from peermr.storage import owners
from peermr.storage.files import write_atomically
from peermr.storage.mounts import Mount
from tests.support.command import WORDCOUNT, peermr, write
from tests.support.nodes import is_alive

RENAMED = """
import os
os.uname = lambda real=os.uname(): os.uname_result((real[0], os.environ["NAME"], *real[2:]))
"""
WITHOUT_LINUX = """
import os
for name in ("sched_getaffinity", "posix_fadvise", "pidfd_open", "memfd_create", "eventfd"):
    vars(os).pop(name, None)
os.process_cpu_count = os.cpu_count
import psutil, uvloop, sys  # these two choose their compiled halves by the platform
sys.platform = "freebsd"
"""


@pytest.fixture
def rename(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return lambda name: monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(nodename=name))


def test_down_finds_the_cluster_after_the_host_has_got_another_name(tmp_path):
    write(tmp_path / "sitecustomize.py", RENAMED)
    env = {"PYTHONPATH": str(tmp_path), "XDG_STATE_HOME": str(tmp_path / "state")}
    said = peermr("cluster", "up", "-n", 1, env=env | {"NAME": "laptop.local"}).stderr
    node = psutil.Process(int(said.partition("pid ")[2].split()[0]))
    try:
        assert "ended 1 node" in peermr("cluster", "down", env=env | {"NAME": "dhcp-7"}).stderr
    finally:
        if is_alive(node):
            node.kill()


def test_a_renamed_mac_keeps_its_data_folder_and_knows_its_claims(rename, monkeypatch):
    monkeypatch.setattr(owners, "sys", SimpleNamespace(platform="darwin"))
    rename("laptop.local")
    before = (main._default_data_dir(7470), owners.this_host())
    rename("dhcp-7")
    assert (main._default_data_dir(7470), owners.this_host()) == before


def test_machines_that_share_a_home_folder_keep_their_own_names(rename, monkeypatch):
    monkeypatch.setattr(owners, "mount_of", lambda path: Mount("nfs4", "server:/home"))
    for name in ("alpha", "beta"):
        rename(name)
        assert owners.first_host_name(remember=True) == name


def test_a_process_does_not_seem_dead_once_the_clock_has_been_set(monkeypatch):
    monkeypatch.setattr(owners, "sys", SimpleNamespace(platform="darwin"))
    assert owners.is_same_process(os.getpid(), owners.start_time(os.getpid()) + 60)


@pytest.mark.parametrize("code", [errno.EMSGSIZE, errno.ENOBUFS], ids=errno.errorcode.get)
async def test_descriptors_wait_for_room_and_stay_open_until_they_arrive(
    tmp_path, monkeypatch, code
):
    refusals, sent, send = [OSError(code, "no room")] * 3, [], socket.send_fds

    def send_when_there_is_room(control, notes, descriptors):
        if refusals:
            raise refusals.pop()
        send(control, notes, descriptors)
        sent.extend(descriptors)
        asyncio.get_running_loop().call_soon(lambda: still_open.set_result(all(map(is_open, sent))))

    def is_open(descriptor):
        return os.path.exists(f"/dev/fd/{descriptor}")

    monkeypatch.setattr(socket, "send_fds", send_when_there_is_room)
    monkeypatch.setattr(fork_link, "_HOLDS_SENT_DESCRIPTORS", True)
    still_open = asyncio.get_running_loop().create_future()
    server = forks.Forks(start_fork_server(tmp_path), tmp_path, Threads(1))
    ours, theirs = socket.socketpair()
    try:
        async with asyncio.timeout(60):
            with theirs:
                child = server.fork(theirs.fileno(), theirs.fileno())
            assert await still_open
            while child.pid is None:
                await asyncio.sleep(0.01)
            assert not any(map(is_open, sent))
            server.kill(child)
            assert "SIGKILL" in (await child.ended).message
    finally:
        await server.close()
        ours.close()


def test_a_limit_on_open_files_that_is_refused_is_tried_lower(monkeypatch):
    limits = [256, resource.RLIM_INFINITY]

    def set_limit(kind, wanted):
        if wanted[0] > 10_240:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = wanted

    monkeypatch.setattr(resource, "getrlimit", lambda kind: tuple(limits))
    monkeypatch.setattr(resource, "setrlimit", set_limit)
    allow_open_files(2000)
    assert 8000 < limits[0] <= 10_240


def test_the_token_lies_where_the_manual_says_unless_there_is_an_earlier_one(tmp_path, monkeypatch):
    library = tmp_path / "Library" / "Application Support" / "peermr"
    monkeypatch.setattr(platformdirs, "user_config_path", lambda name: library)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME")
    monkeypatch.delenv("PEERMR_TOKEN")
    documented, token = tmp_path / ".config" / "peermr" / "token", load_token()
    assert documented.read_text().strip() == token
    library.mkdir(parents=True)
    documented.rename(library / "token")
    assert load_token() == token
    documented.write_text("copied from another machine, as the manual says")
    assert load_token() == documented.read_text()


def test_a_synced_write_also_empties_the_drives_cache(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, command: asked.append(command))
    write_atomically(tmp_path / "file", b"data", sync=True)
    assert asked == [51]


@pytest.mark.skipif(sys.platform != "linux", reason="it takes Linux's calls away")
def test_a_job_runs_without_the_calls_that_only_linux_has(tmp_path):
    write(tmp_path / "sitecustomize.py", WITHOUT_LINUX)
    job, words = write(tmp_path / "job.py", WORDCOUNT), write(tmp_path / "in.txt", "a b a\n")
    done = peermr("run", job, words, "--nodes", 2, env={"PYTHONPATH": str(tmp_path)})
    assert done.stdout == "a\t2\nb\t1\n"
