from types import SimpleNamespace

from peermr_protocol.records import tally_limits
from peermr_protocol.records.attempts import SkippedRecord, Tally
from peermr_protocol.records.tally_limits import MAX_JOB_COUNTERS, TallyLimits


def limits(skips=0):
    return TallyLimits(SimpleNamespace(skip_bad_records=skips))


def skipping(*offsets):
    return Tally(skipped=tuple(SkippedRecord("/in", offset, "bad") for offset in offsets))


def test_a_counter_that_many_tasks_use_counts_once():
    checked, tally = limits(), Tally({str(name): 1 for name in range(MAX_JOB_COUNTERS)})
    assert [checked.add(tally), checked.add(tally)] == [None, None]
    assert "10,000 counters" in checked.add(Tally({"one more": 1})).message


def test_the_first_skip_too_many_is_named():
    checked = limits(skips=3)
    assert checked.add(skipping(1, 2)) is None
    assert checked.add(skipping(3, 4, 5)).offset == 4


def test_a_list_of_skips_that_no_message_could_carry_fails_the_job(monkeypatch):
    monkeypatch.setattr(tally_limits, "MAX_SKIPPED_BYTES", 1000)
    assert "has passed its limit" in limits(skips=1000).add(skipping(*range(100))).message
