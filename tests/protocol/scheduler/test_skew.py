import pytest

from peermr.client.reporting.summary import describe_skew
from peermr_protocol.context import Context
from peermr_protocol.records.attempts import Attempt, Part, Receipt, Tally
from peermr_protocol.records.status import NodeInfo
from peermr_protocol.scheduler.reports.attempt_history import AttemptHistory
from tests.simulator.jobs import FakeJob, JobPlan

USUAL = 1000, 100, 0.5, None  # bytes, values, seconds and main key, and perhaps that key's seconds


def skew_of(*reducers):
    job = FakeJob("job", JobPlan(reducers=(len(reducers),)))
    job.make_spec(0.0, None)
    history = AttemptHistory(Context(NodeInfo("node", "life", 1), 0.0), job.spec)
    for index, (size, values, seconds, key, *at_key) in enumerate(reducers):
        attempt = Attempt("a", "job", "reduce", index=index)
        history.on_gathered(attempt, size)
        made = attempt, "", Part("a", 0, ""), Tally(), Tally(), seconds, 0.0
        history.on_reduced(Receipt(*made, values=values, main_key=key, key_seconds=sum(at_key)))
    return history.skew()


@pytest.mark.parametrize(("reducer", "is_named"), [
    ((9_000_000, 100, 0.5, None), True),
    ((9000, 900, 4.5, None), True),
    ((1000, 100, 4.5, "'slow'", 4.0), True),
    ((1000, 100, 2.5, "'slowish'", 2.0), False),
    ((2000, 200, 4.5, None), False),  # its node is slow
    ((1100, 110, 4.5, "'first'"), False),  # its first call has imported a library
    ((9000, 900, 0.6, "'hot'"), False),  # it costs nothing
])  # fmt: skip
def test_bytes_values_and_time_each_count(reducer, is_named):
    skew = skew_of(USUAL, reducer, USUAL)
    assert (skew and skew.task) == ("reduce-1" if is_named else None)


def test_slow_keys_in_every_reducer_are_no_skew():
    assert skew_of(*[(10, 0, 9.0, "1", 9.0)] * 2, (10, 0, 12.0, "3", 12.0)) is None


def test_a_delay_in_a_tiny_job_is_no_skew():
    assert skew_of((10, 1, 0.01, "1"), (10, 1, 0.01, "2"), (40, 4, 3.0, "3")) is None


def test_empty_reducers_do_not_make_the_others_look_slow():
    assert skew_of(*[(0, 0, 0.0, None)] * 5, *[(1000, 1, 5.0, "1")] * 2) is None


def test_the_note_names_the_key():
    assert describe_skew(skew_of(USUAL, USUAL, (9000, 900, 4.5, "'hot'"))) == (
        "reduce-2 received 9.0 kB (900 values, 4.5 s), and the median reducer "
        "1.0 kB (100 values, 0.50 s); the largest share was for the key 'hot'"
    )
