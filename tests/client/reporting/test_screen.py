from msgspec.structs import replace

from peermr.cli.output.log_printer import _Printer
from peermr.cli.output.outcome import report
from peermr.cli.output.status_lines import status_lines
from peermr.cli.output.to_json import status_json
from peermr.client.reporting.progress import view_of_job
from peermr.client.reporting.screen import Screen
from peermr.client.reporting.terminal import time_left
from peermr.net.routes import LogPiece
from peermr_protocol.records.attempts import SkippedRecord, StepTotals, Tally
from peermr_protocol.records.messages import Ballot, Status
from peermr_protocol.records.spec import Claim
from peermr_protocol.records.status import (
    AttemptCounts,
    CallerStatus,
    IdleSlots,
    JobStatus,
    NodeInfo,
    NodeStatus,
    Progress,
    Skew,
    StepStatus,
)

JOB = JobStatus("j1", "job.py", "succeeded", Claim("j1", "/out", 0, "host"), 100.0, 102.5)


def roster(term, coordinator, **alive):
    nodes = tuple(NodeStatus(address, is_alive) for address, is_alive in alive.items())
    return Status(Ballot(term, coordinator), nodes, (), settled=True)


def test_each_change_of_the_cluster_gets_one_line(capsys):
    with Screen() as screen:
        screen.on_cluster(roster(1, "a", a=True, b=True))
        for _ in range(2):
            screen.on_cluster(roster(2, "b", a=False, b=True, c=True))
            screen.on_job(replace(JOB, benched={"c": "no module named\n\x1b[2Jx"}))
    assert capsys.readouterr().err.splitlines() == [
        "node a was lost; 2 nodes left",
        "node c joined",
        "node b was elected coordinator (term 2)",
        r"node c is benched for this job: no module named\n\x1b[2Jx",
    ]


def test_the_summary_names_skew_locality_and_skipped_records(capsys):
    skipped = tuple(SkippedRecord("/in.csv", offset, "bad\nrow") for offset in range(12))
    job = replace(
        JOB,
        maps=Progress(10, 10),
        reduces=Progress(4, 4),
        tally=Tally({"[red]rows\x1b": 1234}, skipped, 5000, 2_500_000),
        attempts=AttemptCounts(lost=2, block_maps=10, local_maps=9),
        skew=Skew("reduce-3", 90_000_000, 1_000_000),
    )
    report(job, cluster=roster(1, "a", a=True))
    lines = capsys.readouterr().err.splitlines()
    assert lines[:10] == [
        "job j1 succeeded in 2.5 s",
        "  read   5,000 records, 2.5 MB",
        "  tasks  10 maps, 4 reduces, 2 lost attempts",
        "  local  90% of maps ran on a node that held their block",
        "  skew   reduce-3 received 90.0 MB, and the median reducer 1.0 MB",
        "  wrote  0 records, 0 B, in /out",
        "  counters",
        r"    [red]rows\x1b  1,234",
        "  skipped 12 bad records",
        r"    /in.csv, offset 0: bad\nrow",
    ]
    assert lines[-1] == "    and 2 more, listed by --json and in _SUCCESS"


def test_the_summary_gives_each_step_and_the_flag_for_idle_slots(capsys):
    steps = (StepTotals(1000, 0, 0, 102.0), StepTotals(1, 0, 0, 102.5))
    for kind, flag in (("map", "-m 32"), ("reduce", "-r 32")):
        report(replace(JOB, steps=2, finished_steps=steps, idle=IdleSlots(1, kind, 2, 32, 9.0)))
        summary = capsys.readouterr().err
        assert "step 1  2.0 s, wrote 1,000 records\n  step 2  0.50 s, wrote 1 record\n" in summary
        assert f"only 2 {kind}s of step 2 ran on 32 slots, for up to 9.0 s; {flag} " in summary


def test_the_summary_names_the_nodes_that_lack_the_compiled_core(capsys):
    nodes = [
        NodeStatus(name, True, NodeInfo(name, "i", 1, plain_core=name == "b")) for name in "ab"
    ]
    report(JOB, cluster=Status(Ballot(1, "a"), tuple(nodes), (), settled=True))
    assert "plain Python core runs on 1 of 2 nodes (b)" in capsys.readouterr().err
    report(JOB, cluster=Status(Ballot(1, "a"), tuple(nodes[:1]), (), settled=True))
    assert "core" not in capsys.readouterr().err


RUNNING = replace(
    JOB,
    state="running",
    finished_at=None,
    step=1,
    steps=3,
    maps=Progress(9, 5),
    seconds_left=93.0,
    by_step=(
        StepStatus("read, filter", "done", share=1.0, seconds=62.0, records=1200),
        StepStatus("join", "running", Progress(4, 1, 2), share=0.3, seconds=20.0),
        StepStatus("sort"),
    ),
)


def test_each_step_has_a_row_and_the_job_its_time_left():
    view = view_of_job(RUNNING)
    assert view.rows == [
        ("step 1", 1.0, "1 min 2 s  wrote 1,200 records  (read, filter)"),
        ("step 2", 0.3, "20.0 s  map 1/4  (join)"),
        ("step 3", 0.0, "waiting  (sort)"),
    ]
    assert view.line == "step 2/3  map 1/4  about 2 min left"
    many = replace(RUNNING, step=20, steps=50, by_step=(StepStatus(),) * 50)
    assert [row.name for row in view_of_job(many).rows] == [f"step {n}" for n in range(17, 25)]


def test_the_time_left_is_rounded():
    words = [time_left(seconds)[6:-5] for seconds in (0.2, 12.4, 43, 58, 3590, 8000)]
    assert words == ["1 s", "12 s", "45 s", "1 min", "1 h", "2 h 10 min"]


def test_the_status_shows_what_is_free_and_the_calls_and_the_steps():
    info = NodeInfo("a", "i", 4, memory_bytes=8 << 30, gpus=2)
    node = NodeStatus("a", True, info, 3, busy_memory_bytes=2 << 30, busy_gpus=1)
    caller = CallerStatus("c", "search.py", slots=2, unfinished=10, done=5, running=2)
    status = Status(Ballot(1, "a"), (node,), (RUNNING,), True, 0.0, {"j1": 82.0}, (caller,))
    text = " ".join(" ".join(status_lines(status)).split())
    assert "1 slot, 6G, 1 GPU" in text
    assert "RUNNING WAITING search.py 2 5 2 8" in text
    assert "1 min 22 s, about 2 min left job j1: step 1 100% 1 min 2 s" in text
    found = status_json(status)
    assert (found["jobs"][0]["seconds_left"], found["callers"][0]["waiting"]) == (93.0, 8)


def test_attempts_that_two_coordinators_gave_one_number_are_told_apart(capfd):
    pieces = [LogPiece(id, "map-0", 0, f"{id}\n", 2, at) for id, at in (("b", 2.0), ("a", 1.0))]
    _Printer().print([("", piece) for piece in pieces])
    assert capfd.readouterr().out == "==> map-0 <==\na\n==> map-0, attempt 2 <==\nb\n"
