from msgspec.structs import replace

from peermr.cli.output.outcome import report
from peermr.client.reporting.screen import Screen
from peermr_protocol.records.attempts import SkippedRecord, StepTotals, Tally
from peermr_protocol.records.messages import Ballot, Status
from peermr_protocol.records.spec import Claim
from peermr_protocol.records.status import (
    AttemptCounts,
    IdleSlots,
    JobStatus,
    NodeInfo,
    NodeStatus,
    Progress,
    Skew,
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
