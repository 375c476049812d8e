"""Workers load a job file while its client imports it, and get what they would have got later."""

import os
import textwrap

import pytest

import peermr
from peermr.client.planning import pack
from tests.support import command
from tests.support.nodes import ProcessCluster, is_alive, wait_until

# The client's import goes on only once a worker's load has come to the same line. A load ahead may
# change nothing, but a library's import may, so it is a library that tells of the worker.
MEET = """
__import__({library!r})
while IN_THE_CLIENT and not os.listdir({arrived!r}):
    time.sleep(0.005)
"""
LIBRARY = """
import os
if "/working/job" in os.getcwd():
    open(f"{arrived}/{{os.getpid()}}", "w").close()
"""
JOB = """
import os, time, peermr
IN_THE_CLIENT = "/working/job" not in os.getcwd()
{top}
def mapper(offset, line):
    yield os.getpid(), {expression}
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("python") / "site-packages").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder))
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture(scope="module")
def node(installed, tmp_path_factory):
    with ProcessCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.start()[0]
    assert "Traceback" not in cluster.nodes[0].log()


@pytest.fixture(scope="module")
def cluster(node):
    with peermr.connect(node.address) as cluster:
        yield cluster


class Job:
    """`MEET` in its top is where the client waits for the worker."""

    def __init__(self, installed, folder):
        self.installed, self.folder = installed, folder
        (folder / "jobs").mkdir()
        self.source = command.write(folder / "in.txt", "x\n")

    def write(self, top, expression="1"):
        name = f"meet_{os.urandom(4).hex()}"
        self.arrived = self.folder / name
        self.arrived.mkdir()
        (self.installed / f"{name}.py").write_text(LIBRARY.format(arrived=self.arrived))
        meet = MEET.format(library=name, arrived=str(self.arrived))
        top = textwrap.dedent(top).replace("MEET", meet).replace("FOLDER", str(self.folder))
        path = self.folder / "jobs" / f"job_{name}.py"
        path.write_text(JOB.format(top=top, expression=expression))
        return path

    def run(self, cluster, top, expression="1", **options):
        """Whether the first load was the one that ran the task, and the value."""
        ((pid, value),) = cluster.run(self.write(top, expression), self.source, **options)
        return self.workers() == [pid], value

    def workers(self):
        return [int(name) for name in os.listdir(self.arrived)]


@pytest.fixture
def job(installed, tmp_path):
    return Job(installed, tmp_path)


@pytest.mark.parametrize("where", ["own nodes", "running cluster"])
def test_the_commands_import_overlaps_a_workers(job, node, where):
    flags = ("--slots", 1) if where == "own nodes" else ("--cluster", node.address)
    path = job.write(
        "BEGAN = time.time()\nMEET\nprint('ended', IN_THE_CLIENT, time.time())", "BEGAN"
    )
    done = command.peermr("run", path, job.source, *flags)
    pid, began = done.stdout.split()
    assert job.workers() == [int(pid)]
    assert float(began) < float(done.stderr.partition("ended True ")[2].split()[0])


def test_a_warm_worker_loads_ahead_once_with_the_jobs_params_and_environment(job, cluster):
    top = """
        SEEN = peermr.task().params["size"], os.environ["COLOUR"]
        BEGAN = time.time()
        MEET
        def mapper_final():  # each task has a fresh load, and the first is the one that is there
            yield from ()
        """
    workers = []
    for size in (1, 2):
        options = {"params": {"size": size}, "env": {"COLOUR": "red"}}
        is_ahead, (seen, began) = job.run(cluster, top, "(SEEN, BEGAN)", **options)
        assert (is_ahead, seen) == (True, (size, "red"))
        assert began < next(job.arrived.iterdir()).stat().st_mtime + 0.02  # the clock is coarse
        workers += job.workers()
    assert workers[0] == workers[1]


def test_it_reads_the_files_beside_the_job_and_gets_the_others_later(job, cluster):
    for name in ("early", "late", "named"):
        (job.folder / "jobs" / name).write_text(name)
    top = """
        FILES = ["named"]
        EARLY = open("early").read(), os.path.exists("absent")
        MEET
        os.listdir(".")
        LATE = open("late").read()
        """
    expected = (("early", False), "late", "named")
    assert job.run(cluster, top, "(EARLY, LATE, open('named').read())") == (True, expected)


def test_it_leaves_a_cache_for_the_client_to_make(job, cluster):
    top = """
        MEET
        if not os.path.exists("FOLDER/cache"):
            with open("FOLDER/cache", "w") as file:
                file.write("client" if IN_THE_CLIENT else "worker")
        CACHE = open("FOLDER/cache").read()
        """
    assert job.run(cluster, top, "CACHE") == (True, "client")


@pytest.mark.parametrize(
    "effect",
    [
        "open('FOLDER/log', 'a').write(f'{IN_THE_CLIENT} ')",
        "os.system(f'echo {IN_THE_CLIENT} >> FOLDER/log')",
    ],
)
def test_its_effects_come_after_the_clients(job, cluster, effect):
    assert job.run(cluster, f"MEET\ntime.sleep(0.05 * IN_THE_CLIENT)\n{effect}") == (True, 1)
    assert (job.folder / "log").read_text().split() == ["True", "False"]


@pytest.mark.parametrize("place", ["FOLDER/table", "table"])
def test_a_load_is_dropped_if_the_client_changes_a_file_that_it_has_read(job, cluster, place):
    for folder in (job.folder, job.folder / "jobs"):
        (folder / "table").write_text("half")
    top = f"""
        TABLE = open("{place}").read()
        MEET
        if IN_THE_CLIENT:
            with open("{place}", "a") as file:
                file.write(" and the rest")
        """
    assert job.run(cluster, top, "TABLE") == (False, "half and the rest")


def test_a_load_is_dropped_if_the_job_has_more_than_its_preview_showed(job, cluster):
    (job.folder / "jobs" / "plug_in.py").write_text("NAME = 'found'")
    top = """
        try:
            NAME = __import__("_".join(["plug", "in"])).NAME
        except ImportError:
            NAME = "missed"
        MEET
        """
    assert job.run(cluster, top, "NAME") == (False, "found")


def test_a_load_is_dropped_if_a_library_turns_out_to_read_the_jobs_folder(job, cluster, installed):
    reads = "import os\nCOLOUR = open('colour').read() if os.path.exists('colour') else 'grey'"
    (installed / "painter.py").write_text(reads)
    (job.folder / "jobs" / "colour").write_text("green")
    path = job.write("MEET", "painter.COLOUR")
    path.write_text(f"import painter\n{path.read_text()}")
    ((_, colour),) = cluster.run(path, job.source, env={"NO_WARM_WORKER": "1"})
    assert colour == "green"


def test_a_load_that_fails_only_ahead_costs_no_attempt(job, cluster):
    (job.folder / "note").touch()
    top = """
        HAS_ENDED = os.path.getsize("FOLDER/note")
        MEET
        if IN_THE_CLIENT:
            with open("FOLDER/note", "w") as file:
                file.write("ended")
        else:
            assert HAS_ENDED
        """
    assert job.run(cluster, top, "peermr.task().attempt") == (False, 0)


def test_what_it_prints_is_in_the_first_tasks_log(job, cluster):
    with pytest.raises(peermr.JobFailed, match="loaded in a worker"):
        job.run(cluster, "IN_THE_CLIENT or print('loaded in a worker')\nMEET", "1 / 0")


def test_a_kept_result_follows_a_side_file_that_the_preview_lacks(job, cluster):
    top = """
        MEET
        @peermr.per_worker
        def table():
            return open("table").read()
        TABLE = table()
        """
    for text in ("first", "second"):
        (job.folder / "jobs" / "table").write_text(text)
        assert job.run(cluster, top, "TABLE") == (True, text)


def test_a_trial_is_loaded_by_one_worker(job):
    heard = []
    pack(job.write(""), {"limit": 10}, announce=heard.append)
    assert [importing.most_tasks for importing in heard] == [1]


def test_a_refused_command_leaves_no_process_that_a_load_ahead_started(job, installed):
    starts = f"""
        import os, subprocess
        if "/working/job" in os.getcwd():
            os.symlink(str(subprocess.Popen(["sleep", "60"]).pid), "{job.folder}/child")
        """
    (installed / "starter.py").write_text(textwrap.dedent(starts))
    path = job.write("__import__('starter')\nMEET\nassert not IN_THE_CLIENT")
    command.peermr("run", path, job.source, "--slots", 1, status=2)
    assert not is_alive(int(os.readlink(job.folder / "child")))


def test_the_node_drops_the_preview_of_an_import_that_fails(job, node):
    path = job.write("MEET\nassert not IN_THE_CLIENT")
    command.peermr("run", path, job.source, "--cluster", node.address, status=2)
    (worker,) = job.workers()
    wait_until(lambda: not is_alive(worker), "the worker to end")
    wait_until(lambda: not list(node.data_dir.glob("workers/preview.*")), "its files to go")
