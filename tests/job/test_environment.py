"""What a task is told of its place: --env, and its slot."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import peermr as api
from peermr.errors import NodeError, Refused
from peermr.job.environment import SecretFilter, read_environment, seal, unseal
from tests.support.command import peermr
from tests.support.engine import write_job
from tests.support.nodes import ProcessCluster

SECRET = "s3cret/key-0123456789"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").write_text("a\n")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with ProcessCluster(tmp_path_factory.mktemp("nodes")) as cluster:
        yield cluster.start(slots=2)[0]


def test_a_value_reaches_tasks_and_is_never_shown_or_stored(node, tmp_path, monkeypatch):
    monkeypatch.setenv("API_KEY", SECRET)
    text = f"""
        import os, pathlib, subprocess
        KEY = os.environ["API_KEY"] + os.environ["MODE"]

        def mapper(offset, line):
            specs = pathlib.Path({str(node.data_dir)!r}, "ledger", "specs").iterdir()
            stored = b"".join(path.read_bytes() for path in specs)
            assert b"sealed_env" in stored and KEY[:-1].encode() not in stored
            subprocess.run("echo child $API_KEY", shell=True)
            raise ValueError("refused: " + KEY)
        """
    flags = ["--env", "API_KEY", "--env", "MODE=1", "--cluster", node.address, "--json"]
    ran = peermr("run", write_job(tmp_path, text), "in", "-o", "out", *flags, status=1)
    assert "ValueError: refused: <API_KEY>1" in ran.stderr
    assert "child <API_KEY>" in ran.stderr
    assert json.loads(ran.stdout)["state"] == "failed"
    files = [path for path in [*node.folder.rglob("*"), *tmp_path.rglob("*")] if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []
    assert SECRET not in ran.stdout + ran.stderr


@pytest.mark.parametrize("sequential", [False, True])
def test_a_job_from_python_has_its_own_variables_and_no_other_jobs(node, tmp_path, sequential):
    text = """
        import os
        KEY = os.environ.get("KEY")
        REDUCERS = KEY and 2
        def reducer(key, values): yield key, KEY
        """
    job = write_job(tmp_path, text)
    with api.connect(node.address) as cluster:
        result = cluster.run(job, "in", env={"KEY": SECRET}, sequential=sequential)
        assert (list(result), len(result.parts)) == ([(0, SECRET)], 2)
        assert list(cluster.run(job, "in", sequential=sequential)) == [(0, None)]
    assert "KEY" not in os.environ


def test_commands_have_the_variables(node):
    flags = ["--env", "LC_ALL=POSIX", "--env", "K=a=b", "--cluster", node.address]
    assert peermr("stream", "in", "--mapper", "echo $LC_ALL $K", *flags).stdout == "POSIX a=b\n"


def test_tasks_that_run_at_once_have_different_slots_for_their_workers_life(node, tmp_path):
    text = f"""
        import os, time, peermr
        AT_LOADING = peermr.task().slot

        def mapper(offset, line):
            open({str(tmp_path)!r} + f"/slot-{{AT_LOADING}}", "w").close()
            while not all(os.path.exists({str(tmp_path)!r} + f"/slot-{{n}}") for n in (0, 1)):
                time.sleep(0.01)
            yield AT_LOADING, peermr.task().slot
        """
    Path("in").write_text("a\n" * 8)
    with api.connect(node.address) as cluster:
        assert set(cluster.run(write_job(tmp_path, text), "in", maps=8)) == {(0, 0), (1, 1)}


@pytest.mark.parametrize(
    "given", [[SECRET], ["s3cret"], {"K": SECRET + "\0"}, {"K": [SECRET]}, SECRET]
)
def test_a_refusal_shows_no_value(given):
    with pytest.raises(Refused) as refusal:
        read_environment(given)
    assert "s3cret" not in str(refusal.value)


def test_only_the_same_token_and_job_open_the_values():
    sealed = seal({"K": SECRET}, "token", "job")
    assert unseal(sealed, "token", "job") == {"K": SECRET}
    for token, job in [("other", "job"), ("token", "other")]:
        with pytest.raises(NodeError, match="another token"):
            unseal(sealed, token, job)


@given(st.integers(1, 30))
def test_a_log_hides_a_value_however_it_is_cut(size):
    log = f"s3 {SECRET}{SECRET} ?key=s3cret%2Fkey-0123456789 1 s3cr".encode()
    secrets = SecretFilter({"K": SECRET, "N": "1"})
    pieces = [secrets.filter(log[start : start + size]) for start in range(0, len(log), size)]
    assert b"".join(pieces) + secrets.rest() == b"s3 <K><K> ?key=<K> 1 s3cr"


def test_libraries_get_one_thread_in_a_sequential_run_that_has_planned_with_them(tmp_path):
    pytest.importorskip("polars").DataFrame({"n": [1]}).write_parquet("in.parquet")
    text = """
        def mapper(offset, row):
            import polars, pyarrow
            yield pyarrow.cpu_count(), polars.thread_pool_size()
        """
    job = write_job(tmp_path, text)
    ran = peermr("run", job, "in.parquet", "--input-format", "parquet", "--sequential")
    assert ran.stdout == "1\t1\n"


@pytest.mark.parametrize(
    ("clients", "given", "expected"),
    [
        ({}, {}, ["1", "1", "1"]),
        ({"OMP_NUM_THREADS": "3"}, {}, ["3", "3", "3"]),
        ({"OMP_NUM_THREADS": "3"}, {"OMP_NUM_THREADS": "4"}, ["4", "4", "4"]),
        ({}, {"POLARS_MAX_THREADS": "2"}, ["1", "1", "2"]),
    ],
)
def test_the_users_thread_counts_reach_a_running_cluster(
    node, monkeypatch, clients, given, expected
):
    names = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"]
    for name, value in clients.items():
        monkeypatch.setenv(name, value)
    with api.connect(node.address) as cluster:
        assert list(cluster.map(os.getenv, names, env=given)) == expected
