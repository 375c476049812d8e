"""The cache of environments: one build for each, its bounds, and builds that are killed."""

import asyncio
import base64
import os
import signal
import threading
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from peermr.daemon.concurrency import Tasks
from peermr.daemon.workers import environments
from peermr.errors import NodeError
from peermr.packages import cache
from peermr.packages.building import PackageEnvironment
from peermr.packages.entering import modules_in
from peermr_protocol.records.spec import Packages
from tests.packages.wheels import install, wheel
from tests.support.nodes import is_alive, wait_until

pytestmark = pytest.mark.usefixtures("own_index")


def opened(*pins, on_building=None):
    (environment := PackageEnvironment(Packages(pins))).open(on_building)
    return environment


def whole():
    return sorted(cache.cache_folder().glob(f"*/{cache.SITE}"))


def has_lock(process):
    """Whether it has opened a lock file in the cache."""
    with suppress(psutil.Error):
        return any(Path(f.path).is_relative_to(cache.cache_folder()) for f in process.open_files())


class Gate:
    """While it is closed, the package `slow` stays in its build."""

    def __init__(self, monkeypatch):
        self.path = Path("gate").absolute()
        self.path.touch()
        monkeypatch.setenv("BUILD_GATE", str(self.path))

    def builders(self):
        with suppress(FileNotFoundError):
            return list(map(int, self.path.with_suffix(".pids").read_text().split()))


def test_only_what_this_python_lacks_on_this_platform_is_built(own_packages):
    install(own_packages, "fruit", "1.0")
    assert opened("fruit==1.0", "lid==1.0 ; os_name == 'nt'", on_building=pytest.fail).site == ""
    with closing(opened("fruit==1.0", "lid==1.0")) as environment:
        assert modules_in(environment.site) == {"lid"}


def test_those_that_build_the_same_at_once_share_one_build(monkeypatch):
    gate, begun = Gate(monkeypatch), []
    monkeypatch.setenv("UV_NO_CACHE", "1")
    with ThreadPoolExecutor(2) as threads:
        both = [
            threads.submit(opened, "slow==1.0", on_building=lambda: begun.append(1)) for _ in "ab"
        ]
        wait_until(lambda: gate.builders() and len(begun) == 2)
        # The other builder gets its turn only when the first one's environment is in use.
        busy, children = os.getpgid(gate.builders()[0]), psutil.Process().children
        (waiting,) = wait_until(lambda: [c for c in children() if c.pid != busy and has_lock(c)])
        waiting.suspend()
        gate.path.unlink()
        wait(both, return_when=FIRST_COMPLETED)
        waiting.resume()
    assert {each.result().site for each in both} == set(map(str, whole()))
    assert len(gate.builders()) == len(whole()) == 1


def test_a_stopped_build_leaves_no_process_and_nothing_whole(monkeypatch):
    gate, environment = Gate(monkeypatch), PackageEnvironment(Packages(("lid==1.0", "slow==1.0")))
    with ThreadPoolExecutor(1) as thread:
        building = thread.submit(environment.open)
        (first,) = wait_until(gate.builders)
        os.kill(os.getpgid(first), signal.SIGKILL)  # the builder alone, which is tried again
        _, second = wait_until(lambda: len(gate.builders()) == 2 and gate.builders())
        processes = psutil.Process(os.getpgid(second)).children(recursive=True)
        environment.close()
        assert isinstance(building.exception(), NodeError)
    wait_until(lambda: not any(map(is_alive, [first, *processes])))
    assert not whole()
    opened("fruit==1.0").close()
    assert not list(cache.cache_folder().glob("*.part"))


def test_the_cache_is_bounded_and_keeps_what_is_in_use(monkeypatch):
    monkeypatch.setenv(cache.SIZE_VARIABLE, "1")
    with closing(opened("fruit==1.0")) as used:
        opened("fruit==2.0").close()
        (last := opened("lid==1.0")).close()
        assert set(map(str, whole())) == {used.site, last.site}
    assert not (cache.cache_folder() / cache.DOWNLOADS).exists()


def test_the_environments_that_were_used_longest_ago_go_first(tmp_path):
    folders = [tmp_path / f"{number:024x}" for number in range(cache.MAX_ENVIRONMENTS + 2)]
    for number, folder in enumerate(folders):
        with cache.make_and_hold(folder) as lock:
            os.utime(lock.name, (number, number))
    (tmp_path / "users").mkdir()
    cache.hold(folders[0]).close()
    cache.trim(tmp_path, 1 << 30)
    assert set(tmp_path.iterdir()) == {tmp_path / "users", folders[0], *folders[3:]}


def test_another_index_has_its_own_environments_and_a_new_password_has_not(monkeypatch):
    sites = []
    for index in ("a:one@127.0.0.1:9", "a:two@127.0.0.1:9", "127.0.0.2:9"):
        monkeypatch.setenv("UV_INDEX", f"http://{index}")
        sites.append(opened("lid==1.0").site)
    assert sites[0] == sites[1] != sites[2]


async def test_a_node_stops_a_build_that_nobody_wants_any_more(monkeypatch):
    monkeypatch.setattr(environments, "_LINGER_SECONDS", 0)
    gate, heard = Gate(monkeypatch), []
    node = environments.Environments(heard.append, Tasks())
    for job in ("one", "two"):
        node.start(job, Packages(("slow==1.0",)))
    (builder,) = await asyncio.to_thread(wait_until, gate.builders)
    assert {(each.state.id, each.state.state) for each in heard} == {
        ("one", "building"),
        ("two", "building"),
    }
    node.drop("one")
    node.drop("two")
    await asyncio.to_thread(wait_until, lambda: not is_alive(builder))


class PrivateIndex(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter22').decode()}":
            super().do_GET()
        else:
            self.send_error(401)


def test_an_index_gets_its_password_and_no_file_or_failure_does(monkeypatch):
    wheel("index/private", "private", "1.0")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(PrivateIndex, directory="index")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            monkeypatch.delenv("UV_OFFLINE")
            index = f"127.0.0.1:{server.server_port}"
            monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:hunter22@{index}")
            assert modules_in(opened("private==1.0").site) == {"private"}
            monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:hunter23@{index}")
            with pytest.raises(NodeError, match="401") as failure:
                opened("private==2.0")
        finally:
            server.shutdown()
    assert "hunter2" not in str(failure.value)
    assert not [
        file for file in cache.files_in(cache.cache_folder()) if b"hunter2" in file.read_bytes()
    ]
