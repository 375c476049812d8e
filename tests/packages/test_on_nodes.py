"""Jobs, datasets and calls on three nodes that have only peermr."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import msgspec
import psutil
import pytest

import peermr
from peermr.client.reporting.progress import view_of_job
from tests.packages.conftest import FRUIT
from tests.packages.wheels import index_settings, install, slow_to_build, wheel
from tests.support import command
from tests.support.nodes import ProcessCluster, is_alive, wait_until

pytestmark = pytest.mark.usefixtures("own_index")

# Each task says that it has begun, and waits until one of the other job has too.
MEETING = """\
# /// script
# dependencies = ["fruit=={version}", "peermr"]
# ///
import os, time
import fruit, peermr

def mapper(key, value):
    folder = peermr.task().params["folder"]
    open(f"{{folder}}/{{fruit.VERSION}}", "w").close()
    while len(os.listdir(folder)) < 2:
        time.sleep(0.01)
    yield fruit.VERSION, None
"""


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, bare, wheels):
    """Each has a cache and a folder of wheels of its own."""
    folder = tmp_path_factory.mktemp("nodes")
    with ProcessCluster(folder) as cluster:
        for number in range(3):
            index = shutil.copytree(wheels, folder / f"wheels-{number}")
            env = {n: v for n, v in os.environ.items() if not n.startswith(("UV_", "PIP_"))}
            env |= index_settings(index, folder / f"cache-{number}")
            env |= bare.variables() | {"BUILD_GATE": str(index / "gate")}
            cluster.add(env=env, prefix=bare.prefix).start()
        cluster.coordinator()
        yield cluster


def index_of(node):
    return Path(node.env["UV_FIND_LINKS"])


def environments_of(node, package):
    return list(Path(node.env["XDG_CACHE_HOME"]).glob(f"*/*/{'?' * 24}/site-packages/{package}"))


def version_of_fruit(_=None):
    import fruit

    return fruit.VERSION


def test_two_jobs_with_two_versions_run_at_once_and_no_node_changes(nodes, bare, tmp_path):
    before = sorted(os.listdir(bare.site))
    (folder := tmp_path / "meeting").mkdir()
    jobs = [command.write(f"job{n}.py", MEETING.format(version=f"{n}.0")) for n in (1, 2)]
    with peermr.connect(nodes.addresses) as cluster, ThreadPoolExecutor(2) as threads:
        run = partial(cluster.run, range=1, params={"folder": str(folder)})
        assert [list(each) for each in threads.map(run, jobs)] == [[("1.0", None)], [("2.0", None)]]
        with pytest.raises(peermr.JobFailed, match=r"No module named 'fruit'.*--requirements FILE"):
            cluster.map(version_of_fruit, [1])
    assert sorted(os.listdir(bare.site)) == before


def test_nodes_whose_own_index_lacks_a_package_are_benched(nodes):
    *others, able = nodes.nodes
    for index in ("index", index_of(able)):
        slow_to_build(index, "rare", "1.0")
    (gate := index_of(able) / "gate").touch()
    Path("requirements.txt").write_text("--find-links index\nrare\n")
    job = peermr.Job(mapper=lambda key, _: [(key, __import__("rare").VERSION)])
    with peermr.connect(nodes.addresses) as cluster:
        handle = cluster.run(job, range=1, requirements="requirements.txt", detach=True)
        wait_until(lambda: len(handle.status().benched) == 2, "two builds to fail")
        gate.unlink()
        assert list(result := handle.wait()) == [(0, "1.0")]
    gate.with_suffix(".pids").unlink()
    assert result.status.benched.keys() == {node.address for node in others}
    assert all("uv says" in why and "rare" in why for why in result.status.benched.values())


def test_a_job_and_calls_fail_with_the_reason_if_no_node_can_build(nodes, own_packages):
    install(own_packages, "private", "1.0+local")
    with peermr.connect(nodes.addresses, requirements=["private"]) as cluster:
        with pytest.raises(peermr.JobFailed, match=r"cannot install.*private==1\.0\+local"):
            cluster.map(abs, [1])
        with pytest.raises(peermr.CallFailed, match=r"cannot install.*private==1\.0\+local"):
            cluster.executor().submit(abs, 1).result()


def test_calls_get_the_packages_and_the_client_reads_their_classes(nodes, bare):
    script = """
        import sys, peermr

        def pick(weight):
            import fruit
            if weight < 0:
                raise fruit.Rotten(fruit.VERSION)
            return fruit.Apple(weight)

        with peermr.connect(sys.argv[1], requirements=["basket"]) as cluster:
            print(repr(cluster.executor().submit(pick, -1).exception()))
            print([apple.weight for apple in cluster.imap(pick, [1, 2])])
    """
    program = [bare.executable, command.write("calls.py", script)]
    ran = command.peermr(nodes.addresses, program=program, env=bare.variables())
    assert ran.stdout == "Rotten('1.0')\n[1, 2]\n"


def test_the_clients_versions_reach_calls_as_these_come_to_need_them(nodes, own_packages):
    install(own_packages, "fruit", "2.0", FRUIT)
    install(own_packages, "lid", "1.0", files={"lid/__init__.py": "class Lid: pass"})
    for node in nodes.nodes:
        wheel(index_of(node), "lid", "1.0", "class Lid: pass")
    import lid

    with peermr.connect(nodes.addresses, requirements="client") as cluster:
        executor = cluster.executor()
        assert executor.submit(abs, -1).result() == 1
        assert executor.submit(version_of_fruit).result() == "2.0"
        assert list(cluster.imap(version_of_fruit, [lid.Lid()])) == ["2.0"]


def test_a_job_may_replace_a_package_that_peermr_has_imported(nodes):
    """Its copy of msgspec is the real one under a new version, and the second is not."""
    root = Path(msgspec.__file__).parent
    source = f"__path__[:] = [{str(root)!r}]\n{(root / '__init__.py').read_text()}"
    for index in ("index", *map(index_of, nodes.nodes)):
        wheel(index, "msgspec", "98", source)
        wheel(index, "msgspec", "99")
    os.environ["UV_FIND_LINKS"] = "index"  # `own_index` puts it back
    block = '# /// script\n# dependencies = ["msgspec==98"]\n# ///\nimport msgspec\n'
    command.write("job.py", f"{block}AT = msgspec.VERSION\ndef mapper(*_): yield AT, None")
    with peermr.connect(nodes.addresses) as cluster:
        for _ in range(2):
            assert list(cluster.run("job.py", range=1)) == [("98", None)]
        with pytest.raises(
            peermr.JobFailed, match=r"does not start with the job's packages.*msgspec"
        ):
            cluster.map(abs, [1], requirements=["msgspec==99"])


class Embed:
    def __init__(self, factor):
        import slow

        self._version, self._factor = slow.VERSION, factor

    def __call__(self, batch):
        return [(self._version, item * self._factor) for item in batch]


def test_a_dataset_ends_on_the_clients_versions_though_a_node_dies_in_its_build(
    nodes, own_packages
):
    install(own_packages, "slow", "1.0")
    gates = [index_of(node) / "gate" for node in nodes.nodes]
    for gate in gates:
        gate.touch()
    victim = nodes.coordinator()
    builders = index_of(victim) / "gate.pids"
    with peermr.connect(nodes.addresses, requirements="client") as cluster:
        vectors = cluster.dataset(range(50)).map_batches(partial(Embed, 2))
        job = vectors.write("vectors", output_format="records", detach=True, task_timeout=30)
        wait_until(lambda: builders.exists() and builders.read_text(), "the package's own build")
        wait_until(lambda: len(job.status().building) == 3, "all nodes to build")
        assert view_of_job(job.status()).rows[0] == ("build", 0, "on 3 nodes")
        shown = command.peermr("status", "--cluster", nodes.addresses).stdout
        assert f"job {job.id} is building its environment on 127.0.0.1" in shown
        seen = json.loads(command.peermr("status", "--json", "--cluster", nodes.addresses).stdout)
        assert [(node["building"], node["busy_slots"]) for node in seen["nodes"]] == [(1, 0)] * 3

        processes = victim.descendants()
        assert psutil.Process(int(builders.read_text())) in processes
        victim.kill()
        wait_until(lambda: not any(map(is_alive, processes)), "the build to die with its node")
        for gate in gates:
            gate.unlink()
        assert [item for _, item in job.wait()] == [("1.0", 2 * n) for n in range(50)]
        assert not environments_of(victim, "slow")

        nodes.revive()
        job = vectors.write("again", output_format="records", detach=True)
        assert len(job.wait()) == 50
