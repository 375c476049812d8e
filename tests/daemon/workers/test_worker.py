import json
import os
import signal

import psutil
import pytest
from msgspec.structs import replace

from tests.daemon.jobs import HandMadeJob, call
from tests.support.nodes import is_alive, wait_until

# One child stays in the worker's process group, and one leaves it.
PARENT = """
    def mapper(key, line):
        children = [subprocess.Popen(["sleep", "600"], start_new_session=s) for s in (False, True)]
        print("about to pause")
        pause(" ".join(str(pid) for pid in (os.getpid(), *(c.pid for c in children))))
"""


def family(job):
    return [int(pid) for pid in job.paused().split()]


def wait_for_deaths(processes):
    wait_until(lambda: not any(map(is_alive, processes)), "the processes to die")


def test_a_worker_is_set_apart_and_serves_one_job(node, tmp_path):
    code = """
        def mapper(key, line):
            yield None, {
                "pid": os.getpid(),
                "random": random.random(),
                "own group": os.getpgid(0) == os.getpid(),
                "hash randomization": sys.flags.hash_randomization,
                "token": os.environ.get("PEERMR_TOKEN"),
                "stdin": sys.stdin.read(),
                "oom": open("/proc/self/oom_score_adj").read(),
                "network": sorted({"asyncio", "aiohttp"} & sys.modules.keys()),
            }
    """
    first, second = map(json.loads, HandMadeJob(tmp_path, code, ["a\n", "b\n"]).run(node))
    (other,) = map(json.loads, HandMadeJob(tmp_path, code).run(node))
    assert first.pop("pid") == second["pid"] != other["pid"]
    assert first.pop("random") != other["random"]
    assert first == {
        "own group": True,
        "hash randomization": 0,
        "token": None,
        "stdin": "",
        "oom": "1000\n",
        "network": [],
    }


@pytest.mark.parametrize(
    ("death", "message", "logged"),
    [
        ("os._exit(3)", "exited with status 3", "last words"),
        ("os.kill(os.getpid(), 11)", "killed by SIGSEGV", "in mapper"),
        ("os.kill(os.getpid(), 9)", "killed by SIGKILL", "last words"),
    ],
)
def test_a_dead_worker_fails_its_task_by_name(node, tmp_path, death, message, logged):
    code = f"""
        import resource
        def mapper(key, line):
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            print("last words")
            {death}
    """
    failure = HandMadeJob(tmp_path, code).submit(node).wait(node).failure
    assert (failure.blame, failure.task) == ("died", "map-0")
    assert message in failure.message
    assert logged in failure.log_tail


def test_a_process_that_user_code_forks_does_not_answer_for_its_worker(node, tmp_path):
    code = """
        def mapper(key, line):
            if os.fork() == 0:
                sys.exit(0)
            os.wait()
            yield line, 1

        def reducer(key, values):
            yield key, sum(values)
    """
    job = HandMadeJob(tmp_path, code, ["a\n", "a\n"], reducers=1)
    assert job.run(node) == ["a\t2"]


def test_user_code_that_garbles_its_workers_answers_costs_only_that_worker(node, tmp_path):
    code = """
        from peermr.daemon.workers import seat
        frame = seat.frame
        seat.frame = lambda result: frame(result) * 2
        def mapper(key, line): yield line, None
    """
    job = HandMadeJob(tmp_path, code, ["a\n", "b\n"])
    assert job.submit(node).wait(node).attempts.failed == 1


def test_a_log_can_be_followed_and_outlives_its_job(node, tmp_path):
    code = """
        def mapper(key, line):
            print("from Python")
            pause()
            os.system("echo from a child >&2")
            print("unfinished", end="")
            yield line, None
    """
    job = HandMadeJob(tmp_path, code).submit(node)
    (first,) = wait_until(lambda: job.paused() == "" and call("logs", node, job.id, None, {}))
    job.go()
    job.wait(node)
    wait_until(lambda: not (node.data_dir / "jobs" / job.id).exists(), "the job's files to go")
    (rest,) = call("logs", node, job.id, "map-0", {first.attempt: first.cursor})
    assert first.text + rest.text == "from Python\nfrom a child\nunfinished"
    assert job.lines() == ["line"]


@pytest.mark.parametrize("ending", ["cancelled", "succeeded"])
def test_a_jobs_processes_end_with_it(node, tmp_path, ending):
    job = HandMadeJob(tmp_path, PARENT).submit(node)
    processes = family(job)
    if ending == "succeeded":
        job.go()
    assert (job.wait(node) if ending == "succeeded" else job.cancel(node)).state == ending
    wait_for_deaths(processes)


def test_a_dropped_attempts_processes_die_while_its_job_goes_on(node, tmp_path):
    job = HandMadeJob(tmp_path, PARENT)
    job.spec = replace(job.spec, task_timeout_seconds=1.0)
    processes = family(job.submit(node))
    wait_for_deaths(processes)
    job.go()
    status = job.wait(node)
    assert status.attempts.failed >= 1
    failures = [record.failure for record in job.detail(node).ended if record.failure]
    assert ("timeout", "about to pause") in [(each.blame, each.log_tail) for each in failures]


def test_a_job_outlives_the_fork_server(node, tmp_path):
    code = """
        def mapper(key, line):
            pause(os.getpid())
            yield line, None
    """
    job = HandMadeJob(tmp_path, code).submit(node)
    worker = psutil.Process(int(job.paused()))
    assert worker.parent().ppid() == node.pid
    os.kill(worker.ppid(), signal.SIGKILL)
    wait_for_deaths([worker])
    job.go()
    assert job.wait(node).state == "succeeded"
    assert job.lines() == ["line"]


def test_nothing_outlives_a_killed_node_and_its_restart_resumes_the_job(cluster, tmp_path):
    code = """
        def mapper(key, line):
            with open(peermr.task().params["folder"] + "/mapped", "a") as file:
                print(line, file=file)
            yield line, 1

        def reducer(key, values):
            subprocess.Popen(["sleep", "600"])
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            pause()
            yield key, sum(values)
    """
    (node,) = cluster.start()
    job = HandMadeJob(tmp_path, code, ["a\n", "a\n"], reducers=1).submit(node)
    job.paused()
    processes = node.descendants()
    assert len(processes) == 4
    node.kill()
    wait_for_deaths(processes)

    job.go()
    node.start()
    assert job.wait(cluster.coordinator()).state == "succeeded"
    assert job.lines() == ["a\t2"]
    assert (job.folder / "mapped").read_text() == "a\na\n"


def test_jobs_leave_no_file_descriptor_or_process_behind(node, tmp_path):
    def settled():
        files = os.listdir(node.data_dir / "jobs") + os.listdir(node.data_dir / "ledger" / "specs")
        return not files and len(node.descendants()) == 1

    code = "def reducer(key, values): yield key, len(list(values))"
    HandMadeJob(tmp_path, code, reducers=2).run(node)
    wait_until(settled)
    descriptors = psutil.Process(node.pid).num_fds()
    for _ in range(5):
        HandMadeJob(tmp_path, code, reducers=2).run(node)
    wait_until(settled)
    wait_until(lambda: psutil.Process(node.pid).num_fds() <= descriptors)
