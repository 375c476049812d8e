import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from peermr_protocol import timing
from peermr_protocol.cluster.ledger import Ledger
from peermr_protocol.context import Context
from peermr_protocol.events import ForgetOutcome, Saved
from peermr_protocol.records.attempts import SkippedRecord, StepTotals, Tally
from peermr_protocol.records.messages import Entries
from peermr_protocol.records.spec import Claim, Code, JobSpec
from peermr_protocol.records.status import JobStatus, NodeInfo
from tests.protocol.stages import only_stage


def spec(job):
    claim = Claim(job, "/out", 0, "host")
    return JobSpec(job, job, 0.0, Code("file", "j.py", {}), (), ((),), only_stage(1, 1), claim)


def outcome(job, finished_at=1.0):
    return JobStatus(job, job, "succeeded", spec(job).claim, 0.0, finished_at)


def new_ledger(wall=0.0):
    context = Context(NodeInfo("a:1", "i", 1), wall)
    return Ledger(context, Saved()), context


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.booleans())))
def test_in_any_order_a_job_is_live_only_if_it_never_ended(news):
    ledger, _ = new_ledger()
    for job, ends in news:
        ledger.merge(Entries(outcomes=(outcome(job),)) if ends else Entries((spec(job),)))
    ended = {job for job, ends in news if ends}
    assert set(ledger.outcomes) == ended
    assert set(ledger.specs) == {job for job, _ in news} - ended


def test_only_the_newest_outcomes_are_kept():
    ledger, context = new_ledger()
    for number in range(timing.KEPT_OUTCOMES + 2):
        ledger.merge(Entries(outcomes=(outcome(f"j{number}", 1.0 + number),)))
    forgotten = [e.job for e in context.take_effects() if isinstance(e, ForgetOutcome)]
    assert forgotten == ["j0", "j1"]
    assert ledger.merge(Entries(outcomes=(outcome("j0"),))) == Entries()
    assert len(ledger.outcomes) == timing.KEPT_OUTCOMES


def test_a_slow_clock_does_not_make_a_new_outcome_the_oldest():
    ledger, _ = new_ledger(wall=5.0)
    ledger.merge(Entries(outcomes=(outcome("earlier", 100.0),)))
    ledger.merge(Entries((spec("later"),)))
    assert ledger.stamp(outcome("later")).rank > 100.0


@pytest.mark.parametrize("wrong", ["an earlier job's", "the client's", "the node's"])
@pytest.mark.parametrize("error", [10 * 365 * 86400.0, -10 * 365 * 86400.0, 90.0, -90.0])
def test_a_wrong_clock_leaves_durations_right(wrong, error):
    now = 2e9
    ledger, context = new_ledger(wall=now + error * (wrong == "the node's"))
    ledger.merge(Entries(outcomes=(outcome("earlier", now + error * wrong.startswith("an")),)))
    submitted_at = now + error * ("client" in wrong)
    ledger.merge(Entries((replace(spec("job"), submitted_at=submitted_at),), age_seconds=2.0))
    context.advance(context.wall + 0.25)
    steps = (StepTotals(1, 1, 1, context.wall - 1.0),)
    ended = ledger.stamp(replace(outcome("job"), submitted_at=submitted_at, finished_steps=steps))
    assert ended.finished_at - ended.submitted_at == 2.25
    assert ended.finished_steps[0].finished_at - ended.submitted_at == 1.25


@pytest.mark.parametrize("step", [10 * 365 * 86400.0, -10 * 365 * 86400.0])
def test_a_clock_that_is_set_during_a_job_leaves_its_age_right(step):
    ledger, context = new_ledger(wall=2e9)
    ledger.merge(Entries((spec("job"),), age_seconds=0.0))
    context.advance(context.wall + 0.25)
    context.advance(context.wall + step)
    assert 0.25 <= ledger.age_seconds("job") <= 0.25 + timing.STALL_SECONDS


def test_a_stored_outcome_with_many_skipped_records_is_cut_to_a_count_and_the_first_few():
    skipped = tuple(SkippedRecord("/in", offset, "bad") for offset in range(5000))
    saved = Saved(outcomes=(replace(outcome("job"), tally=Tally(skipped=skipped)),))
    (kept,) = Ledger(new_ledger()[1], saved).outcomes.values()
    assert (kept.tally.skipped, kept.skipped_records) == (skipped[:100], 5000)
