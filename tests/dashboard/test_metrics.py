from collections import Counter

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from peermr.dashboard.metrics import MAX_COUNTERS, MAX_JOBS, MAX_LABEL_CHARACTERS, ClusterMetrics
from peermr.dashboard.monitor import Monitor
from peermr_protocol.records.attempts import Tally
from peermr_protocol.records.messages import Ballot, Status
from peermr_protocol.records.spec import Claim
from peermr_protocol.records.status import CallerStatus, JobStatus, NodeInfo, NodeStatus


def job(number, state="succeeded", name="job.py", counters=()):
    id = f"job{number}"
    tally = Tally(dict.fromkeys(counters, 1))
    return JobStatus(id, name, state, Claim(id, "/out", 0, "host"), float(number), tally=tally)


def samples(name, jobs):
    monitor = Monitor(None, Status(Ballot(1, "a"), (), tuple(jobs), settled=True))
    text = generate_latest(ClusterMetrics(monitor)).decode()
    [family] = [each for each in text_string_to_metric_families(text) if each.name == name]
    return [sample.labels for sample in family.samples]


def test_series_are_bounded_and_running_jobs_come_first():
    names = [f"counter {n}" for n in range(100)]
    jobs = [job(n, "succeeded" if n else "running", counters=names) for n in range(100)]
    per_job = Counter(labels["job_id"] for labels in samples("peermr_job_counter", jobs))
    assert per_job == {f"job{n}": MAX_COUNTERS for n in [0, *range(101 - MAX_JOBS, 100)]}


def test_any_text_can_be_a_label():
    [labels] = samples("peermr_job_info", [job(0, name='"}\n\udcff' + "x" * 1000)])
    assert labels["name"] == '"}\n\\udcff' + "x" * (MAX_LABEL_CHARACTERS - 4)


def values(status):
    families = ClusterMetrics(Monitor(None, status)).collect()
    return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}


def test_nodes_tell_what_they_offer_and_hold_and_callers_their_calls():
    info = NodeInfo("a", "a1", 4, memory_bytes=800, gpus=2)
    busy = NodeStatus("a", True, info, 3, busy_memory_bytes=500, busy_gpus=1, builds=6)
    nodes = (busy, NodeStatus("b", False, info))
    caller = CallerStatus("c1", "search.py", slots=3, unfinished=7, done=9, running=2)
    found = values(Status(Ballot(1, "a"), nodes, (), settled=True, callers=(caller,)))
    names = ["slots", "busy_slots", "memory_bytes", "busy_memory_bytes", "gpus", "busy_gpus"]
    assert [found[f"peermr_node_{name}", "a"] for name in names] == [4, 3, 800, 500, 2, 1]
    assert [found[f"peermr_node_{name}", "b"] for name in names] == [0] * 6
    assert found["peermr_node_builds", "a"] == 6
    assert found["peermr_caller_info", "c1", "search.py"] == 1
    assert found["peermr_caller_slots", "c1"] == 3
    assert [found["peermr_caller_calls", "c1", s] for s in ("waiting", "running", "done")] == [
        5,
        2,
        9,
    ]
