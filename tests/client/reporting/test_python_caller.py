"""From Python, nothing that the command would have said is lost."""

import asyncio
import json
import os
import pickle
import sys
import traceback
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

import peermr
from peermr.client.reporting.python_caller import PythonScreen
from peermr_protocol.records.messages import Ballot, Status
from peermr_protocol.records.spec import Claim
from peermr_protocol.records.status import IdleSlots, JobStatus, NodeInfo, NodeStatus, Skew
from tests.support.command import Gate, write
from tests.support.terminal import Terminal

COPY = peermr.Job(mapper=lambda key, value: [(None, value)])
JOB = JobStatus("j1", "job.py", "succeeded", Claim("j1", "/out", 0, "host"), 100.0, 102.5)


@pytest.fixture(scope="module")
def cluster():
    with peermr.connect(slots=2) as cluster:
        yield cluster


@pytest.fixture
def said():
    """The warnings so far, apart from the one that any job gives on the plain core."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "(?!.*plain Python core)", peermr.PeermrWarning)
        yield caught


@pytest.fixture
def photos():
    os.mkdir("photos")
    write("photos/a.txt", "a\n")
    write("photos/_b --limit 1.txt", "b\n")
    return "photos"


def texts(said):
    return [str(warning.message) for warning in said]


def source_of(warning):
    return Path(warning.filename).read_text().splitlines()[warning.lineno - 1].strip()


def test_a_clean_job_warns_of_nothing_and_prints_nothing(cluster, said, capfd):
    assert cluster.run("wordcount.py", "words.txt").counters == {"lines": 3}
    cluster.run("wordcount.py", "words.txt", output="out", sequential=True)
    assert list(cluster.map(abs, [-1])) == [1]
    peermr.testing.run(COPY, [(0, "a")])
    assert (texts(said), *capfd.readouterr()) == ([], "", "")


def test_each_way_to_run_a_job_warns_once_at_the_callers_line(cluster, photos, said):
    cluster.run(COPY, photos)
    cluster.run(COPY, photos, sequential=True)
    handle = cluster.run(COPY, photos, output="out", detach=True)
    handle.wait()
    cluster.job(handle.id).wait()
    peermr.testing.run(COPY, photos)
    assert list(map(source_of, said)) == [
        "cluster.run(COPY, photos)",
        "cluster.run(COPY, photos, sequential=True)",
        "handle.wait()",
        "cluster.job(handle.id).wait()",
        "peermr.testing.run(COPY, photos)",
    ]
    assert set(texts(said)) == {
        "left out 1 hidden file, with a name that starts with _ or .\n"
        f"  {os.getcwd()}/photos/_b --limit 1.txt\n"
        "  (to read such a file or folder, name it as an input)"
    }


async def test_a_call_that_runs_as_a_task_warns_at_the_line_that_made_it(photos, said):
    async with peermr.connect_async(slots=1) as cluster:
        assert asyncio.iscoroutinefunction(cluster.run)
        running = cluster.run(COPY, photos)
        mapping = cluster.map(abs, [1, 2], limit=1)
        await asyncio.gather(running, mapping)
    assert sorted(source_of(warning).split()[0] for warning in said) == ["mapping", "running"]


def test_skipped_records_and_prints_are_warned_of_in_keywords(cluster, said):
    def mapper(index, number):
        raise ValueError("not with --limit 5")

    cluster.run(peermr.Job(mapper=mapper), range=30, skip_bad_records=20, limit=12)
    assert list(cluster.map(print, ["hello"])) == [None]
    skipped, limited, printed = texts(said)
    assert skipped.startswith("skipped 12 bad records\n  <items>: ValueError: not with --l")
    assert skipped.endswith("and 2 more, listed by its Result and in _SUCCESS")
    assert limited.endswith("(without limit=, all of it is read)")
    assert printed.startswith("logs: tasks printed something")
    assert {warning.filename for warning in said} == {__file__}


def test_trouble_with_nodes_and_slots_is_warned_of(said):
    def nodes(**alive):
        found = [NodeStatus(n, up, NodeInfo(n, "i", 1, plain_core=True)) for n, up in alive.items()]
        return Status(Ballot(1, "a"), tuple(found), (), settled=True)

    warnings.simplefilter("always")
    job = replace(JOB, benched={"a": "no \x1b[2Jnumpy"}, skew=Skew("reduce-1", 9000, 10))
    job = replace(job, idle=IdleSlots(0, "map", 1, 8, 9.0))
    screen = PythonScreen()
    screen.on_cluster(nodes(a=True, b=True))
    screen.on_cluster(nodes(a=True, b=False))
    screen.on_job(job)
    screen.on_end(job)
    starts = [
        "node b was lost",
        r"node a is benched for this job: no \x1b[2Jnumpy",
        "skew: reduce-1 received 9.0 kB",
        "idle: only 1 map ran on 8 slots, for up to 9.0 s; maps=8 would",
        "the slower, plain Python core runs on 1 of 1 node",
    ]
    assert [text[: len(start)] for text, start in zip(texts(said), starts, strict=True)] == starts


def test_a_note_for_the_start_comes_before_any_work_and_only_once(cluster, said):
    first = cluster.run(COPY, range=3, maps=3, output="first")
    *left, lost = first.parts
    os.unlink(lost)
    cluster.run(COPY, left)
    assert [text.splitlines()[1].strip() for text in texts(said)] == [lost]
    warnings.filterwarnings("error", "an earlier output")
    with pytest.raises(peermr.PeermrWarning):
        cluster.run(COPY, left, output="second")
    assert not os.path.exists("second")


def test_a_warning_that_is_an_error_waits_for_the_jobs_end():
    screen = PythonScreen()
    with warnings.catch_warnings(action="error"):
        screen.on_job(replace(JOB, state="running", benched={"a": "no numpy"}))
        with pytest.raises(peermr.PeermrWarning, match="benched"):
            screen.on_end(JOB)


def test_a_refusal_names_keywords_and_leaves_paths_alone(cluster):
    cluster.run(COPY, range=1, output="a, --overwrite b")
    with pytest.raises(peermr.Refused, match="a, --overwrite b exists; pass overwrite=True to"):
        cluster.run(COPY, range=1, output="a, --overwrite b")
    with pytest.raises(peermr.Refused, match=r"^input my -m 2 does not exist"):
        cluster.run(COPY, ["words.txt", peermr.Input("my -m 2")])
    with pytest.raises(peermr.Refused, match=r"^maps= must be a whole number"):
        peermr.testing.run(COPY, [], maps=0)
    with pytest.raises(peermr.Refused, match=r"\n[\w.]*Stop: try --limit 1$"):
        cluster.run(
            write("bad.py", "class Stop(Exception): ...\nraise Stop('try --limit 1')"), range=1
        )


@pytest.mark.parametrize("sequential", [False, True])
def test_a_workers_advice_names_keywords(cluster, sequential):
    write("ragged.csv", "a,b\n1,2\n3,4\n5, --allow-ragged ,7\n")
    with pytest.raises(peermr.JobFailed, match="; allow_ragged=True reads such rows") as failed:
        cluster.run(COPY, "ragged.csv", input_format="csv", sequential=sequential)
    assert failed.value.__cause__ is None
    assert str(pickle.loads(pickle.dumps(failed.value))) == str(failed.value)


def test_a_failure_keeps_the_users_words_and_defuses_their_escapes(cluster):
    def mapper(index, line):
        print("\x1b[31mred --limit 2")
        raise ValueError("\x1b[2J try --overwrite (or --limit 1)")

    items = peermr.items(["--resume"] * 2)
    with pytest.raises(peermr.JobFailed) as failed:
        cluster.run(peermr.Job(mapper=mapper), items, maps=1, skip_bad_records=1)
    shown = "".join(traceback.format_exception(failed.value))
    assert "\x1b" not in shown
    assert str(failed.value.__cause__) == r"\x1b[2J try --overwrite (or --limit 1)"
    assert str(failed.value.__cause__) in str(failed.value)
    assert "(one more bad record than skip_bad_records=1 allows)" in shown
    assert "record: (1, '--resume')" in shown and r"\x1b[31mred --limit 2" in shown


def test_a_failures_cause_is_the_users_exception_with_its_remote_traceback(cluster):
    with pytest.raises(peermr.JobFailed) as failed:
        cluster.map(lambda number: 1 / number, [0])
    cause = failed.value.__cause__
    assert (type(cause), str(cause)) == (ZeroDivisionError, "division by zero")
    assert "1 / number" in str(cause.__cause__)


class Quota(Exception):
    def __init__(self, used, limit):
        super().__init__(f"{used} of {limit}")


@pytest.mark.parametrize(
    "error",
    [
        KeyError("name"),
        AssertionError(),
        Quota(3, 2),
        json.JSONDecodeError("bad", "x", 0),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_cause_has_the_class_and_the_text_whatever_arguments_its_class_takes(error):
    def mapper(key, value):
        raise error

    with pytest.raises(peermr.JobFailed) as failed:
        peermr.testing.run(peermr.Job(mapper=mapper), [(0, 0)])
    assert isinstance(failed.value.__cause__, type(error))
    assert str(failed.value.__cause__) == str(error)


def test_a_class_that_only_the_job_file_has_is_stood_in_for_by_name(cluster):
    write("own.py", "class Unheard(Exception): ...\ndef mapper(k, v): raise Unheard('no')")
    with pytest.raises(peermr.JobFailed) as failed:
        cluster.run("own.py", range=1)
    cause = failed.value.__cause__
    assert (type(cause).__name__, str(cause)) == ("Unheard", "no")


def test_map_starts_no_backups_unless_asked(cluster, monkeypatch):
    asked, plan_job = [], peermr.client.async_api.plan_job

    def watched(*arguments):
        plan = plan_job(*arguments)
        asked.append(plan.draft.backups)
        return plan

    monkeypatch.setattr(peermr.client.async_api, "plan_job", watched)
    cluster.map(abs, [1])
    cluster.map(abs, [1], backups=True)
    cluster.run(COPY, range=1)
    assert asked == [False, True, True]


SCRIPT = """
import peermr, sys
from concurrent.futures import ThreadPoolExecutor

def run(number):
    cluster.run("gated.py", "words.txt", params={"gate": sys.argv[1]}, maps=number)

with peermr.connect(slots=5) as cluster, ThreadPoolExecutor() as threads:
    list(threads.map(run, [2, 3]))
"""


def test_jobs_that_run_at_once_share_the_terminals_bars(folder):
    gate = Gate(folder)
    with Terminal([sys.executable, write("script.py", SCRIPT), gate.path]) as terminal:
        terminal.await_text(r"0/2[^\r]*\r\n[^\r]*\r\n[^\r]*0/3|0/3[^\r]*\r\n[^\r]*\r\n[^\r]*0/2")
        gate.open()
        assert terminal.finish() == 0
    assert "━" in terminal.shown
    assert terminal.shown.rindex("\x1b[?25h") > terminal.shown.rindex("\x1b[?25l")  # the cursor


@pytest.mark.parametrize(("progress", "terminal", "shows"), [
    (None, False, False), (True, False, True), (False, True, False), (None, True, True),
])  # fmt: skip
def test_progress_is_on_for_a_terminal_unless_the_caller_says(
    monkeypatch, capsys, progress, terminal, shows
):
    monkeypatch.setattr("peermr.client.reporting.screen.FIRST_PROGRESS_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    with PythonScreen(progress) as screen:
        screen.on_transfer("upload", 1, 2)
    assert ("1 B of 2 B" in capsys.readouterr().err) == shows


@pytest.mark.parametrize("stream", [None, SimpleNamespace(write=len)])
def test_a_program_may_have_replaced_stderr(cluster, monkeypatch, stream):
    monkeypatch.setattr(sys, "stderr", stream)
    assert list(cluster.map(abs, [-1])) == [1]
