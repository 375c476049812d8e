import itertools

import pytest

from peermr.dashboard.history import KEPT_ERRORS, JobHistory
from peermr_protocol import timing
from peermr_protocol.records.attempts import Attempt, Failure
from peermr_protocol.records.messages import Ballot, Detail
from peermr_protocol.records.status import AttemptRecord

FIRST, SECOND = (Ballot(1, "a"), "a1"), (Ballot(2, "b"), "b1")
NODES = {"a": "a1", "b": "b1", "c": "c1"}


@pytest.fixture
def history():
    return JobHistory(itertools.count(1))


def record(id, node="b", state="running", index=0, at=1.0, **fields):
    ended_at = None if state == "running" else at + 1
    return AttemptRecord(
        Attempt(id, "job", "map", index=index), node, state, at, ended_at, **fields
    )


def detail(*records, heat=None):
    ended = tuple(each for each in records if each.state != "running")
    running = tuple(each for each in records if each.state == "running")
    return Detail("job", len(ended), ended, running, heat or {}, {0: (2, 2)})


def bars(history, field, since=0):
    return {bar.id: getattr(bar, field) for bar in history.bars_since(since)}


def test_only_changes_follow_a_revision(history):
    history.merge(FIRST, detail(record("x"), record("y", index=1)), NODES, 2.0)
    revision = history.revision
    history.merge(FIRST, detail(record("x", state="won"), record("y", index=1)), NODES, 3.0)
    assert bars(history, "state", revision) == {"x": "won"}
    assert bars(history, "state") == {"x": "won", "y": "running"}
    assert (history.cursor(FIRST), history.cursor(SECOND)) == (1, 0)


def test_a_failover_loses_what_ran_on_dead_and_restarted_nodes(history):
    goes_on = record("goes-on", "b", index=1)
    before = [
        record("done", "a", "won"),
        goes_on,
        record("dead", "a", index=2),
        record("restarted", "c", index=3),
        record("unseen", "b", index=4),
    ]
    history.merge(FIRST, detail(*before), NODES, 5.0)
    history.merge(SECOND, detail(goes_on), {"b": "b1", "c": "c2"}, 9.0)
    assert bars(history, "state") == {
        "done": "won",
        "goes-on": "running",
        "dead": "lost",
        "restarted": "lost",
        "unseen": "unknown",
    }
    assert bars(history, "ended_at")["dead"] == 5.0

    history.merge(SECOND, detail(goes_on, record("unseen", "b", "won", index=4)), NODES, 10.0)
    assert bars(history, "state")["unseen"] == "won"


def test_retries_and_backups_stay_marked_under_a_coordinator_that_cannot_tell(history):
    backup = record("backup", index=1, backup=True)
    history.merge(FIRST, detail(record("first", "a"), backup), NODES, 2.0)
    after = detail(record("again", at=3.0), record("backup", state="won", index=1))
    history.merge(SECOND, after, {"b": "b1"}, 4.0)
    assert bars(history, "reason") == {"first": "first", "again": "retry", "backup": "backup"}


def test_errors_under_two_coordinators_have_numbers_that_differ(history):
    failed = {"state": "failed", "failure": Failure("raised", "no")}
    history.merge(FIRST, detail(record("first", **failed)), NODES, 2.0)
    history.merge(SECOND, detail(record("again", at=3.0, **failed)), NODES, 4.0)
    assert [error.attempt.number for error in history.errors.values()] == [0, 1]


def test_heat_is_neither_lost_nor_doubled_by_a_failover(history):
    history.merge(FIRST, detail(heat={0: ((5, 7), (0, 0))}), NODES, 1.0)
    history.merge(SECOND, detail(heat={0: ((0, 0), (1, 2))}), NODES, 2.0)
    history.merge(SECOND, detail(heat={0: ((5, 7), (1, 2))}), NODES, 3.0)
    assert history.heat[0].cells == ((5, 7), (1, 2))


def test_the_oldest_attempts_and_errors_go(history, monkeypatch):
    monkeypatch.setattr(timing, "KEPT_ATTEMPTS", 60)
    failure = Failure("raised", "no")
    history.merge(FIRST, detail(record("old")), NODES, 1.0)
    failed = [record(f"a{n}", state="failed", index=n, failure=failure) for n in range(100)]
    history.merge(FIRST, detail(*failed), NODES, 2.0)
    assert list(bars(history, "state")) == [f"a{n}" for n in range(40, 100)]
    assert list(history.errors) == [f"a{n}" for n in range(100 - KEPT_ERRORS, 100)]
