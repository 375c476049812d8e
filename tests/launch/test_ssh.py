"""`cluster up --hosts`, through a real sshd on the loopback of a network namespace."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil
import pytest

from peermr.errors import Refused
from peermr.launch.ssh_agent import Start, Stop, answer
from tests.launch.sshd import Sshd, needs_ssh
from tests.remote.jobs import EXAMPLES, local_parts, write_books
from tests.support.command import Gate, read_parts, write
from tests.support.namespaces import needs_namespaces
from tests.support.nodes import is_alive, wait_until
from tests.support.site import Site

LAUNCH = Path(__file__).parents[2] / "scripts" / "launch_cluster.py"

pytestmark = [needs_namespaces, needs_ssh]

# Installed under a name that needs quoting. It greets, as login scripts do, and notes its words.
PROGRAM = "~/it's $HOME; a bin/peermr"
PROGRAM_TEXT = f"""#!/bin/sh
printf Welcome
echo "$@" >> "$HOME/commands"
exec {shlex.quote(sys.executable)} -P -m peermr "$@"
"""


class Lab:
    def __init__(self, site):
        self.site = site
        self.folder = folder = site.folder
        self.far = folder / "far"
        program = self.far / PROGRAM.removeprefix("~/")
        program.parent.mkdir(parents=True)
        program.write_text(PROGRAM_TEXT)
        program.chmod(0o755)
        self.sshd = Sshd(folder, site.home)

    def flags(self, hosts, command=PROGRAM):
        (self.folder / "hosts").write_text(hosts)
        ssh = ["--ssh-config", self.sshd.config, "--remote-command", shlex.quote(command)]
        return ["--hosts", self.folder / "hosts", *ssh]

    def nodes(self):
        """The running nodes that were started through this sshd."""
        found = []
        for record in self.far.glob("state/peermr/*/node.json"):
            with suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(json.loads(record.read_text())["node"]["pid"]))
        return [
            node for node in found if is_alive(node) and str(self.far) in "".join(node.cmdline())
        ]

    def leftovers(self):
        return [*self.far.glob("state/peermr/*"), *self.folder.glob("state/peermr/*.json")]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with Site(tmp_path, machines=0) as site:
        lab = Lab(site)
        lab.sshd.start()
        try:
            yield lab
        finally:
            lab.sshd.stop()
            for node in lab.nodes():
                node.kill()


def test_nodes_outlive_ssh_and_down_ends_exactly_those(lab):
    site, host = lab.site, lab.site.network.hub.host
    hosts = f"Lab address={host} slots=2 memory=1G gpus=2\n"
    hosts += f"root@127.0.0.1:2222 address={host}:7471\n"
    launch = [sys.executable, LAUNCH, *lab.flags(hosts), "--slots", "1"]
    printed = subprocess.check_output(launch, text=True)
    assert printed == f"export PEERMR_CLUSTER={host}:7470,{host}:7471\n"
    sessions = psutil.Process(lab.sshd.process.pid).children
    wait_until(lambda: not sessions(), "the ssh sessions to end")
    lab.sshd.stop()

    books = write_books(site.home / "books")
    said = site.peermr("run", EXAMPLES / "wordcount.py", books, "-o", "out").stderr
    assert "runs on 2 nodes with 3 slots" in said
    assert "they go as blocks" in said
    assert re.search(r":7470 .* 0/1G +0/2\b", site.peermr("status").stdout)
    assert read_parts(site.home / "out") == local_parts("wordcount", books, lab.folder / "here")

    nodes, token = lab.nodes(), os.environ["PEERMR_TOKEN"]
    processes = [*nodes, *(child for node in nodes for child in node.children())]
    assert len(nodes) == 2
    assert not any(token in "".join(process.cmdline()) for process in processes)
    assert (lab.far / "commands").read_text() == "cluster agent\n" * 2
    files = [path for path in lab.folder.rglob("*") if path.is_file()]
    assert [path for path in files if token.encode() in path.read_bytes()] == []

    assert "cannot end every node" in site.peermr("cluster", "down", status=1).stderr
    lab.sshd.start()
    bystander = site.launch("node", "--listen", "127.0.0.1:0", "--data-dir", lab.folder / "data")
    assert "listening" in bystander.stderr.readline()
    assert "ended 2 nodes" in site.peermr("cluster", "down").stderr
    wait_until(lambda: not any(map(is_alive, processes)), "the nodes' processes to end")
    assert bystander.poll() is None
    assert lab.leftovers() == []


def test_one_host_that_fails_undoes_the_others(lab):
    hosts = "Lab\n127.0.0.1:2223 address=127.0.0.1:7471\n"  # nothing listens in this namespace
    said = lab.site.peermr("cluster", "up", *lab.flags(hosts), status=2).stderr
    assert re.search(r"127\.0\.0\.1:2223: ssh failed.*\n.*Connection refused", said)
    assert (lab.far / "commands").read_text() == "cluster agent\n" * 2  # to start, and to end
    assert lab.leftovers() == []


def test_a_node_stays_on_record_if_ssh_fails_after_its_start(lab):
    cut = lab.far / "cut"
    # The node starts, and then its answer is lost with the connection. So is every later request.
    cut.write_text(f"""#!/bin/sh
        [ -e ~/outage ] || {shlex.quote(sys.executable)} -P -m peermr "$@" > /dev/null
        touch ~/outage; exit 255
    """)
    cut.chmod(0o755)
    said = lab.site.peermr("cluster", "up", *lab.flags("Lab", "~/cut"), status=2).stderr
    assert "`peermr cluster down` tries those again" in said
    (node,) = lab.nodes()
    cut.write_text(PROGRAM_TEXT)
    assert "ended 1 node" in lab.site.peermr("cluster", "down").stderr
    assert (is_alive(node), lab.leftovers()) == (False, [])


def test_a_start_that_was_overtaken_by_its_stop_starts_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    answer(msgspec.json.encode(Stop(1, "cluster-ab-1")))
    with pytest.raises(Refused, match="ended before"):
        answer(msgspec.json.encode(Start(1, "cluster-ab-1", "t" * 32, "127.0.0.1:7470", (), 1)))


def test_a_host_without_peermr_says_so(lab):
    said = lab.site.peermr("cluster", "up", *lab.flags("Lab", "absent/peermr"), status=2).stderr
    assert "Lab: cannot run `absent/peermr` there; install peermr" in said
    assert lab.leftovers() == []


def test_a_busy_port_is_named(lab):
    other = lab.site.launch("node", "--data-dir", lab.folder / "data")
    assert "listening" in other.stderr.readline()
    said = lab.site.peermr("cluster", "up", *lab.flags("Lab"), status=2).stderr
    assert "cannot listen on 127.0.0.1:7470: the port is in use" in said
    assert "address=HOST:PORT" in said
    assert (other.poll(), lab.leftovers()) == (None, [])


def test_two_nodes_at_one_address_are_refused(lab):
    said = lab.site.peermr("cluster", "up", *lab.flags("Lab\n127.0.0.1:2222"), status=2).stderr
    assert "line 2: line 1 already has a node at 127.0.0.1:7470" in said


def test_down_can_give_up_on_a_host(lab):
    lab.site.peermr("cluster", "up", *lab.flags("Lab"))
    lab.sshd.stop()
    assert "gave up on Lab" in lab.site.peermr("cluster", "down", "--forget").stderr
    assert list(lab.folder.glob("state/peermr/*.json")) == []


def test_hosts_are_added_and_their_dead_nodes_restarted(lab):
    run = lab.site.peermr
    run("cluster", "up", *lab.flags("Lab"))
    (first,) = lab.nodes()
    assert "--hosts" in run("cluster", "add", "-n", 1, status=2).stderr
    more = lab.flags("Lab\nLab address=127.0.0.1:7471")[:2]
    assert "started 1 node" in run("cluster", "add", *more).stderr
    first.kill()
    wait_until(lambda: len(lab.nodes()) == 1, "the first node to die")
    assert "started 1 node\n  127.0.0.1:7470" in run("cluster", "restart").stderr
    assert "2 of 2 nodes alive" in run("status").stdout

    both = lab.flags("Lab\nLab address=127.0.0.1:7471")
    assert "already up" in run("cluster", "up", *both, status=2).stderr
    gate, words = Gate(lab.site.home), write(lab.site.home / "words.txt", "a\n")
    gate.path = lab.folder / "gate"
    flags = ("-o", "out", "--detach", "--param", f"gate={gate.path}")
    job = run("run", gate.job, words, *flags).stdout.strip()
    for node in lab.nodes():
        node.kill()  # as in a reboot
    wait_until(lambda: not lab.nodes(), "the nodes to die")
    gate.open()
    assert "started 2 nodes" in run("cluster", "up", *both).stderr
    run("wait", job)
    assert read_parts(lab.site.home / "out") == [b"a\t1\n"]

    gate.path.unlink()
    job = run("run", gate.job, words, "-o", "two", *flags[2:]).stdout.strip()
    for node in lab.nodes():
        node.kill()
    wait_until(lambda: not lab.nodes(), "the nodes to die again")
    assert run("cluster", "down").stderr.count(f"job {job} was cancelled") == 1
    assert lab.leftovers() == []
    gate.open()
    run("run", gate.job, words, "-o", "two", "--sequential", *flags[3:])
